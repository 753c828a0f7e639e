// Starts and ends sittings, and passes the labeller's presses on to the present one.
import { arrive } from "./arrival.js";
import { tabMemory } from "./memory.js";
import { send, unsent } from "./outbox.js";
import { isDeliberate } from "./pace.js";
import { openPicker } from "./picker.js";
import { clear, describe, draw, showPause } from "./screen.js";
import { Refused } from "./server.js";
import { Sitting } from "./sitting.js";
import { $, say } from "./view.js";

const KEYS = { y: "right", 1: "right", n: "wrong", 0: "wrong", s: "skipped", u: "undone", a: "pick" };
const KEEP_UP_MS = 10_000;
const IDLE_MS = 15 * 60_000;

let sitting = null;
let lastActive = Date.now();
let isKeepingUp = false;

const actions = {
  choosePassage: (number) => press(() => sitting.give("right", number)),
  again: () => press(() => sitting.again()),
  turnTo(task) {
    if (!sitting || sitting.isSending || task === sitting.who.task) return;
    tabMemory.write("task", task);
    sitDown(sitting.gate, sitting.who.by).catch(report);
  },
};

function report(error) {
  if (!(error instanceof Refused)) throw error;
  if (error.status !== 401) return say(`The server has refused this page. Reload it. ${error.message}`);
  if (sitting) start();
}

function press(act) {
  if (sitting && !sitting.isSending && isDeliberate()) Promise.resolve(act()).catch(report);
}

function getUp() {
  sitting?.end();
  sitting = null;
  clear();
}

// Labels that an earlier tab could not send go first, whoever gave them.
async function sendWhatWaits(own) {
  let news = "";
  for (const letter of unsent(own.gate)) {
    const outcome = await send(own.gate, letter, say);
    if (letter.body.by === own.who.by && letter.body.task === own.who.task) own.note(letter, outcome);
    news = `A label that waited in this browser has been sent. ${describe({ ...letter.body, row: letter.row, outcome })}.`;
  }
  say(news);
}

async function sitDown(gate, person) {
  getUp();
  const task = gate.tasks.find((one) => one === tabMemory.read("task")) ?? gate.first;
  const own = new Sitting(gate, person, task, () => draw(own, actions));
  sitting = own;
  own.onChange();
  own.isSending = true;
  await sendWhatWaits(own).finally(() => (own.isSending = false));
  await own.begin();
}

function start(asSomeoneElse = false) {
  getUp();
  arrive(asSomeoneElse)
    .then(({ gate, person }) => sitDown(gate, person))
    .catch(report);
}

// Rows stay leased for as long as someone is at the page, and go back when nobody is.
async function keepUp() {
  if (!sitting || sitting.isSending || isKeepingUp) return;
  if (Date.now() - lastActive > IDLE_MS) {
    if (!sitting.row) return;
    getUp();
    return showPause(() => start());
  }
  isKeepingUp = true;
  await sitting.keepUp().catch(report).finally(() => (isKeepingUp = false));
}

for (const label of ["right", "wrong", "skipped"]) $(label).onclick = () => sitting?.row && press(() => sitting.give(label));
$("undone").onclick = () => press(() => sitting.undo());
$("pick").onclick = () => press(() => openPicker(sitting.row, (answer) => sitting.give("wrong", answer).catch(report)));
$("person").onclick = () => sitting?.isSending || start(true);

addEventListener("keydown", (event) => {
  const button = $(`passage-${event.key}`) ?? $(KEYS[event.key?.toLowerCase()]);
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (!button?.checkVisibility() || isChord || event.repeat || $("picker").open) return;
  event.preventDefault();
  button.click();
});
for (const sign of ["keydown", "pointerdown", "pointermove", "wheel"]) {
  addEventListener(sign, () => (lastActive = Date.now()), { passive: true });
}
addEventListener("pagehide", getUp);
addEventListener("pageshow", () => start());
document.addEventListener("visibilitychange", () => document.hidden || keepUp());
setInterval(keepUp, KEEP_UP_MS);
