// The part of the fact graph that the walk activated.

import { html, svg } from "./dom.js";

const WIDTH = 420;
const HEIGHT = 310;
const BENDS = { keyword: 0, event: 0.14, turn: -0.14 }; // So that parallel edges all show.
const LEGEND = { keyword: "shared keyword", event: "same event", turn: "said nearby" };

// The strongest fact lies in the middle, and the others around it by falling score.
function place(nodes) {
  const centred = nodes.length === 1 || nodes.length > 4 ? 1 : 0;
  const most = Math.max(...nodes.map((node) => node.score));
  return new Map(
    nodes.map((node, rank) => {
      const angle = (2 * Math.PI * (rank - centred)) / (nodes.length - centred || 1) - 2.7;
      const reach = rank < centred ? 0 : 1;
      const x = WIDTH / 2 + reach * (WIDTH / 2 - 28) * Math.cos(angle);
      const y = HEIGHT / 2 + reach * (HEIGHT / 2 - 26) * Math.sin(angle);
      return [node.id, { ...node, x, y, radius: 16 + 8 * Math.sqrt(node.score / most) }];
    }),
  );
}

function drawEdge(edge, from, to) {
  const bend = BENDS[edge.channel];
  const x = (from.x + to.x) / 2 + bend * (to.y - from.y);
  const y = (from.y + to.y) / 2 - bend * (to.x - from.x);
  return svg("path", {
    class: `edge ${edge.channel}`,
    "data-ends": `${from.id} ${to.id}`,
    d: `M${from.x} ${from.y} Q${x} ${y} ${to.x} ${to.y}`,
    "stroke-width": 0.8 + 1.8 * Math.min(edge.weight, 1),
  });
}

function drawNode(node, caption) {
  const label = `${node.id}, ${Math.round(node.score * 100)}% of the walk: ${node.text}`;
  const show = ({ currentTarget }) => {
    caption.textContent = label;
    for (const edge of currentTarget.parentNode.querySelectorAll(".edge")) {
      edge.classList.toggle("faint", !edge.dataset.ends.split(" ").includes(node.id));
    }
  };
  const attributes = { class: node.start ? "node start" : "node", tabindex: 0, "aria-label": label };
  return svg(
    "g",
    { ...attributes, pointerenter: show, focus: show },
    svg("circle", { cx: node.x, cy: node.y, r: node.radius }),
    svg("text", { x: node.x, y: node.y }, node.id),
  );
}

export function drawGraph({ nodes, edges }) {
  const placed = place(nodes);
  const caption = html("figcaption", { class: "quiet" }, "Point at a fact to read it.");
  const key = (name, text) => html("li", { class: name }, text);
  return html(
    "figure",
    { class: "graph" },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "The activated graph" },
      edges.map((edge) => drawEdge(edge, placed.get(edge.source), placed.get(edge.target))),
      [...placed.values()].map((node) => drawNode(node, caption)),
    ),
    html(
      "ul",
      { class: "legend" },
      key("dot start", "starting fact"),
      key("dot", "reached by the walk"),
      Object.entries(LEGEND).map(([channel, text]) => key(channel, text)),
    ),
    caption,
  );
}
