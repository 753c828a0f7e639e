// Every figure was worked out when the page was written. This only looks them up.
const byId = (id) => document.getElementById(id);
const figures = JSON.parse(byId("explorer").dataset.figures);
const [typed, slider, scoreChoice] = ["threshold", "slider", "score"].map(byId);
const targetChoices = [...document.querySelectorAll("[data-rate]")];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");
const ROWS = { far: "negatives", frr: "positives", error: "accepted rows" };
const BINS = 60;

const score = () => figures.scores[scoreChoice.selectedIndex];
const ends = () => score().range.map((end) => end * score().sign).sort((a, b) => a - b);

function stepOf(threshold) {
  const { at, sign } = score();
  const step = at.findIndex((cut) => cut >= threshold * sign);
  return step < 0 ? at.length : step;
}

function drawScores() {
  const [low, high] = ends();
  const edges = Array.from({ length: BINS + 1 }, (_, bin) => stepOf(low + ((high - low) * bin) / BINS));
  const shares = ["far", "frr"].map((name) => {
    const { errors, of } = score().rates[name];
    return edges.slice(1).map((edge, bin) => Math.abs(errors[edge] - errors[edges[bin]]) / of);
  });
  const tallest = Math.max(...shares.flat()) || 1;
  ["negatives", "positives"].forEach((id, side) => {
    const outline = shares[side].map((share) => `V${100 - (80 * share) / tallest}h${100 / BINS}`);
    byId(id).setAttribute("d", `M0 100${outline.join("")}V100Z`);
  });
  Object.assign(slider, { min: low, max: high, step: (high - low) / 1000 || "any" });
  byId("low").textContent = Number(low.toPrecision(3));
  byId("high").textContent = Number(high.toPrecision(3));
  byId("rounded").hidden = score().is_exact;
}

function standing(name, rate, bound, step) {
  const chosen = targetChoices.find((choice) => choice.dataset.rate === name)?.selectedIndex ?? 0;
  const target = figures.targets[name]?.[chosen];
  if (target === undefined) return ["", ""];
  const shown = `${Number((100 * target).toPrecision(4))}%`;
  const needed = score().rates[name].needed[chosen][step];
  if (needed) return ["warning", `Showing that it is within ${shown} takes at least ${count(needed)} more ${ROWS[name]}.`];
  if (rate >= target || bound > target + 1e-6) return ["failed", `Misses the target of ${shown}.`];
  return figures.is_past ? ["past", `It was within ${shown} on the labels of that time.`] : ["passed", `Within the target of ${shown}.`];
}

function grade() {
  const threshold = typed.value.trim() ? Number(typed.value.replace(",", ".")) : NaN;
  const isNumber = Number.isFinite(threshold);
  const step = stepOf(threshold);
  typed.setAttribute("aria-invalid", !isNumber);
  for (const [name, found] of Object.entries(score().rates)) {
    const [errors, rows, bound] = [found.errors[step], found.of ?? score().accepted[step], found.bound[step]];
    const rate = found.rate?.[step] ?? errors / (rows || 1);
    const [level, sentence] = isNumber ? standing(name, rate, bound, step) : ["", ""];
    const mix = found.rate ? ", weighted to the real share of positives" : "";
    const coverage = name === "error" ? ` It accepts ${percent(rows / score().rows)} of the labelled rows.` : "";
    const [figure, counts, verdict] = byId(name).querySelectorAll("strong, .counts, .standing");
    figure.textContent = isNumber ? percent(rate) : "-";
    counts.textContent = isNumber
      ? `${count(errors)} of ${count(rows)} ${ROWS[name]}${mix}; bound ${percent(bound)}.${coverage}`
      : "Type a number, such as 0.8.";
    Object.assign(verdict, { className: `standing ${level}`, textContent: sentence });
  }
  if (isNumber) {
    const [low, high] = ends();
    slider.value = threshold;
    byId("marker").style.left = `${100 * Math.min(Math.max((threshold - low) / (high - low || 1), 0), 1)}%`;
  }
}

function showTargets() {
  const cell = figures.grid[targetChoices[0].selectedIndex][targetChoices[1].selectedIndex];
  for (const place of document.querySelectorAll("[data-figure]")) place.textContent = cell[place.dataset.figure];
  grade();
}

typed.addEventListener("input", grade);
slider.addEventListener("input", () => {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(slider.max - slider.min)) + 3, 0), 20);
  typed.value = Number(slider.value).toFixed(decimals);
  grade();
});
scoreChoice.addEventListener("change", () => {
  drawScores();
  grade();
});
for (const choice of targetChoices) choice.addEventListener("change", showTargets);

function showAll() {
  drawScores();
  showTargets();
}

typed.value = figures.start;
showAll();
// After the Back button, a browser restores the controls once this script has run, and tells it nothing.
addEventListener("pageshow", () => setTimeout(showAll));
