"use strict";

const blocks = new Map();

// Each block of data is parsed when it is first needed, so a page of many rows opens quickly.
function block(name) {
  if (!blocks.has(name)) blocks.set(name, JSON.parse(document.getElementById(`data-${name}`).textContent));
  return blocks.get(name);
}

const data = block("report");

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

// `options` are [value, text] pairs. Left to itself, a browser refills a menu without telling us.
function dropdown(label, options, onchange, ...preferred) {
  const select = html("select", { onchange, "aria-label": label, autocomplete: "off" },
    options.map(([value, text]) => html("option", { value }, text)));
  const offered = options.map(([value]) => value);
  select.value = preferred.find((value) => offered.includes(value)) ?? offered[0];
  return { select, field: html("label", {}, html("span", {}, label), select) };
}

const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;
const note = (text) => text && html("p", { class: "note" }, text);
const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
const percent = (fraction) => `${100 * fraction}%`;
const whole = (number) => number.toLocaleString("en");
const rowName = (row) => [html("span", {}, row.label),
  row.marks.map((mark) => badge(mark, row.doubts.includes(mark) ? "bad" : mark))];
const repeatsBadge = (row) => row.repeats > 1
  && badge(`${row.repeats} repeats${row.spread === null ? "" : `, ± ${row.spread.toFixed(3)}`}`, "repeats");
const markedLabel = (row) => row.label + (row.marks.length ? ` (${row.marks.join(", ")})` : "");
