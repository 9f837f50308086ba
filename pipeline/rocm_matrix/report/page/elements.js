"use strict";
// The page's data, and small elements. Text from results only ever becomes text nodes, never markup.

const data = JSON.parse(document.getElementById("data").textContent);
const { signs, threshold, bestSets = [], results = [], charts = [] } = data;
const cellsByName = new Map(results.map((cell) => [cell.name, cell]));
// Those in the grid. The others are for GPUs that no host had.
const cells = results.filter((cell) => cell.row);
const WRONG = ["failed", "error", "known", "warning"];

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Make an element. Children that are false or missing are left out, so that a caller can write `a && b`.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function quiet(text) {
  return text && make("span", { className: "quiet" }, text);
}

function facts(pairs) {
  if (!pairs?.length) return null;
  const items = pairs.flatMap(([label, text]) => [make("dt", {}, label), make("dd", {}, text)]);
  return make("dl", { className: "facts" }, items);
}

function badge(mark, text) {
  return make("span", { className: `badge ${mark}` }, make("span", { ariaHidden: "true" }, signs[mark]), ` ${text}`);
}

function verbatim(text) {
  return text && make("pre", { tabIndex: 0 }, text);
}

function cellLink(name, label) {
  const link = make("button", { type: "button", className: "link" }, label);
  link.dataset.cell = name;
  return link;
}

// Make a button that copies the text of `block`.
function copyButton(block) {
  const button = make("button", { type: "button", className: "copy" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: press Ctrl+C"; // Plain http has no clipboard.
    }
  };
  return button;
}

function plural(number, noun) {
  return number === 1 ? `1 ${noun}` : `${number} ${noun}s`;
}
