"use strict";
// Text from results only ever becomes text nodes, never markup.
const { signs, meanings, cells = [] } = JSON.parse(document.getElementById("data").textContent);
const byName = new Map(cells.map((cell) => [cell.name, cell]));
const $ = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const BARS = 12;
let shown = new Set(byName.keys());

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const quiet = (text) => text && make("span", { className: "quiet" }, text);
const facts = (pairs) =>
  pairs?.length && make("dl", { className: "facts" }, pairs.flatMap(([key, text]) => [make("dt", {}, key), make("dd", {}, text)]));
const badge = (mark, text) =>
  make("span", { className: `badge ${mark}` }, make("span", { ariaHidden: "true" }, signs[mark]), ` ${text}`);
const verbatim = (text) => text && make("pre", { tabIndex: 0 }, text);
const part = (title, ...body) => body.flat().some(Boolean) && make("section", {}, make("h3", {}, title), ...body);

// ---- A cell's details

function checkRow(check, cell) {
  // A step of a cell that never reached a GPU must not look like a pass.
  const sound = check.status === "passed" && ["resolved", "unavailable", "skipped"].includes(cell.mark);
  const wrong = ["failed", "error", "warning"].includes(check.status);
  const line = [
    sound ? badge("resolved", "sound") : badge(check.status, check.status),
    " ", make("code", {}, check.name), " ", quiet(wrong ? "" : check.rate?.text ?? check.message),
  ];
  const numbers = [...(check.metrics ?? []), ...(check.rate?.work ? [["work", check.rate.work]] : [])];
  if (check.seconds) numbers.push(["took", `${check.seconds} s`]);
  const body = [wrong && make("p", {}, check.message), facts(check.advice), facts(numbers), verbatim(check.output)];
  if (!body.some(Boolean)) return make("div", { className: "check" }, line);
  return make("details", { className: "check", open: wrong }, make("summary", {}, line), body);
}

function command(text) {
  const block = verbatim(text);
  const copy = make("button", { type: "button" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected: press Ctrl+C"; // Plain http has no clipboard.
    }
  };
  return [block, copy];
}

function showCell(cell) {
  const dialog = $("details");
  const rank = (check) => (["failed", "error", "warning"].indexOf(check.status) + 4) % 4;
  const checks = [...(cell.checks ?? [])].sort((a, b) => rank(a) - rank(b));
  const files = (cell.files ?? []).map(([name, size, hash, url]) =>
    make("details", { className: "check" }, make("summary", {}, make("code", {}, name), " ", quiet(size)), facts([["sha256", hash], ["from", url]])));
  const close = make("button", { type: "button", onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(
    make("div", { className: "top" }, make("h2", { id: "details-title" }, cell.name), close),
    make("div", {},
      make("p", {}, badge(cell.mark, cell.status), " ", quiet(meanings[cell.mark])),
      cell.reason && make("p", {}, cell.reason),
      facts(cell.about),
      part("Run it again", cell.rerun && command(cell.rerun)),
      part("Checks", checks.map((check) => checkRow(check, cell))),
      part("Capabilities", facts(cell.capabilities)),
      part("Wheels", files),
      part("Packages", facts(cell.packages)),
      part("Host", facts(cell.host)),
      part("End of the log", verbatim(cell.log))));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  history.replaceState(null, "", `#${cell.name}`);
}

function followLink() {
  const cell = byName.get(location.hash.slice(1));
  if (cell) showCell(cell);
}

// ---- Charts

const deviceOf = (cell) => [cell.device, cell.hostName].filter(Boolean).join(" on ") || cell.gfx;
const measured = cells.filter((cell) => cell.checks?.some((check) => check.rate?.median));

function bar({ cell, check }, scale) {
  const { median, spread = 0, text } = check.rate;
  const percent = (value) => `${Math.max(0, (100 * value) / scale)}%`;
  const doubtful = cell.mark === "failed" || cell.mark === "error";
  const length = make("div", { className: doubtful ? "length doubtful" : "length" });
  const whisker = make("div", { className: "whisker" });
  length.style.width = percent(median);
  Object.assign(whisker.style, { left: percent(median * (1 - spread / 2)), width: percent(median * spread) });
  const link = make("button", { type: "button", className: "link", title: cell.torch ?? "" }, cell.row);
  link.dataset.cell = cell.name;
  return make("div", { className: "bar" },
    make("div", { className: "top" }, make("span", {}, link, " ", doubtful && badge(cell.mark, cell.mark)), make("span", {}, text)),
    make("div", { className: "track" }, length, whisker));
}

function chart(rows) {
  rows.sort((a, b) => b.check.rate.median - a.check.rate.median);
  const scale = Math.max(...rows.map(({ check }) => check.rate.median * (1 + (check.rate.spread ?? 0) / 2)));
  const bars = (some) => some.map((row) => bar(row, scale));
  const { name, rate } = rows[0].check;
  const more = rows.length > BARS && make("details", {}, make("summary", {}, `${rows.length - BARS} slower`));
  if (more) more.addEventListener("toggle", () => more.append(...bars(rows.slice(BARS))), { once: true });
  return make("figure", {}, make("figcaption", {}, make("b", {}, name.replace(/^bench\[(.*)\]$/, "$1")), " ", quiet(rate.work)), bars(rows.slice(0, BARS)), more);
}

function drawCharts() {
  const visible = measured.filter((cell) => shown.has(cell.name));
  const devices = [...new Set(visible.map(deviceOf))];
  const chosen = devices.includes($("device").value) ? $("device").value : devices[0];
  $("device").replaceChildren(...devices.map((name) => new Option(name, name, false, name === chosen)));
  $("benchmarks").hidden = !devices.length;
  const groups = new Map();
  for (const cell of visible.filter((each) => deviceOf(each) === chosen)) {
    for (const check of cell.checks.filter((each) => each.rate?.median)) {
      const key = JSON.stringify([check.name, check.rate.work]);
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push({ cell, check });
    }
  }
  $("charts").replaceChildren(...[...groups.values()].map(chart));
}

// ---- Filters

const gridButtons = all("#grid .cell");

function searchText(cell) {
  const wrong = (cell.checks ?? []).filter((check) => !["passed", "skipped"].includes(check.status));
  const said = wrong.map((check) => [check.name, check.message, check.advice]);
  cell.text ??= [cell.name, cell.row, cell.gfx, cell.status, cell.reason, deviceOf(cell), cell.packages, said].flat(4).join(" ").toLowerCase();
  return cell.text;
}

// Words where they fit, else signs: the whole grid should show at a glance, on a phone too.
function fitGrid() {
  const [grid, frame] = [$("grid"), $("grid").parentElement];
  const crowded = all("thead th:not([hidden])", grid).length > 11;
  grid.classList.toggle("dense", crowded);
  if (frame.scrollWidth > frame.clientWidth) grid.classList.add("dense");
}

function filter() {
  const marks = new Set(all("[name=mark]:checked").map((box) => box.value));
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const choices = [["channel", $("channel").value], ["gfx", $("gfx").value], ["hostName", $("host").value]];
  const wanted = (cell) =>
    marks.has(cell.mark) && choices.every(([key, value]) => !value || cell[key] === value) &&
    terms.every((term) => searchText(cell).includes(term));
  shown = new Set(cells.filter(wanted).map((cell) => cell.name));
  const [rows, columns] = [new Set(), new Set([0])];
  for (const button of gridButtons) {
    button.hidden = !shown.has(button.dataset.cell);
    if (button.hidden) continue;
    rows.add(button.closest("tr"));
    columns.add(button.parentElement.cellIndex);
  }
  for (const row of $("grid").rows) {
    row.hidden = row.rowIndex > 0 && !rows.has(row);
    for (const place of row.cells) place.hidden = !columns.has(place.cellIndex);
  }
  for (const problem of all(".problem")) problem.hidden = !problem.dataset.cells.split(" ").some((name) => shown.has(name));
  if ($("problems")) $("problems").hidden = all(".problem").every((problem) => problem.hidden);
  const filtered = shown.size < cells.length;
  $("shown").value = filtered ? `Showing ${shown.size} of ${cells.length}` : "";
  document.querySelector("[type=reset]").hidden = !filtered;
  fitGrid();
  makeTabStop(gridButtons.find((button) => !button.hidden));
  drawCharts();
}

// ---- Keyboard: the grid is one tab stop, and arrows move inside it.

function makeTabStop(stop) {
  for (const button of gridButtons) button.tabIndex = button === stop ? 0 : -1;
}

function neighbour(from, key) {
  const visible = gridButtons.filter((button) => !button.hidden);
  const inRow = visible.filter((button) => button.closest("tr") === from.closest("tr"));
  const inColumn = visible.filter((button) => button.parentElement.cellIndex === from.parentElement.cellIndex);
  const step = (line, by) => line[line.indexOf(from) + by];
  // The reference cell is alone in its row and its column, so sideways steps run on through the rows.
  return {
    ArrowLeft: step(visible, -1), ArrowRight: step(visible, 1),
    ArrowUp: step(inColumn, -1), ArrowDown: step(inColumn, 1),
    Home: inRow[0], End: inRow.at(-1),
  }[key];
}

$("grid").addEventListener("keydown", (event) => {
  const next = !event.altKey && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});
$("grid").addEventListener("focusin", (event) => makeTabStop(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("search") || $("details").open) return;
  event.preventDefault();
  $("search").focus();
});
document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-cell]")?.dataset.cell;
  if (name) showCell(byName.get(name));
  else if (event.target === $("details")) $("details").close();
});
$("details").addEventListener("close", () => $("details").open || history.replaceState(null, "", location.href.split("#")[0]));
$("search").addEventListener("input", filter);
$("filters").addEventListener("change", (event) => event.target === $("search") || filter());
$("filters").addEventListener("submit", (event) => event.preventDefault());
$("filters").addEventListener("reset", () => setTimeout(() => { filter(); $("search").focus(); }));
$("device").addEventListener("change", drawCharts);
$("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});
addEventListener("hashchange", followLink);
addEventListener("resize", fitGrid);
for (const element of all(".scripted")) element.hidden = false;
filter();
followLink();
