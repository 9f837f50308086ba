// The panel that shows one cell.

function checkRow(check, cell) {
  // A step of a cell that never reached a GPU must not look like a pass.
  const onlySound = check.status === "passed" && ["resolved", "unavailable", "skipped"].includes(cell.mark);
  const isWrong = WRONG.includes(check.status);
  const status = onlySound ? badge("resolved", "no fault found") : badge(check.status, check.status);
  const line = [status, " ", make("code", {}, check.name), " ", !isWrong && quiet(check.message)];

  const numbers = [...(check.metrics ?? [])];
  if (check.seconds) numbers.push(["took", `${check.seconds} s`]);
  const body = [isWrong && make("p", {}, check.message), facts(check.advice), facts(numbers), verbatim(check.output)];
  if (!body.some(Boolean)) return make("div", { className: "check" }, line);
  return make("details", { className: "check", open: isWrong }, make("summary", {}, line), body);
}

function fileRow([name, size, hash, url]) {
  const summary = make("summary", {}, make("code", {}, name), " ", quiet(size));
  return make("details", { className: "check" }, summary, facts([["sha256", hash], ["from", url]]));
}

function part(title, ...body) {
  return body.flat().some(Boolean) && make("section", {}, make("h3", {}, title), ...body);
}

function openPanel(cell) {
  const panel = byId("details");
  const close = make("button", { type: "button", onclick: closeCell }, "Close");
  const rerun = verbatim(cell.rerun);
  const log = verbatim(cell.log);
  const checks = cell.checks ?? [];
  const wrong = WRONG.flatMap((status) => checks.filter((check) => check.status === status));
  const others = checks.filter((check) => !WRONG.includes(check.status));
  const body = make("div", {},
    make("p", {}, badge(cell.mark, cell.status), " ", quiet(cell.meaning)),
    cell.reason && make("p", {}, cell.reason),
    facts(cell.about),
    part("What went wrong", wrong.map((check) => checkRow(check, cell))),
    part(`Run it again, in ${cell.shell}`, rerun, rerun && copyButton(rerun)),
    part("End of the log", log),
    part(wrong.length ? "Other checks" : "Checks", others.map((check) => checkRow(check, cell))),
    part("Capabilities", facts(cell.capabilities)),
    part("Wheels", (cell.files ?? []).map(fileRow)),
    part("Packages", facts(cell.packages)),
    part("Host", facts(cell.host)));
  const title = make("div", { className: "top" }, make("h2", { id: "details-title" }, cell.name), close);
  panel.replaceChildren(title, body);
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  if (log) log.scrollTop = log.scrollHeight;
}

// Show the named cell, or close the panel if there is no name. An unknown name gets a notice.
function showCell(name) {
  const cell = cellsByName.get(name);
  const notice = byId("notice");
  notice.hidden = !name || Boolean(cell);
  notice.textContent = notice.hidden ? "" : `This report has no cell named ${name}. The link may be from another run.`;
  if (cell) openPanel(cell);
  else byId("details").close();
}

function isOutsidePanel(event) {
  return event.target === byId("details") && event.clientX < byId("details").getBoundingClientRect().left;
}

// A click closes the panel only if it both starts and ends outside it, which selecting text does not.
let pressedOutside = false;
byId("details").addEventListener("pointerdown", (event) => {
  pressedOutside = isOutsidePanel(event);
});
byId("details").addEventListener("click", (event) => {
  if (pressedOutside && isOutsidePanel(event)) closeCell();
});
byId("details").addEventListener("cancel", (event) => {
  event.preventDefault();
  closeCell();
});
