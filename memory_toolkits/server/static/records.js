// The memory pane: facts, events, profiles, and messages that were set aside.

import { action, byId, drawList, html } from "./dom.js";

const EMPTY = {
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

function drawPanel(name, records, draw) {
  byId(`tab-${name}`).querySelector(".count").textContent = records.length;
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
  byId("pending").textContent = `Pending facts: ${state.pending} of ${state.batch_size}`;
  Object.assign(byId("batch-progress"), { max: state.batch_size, value: state.pending });
}

export function selectTab(name) {
  for (const each of Object.keys(EMPTY)) {
    byId(`tab-${each}`).setAttribute("aria-selected", each === name);
    byId(each).hidden = each !== name;
  }
}

for (const name of Object.keys(EMPTY)) {
  byId(`tab-${name}`).addEventListener("click", () => selectTab(name));
}
selectTab("facts");
