// The grid is one tab stop, and the arrow keys move inside it.

function makeTabStop(stop) {
  for (const button of gridButtons) button.tabIndex = button === stop ? 0 : -1;
}

function neighbour(from, key) {
  const visible = gridButtons.filter((button) => !button.hidden);
  const inRow = visible.filter((button) => button.closest("tr") === from.closest("tr"));
  const inColumn = visible.filter((button) => button.parentElement.cellIndex === from.parentElement.cellIndex);
  const step = (line, by) => line[line.indexOf(from) + by];
  // The reference cell is alone in its row and its column, so sideways steps run on through the rows.
  const targets = {
    ArrowLeft: step(visible, -1),
    ArrowRight: step(visible, 1),
    ArrowUp: step(inColumn, -1),
    ArrowDown: step(inColumn, 1),
    Home: inRow[0],
    End: inRow.at(-1),
  };
  return targets[key];
}

byId("grid").addEventListener("keydown", (event) => {
  const next = !event.altKey && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});
byId("grid").addEventListener("focusin", (event) => makeTabStop(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search") || byId("details").open) return;
  event.preventDefault();
  byId("search").focus();
});
