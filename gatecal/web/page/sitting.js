// One person at one task, in one tab. It has a few rows ahead, and moves on only when the server has the label.
import { randomName, tabMemory } from "./memory.js";
import { send } from "./outbox.js";
import { call, post, tryOnce } from "./server.js";
import { sayNoAnswer, say, serverAnswers } from "./view.js";

export const AUDIT_ROWS = 20;
const AHEAD = 5;
const FEW_ROWS = 2;
const MOST_UNDONE = 20;

const idOf = (row) => row.queue_id;

export class Sitting {
  rows = [];
  none = null; // why there is no row
  progress = null;
  warning = ""; // about a label that the server has not confirmed
  isSending = false;
  isOver = false;
  #edition = null;
  #onItsWay = null; // the id of the row whose label is being sent
  #refilling = null;
  #givenMeanwhile = new Set();
  #reports = 0;

  // `kept` outlives a reload. `done` has the last labels, and `passed` the rows that are left to others.
  constructor(gate, person, task, onChange) {
    this.gate = gate;
    this.who = { by: person, task, tab: randomName() };
    this.onChange = () => this.isOver || onChange();
    this.key = JSON.stringify([gate.key, person, task]);
    this.kept = { done: [], passed: [], hasEnded: false, last: null, ...tabMemory.read(this.key) };
  }

  get isAnAudit() {
    return this.who.task === "audit";
  }

  get row() {
    return this.kept.hasEnded ? undefined : this.rows[0];
  }

  async begin() {
    await this.#refill();
    await this.#report();
  }

  // Gives the rows back. One whose label is on its way stays leased, so that nobody labels it twice.
  end() {
    this.isOver = true;
    this.#release(this.rows.filter((row) => idOf(row) !== this.#onItsWay));
  }

  // Begins another round of an audit, or shows the skipped rows again.
  async again() {
    this.#keep({ done: [], passed: [], hasEnded: false, last: null });
    this.none = null;
    this.onChange();
    await this.begin();
  }

  // Renews the leases, and catches up with what others have done.
  async keepUp() {
    const renewed = this.rows.length && (await tryOnce("renew", { ...this.who, rows: this.rows.map(idOf) }));
    if (this.isSending || this.isOver) return;
    if (renewed === null) return sayNoAnswer();
    const lost = this.rows.filter((row) => renewed.lost?.includes(idOf(row)));
    if (lost.includes(this.row)) say("The row that you had was given back while you were away.");
    this.rows = this.rows.filter((row) => !lost.includes(row));
    this.onChange();
    if (lost.length || !this.rows.length) await this.#refill();
    await this.#report();
  }

  async give(label, answer = null) {
    const letter = this.#letter(this.row, label, answer);
    await this.#sending(async () => this.note(letter, await this.#send(letter)));
  }

  async undo() {
    const { row, outcome } = this.kept.done.at(-1);
    const letter = this.#letter(row, "undone", null);
    await this.#sending(async () => {
      const isLocal = outcome !== "stored";
      const undone = isLocal ? "stored" : await this.#send(letter);
      this.note(letter, undone);
      if (undone === "stored" && isLocal) await tryOnce("take", { ...this.who, rows: [idOf(row)] });
      if (undone === "stored") this.rows.unshift(row);
      if (this.isAnAudit) await this.#refill(); // An audit that had ended early has given its other rows back.
    });
  }

  // Notes what has become of a label, which may be one from before a reload.
  note({ row, body }, outcome) {
    const last = { row, label: body.label, answer: body.answer, outcome };
    const passed = this.kept.passed.filter((name) => name !== idOf(row));
    this.rows = this.rows.filter((other) => idOf(other) !== idOf(row));
    this.#givenMeanwhile.add(idOf(row));
    if (body.label === "undone") return this.#keep({ last, passed, done: this.kept.done.slice(0, -1), hasEnded: false });
    if (outcome === "passed" || outcome === "insisted") passed.push(idOf(row));
    const counts = outcome !== "refused" && outcome !== "too late";
    const done = [...this.kept.done, ...(counts ? [last] : [])].slice(-Math.max(MOST_UNDONE, AUDIT_ROWS));
    this.#keep({ last, passed, done });
  }

  #letter(row, label, answer) {
    return { row, at: Date.now(), body: { ...this.who, queue_id: idOf(row), label, answer, step: randomName() } };
  }

  #send(letter) {
    const warn = (warning) => {
      this.warning = warning;
      this.onChange();
    };
    this.#onItsWay = letter.body.queue_id;
    return send(this.gate, letter, warn).finally(() => (this.#onItsWay = null));
  }

  // In an audit, no row is shown until it is known whether the last label has switched the gate off.
  async #sending(work) {
    this.isSending = true;
    say("");
    this.onChange();
    try {
      await work();
      this.warning = "";
      if (this.isAnAudit) await this.#report();
      if (this.isAnAudit && !this.rows.length) this.#endTheAudit();
    } finally {
      this.isSending = false;
      this.onChange();
    }
    if (this.isAnAudit) return;
    if (this.rows.length <= FEW_ROWS) await this.#refill();
    await this.#report();
  }

  #endTheAudit() {
    this.#keep({ hasEnded: true });
    this.#release(this.rows.splice(0));
  }

  #refill() {
    this.#refilling ??= this.#fetchRows().finally(() => (this.#refilling = null));
    return this.#refilling;
  }

  async #fetchRows() {
    if (this.kept.hasEnded || this.isOver) return;
    const count = this.isAnAudit ? AUDIT_ROWS - this.kept.done.length : AHEAD;
    if (count <= 0) return this.#endTheAudit();
    this.#givenMeanwhile.clear();
    const found = await call("rows", { ...this.who, count, passed: this.kept.passed }, sayNoAnswer);
    serverAnswers();
    const offered = found.rows.filter((row) => !this.#givenMeanwhile.has(idOf(row)));
    if (this.isOver || this.kept.hasEnded) return this.#release(offered);
    if (found.edition !== this.#edition) this.#dropAllBut(offered);
    this.#edition = found.edition;
    this.rows.push(...offered.filter((row) => !this.rows.map(idOf).includes(idOf(row))));
    this.none = found.none;
    if (this.isAnAudit) this.#release(this.rows.splice(AUDIT_ROWS - this.kept.done.length));
    if (this.isAnAudit && !this.rows.length && this.kept.done.length) this.#endTheAudit();
    this.onChange();
    if (!this.rows.length && !found.none) await this.#fetchRows();
  }

  // After an edit of the answers, a row that is not offered again may show one that has been withdrawn.
  #dropAllBut(offered) {
    const stays = (row) => [...offered.map(idOf), this.#onItsWay].includes(idOf(row));
    const outdated = this.rows.filter((row) => !stays(row));
    if (outdated.includes(this.row)) say("The gate's answers or rows have been edited, so your row was replaced.");
    this.rows = this.rows.filter(stays);
    this.#release(outdated);
  }

  // At most one report is on its way for all the labels that a fast labeller gives meanwhile.
  async #report() {
    if (this.isOver || (this.#reports++ > 0 && !this.isAnAudit)) return;
    try {
      do {
        this.#reports = 1;
        await this.#fetchProgress();
      } while (this.#reports > 1 && !this.isAnAudit && !this.isOver);
    } finally {
      this.#reports = 0;
    }
  }

  async #fetchProgress() {
    const wasOn = this.progress && this.progress.audit?.level !== "failed";
    this.progress = await call("progress", this.who, sayNoAnswer);
    serverAnswers();
    if (this.isAnAudit && wasOn && this.progress.audit.level === "failed") this.#endTheAudit();
    if (this.progress.edition !== this.#edition) await this.#refill();
    this.onChange();
  }

  #release(rows) {
    if (rows.length) post("leave", { ...this.who, rows: rows.map(idOf) }, true);
  }

  #keep(changes) {
    tabMemory.write(this.key, Object.assign(this.kept, changes));
  }
}
