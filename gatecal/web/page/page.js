// The page has a few rows ahead. It moves on only when the server has stored the label.
import { card, element } from "./view.js";

const KEYS = { y: "right", 1: "right", n: "wrong", 0: "wrong", s: "skipped", u: "undone", a: "pick" };
const TASKS = { queue: "Queue", audit: "Audit", review: "Review", disagreements: "Disagreements" };
const FEW_ROWS = 2;
const MOST_UNDONE = 20;
const RETRY_MS = 1000;
const POLL_MS = 3000;

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// This outlives a reload. `pending` is a label that the server may not have yet.
const kept = { by: "", token: "", task: null, done: [], pending: null, ...JSON.parse(sessionStorage.getItem("kept")) };
let gate = null;
let sitting = null; // one person at one task, until either changes
let idleTimer = null;

class Refused extends Error {}

function keep(changes) {
  sessionStorage.setItem("kept", JSON.stringify(Object.assign(kept, changes)));
}

function post(path, body, keepalive = false) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${kept.token}` };
  return fetch(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body), keepalive });
}

// Tries until there is an answer.
async function call(path, body) {
  for (let hasFailed = false; ; hasFailed = true) {
    const response = await post(path, body).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (answer && response.status < 500) {
      if (hasFailed) $("notice").textContent = "";
      if (response.ok) return answer;
      throw Object.assign(new Refused(answer.error), { status: response.status });
    }
    $("notice").textContent = `${answer?.error ?? "The server does not answer."} Nothing is lost. Trying again…`;
    await pause(RETRY_MS);
  }
}

function report(error) {
  if (!(error instanceof Refused)) throw error;
  if (error.status === 401) return askForName(true);
  $("notice").textContent = error.message;
}

function draw() {
  const row = sitting?.rows[0];
  if ($("card").dataset.row !== row?.queue_id) $("card").replaceChildren(...(row ? card(row, (number) => give("right", number)) : []));
  $("card").dataset.row = row?.queue_id ?? "";
  $("card").hidden = !row;
  $("keys").hidden = $("progress").hidden = !sitting;
  $("pick").hidden = !row?.served_answer;
  $("right").hidden = Boolean(row?.passages?.length);
  $("wrong").firstChild.textContent = $("right").hidden ? "None of these " : "Wrong ";
  for (const id of ["right", "wrong", "skipped", "pick"]) $(id).disabled = !row;
  $("undone").disabled = !kept.done.length;
  for (const button of $("tasks").children) button.ariaCurrent = button.value === kept.task;
}

async function refill(own) {
  if (own.isRefilling || own !== sitting) return;
  own.isRefilling = true;
  try {
    const { rows } = await call("rows", own.who);
    const fresh = rows.filter((row) => !own.seen.has(row.queue_id));
    if (own !== sitting) return release(own.who, fresh);
    fresh.forEach((row) => own.seen.add(row.queue_id));
    own.rows.push(...fresh);
    $("notice").textContent = own.rows.length ? "" : "No row is free just now. The page keeps looking.";
    draw();
    if (!own.rows.length) setTimeout(refill, POLL_MS, own);
    showProgress(own);
  } catch (error) {
    if (own === sitting) report(error);
  } finally {
    own.isRefilling = false;
  }
}

async function showProgress(own) {
  const found = await call("progress", own.who).catch(report);
  if (!found || own !== sitting) return;
  $("bought").textContent = found.message;
  Object.assign($("health"), { textContent: `About this gate: ${found.summary}`, hidden: found.health !== "broken" });
  Object.assign($("coverage"), { value: found.coverage, hidden: found.coverage === null });
}

async function sendPending() {
  const { body, row } = kept.pending;
  try {
    await call("label", body);
  } catch (error) {
    if (error.status !== 401) keep({ pending: null });
    throw error;
  }
  const done = body.label === "undone" ? kept.done.slice(0, -1) : [...kept.done, row].slice(-MOST_UNDONE);
  keep({ pending: null, done });
}

async function give(label, answer = null) {
  const own = sitting;
  const row = label === "undone" ? kept.done.at(-1) : own?.rows[0];
  if (!own || !row || kept.pending) return;
  const step = crypto.getRandomValues(new Uint32Array(4)).join("-");
  keep({ pending: { row, body: { ...own.who, queue_id: row.queue_id, label, answer, step } } });
  try {
    await sendPending();
  } catch (error) {
    return report(error);
  }
  own.rows = own.rows.filter((other) => other.queue_id !== row.queue_id);
  own.seen.add(row.queue_id);
  if (label === "undone") own.rows.unshift(row);
  stayAwake();
  draw();
  scrollTo(0, 0);
  if (own.rows.length <= FEW_ROWS) refill(own);
}

function release(who, rows) {
  if (rows.length) post("leave", { ...who, rows: rows.map((row) => row.queue_id) }, true).catch(() => null);
}

function getUp() {
  const waiting = sitting?.rows.filter((row) => row.queue_id !== kept.pending?.row.queue_id);
  if (sitting) release(sitting.who, waiting);
  sitting = null;
  clearTimeout(idleTimer);
  draw();
}

// Rows that nobody looks at go back before their lease ends, so that no two people have one.
function stayAwake() {
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => {
    getUp();
    $("notice").textContent = "Paused, so that others can have your rows.";
    $("resume").hidden = false;
    $("resume").focus();
  }, gate.lease_seconds * 500);
}

async function sitDown() {
  getUp();
  $("start").hidden = $("resume").hidden = true;
  $("notice").textContent = "Getting rows…";
  gate = await call("gate", {});
  if (kept.pending) await sendPending();
  if (!gate.tasks.includes(kept.task)) keep({ task: gate.first, done: [] });
  $("gate").textContent = gate.gate;
  $("person").textContent = kept.by;
  $("person").hidden = false;
  $("bought").textContent = "";
  if (!$("tasks").children.length) $("tasks").append(...gate.tasks.map(taskButton));
  sitting = { who: { by: kept.by, task: kept.task }, rows: [], seen: new Set() };
  stayAwake();
  draw();
  await refill(sitting);
}

function taskButton(task) {
  const button = Object.assign(element("button", "quiet", TASKS[task]), { value: task });
  button.onclick = () => {
    if (kept.pending || task === kept.task) return;
    keep({ task, done: [] });
    sitDown().catch(report);
  };
  return button;
}

function askForName(needsToken) {
  getUp();
  $("start").hidden = false;
  $("token-field").hidden = !needsToken;
  $("notice").textContent = needsToken && kept.token ? "That token is not right." : "";
  $("name").value = kept.by;
  $(needsToken && kept.by ? "token" : "name").focus();
}

async function search() {
  const typed = $("search").value;
  const found = await call("answers", { typed }).catch(report);
  if (!found || typed !== $("search").value) return;
  const buttons = found.answers.map((answer) => Object.assign(element("button", "", answer), { onclick: () => pick(answer) }));
  $("answers").replaceChildren(...(buttons.length ? buttons : ["No answer has these words."]));
}

function pick(answer) {
  $("picker").close();
  give("wrong", answer);
}

$("pick").onclick = () => {
  $("search").value = "";
  $("answers").replaceChildren();
  $("picker").showModal();
  search();
};
$("search").oninput = search;
$("search").onkeydown = async (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  await search();
  const buttons = $("answers").children;
  if (buttons.length === 1) buttons[0].click();
  else buttons[0]?.focus();
};
$("no-answer").onclick = () => pick("");
$("cancel").onclick = () => $("picker").close();
$("resume").onclick = () => sitDown().catch(report);
$("person").onclick = () => kept.pending || askForName(false);
for (const label of ["right", "wrong", "skipped", "undone"]) $(label).onclick = () => give(label);

$("start").onsubmit = (event) => {
  event.preventDefault();
  const by = $("name").value.trim();
  keep({ by, done: by === kept.by ? kept.done : [], token: $("token").value.trim() || kept.token });
  sitDown().catch(report);
};

addEventListener("keydown", (event) => {
  const id = $(`passage-${event.key}`)?.id ?? KEYS[event.key.toLowerCase()];
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (!id || !sitting || isChord || event.repeat || $("picker").open || $(id).hidden) return;
  event.preventDefault();
  $(id).click();
});
addEventListener("pagehide", getUp);
addEventListener("pageshow", () => {
  if (kept.by) sitDown().catch(report);
  else call("gate", {}).then(() => askForName(false), report);
});
