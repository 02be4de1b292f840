// The chat's messages, and under each reply what it was built from.

import { call } from "./api.js";
import { action, byId, counted, drawList, html } from "./dom.js";
import { drawGraph } from "./graph.js";

const MESSAGES_AT_ONCE = 100;

let oldestWanted = Infinity; // A message's number. The latest are always wanted.
let oldestShown = Infinity;

const bubble = (side, text, forgotten = "") =>
  html("p", { class: `bubble ${side}${text ? "" : " forgotten"}` }, text || forgotten);

function drawSources({ memories, facts, profiles, graph }) {
  const others = memories.length - facts.length - profiles.length;
  const amounts = [others > 0 ? `${others} ${others === 1 ? "memory" : "memories"}` : counted(facts.length, "fact")];
  if (profiles.length) amounts.push(counted(profiles.length, "profile"));
  const line = (memory) =>
    html("li", {}, memory.id && html("span", { class: `id ${memory.kind}` }, memory.id), memory.content);
  return html(
    "details",
    { class: "sources", toggle: ({ target }) => target.scrollIntoView({ block: "nearest" }) },
    html("summary", {}, `Used ${amounts.join(" and ")}`),
    html("div", {}, html("ol", {}, memories.map(line)), graph.nodes.length && drawGraph(graph)),
  );
}

function drawMessage({ id, side, text, reply, recalled, failure, redacted }, actions) {
  return html(
    "div",
    { class: "exchange", "data-id": id },
    bubble(side, text, "Forgotten"),
    text && html("p", { class: `erase by-${side}` }, action("Erase…", () => actions.erase({ id, text }), `Erase ${id}`)),
    redacted.length && html("p", { class: "masked quiet" }, `Masked: ${redacted.join(", ")}`),
    failure && html("p", { class: "note" }, failure),
    reply !== null && bubble("theirs", reply, "Erased with a forgotten message"),
    recalled?.memories.length && drawSources(recalled),
  );
}

function following(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  change();
  byId("welcome").hidden = Boolean(byId("transcript").firstChild || byId("outgoing").firstChild);
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

export function showEarlier() {
  oldestWanted = Math.max(1, oldestShown - MESSAGES_AT_ONCE);
}

// All that is shown is read again each time, since forgetting erases old messages too.
export async function loadTranscript() {
  let { messages, earlier } = await call("GET", `/messages?last=${MESSAGES_AT_ONCE}`);
  while (earlier >= oldestWanted) {
    const last = Math.min(earlier - oldestWanted + 1, 10_000);
    const more = await call("GET", `/messages?last=${last}&before=${messages[0].id}`);
    [messages, earlier] = [[...more.messages, ...messages], more.earlier];
  }
  return { messages, earlier };
}

export function drawTranscript({ messages, earlier }, actions) {
  const shown = messages.map(({ id, speaker, text, reply, recalled, state, error, redacted }) => {
    const side = ["assistant", "system"].includes(speaker) ? "theirs" : "mine";
    const failure = error && `${state === "failed" ? "Not remembered" : "Not remembered yet"}: ${error}`;
    return { id, side, text, reply, recalled, failure, redacted };
  });
  const first = earlier + 1 < oldestShown && byId("transcript").firstChild;
  const top = first && first.getBoundingClientRect().top;
  oldestShown = earlier + 1;
  following(() => {
    byId("earlier").hidden = !earlier;
    byId("earlier").textContent = `Show earlier messages (${earlier})`;
    drawList(byId("transcript"), shown, (message) => drawMessage(message, actions));
  });
  // What was being read stays where it is.
  if (first?.isConnected) byId("scroller").scrollTop += first.getBoundingClientRect().top - top;
}

function drawUnsent(message, actions) {
  const { text, awaited, failure } = message;
  const below = awaited
    ? html("p", { class: "bubble theirs typing", "aria-label": "Writing" }, "•••")
    : html(
        "div",
        { class: "unsent" },
        html("p", failure ? { role: "alert" } : { class: "quiet" }, `No reply yet. ${failure ?? ""}`),
        action("Send again", () => actions.send(message)),
        action("Edit", () => actions.edit(message)),
      );
  return html("div", { class: "exchange" }, bubble("mine", text), below);
}

// The messages that await their reply, or have failed to get one.
export function drawOutgoing(messages, actions) {
  following(() => drawList(byId("outgoing"), messages, (message) => drawUnsent(message, actions)));
}
