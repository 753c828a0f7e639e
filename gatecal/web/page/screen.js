// Draws a sitting: its row or why there is none, the last label, and what is known of the gate.
import { card, gist, wordFor } from "./card.js";
import { somethingNewIsShown } from "./pace.js";
import { AUDIT_ROWS } from "./sitting.js";
import { $, element, fill } from "./view.js";

const TASKS = { queue: "Queue", audit: "Audit", review: "Review", disagreements: "Disagreements" };
const STATES = { ok: "OK", attention: "Needs attention", broken: "Broken" };
const SKIP_COUNTS = "Skip only what you cannot judge. A skip counts against the gate, as a mistake does.";
const SKIP_PASSES = "Skip leaves a row open for someone else.";
const WHY_COUNTS_DIFFER = "A row can stand for several requests, or come up twice as a check.";
const NOT_STORED = {
  passed: "Skipped, and left for someone else",
  insisted: "You keep your answer. It stays open for the others",
  "too late": "Not stored: someone has changed this row meanwhile",
  refused: "Not stored: the gate does not know this row",
};

export function describe({ row, label, answer, outcome }) {
  if (outcome !== "stored") return NOT_STORED[outcome];
  if (label === "undone") return "Undone";
  if (label === "skipped") return "Stored: Skipped";
  if (answer === null) return `Stored: ${wordFor(row, label)}`;
  if (row.passages.length) return `Stored: Passage ${answer}`;
  if (answer === row.served_answer) return "Stored: Right";
  const short = answer.length > 60 ? `${answer.slice(0, 60)}…` : answer;
  return answer ? `Stored: Wrong, it should be “${short}”` : "Stored: Wrong, no answer would do";
}

function drawRow(sitting, actions) {
  const row = sitting?.row;
  $("card").hidden = !row;
  $("keys").hidden = !row;
  if ($("card").dataset.row === (row?.queue_id ?? "")) return;
  const hadFocus = $("card").contains(document.activeElement);
  $("card").dataset.row = row?.queue_id ?? "";
  $("card").replaceChildren(...(row ? card(row, sitting.who.by, actions.choosePassage) : []));
  $("picker").close();
  $("main").scrollTo(0, 0);
  scrollTo(0, 0);
  somethingNewIsShown();
  if (!row) return;
  if (hadFocus) $("card").focus({ preventScroll: true });
  for (const label of ["right", "wrong"]) $(label).firstChild.textContent = wordFor(row, label);
  $("right").hidden = row.passages.length > 0;
  $("pick").hidden = row.served_answer === null;
  $("pick").disabled = !row.served_answer;
}

function showRest(tone, title, texts, button) {
  const action = button ? [Object.assign(element("button", "", button.text), { onclick: button.act })] : [];
  fill($("rest"), element("h2", "", title), ...texts.map((text) => element("p", "", text)), ...action);
  $("rest").className = `panel ${tone}`;
  const isNew = $("rest").hidden;
  $("rest").hidden = false;
  if (isNew && button) $("rest").focus();
}

function ownFigures(done) {
  const isRight = ({ row, label, answer }) => label === "right" || (answer !== null && answer === row.served_answer);
  const right = done.filter(isRight).length;
  const skipped = done.filter(({ label }) => label === "skipped").length;
  const rows = `${done.length} row${done.length === 1 ? "" : "s"}`;
  return `You checked ${rows}: ${right} right, ${done.length - right - skipped} wrong, ${skipped} skipped.`;
}

function drawRest(sitting, actions) {
  const { none, kept, progress } = sitting;
  if (sitting.row) {
    $("rest").hidden = true;
  } else if (kept.hasEnded && progress) {
    const { level, title, meaning, figures, to_do: toDo } = progress.audit;
    const texts = [meaning, element("strong", "", toDo), ownFigures(kept.done), figures, element("span", "aside", WHY_COUNTS_DIFFER)];
    showRest(level, title, texts, { text: `Audit ${AUDIT_ROWS} more`, act: actions.again });
  } else if (none) {
    showRest("", none.title, [none.text], none.passed && { text: "Show them again", act: actions.again });
  } else {
    showRest("", "Getting rows…", ["The first ones can take a few minutes."]);
  }
}

// A broken gate is named above the row, unless the audit's own ending says the same.
function drawGate({ progress, none, row, kept, isAnAudit }) {
  const gate = progress?.gate;
  const line = gate && element("p", gate.health, element("strong", "", `${gate.title}. `), gate.plain);
  const isAlarm = gate?.health === "broken" && !(kept.hasEnded && ["failed", "warning"].includes(progress.audit.level));
  if (line) line.id = "health";
  fill($("state"), STATES[gate?.health] ?? "");
  $("state").className = gate?.health ?? "";
  fill($("alarm"), ...(isAlarm ? [line] : []));
  fill($("calm"), ...(line && !isAlarm ? [line] : []));
  fill($("bought"), (isAnAudit ? row && progress?.audit.figures : progress?.message) ?? "");
  fill($("verdict"), gate ? `${gate.summary} ${gate.next_step}`.replaceAll("`", "") : "");
  fill($("cause"), (!row && none?.cause?.replaceAll("`", "")) || "");
  $("technical").hidden = !gate;
}

function drawTasks({ gate, who, progress }, actions) {
  if ([...$("tasks").children].map((button) => button.value).join() !== gate.tasks.join()) {
    const button = (task) => Object.assign(element("button", "quiet"), { value: task, onclick: () => actions.turnTo(task) });
    $("tasks").replaceChildren(...gate.tasks.map(button));
  }
  for (const button of $("tasks").children) {
    const waiting = progress?.waiting[button.value];
    const badge = waiting ? [" ", element("span", "badge", waiting.toLocaleString("en"))] : [];
    if (progress || !button.textContent) fill(button, TASKS[button.value], ...badge);
    button.ariaCurrent = button.value === who.task;
  }
}

function drawLast({ warning, kept }) {
  const last = kept.last ? [describe(kept.last), Object.assign(element("span", "", gist(kept.last.row)), { dir: "auto" })] : [];
  fill($("stored"), ...(warning ? [warning] : last));
  $("stored").className = warning ? "unsent" : "";
  $("undone").disabled = !kept.done.length || Boolean(warning);
}

function drawCount({ isAnAudit, row, rows, kept }) {
  $("count").hidden = !(isAnAudit && row);
  const total = kept.done.length + rows.length;
  fill($("counted"), `${kept.done.length + 1} of ${total}`);
  Object.assign($("share"), { max: total || 1, value: kept.done.length });
}

export function draw(sitting, actions) {
  if (!(sitting.isSending && sitting.isAnAudit)) {
    drawRow(sitting, actions);
    drawRest(sitting, actions);
    drawCount(sitting);
  }
  drawGate(sitting);
  drawTasks(sitting, actions);
  drawLast(sitting);
  $("bar").setAttribute("aria-busy", sitting.isSending);
  const skipCounts = sitting.isAnAudit || sitting.who.task === "queue";
  fill($("hint"), sitting.row ? (skipCounts ? SKIP_COUNTS : SKIP_PASSES) : "");
  $("person").textContent = sitting.who.by;
  for (const id of ["progress", "person", "tasks", "state"]) $(id).hidden = false;
  $("bar").hidden = !sitting.row && !sitting.kept.last;
}

export function clear() {
  drawRow(null);
  fill($("alarm"));
  for (const id of ["rest", "count", "progress", "bar", "person", "tasks", "state"]) $(id).hidden = true;
}

export function showPause(resume) {
  showRest("", "Paused", ["You have been away for a while, so others can have your rows."], { text: "Go on", act: resume });
}
