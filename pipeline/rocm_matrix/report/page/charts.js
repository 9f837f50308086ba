// The benchmark charts. Each compares the bars that the filters leave with the fastest one that can be relied on.

const BARS_AT_FIRST = 12;

const chartTitle = (chart) => chart.name.replace(/^bench\[(.*)\]$/, "$1");
const isDoubtful = (bar) => ["failed", "error"].includes(cellsByName.get(bar.cell).mark);

// Say how a bar stands to the baseline. This is `rate_change` of results/rates.py, and a test keeps the two equal.
function rateChange(baseline, bar) {
  const percent = (100 * (bar.median - baseline.median)) / baseline.median;
  const drift = Math.max(baseline.drift ?? 0, bar.drift ?? 0);
  const noise = 100 * (drift + (1 - drift) * ((baseline.spread ?? 0) + (bar.spread ?? 0)));
  if (-percent > Math.max(threshold, noise)) return { percent, word: "slower" };
  return { percent, word: -percent > threshold ? "too noisy to tell" : "tie" };
}

function baselineStanding(baseline, bars) {
  if (isDoubtful(baseline) && baseline !== bars[0]) return "the best set";
  const rivals = bars.filter((bar) => bar !== baseline && isDoubtful(bar) === isDoubtful(baseline));
  if (rivals.some((bar) => rateChange(baseline, bar).word !== "slower")) return "tie";
  return baseline === bars[0] ? "fastest" : "fastest that did not fail";
}

// Add to each bar how it stands. A failed cell is the baseline only where every cell has failed.
function compared(bars) {
  const baseline = bars.find((bar) => !isDoubtful(bar)) ?? bars.find((bar) => bestSets.includes(bar.cell)) ?? bars[0];
  return bars.map((bar) => {
    if (bar === baseline) return { ...bar, standing: baselineStanding(baseline, bars) };
    const { percent, word } = rateChange(baseline, bar);
    const parts = percent > 0 ? [`+${percent.toFixed(0)}%`] : [`${percent.toFixed(0)}%`, word];
    if (bar.settings && baseline.settings && bar.settings !== baseline.settings) parts.push("other settings");
    return { ...bar, standing: parts.join(", "), slower: word === "slower" };
  });
}

function barLabel(bar) {
  const { mark } = cellsByName.get(bar.cell);
  return make("span", {}, cellLink(bar.cell, bar.label), " ", isDoubtful(bar) && badge(mark, mark));
}

function barElement(bar, scale) {
  const spread = bar.spread ?? 0;
  const percent = (value) => `${Math.max(0, (100 * value) / scale)}%`;

  const length = make("div", { className: "length" });
  length.classList.toggle("doubtful", isDoubtful(bar));
  length.classList.toggle("slower", Boolean(bar.slower));
  length.style.width = percent(bar.median);
  const whisker = make("div", { className: "whisker" });
  whisker.style.left = percent(bar.median * (1 - spread / 2));
  whisker.style.width = percent(bar.median * spread);

  const value = make("span", {}, make("b", { className: "standing" }, bar.standing), " ", quiet(bar.text));
  const track = make("div", { className: "track" }, length, whisker);
  return make("div", { className: "bar" }, make("div", { className: "top" }, barLabel(bar), value), track);
}

function chartElement(chart) {
  const scale = Math.max(...chart.bars.map((bar) => bar.median * (1 + (bar.spread ?? 0) / 2)));
  const bars = compared(chart.bars);
  const draw = (some) => some.map((bar) => barElement(bar, scale));
  const caption = make("figcaption", {}, make("b", {}, chartTitle(chart)), " ", quiet(chart.work));
  const figure = make("figure", {}, caption, draw(bars.slice(0, BARS_AT_FIRST)));
  const rest = bars.slice(BARS_AT_FIRST);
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
  return make("tr", {}, title, make("td", {}, bar.text), make("td", {}, barLabel(bar)));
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
  const withRivals = ofDevice.filter((chart) => chart.bars.length > 1);
  const alone = ofDevice.filter((chart) => chart.bars.length === 1);
  byId("charts").replaceChildren(...withRivals.map(chartElement));
  byId("charts-legend").hidden = !withRivals.length;
  byId("rates").replaceChildren(...alone.map(rateRow));
  byId("rates").hidden = !alone.length;
}
