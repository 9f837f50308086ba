// The filters, which narrow the answers, the grid, the counts, the problems, the charts, the news and the trends alike.

const gridButtons = all("#grid .cell");
const MENUS = { channel: "channel", gfx: "gfx", host: "hostName" };
const MOST_WORD_COLUMNS = 10;
const MOST_PROBLEM_LINKS = 12;

// What describes a cell, and what went wrong in it.
function mainText(cell) {
  const wrong = (cell.checks ?? []).filter((check) => WRONG.includes(check.status));
  const said = wrong.map((check) => [check.name, check.message, check.advice]);
  const parts = [cell.name, cell.row, cell.gfx, cell.status, cell.reason, cell.hostName, cell.packages, said];
  const about = (cell.about ?? []).filter(([label]) => ["device", "settings"].includes(label));
  cell.mainText ??= [...parts, about].flat(4).join(" ").toLowerCase();
  return cell.mainText;
}

function checkNames(cell) {
  cell.checkNames ??= (cell.checks ?? []).map((check) => check.name).join(" ").toLowerCase();
  return cell.checkNames;
}

// Make the test for one word of the search.
function matcher(term) {
  const escaped = term.replace(/[^\w]/g, "\\$&");
  if (/^\d+(\.\d+)+$/.test(term)) {
    // A version matches whole numbers only: 7.1 is neither 7.10 nor 2.7.1.
    const version = new RegExp(`(?<![\\d.])${escaped}(?!\\d)`);
    return (cell) => version.test(cell.versions);
  }
  const endsInVersion = /\d[._]\d+$/.test(term);
  const pattern = new RegExp(endsInVersion ? `${escaped}(?!\\d)` : escaped);
  // A check's name finds the cells in which it went wrong or, if there are none, those that have it.
  const textOf = cells.some((cell) => pattern.test(mainText(cell))) ? mainText : checkNames;
  return (cell) => pattern.test(textOf(cell));
}

function showControls(filters) {
  const search = filters.get("search") ?? "";
  if (byId("search").value !== search) byId("search").value = search;
  for (const id of Object.keys(MENUS)) {
    const value = filters.get(id) ?? "";
    // A link from another run may name a value that this report lacks. The menu must still say what is applied.
    if (![...byId(id).options].some((option) => option.value === value)) byId(id).add(new Option(value, value));
    byId(id).value = value;
    if (value) byId(id).parentElement.hidden = false;
  }
  for (const box of all("[name=mark]")) box.checked = !filters.getAll("hide").includes(box.value);
}

function readControls() {
  const filters = new URLSearchParams();
  for (const id of ["search", ...Object.keys(MENUS)]) {
    if (byId(id).value) filters.set(id, byId(id).value);
  }
  for (const box of all("[name=mark]:not(:checked)")) filters.append("hide", box.value);
  if (byId("device").selectedIndex > 0) filters.set("device", byId("device").value);
  return filters;
}

// List the cells that pass every filter but the one by status.
function matchingCells(filters) {
  const terms = (filters.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const tests = terms.map(matcher);
  for (const [id, field] of Object.entries(MENUS)) {
    if (filters.has(id)) tests.push((cell) => cell[field] === filters.get(id));
  }
  return cells.filter((cell) => tests.every((test) => test(cell)));
}

// Words where they fit, and else signs: the whole grid should show at a glance, on a phone too.
function fitGrid() {
  const grid = byId("grid");
  const frame = grid.parentElement;
  const targets = all("thead th:not([hidden])", grid).length - 1;
  grid.classList.toggle("dense", targets > MOST_WORD_COLUMNS);
  if (frame.scrollWidth > frame.clientWidth) grid.classList.add("dense");
}

function narrowGrid(shown) {
  const rows = new Set();
  const columns = new Set([0]);
  for (const button of gridButtons) {
    button.hidden = !shown.has(button.dataset.cell);
    if (button.hidden) continue;
    rows.add(button.closest("tr"));
    columns.add(button.parentElement.cellIndex);
  }
  for (const row of byId("grid").rows) {
    row.hidden = row.rowIndex > 0 && !rows.has(row);
    for (const place of row.cells) place.hidden = !columns.has(place.cellIndex);
  }
  fitGrid();
  makeTabStop(gridButtons.find((button) => !button.hidden));
}

function narrowProblem(problem, shown) {
  const names = problem.dataset.cells.split(" ").filter((name) => shown.has(name));
  problem.hidden = !names.length;
  if (problem.hidden) return;
  const affected = names.map((name) => cellsByName.get(name));
  const targets = [...new Set(affected.map((cell) => cell.gfx))];
  const where = targets.length > 3 ? plural(targets.length, "target") : targets.join(", ");
  problem.querySelector(".extent").textContent = `in ${plural(names.length, "cell")} on ${where}`;

  // The cells share a cause, but each has its own numbers, printed line and fix.
  const [example] = affected;
  const check = example.checks.find((each) => each.name === problem.dataset.check) ?? {};
  const source = names.length > 1 && make("p", { className: "quiet" }, `As in ${example.name}:`);
  const said = [source, make("p", { className: "message" }, check.message), facts(check.advice)];
  problem.querySelector(".example").replaceChildren(...said.filter(Boolean));
  const links = names.slice(0, MOST_PROBLEM_LINKS).map((name) => cellLink(name, name));
  if (names.length > links.length) links.push(quiet(`and ${names.length - links.length} more`));
  problem.querySelector(".links").replaceChildren(...links);
}

// Hide the news and the trends that are about no shown cell, or about another host.
function narrowNights(shown, host) {
  for (const element of all(".news[data-cells], .trend")) {
    const isOtherHost = Boolean(host && element.dataset.host) && element.dataset.host !== host;
    element.hidden = isOtherHost || !element.dataset.cells.split(" ").some((name) => shown.has(name));
  }
  hideIfEmpty("history", ".trend");
  const hiddenNews = all(".news[hidden]").length;
  if (byId("news")) byId("news-hidden").value = hiddenNews ? `The filters hide ${plural(hiddenNews, "item")}.` : "";
}

function hideIfEmpty(sectionId, selector) {
  const section = byId(sectionId);
  if (section) section.hidden = all(selector, section).every((element) => element.hidden);
}

function applyFilters(filters) {
  showControls(filters);
  const matching = matchingCells(filters);
  const hiddenMarks = filters.getAll("hide");
  const shown = new Set(matching.filter((cell) => !hiddenMarks.includes(cell.mark)).map((cell) => cell.name));

  for (const count of all(".chip .count")) {
    count.textContent = matching.filter((cell) => cell.mark === count.dataset.mark).length;
  }
  for (const answer of all(".answer")) {
    answer.hidden = ["gfx", "host"].some((id) => filters.has(id) && filters.get(id) !== answer.dataset[id]);
  }
  for (const problem of all(".problem")) narrowProblem(problem, shown);
  narrowNights(shown, filters.get("host"));
  hideIfEmpty("answers", ".answer");
  hideIfEmpty("problems", ".problem");
  const isNarrowed = shown.size < cells.length;
  byId("shown").value = isNarrowed ? `Showing ${shown.size} of ${cells.length}` : "";
  byId("show-all").hidden = !isNarrowed;
  narrowGrid(shown);
  drawCharts(shown, filters.get("device"));
}
