const PAGE_SIZE = 15;
const FIRST_MEMORIES = 10;

// Each takes the two layers' results, null where there is none, and the question.
const OUTCOMES = {
  "All questions": () => true,
  "A scores higher": (a, b) => a?.score > b?.score,
  "B scores higher": (a, b) => b?.score > a?.score,
  "Both fall short": (a, b) => a?.score < 1 && b?.score < 1,
  "Both get full marks": (a, b) => a?.score === 1 && b?.score === 1,
  "Failed or unfinished": (a, b) => [a, b].some((result) => !result || result.error),
  "Faulty gold answer": (a, b, question) => question.faulty,
};

function fromRanges(packed = []) {
  return packed.flatMap((item) => (Array.isArray(item)
    ? Array.from({ length: item[1] - item[0] }, (_, step) => item[0] + step) : item));
}

function verdict(group, result, prefix = "") {
  if (!result) return badge(`${prefix}unfinished`);
  if (result.error) return badge(`${prefix}failed`, "degraded");
  if (result.score === undefined) return badge(`${prefix}no score`);
  const text = (group.judged && { 0: "wrong", 1: "correct" }[result.score]) || result.score.toFixed(2);
  return badge(prefix + text, { 0: "bad", 1: "good" }[result.score]);
}

function retrievedMemories(layer, question, result) {
  const [, packed] = layer.memories.find(([history]) => history === question.history);
  const stored = new Map(packed.map(([index, ...memory]) => [index, memory]));
  const gold = new Set(question.evidence.map(([turn]) => turn));
  const cut = new Set(fromRanges(result.cut));
  return fromRanges(result.retrieved).flatMap((index, place) => {
    if (!stored.has(index)) return [];
    const [text, sources, ranked] = stored.get(index);
    const evidence = (sources ?? []).filter((turn) => gold.has(turn));
    const part = result.shortened?.[0] === index ? result.shortened[1] : 0;
    return { place, text: data.texts[text], evidence, ranked, part, cut: cut.has(index) && !part };
  });
}

function memoryList(memories) {
  const mixed = memories.some((memory) => memory.ranked);
  const item = (memory) => html("li",
    { value: memory.place + 1, class: memory.evidence.length ? "evidence" : "" },
    html("p", { class: memory.cut ? "quote cut" : "quote" }, memory.text),
    memory.evidence.length && badge(`evidence ${memory.evidence.join(", ")}`, "good"),
    memory.cut && badge("cut, not shown", "degraded"),
    memory.part && badge(`cut after ${whole(memory.part)} characters`, "degraded"),
    mixed && !memory.ranked && badge("beyond the top k"));
  const first = memories.filter((memory) => memory.place < FIRST_MEMORIES || memory.evidence.length);
  const list = html("ol", { class: "memories" }, first.map(item));
  const showAll = (event) => {
    replace(list, memories.map(item));
    list.classList.add("all");
    event.target.remove();
  };
  const label = `Show all ${whole(memories.length)} memories`;
  return [list, first.length < memories.length && html("button", { onclick: showAll }, label)];
}

function side(group, row, number, name) {
  const layer = group.explorer.layers[row];
  const result = layer.results[number];
  const heading = html("h4", {}, `${name}: ${group.rows[row].label}`, verdict(group, result),
    result?.cause && badge(data.causes[result.cause]));
  if (!result) return html("div", { class: "side" }, html("div", { class: "said" }, heading));
  const memories = retrievedMemories(layer, group.explorer.questions[number], result);
  const size = result.tokens === undefined ? "" : `, context tokens: ${whole(result.tokens)}`;
  const said = [["Error", result.error], ["Answer", result.prediction], ["Judge", result.judge]];
  return html("div", { class: "side" },
    html("div", { class: "said" }, heading, definitionList(said.filter(([, text]) => text !== undefined))),
    html("div", { class: "found" },
      note(`${name}'s memories: ${whole(fromRanges(result.retrieved).length)}${size}`),
      note(layer.abridged && "Too large for one page: only the first memories and the evidence are here."),
      memoryList(memories)));
}

function questionEntry(group, number, rows) {
  const question = group.explorer.questions[number];
  const results = rows.map((row) => group.explorer.layers[row].results[number]);
  const body = html("div", { class: "body" });
  const open = () => replace(body,
    definitionList([
      ["Gold answer", question.answer],
      ...question.evidence.map(([turn, text]) => [`Evidence ${turn}`, data.texts[text]]),
    ]),
    html("div", { class: "sides" }, rows.map((row, place) => side(group, row, number, "AB"[place]))));
  return html("details", { class: "question", ontoggle: open },
    html("summary", {},
      html("span", { class: "asked" }, question.text || "No layer has reached this question.",
        html("small", {}, `${question.id} · ${question.category}`,
          question.faulty && badge("faulty gold answer", "degraded"))),
      html("span", { class: "verdicts" },
        results.map((result, place) => verdict(group, result, `${"AB"[place]}: `)))),
    body);
}

function explorer(group) {
  const { questions, layers } = group.explorer;
  if (!questions.length) return null;
  const ids = group.rows.map((row) => row.run_id);
  const names = group.rows.map((row) => [row.run_id, markedLabel(row)])
    .sort((first, second) => inNaturalOrder(first[1], second[1]));
  const categories = [...new Set(questions.map((question) => question.category))].sort();
  const audited = questions.some((question) => question.faulty);
  const outcomes = Object.keys(OUTCOMES).slice(1, audited ? undefined : -1);
  const asOptions = (texts) => texts.map((text) => [text, text]);
  const stored = view();
  const menu = (key, label, options, usual) =>
    ({ key, ...dropdown(label, options, change, stored.get(key), usual) });
  const menus = [
    menu("a", "Layer A", names, ids[0]),
    menu("b", "Layer B", names, ids[1]),
    menu("category", "Category", [["", "All categories"], ...asOptions(categories)]),
    menu("outcome", "Outcome", [["", "All questions"], ...asOptions(outcomes)]),
    menu("cause", "Cause", [["", "Any cause"], ...Object.entries(data.causes)]),
  ];
  const search = html("input", { type: "search", placeholder: "Text or id", autocomplete: "off",
    value: stored.get("search") ?? "", oninput: change });
  const count = html("span", { class: "count", role: "status" });
  const previous = html("button", { onclick: () => turnTo(start - PAGE_SIZE) }, "Previous");
  const next = html("button", { onclick: () => turnTo(start + PAGE_SIZE) }, "Next");
  const list = html("div", { class: "questions" });
  let rows, matches, start;

  function change() {
    filter();
    remember(Object.fromEntries(menus.map(({ key, select }) => [key, select.value])));
    remember({ search: search.value });
    turnTo(0);
  }

  function turnTo(from) {
    remember({ from });
    show(from);
  }

  function filter() {
    const [first, second, category, outcome, cause] = menus.map((menu) => menu.select.value);
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows = [first, second].map((id) => ids.indexOf(id));
    matches = [...questions.keys()].filter((number) => {
      const question = questions[number];
      const [a, b] = rows.map((row) => layers[row].results[number]);
      const text = [question.id, question.text, question.answer, a?.prediction, b?.prediction]
        .join(" ").toLowerCase();
      return (!category || question.category === category)
        && OUTCOMES[outcome || "All questions"](a, b, question)
        && (!cause || [a?.cause, b?.cause].includes(cause))
        && words.every((word) => text.includes(word));
    });
  }

  function show(from) {
    start = from;
    const shown = matches.slice(start, start + PAGE_SIZE);
    replace(list, shown.map((number) => questionEntry(group, number, rows)));
    count.textContent = shown.length
      ? `${whole(start + 1)}–${whole(start + shown.length)} of ${whole(matches.length)}`
      : "No question matches.";
    previous.disabled = start === 0;
    next.disabled = start + PAGE_SIZE >= matches.length;
  }

  filter();
  const from = Number.parseInt(stored.get("from"), 10);
  show(from > 0 && from < matches.length ? from : 0);
  return [
    note(`Open a question to see both layers' memories and answers. Score: ${group.metric}.`),
    html("div", { class: "filters" }, menus.map((menu) => menu.field),
      html("label", {}, html("span", {}, "Search"), search)),
    html("div", { class: "pager" }, count, previous, next),
    list,
  ];
}
