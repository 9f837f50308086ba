// The benchmark charts. Which differences count was decided when the page was written.

const BARS_AT_FIRST = 12;

const chartTitle = (chart) => chart.name.replace(/^bench\[(.*)\]$/, "$1");

function barElement(bar, scale) {
  const { mark } = cellsByName.get(bar.cell);
  const spread = bar.spread ?? 0;
  const percent = (value) => `${Math.max(0, (100 * value) / scale)}%`;
  const isDoubtful = mark === "failed" || mark === "error";

  const length = make("div", { className: "length" });
  length.classList.toggle("doubtful", isDoubtful);
  length.classList.toggle("slower", Boolean(bar.slower));
  length.style.width = percent(bar.median);
  const whisker = make("div", { className: "whisker" });
  whisker.style.left = percent(bar.median * (1 - spread / 2));
  whisker.style.width = percent(bar.median * spread);

  const label = make("span", {}, cellLink(bar.cell, bar.label), " ", isDoubtful && badge(mark, mark));
  const value = make("span", {}, make("b", { className: "standing" }, bar.standing), " ", quiet(bar.text));
  const track = make("div", { className: "track" }, length, whisker);
  return make("div", { className: "bar" }, make("div", { className: "top" }, label, value), track);
}

function chartElement(chart) {
  const scale = Math.max(...chart.bars.map((bar) => bar.median * (1 + (bar.spread ?? 0) / 2)));
  const draw = (bars) => bars.map((bar) => barElement(bar, scale));
  const caption = make("figcaption", {}, make("b", {}, chartTitle(chart)), " ", quiet(chart.work));
  const figure = make("figure", {}, caption, draw(chart.bars.slice(0, BARS_AT_FIRST)));
  const rest = chart.bars.slice(BARS_AT_FIRST);
  if (rest.length) {
    const more = make("details", {}, make("summary", {}, `${rest.length} more`));
    more.addEventListener("toggle", () => more.append(...draw(rest)), { once: true });
    figure.append(more);
  }
  return figure;
}

// A rate with nothing to compare it with is a row of a table.
function rateRow(chart) {
  const [bar] = chart.bars;
  const title = make("th", { scope: "row" }, chartTitle(chart), " ", quiet(chart.work));
  return make("tr", {}, title, make("td", {}, bar.text), make("td", {}, cellLink(bar.cell, bar.label)));
}

// Draw the charts of one device, for the cells whose names are in `shown`.
function drawCharts(shown, wantedDevice) {
  const visible = charts
    .map((chart) => ({ ...chart, bars: chart.bars.filter((bar) => shown.has(bar.cell)) }))
    .filter((chart) => chart.bars.length);
  const devices = [...new Set(visible.map((chart) => chart.device))];
  const device = devices.includes(wantedDevice) ? wantedDevice : devices[0];
  byId("device").replaceChildren(...devices.map((name) => new Option(name, name, false, name === device)));
  byId("benchmarks").hidden = !devices.length;

  const ofDevice = visible.filter((chart) => chart.device === device);
  const compared = ofDevice.filter((chart) => chart.bars.length > 1);
  const alone = ofDevice.filter((chart) => chart.bars.length === 1);
  byId("charts").replaceChildren(...compared.map(chartElement));
  byId("charts-legend").hidden = !compared.length;
  byId("rates").replaceChildren(...alone.map(rateRow));
  byId("rates").hidden = !alone.length;
}
