const PAGE_SIZE = 15;
const FIRST_MEMORIES = 10;
const MOST_UNFOLDED = { characters: 400, turns: 3 };

const questionsOf = (group) => block(`questions-${group.number}`);
const answersOf = (group, row) => block(`answers-${group.number}-${row}`);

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
    return { place, text: block("texts")[text], evidence, ranked, part, cut: cut.has(index) && !part };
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
  const list = html("ol", { class: "memories", tabindex: -1 }, first.map(item));
  const showAll = (event) => {
    replace(list, memories.map(item));
    list.classList.add("all");
    list.tabIndex = 0;
    list.focus();
    event.target.remove();
  };
  const label = `Show all ${whole(memories.length)} memories`;
  return [list, first.length < memories.length && html("button", { onclick: showAll }, label)];
}

function rubricMarks(question, result) {
  const item = (text, place) => {
    const mark = result.marks?.[place] ?? null;
    const words = { 0: "not met", 0.5: "half met", 1: "met" }[mark] ?? mark?.toFixed(2) ?? "not judged";
    return html("li", {}, text, badge(words, { 0: "bad", 1: "good" }[mark]));
  };
  return question.rubric.length && html("ol", { class: "rubric" }, question.rubric.map(item));
}

function optionList(question, results) {
  const item = (text) => html("li", {}, text, text === question.answer && badge("right", "good"),
    results.map((result, place) => result?.chosen === text
      && badge(`${"AB"[place]} chose this`, text === question.answer ? "good" : "bad")));
  return html("ol", { class: "options", type: "a" }, question.choices.map(item));
}

// What is long is folded, so that the answers stay on the screen.
function folded(title, entries) {
  const characters = entries.reduce((sum, [, text]) => sum + text.length, 0);
  if (!entries.length) return null;
  if (characters <= MOST_UNFOLDED.characters && entries.length <= MOST_UNFOLDED.turns) {
    return definitionList(entries);
  }
  return html("details", { class: "more" }, html("summary", {}, title), definitionList(entries));
}

function side(group, row, number, name) {
  const layer = answersOf(group, row);
  const question = questionsOf(group)[number];
  const result = layer.results[number];
  const heading = html("h4", {}, `${name}: ${group.rows[row].label}`, verdict(group, result),
    result?.cause && badge(data.causes[result.cause]));
  if (!result) return html("div", { class: "side" }, html("div", { class: "said" }, heading));
  const memories = retrievedMemories(layer, question, result);
  const size = result.tokens === undefined ? "" : `, context tokens: ${whole(result.tokens)}`;
  const said = [["Error", result.error], ["Answer", result.prediction], ["Judge", result.judge]]
    .filter(([, text]) => text !== undefined);
  const replies = result.marks && result.judge ? said.splice(-1) : [];
  return html("div", { class: "side" },
    html("div", { class: "said" }, heading, definitionList(said), rubricMarks(question, result),
      replies.length && html("details", { class: "more" }, html("summary", {}, "The judge's replies"),
        definitionList(replies))),
    html("div", { class: "found" },
      note(`${name}'s memories: ${whole(fromRanges(result.retrieved).length)}${size}`),
      note(layer.abridged && "Too large for one page: only the first memories and the evidence are here."),
      memoryList(memories)));
}

function questionEntry(group, number, rows) {
  const question = questionsOf(group)[number];
  const results = rows.map((row) => answersOf(group, row).results[number]);
  const summary = html("summary", { onclick: (event) => { event.preventDefault(); turn(!entry.open); } },
    html("span", { class: "asked" }, question.text || "No layer has reached this question.",
      html("small", {}, `${question.id} · ${question.category}`,
        question.faulty && badge("faulty gold answer", "degraded"))),
    html("span", { class: "verdicts" },
      results.map((result, place) => verdict(group, result, `${"AB"[place]}: `))));
  const body = html("div", { class: "body" });
  const onkeydown = (event) => event.key === "Escape" && entry.open && turn(false);
  const entry = html("details", { class: question.faulty ? "question faulty" : "question", onkeydown }, summary, body);

  function show(open) {
    const evidence = open ? question.evidence : [];
    entry.open = open;
    replace(body, open && [
      question.choices.length ? optionList(question, results)
        : folded("Gold answer", [["Gold answer", question.answer]]),
      folded(`Evidence (${evidence.length} ${evidence.length === 1 ? "turn" : "turns"})`,
        evidence.map(([turn, text]) => [`Evidence ${turn}`, block("texts")[text]])),
      html("div", { class: "sides" }, rows.map((row, place) => side(group, row, number, "AB"[place]))),
      html("button", { class: "close", onclick: () => turn(false) }, "Close"),
    ]);
  }

  // The address names both rows, since the ranking may have changed when a link is opened.
  function turn(open) {
    const others = view().getAll("question").filter((id) => id !== question.id);
    const [a, b] = rows.map((row) => group.rows[row].run_id);
    step({ a, b, question: [...others, open && question.id], section: "questions" });
    show(open);
    summary.focus();
  }

  show(view().getAll("question").includes(question.id));
  return entry;
}

function explorer(group) {
  const questions = questionsOf(group);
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
    const pressed = [previous, next].includes(document.activeElement) && document.activeElement;
    remember({ from, question: [] });
    show(from);
    if (pressed.disabled) (pressed === next ? previous : next).focus();
  }

  function filter() {
    const [first, second, category, outcome, cause] = menus.map((menu) => menu.select.value);
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows = [first, second].map((id) => ids.indexOf(id));
    matches = [...questions.keys()].filter((number) => {
      const question = questions[number];
      const [a, b] = rows.map((row) => answersOf(group, row).results[number]);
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
  const opened = stored.getAll("question");
  const place = matches.findIndex((number) => questions[number].id === opened.at(-1));
  show(place >= 0 ? place - (place % PAGE_SIZE) : from > 0 && from < matches.length ? from : 0);
  for (const id of new Set([stored.get("a"), stored.get("b")])) {
    if (id && !ids.includes(id)) sayGone(`the row ${id}`);
  }
  for (const id of opened) if (!questions.some((each) => each.id === id)) sayGone(`the question ${id}`);
  return [
    note(`Open a question to see both layers' memories and answers. Score: ${group.metric}.`),
    html("div", { class: "filters" }, menus.map((menu) => menu.field),
      html("label", {}, html("span", {}, "Search"), search)),
    html("div", { class: "pager" }, count, previous, next),
    list,
  ];
}
