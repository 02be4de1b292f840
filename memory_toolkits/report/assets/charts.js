const PLOT = { height: 280, left: 48, right: 22, top: 14, bottom: 44 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DASHES = ["6 4", "2 3", "8 3 2 3"];
const isPartial = (series) => series.marks.includes("incomplete");

// Round ticks that enclose the values, and each value's place between them from 0 to 1.
function xAxis(chart) {
  if (chart.ticks.length) {
    return { ticks: [...chart.ticks.keys()], place: (value) => (value + 0.5) / chart.ticks.length };
  }
  const values = chart.series.flatMap((each) => each.points.map((p) => p.x)).filter((x) => x !== null);
  const highest = Math.max(...values);
  if (chart.logarithmic) {
    const first = Math.floor(Math.log10(Math.min(...values)));
    const decades = Math.ceil(Math.log10(highest)) - first;
    const ticks = Array.from({ length: decades + 1 }, (_, step) => 10 ** (first + step));
    return { ticks, place: (value) => (Math.log10(value) - first) / decades };
  }
  const unit = 10 ** Math.floor(Math.log10(highest / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size * 5 >= highest);
  const steps = Math.ceil(highest / step);
  const ticks = Array.from({ length: steps + 1 }, (_, index) => index * step);
  return { ticks, place: (value) => value / (steps * step) };
}

function drawChart(chart, rows, width) {
  const right = width - PLOT.right;
  const bottom = PLOT.height - PLOT.bottom;
  const axis = xAxis(chart);
  const written = (value) => chart.ticks[value] ?? compact.format(value);
  const x = (value) => PLOT.left + axis.place(value) * (right - PLOT.left);
  const y = (value) => bottom - value * (bottom - PLOT.top);
  const level = (value, kind) =>
    svg("line", { class: kind, x1: PLOT.left, x2: right, y1: y(value), y2: y(value) });
  const upright = (value, from, to, kind) =>
    svg("line", { class: kind, x1: x(value), x2: x(value), y1: y(from), y2: y(to) });

  function mark(point, series, shift) {
    const row = rows[point.row];
    const amount = point.x === null ? "" : ` at ${written(point.x)}`;
    const at = point.x + shift;
    return svg("g", { class: isPartial(series) ? "mark partial" : "mark" },
      svg("title", {}, `${markedLabel(row)}: ${point.y.toFixed(3)}${amount}`),
      point.x === null ? level(point.y, "control") : [
        point.interval && upright(at, ...point.interval, "whisker"),
        svg("circle", { cx: x(at), cy: y(point.y), r: 8 }),
        svg("text", { x: x(at), y: y(point.y) + 3.5 }, isPartial(series) ? "!" : String(row.rank ?? "")),
      ]);
  }

  // In a sweep, the series stand a little apart, so that no interval hides another.
  function drawSeries(series, place) {
    const shift = chart.ticks.length && 0.5 * ((place + 0.5) / chart.series.length - 0.5);
    const line = series.points.map((point) => `${x(point.x + shift)},${y(point.y)}`).join(" ");
    const dashes = series.points[0].x === null ? DASHES[series.look.number % DASHES.length] : "none";
    return svg("g", { "stroke-dasharray": dashes, style: { color: series.look.colour } },
      series.points.length > 1 && svg("polyline", { class: "sweep", points: line }),
      series.points.map((point) => mark(point, series, shift)));
  }

  return svg("svg", { width, height: PLOT.height, role: "img", "aria-label": chart.title },
    [0, 0.25, 0.5, 0.75, 1].map((tick) => [
      level(tick, "grid"),
      svg("text", { class: "y", x: PLOT.left - 12, y: y(tick) + 4 }, tick.toFixed(2)),
    ]),
    axis.ticks.map((tick) => [
      upright(tick, 0, 1, "grid"),
      svg("text", { x: x(tick), y: bottom + 20 }, written(tick)),
    ]),
    svg("text", { x: (PLOT.left + right) / 2, y: PLOT.height - 4 }, chart.x_title),
    chart.series.map(drawSeries).toReversed());
}

function chartFigure(chart, rows) {
  // Drawn at its real width, so that its text is as legible on a phone as on a desk.
  const canvas = html("div", { class: "canvas", style: { height: `${PLOT.height}px` } });
  const redraw = () => replace(canvas, drawChart(chart, rows, canvas.clientWidth));
  new ResizeObserver(redraw).observe(canvas);
  const legend = chart.series.map((series) => {
    const { colour, number } = series.look;
    const key = series.points[0].x === null
      ? svg("svg", { width: 24, height: 2, "aria-hidden": true }, svg("line", {
        x2: 24, y1: 1, y2: 1, stroke: colour, "stroke-width": 2, "stroke-dasharray": DASHES[number % DASHES.length],
      }))
      : html("span", { class: "key round", style: { background: colour } },
        series.points.length === 1 && String(rows[series.points[0].row].rank ?? ""));
    return html("li", {}, key, markedLabel(series));
  });
  return html("figure", {}, html("figcaption", {}, chart.title), canvas,
    html("ul", { class: "legend" }, legend),
    note(!chart.ticks.length && chart.series.some((series) => series.points.length > 1)
      && "A line joins one layer's results as k grows. The numbers are ranks."),
    note(chart.series.some(isPartial)
      && "! marks a run that has not finished. Its cost so far is less than its whole cost."),
    note(chart.omitted.length && `No figure for ${chart.omitted.join(", ")}.`));
}

function failureBars(table, rows) {
  if (!table.columns.length) return null;
  const causes = Object.keys(data.causes);
  const kind = (column) => causes.find((cause) => data.causes[cause] === column.title);
  const missed = rows.map((_, row) =>
    table.columns.reduce((sum, column) => sum + column.cells[row].value, 0));
  const bar = (row) => table.columns.map((column) => column.cells[row].value && html("span", {
    class: kind(column),
    title: `${column.title}: ${column.cells[row].text}`,
    style: { width: percent(column.cells[row].value / Math.max(...missed)) },
  }));
  const total = (row) => (table.columns[0].cells[row].value === null ? "-" : whole(missed[row]));
  return [
    html("figure", {},
      html("div", { class: "bars" }, rows.map((row, index) => [
        html("div", {}, rowName(row)),
        html("div", { class: "bar" }, bar(index)),
        html("div", { class: "total" }, total(index)),
      ])),
      html("ul", { class: "legend" }, table.columns.map((column) =>
        html("li", {}, html("span", { class: `key ${kind(column)}` }), column.title)))),
    note(table.note),
    html("details", { class: "more" }, html("summary", {}, "Counts"),
      sortableTable({ ...table, note: "" }, rows)),
  ];
}
