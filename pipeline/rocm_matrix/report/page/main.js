// The address holds all that the page shows, as #CELL?FILTERS. Every change goes through it, so links and Back work.

const THEME_KEY = "rocm-matrix-theme";
let appliedFilters = null;

function readAddress() {
  const [, cell, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { cell, filters: new URLSearchParams(query) };
}

function showAddress() {
  const { cell, filters } = readAddress();
  // Opening or closing a cell leaves the rest as it is, so that the focus returns to where it was.
  if (filters.toString() !== appliedFilters) applyFilters(filters);
  appliedFilters = filters.toString();
  showCell(cell);
}

// Change the address and the page. `step` says what kind of change this is, and is kept with the history entry.
function go({ cell, filters }, step, { replace = false } = {}) {
  const query = filters.toString();
  const fragment = query ? `${cell}?${query}` : cell;
  const address = location.href.split("#")[0] + (fragment && `#${fragment}`);
  if (replace) history.replaceState(step, "", address);
  else history.pushState(step, "", address);
  showAddress();
}

function openCell(name) {
  go({ ...readAddress(), cell: name }, "cell");
}

function closeCell() {
  if (!byId("details").open) return;
  byId("details").close();
  if (history.state === "cell") history.back();
  else go({ ...readAddress(), cell: "" }, null, { replace: true });
}

function changeFilters() {
  go({ cell: "", filters: readControls() }, "filter");
}

function changeSearch() {
  // One history entry for a whole search, and not one per letter.
  go({ cell: "", filters: readControls() }, "search", { replace: history.state === "search" });
}

// Fold what stands above the grid, the least needed first, until the grid's first row is on the first screen.
function makeRoomForGrid() {
  const firstCell = gridButtons.find((button) => !button.hidden);
  if (!firstCell) return;
  const answers = all(".lead .answer");
  const lowerAnswers = answers.filter((answer) => answer.offsetTop > answers[0].offsetTop);
  for (const group of [all(".lead .news").slice(1), all(".lead .cautions"), lowerAnswers]) {
    if (firstCell.getBoundingClientRect().bottom + scrollY <= innerHeight) return;
    for (const details of group) details.open = false;
  }
}

function toggleTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem(THEME_KEY, root.theme);
  } catch {
    // A sandboxed page has no storage. The theme then lasts until a reload.
  }
}

function restoreTheme() {
  try {
    const theme = localStorage.getItem(THEME_KEY);
    if (theme) document.documentElement.dataset.theme = theme;
  } catch {
    // As above.
  }
}

document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-cell]")?.dataset.cell;
  if (name) openCell(name);
});
byId("search").addEventListener("input", changeSearch);
byId("filters").addEventListener("change", (event) => {
  if (event.target !== byId("search")) changeFilters();
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("show-all").addEventListener("click", () => {
  go({ cell: "", filters: new URLSearchParams() }, "filter");
  byId("search").focus();
});
byId("device").addEventListener("change", changeFilters);
byId("theme").addEventListener("click", toggleTheme);
addEventListener("popstate", showAddress);
addEventListener("resize", fitGrid);

restoreTheme();
for (const block of all(".command pre")) block.after(copyButton(block));
for (const element of all(".scripted")) element.hidden = false;
showAddress();
makeRoomForGrid();
