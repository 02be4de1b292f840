// The chat's messages, and under each reply what it was built from.

import { byId, counted, drawList, html } from "./dom.js";
import { drawGraph } from "./graph.js";

const bubble = (side, text, forgotten = "") =>
  html("p", { class: `bubble ${side}${text ? "" : " forgotten"}` }, text || forgotten);

function drawSources({ memories, facts, profiles, graph }) {
  const amounts = [counted(facts.length, "fact")];
  if (profiles.length) amounts.push(counted(profiles.length, "profile"));
  const line = (memory) =>
    html("li", {}, html("span", { class: `id ${memory.kind}` }, memory.id), memory.content);
  return html(
    "details",
    { class: "sources", toggle: ({ target }) => target.scrollIntoView({ block: "nearest" }) },
    html("summary", {}, `Used ${amounts.join(" and ")}`),
    html("div", {}, html("ol", {}, memories.map(line)), graph.nodes.length && drawGraph(graph)),
  );
}

function drawMessage({ id, text, reply, recalled, failed }) {
  return html(
    "div",
    { class: "exchange", "data-id": id },
    bubble("mine", text, "Forgotten"),
    failed && html("p", { class: "note" }, "Not remembered: it was set aside."),
    reply !== null && bubble("theirs", reply, "Erased with a forgotten fact"),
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

export function drawTranscript(messages) {
  const shown = messages.map(({ id, text, reply, recalled, state }) => {
    return { id, text, reply, recalled, failed: state === "failed" };
  });
  following(() => drawList(byId("transcript"), shown, drawMessage));
}

// The message that awaits its reply, or with null none.
export function drawOutgoing(text) {
  const waiting = html("p", { class: "bubble theirs typing", "aria-label": "Writing" }, "•••");
  const nodes = text ? [html("div", { class: "exchange" }, bubble("mine", text), waiting)] : [];
  if (text) byId("scroller").scrollTop = byId("scroller").scrollHeight;
  following(() => byId("outgoing").replaceChildren(...nodes));
}
