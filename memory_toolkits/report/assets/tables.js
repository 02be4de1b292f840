const MOST_CELLS_AT_ONCE = 300;

function scoreText(cell) {
  const bounds = cell.interval?.map((bound) => bound.toFixed(3)).join(", ");
  return [html("span", { class: "value" }, cell.text), bounds && html("small", {}, ` [${bounds}]`)];
}

function intervalBar(cell) {
  if (cell.value === null) return html("span", { class: "track empty" });
  const [low, high] = cell.interval ?? [cell.value, cell.value];
  return html("span", { class: "track", "aria-hidden": true },
    html("span", { class: "range", style: { left: percent(low), width: percent(high - low) } }),
    html("span", { class: "dot", style: { left: percent(cell.value) } }));
}

const plainCell = (cell) => html("td", {}, scoreText(cell));

function rankingCell(cell, column) {
  if (column > 0) return plainCell(cell);
  return html("td", { class: "headline" },
    html("div", {}, intervalBar(cell), html("span", { class: "figure" }, scoreText(cell))));
}

function shadedCell(cell) {
  const background = `rgb(var(--shade) / ${0.42 * (cell.value ?? 0)})`;
  return html("td", { class: "shaded", style: { background } }, scoreText(cell));
}

// Missing values sort last in both directions.
function compareKeys(first, second, direction) {
  if (first === null || second === null) return (first === null) - (second === null);
  return direction * (typeof first === "string" ? inNaturalOrder(first, second) : first - second);
}

function sortKeys(column) {
  const numeric = column.cells.some((cell) => cell.value !== null);
  return column.cells.map((cell) => (numeric || cell.text === "-" ? cell.value : cell.text));
}

function sortableTable(table, rows, drawCell = plainCell, name = rowName) {
  if (!table.columns.length) return null;
  const lines = rows.map((row, index) => html("tr", { class: row.rank ? "ranked" : "unranked" },
    html("td", { class: "rank" }, String(row.rank ?? "-")),
    html("th", { scope: "row" }, name(row)),
    table.columns.map((column, place) => drawCell(column.cells[index], place))));
  const body = html("tbody", {}, lines);
  const columns = [
    ["#", rows.map((row) => row.rank)],
    ["Layer", rows.map((row) => row.label)],
    ...table.columns.map((column) => [column.title, sortKeys(column)]),
  ];
  const headings = columns.map(([title], place) => html("th", { scope: "col" },
    html("button", { type: "button", onclick: () => turn(place) }, title)));

  const key = `sort ${table.title}`;

  function turn(place) {
    const [title, keys] = columns[place];
    const before = headings[place].getAttribute("aria-sort");
    const risesFirst = place === 0 || keys.some((key) => typeof key === "string");
    const rising = before ? before === "descending" : risesFirst;
    step({ [key]: `${rising ? "up" : "down"} ${title}`, section: body.closest("section").id });
    sortBy(place, rising);
  }

  function sortBy(place, rising) {
    const keys = columns[place][1];
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[place].setAttribute("aria-sort", rising ? "ascending" : "descending");
    const order = [...keys.keys()].sort((a, b) => compareKeys(keys[a], keys[b], rising ? 1 : -1));
    replace(body, order.map((index) => lines[index]));
  }

  const [, direction, title] = view().get(key)?.match(/^(up|down) (.*)/s) ?? [];
  const sorted = columns.findIndex((column) => column[0] === title);
  if (sorted >= 0) sortBy(sorted, direction === "up");
  return [scrolling(table.title, "layers", headings, body), note(table.note)];
}

function scrolling(title, kind, headings, body) {
  // A large table is laid out only once it comes into view.
  const style = body.querySelectorAll("td").length > MOST_CELLS_AT_ONCE
    ? { contentVisibility: "auto", containIntrinsicHeight: `auto ${3 * body.rows.length}rem` } : {};
  return html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": title, style },
    html("table", { class: kind }, html("thead", {}, html("tr", {}, headings)), body));
}

function titledTable(table, rows, drawCell) {
  const drawn = sortableTable(table, rows, drawCell);
  return drawn && [html("h3", {}, table.title), drawn];
}

function textTable(title, headings, lines) {
  const body = html("tbody", {}, lines.map(([name, ...cells]) => html("tr", {},
    html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)))));
  return scrolling(title, "text", headings.map((text) => html("th", { scope: "col" }, text)), body);
}

function overviewTable(table) {
  const line = ([[label], ...cells]) => html("tr", {}, html("th", { scope: "row" }, label),
    cells.map(([text, best]) => html("td", {}, html(best ? "strong" : "span", {},
      text.split(/(†$)/).map((part) => (part === "†" ? html("sup", {}, part) : part))))));
  const headings = table.headings.map((text) => {
    const [, dataset = text, metric] = text.match(/^(.*): (.*)/s) ?? [];
    return html("th", { scope: "col" }, dataset, metric && html("small", {}, metric));
  });
  const body = html("tbody", {}, table.blocks.flat().map(line));
  return [html("h2", {}, table.title), scrolling(table.title, "overview", headings, body), note(table.caption)];
}

function citedTable(table) {
  const lines = table.blocks.flat().map((line) => line.map(([text]) => text));
  return [html("h3", {}, table.title), textTable(table.title, table.headings, lines), note(table.caption)];
}

function pairedTests(group) {
  if (!group.comparisons.length) return null;
  const pValue = (p) => (p === null ? "-" : p < 0.001 ? "< 0.001" : p.toFixed(3));
  const lines = group.comparisons.map((test) => [
    test.first, test.second, test.difference.toFixed(3), pValue(test.p_value), pValue(test.p_holm),
    test.p_value === null ? "not tested" : test.differ ? "differ" : "cannot be told apart",
  ]);
  const headings = ["Higher", "Lower", "Difference", "p", "p after Holm", "At 5%"];
  return html("details", { class: "more" }, html("summary", {}, "Paired tests"),
    textTable("Paired tests", headings, lines),
    note(!group.all_comparisons && "Each row against the best and the next. leaderboard.json has all pairs."));
}

function settingsTables(group) {
  const isShared = ([, values]) => new Set(values).size === 1;
  const shared = group.settings.filter(isShared).map(([name, values]) => [name, values[0]]);
  const varied = group.settings.filter((each) => !isShared(each)).map((each) => each.flat());
  const headings = ["Setting", ...group.rows.map(markedLabel)];
  return [
    varied.length && [html("h3", {}, "By row"), textTable("Settings by row", headings, varied)],
    shared.length && [html("h3", {}, "The same in every row"), definitionList(shared)],
  ];
}

function definitionList(entries) {
  return html("dl", {}, entries.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));
}
