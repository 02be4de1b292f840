function sections(group) {
  const { rows } = group;
  const charts = group.charts.map((chart) => chartFigure(chart, rows));
  const caveats = group.caveats.map((text) => html("li", {}, text));
  return [
    ["Ranking", [
      html("p", { class: "finding" }, group.finding),
      sortableTable(group.ranking, rows, rankingCell, (row) => [rowName(row), repeatsBadge(row)]),
      caveats.length && html("ul", { class: "caveats" }, caveats),
      pairedTests(group),
      group.cited && citedTable(group.cited),
      titledTable(group.controls, rows),
    ]],
    ["Trade-offs", charts.length && html("div", { class: "charts" }, charts)],
    ["Scores", [
      titledTable(group.categories, rows, shadedCell),
      group.details.map((table) => titledTable(table, rows)),
    ]],
    ["Misses", failureBars(group.causes, rows)],
    ["Cost", group.costs.map((table) => titledTable(table, rows))],
    ["Questions", explorer(group)],
    ["Settings", settingsTables(group)],
    ["Definitions", definitionList(data.definitions)],
  ].filter(([, content]) => [content].flat(Infinity).some(Boolean));
}

function goTo(target) {
  target?.scrollIntoView();
  target?.focus({ preventScroll: true });
}

function showGroup(group) {
  const parts = sections(group);
  const link = (title) => {
    const section = title.toLowerCase();
    const onclick = (event) => {
      event.preventDefault();
      remember({ section });
      goTo(document.getElementById(section));
    };
    return html("a", { href: addressOf({ section }), onclick }, title);
  };
  replace(document.getElementById("contents"), parts.map(([title]) => link(title)));
  replace(document.getElementById("report"), parts.map(([title, content]) =>
    html("section", { id: title.toLowerCase(), tabindex: -1 }, html("h2", {}, title), content)));
}

function groupChooser() {
  if (data.groups.length < 2) return html("p", {}, data.groups[0]?.title ?? "No results yet.");
  const choice = (group, index) => {
    const onchange = () => {
      history.pushState(null, "", `#group=${index + 1}`);
      showView();
    };
    const radio = html("input", { type: "radio", name: "group", autocomplete: "off", onchange });
    return html("label", {}, radio, html("span", {}, group.title));
  };
  return html("fieldset", {},
    html("legend", {}, "These groups did not meet on equal terms, so each is ranked apart."),
    data.groups.map(choice));
}

// A row's id outlasts its group's number, which moves when other rows go.
function chosenGroup() {
  const holds = (id) => (group) => group.rows.some((row) => row.run_id === id);
  const number = view().get("group");
  const group = data.groups.find(holds(view().get("a"))) ?? data.groups.find(holds(view().get("b")))
    ?? data.groups[(number ?? 1) - 1];
  if (!group && number) sayGone(`group ${number}`);
  return group ?? data.groups[0];
}

function showView() {
  const gone = document.getElementById("gone");
  replace(gone);
  const group = chosenGroup();
  if (!group) return;
  const radio = document.getElementsByName("group")[data.groups.indexOf(group)];
  if (radio) radio.checked = true;
  showGroup(group);
  const section = view().get("section") ?? location.hash.slice(1);
  const asked = (section === "questions" || !view().has("section"))
    && [...document.querySelectorAll(".question[open] > summary")].at(-1);
  goTo(gone.textContent ? gone : asked || document.getElementById(section));
}

replace(document.getElementById("overview"), data.overview && overviewTable(data.overview));
replace(document.getElementById("groups"), groupChooser());
addEventListener("hashchange", showView);
showView();
