// The memory pane: AtomMem's facts, events and profiles, or another layer's memories, and messages
// that were set aside.

import { action, byId, drawList, html } from "./dom.js";

const MOST_MEMORIES = 200;

const EMPTY = {
  memories: "No memories yet. They appear here shortly after each message.",
  facts: "No facts yet. They appear here shortly after each message.",
  events: "No events yet. One forms when two facts are about the same happening.",
  profiles: "No profiles yet. Lasting facts wait for a full batch, or for Flush Profiles.",
};

const badge = (kind, id) => html("span", { class: `id ${kind}` }, id);
const quiet = (text) => text && html("span", { class: "quiet" }, text);
const chips = (kind, words) => words.map((word) => html("span", { class: `chip ${kind}` }, word));
const labels = (...parts) => html("div", { class: "labels" }, ...parts);

function card(kind, id, body, ...actions) {
  const content = html("div", { class: "body" }, body);
  return html("article", { class: `card ${kind}`, "data-id": id }, badge(kind, id), content, actions);
}

function drawFact(fact, actions) {
  const dates = [fact.event_date && `happened ${fact.event_date}`, `said ${fact.recorded}`];
  const body = [
    html("p", {}, fact.text),
    ...fact.superseded.map((old) => html("p", { class: "quiet" }, html("s", {}, old.text))),
    labels(
      chips("person", fact.people),
      chips("", fact.keywords),
      quiet(dates.filter(Boolean).join(" · ")),
    ),
  ];
  const forget = action("Forget", () => actions.forget(fact), `Forget ${fact.id}`);
  return card("fact", fact.id, body, forget);
}

// A layer's memory goes with the message that it came from.
function drawMemory({ kind, id, content, source_ids, isWaiting }, actions) {
  const from = source_ids.length > 4 ? [source_ids[0], "…", source_ids.at(-1)] : source_ids;
  const notes = [isWaiting && "waiting for its batch", from.length > 1 && `from ${from.join(", ")}`];
  const body = [html("p", {}, content), labels(quiet(notes.filter(Boolean).join(" · ")))];
  const forget = id && action("Forget", () => actions.erase({ id, text: content }), `Forget ${id}`);
  return card(kind === "message" ? "event" : "fact", id || "•", body, forget);
}

function drawEvent(event) {
  const member = (fact) => html("li", {}, badge("fact", fact.id), fact.text);
  return card("event", event.id, [
    html("p", {}, event.summary),
    labels(
      chips("person", event.people),
      chips("", event.keywords),
      quiet([...new Set(event.span ?? [])].join(" to ")),
    ),
    html("ul", { class: "members" }, event.facts.map(member)),
  ]);
}

function drawVersion(version) {
  const start = version.valid_from || "undated";
  const period = version.valid_to ? `${start} to ${version.valid_to}` : `since ${start}`;
  return html(
    "li",
    { class: version.valid_to ? "past" : "current" },
    html("p", {}, version.content),
    quiet(`${version.valid_from ? period : start} · from ${version.evidence.join(", ")}`),
  );
}

function drawProfile(profile) {
  const versions = [profile, ...[...profile.history].reverse()];
  return card("profile", profile.id, [
    labels(chips("person", [profile.person]), chips("", profile.keywords)),
    html("ol", { class: "timeline" }, versions.map(drawVersion)),
  ]);
}

function drawFailed(message, actions) {
  return card("failed", message.id, [
    html("p", {}, `Not remembered: ${message.text.slice(0, 200)}`),
    quiet(message.error),
    labels(
      action("Retry", actions.retry),
      action("Discard", () => actions.discard(message)),
      action("Erase…", () => actions.erase(message)),
    ),
  ]);
}

function drawPanel(name, records, draw, count = records.length) {
  byId(`tab-${name}`).querySelector(".count").textContent = count;
  const newestFirst = records.length ? [...records].reverse() : [null];
  drawList(byId(name), newestFirst, (record) =>
    record ? draw(record) : html("p", { class: "empty" }, EMPTY[name]),
  );
}

export function drawRecords(state, actions) {
  const facts = new Map(state.facts.map(({ id, text }) => [id, { id, text }]));
  const events = state.events.map((event) => {
    return { ...event, facts: event.members.map((id) => facts.get(id)) };
  });
  drawList(byId("failed"), state.failed, (message) => drawFailed(message, actions));
  drawPanel("facts", state.facts, (fact) => drawFact(fact, actions));
  drawPanel("events", events, drawEvent);
  drawPanel("profiles", state.profiles, drawProfile);
  const latest = state.memories.slice(-MOST_MEMORIES).map((memory, place, all) => {
    return { ...memory, isWaiting: place >= all.length - state.pending };
  });
  drawPanel("memories", latest, (memory) => drawMemory(memory, actions), state.memories.length);
  const hasFacts = state.batch_size > 0;
  if (byId("tabs").hidden) fitLayer(state.memory_type, hasFacts);
  byId("batch").hidden = !(hasFacts || state.pending);
  byId("pending").textContent = hasFacts
    ? `Pending facts: ${state.pending} of ${state.batch_size}`
    : `Waiting for a full batch: ${state.pending}`;
  Object.assign(byId("batch-progress"), { max: state.batch_size, value: state.pending });
}

function fitLayer(name, hasFacts) {
  document.title = byId("layer").textContent = name;
  for (const each of Object.keys(EMPTY)) byId(`tab-${each}`).hidden = hasFacts === (each === "memories");
  for (const id of ["batch-progress", "extractor"]) byId(id).hidden = !hasFacts;
  if (!hasFacts) byId("flush").textContent = "Read them now";
  byId("tabs").hidden = false;
  selectTab(hasFacts ? "facts" : "memories");
}

export function selectTab(name) {
  if (byId(`tab-${name}`).hidden) return;
  for (const each of Object.keys(EMPTY)) {
    byId(`tab-${each}`).setAttribute("aria-selected", each === name);
    byId(each).hidden = each !== name;
  }
}

for (const name of Object.keys(EMPTY)) {
  byId(`tab-${name}`).addEventListener("click", () => selectTab(name));
}
selectTab("facts");
