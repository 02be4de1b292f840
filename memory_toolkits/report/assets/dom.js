"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const PALETTE_SIZE = 8;

// Strings become text nodes, so nothing from a dataset or a model is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replace(node, ...children) {
  node.replaceChildren();
  fill(node, {}, children);
}

function dropdown(label, options, onchange, selected = 0) {
  const select = html("select", { onchange, "aria-label": label },
    options.map((text) => html("option", {}, text)));
  select.selectedIndex = selected;
  return { select, field: html("label", {}, html("span", {}, label), select) };
}

const note = (text) => text && html("p", { class: "note" }, text);
const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
const percent = (fraction) => `${100 * fraction}%`;
const whole = (number) => number.toLocaleString("en");
const rowName = (row) => [html("span", {}, row.label), row.marks.map((mark) => badge(mark, mark))];
const markedLabel = (row) => row.label + (row.marks.length ? ` (${row.marks.join(", ")})` : "");
