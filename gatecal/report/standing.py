"""The top of every page: the gate's one verdict, and where the page's record stands beside it.

All of it comes from `status`, so that the two cannot differ. What the verdict has said is not said again.
"""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

from gatecal.errors import Check
from gatecal.record.facts import Facts, Hold
from gatecal.record.schema import Record
from gatecal.release.situations import Situation
from gatecal.release.status import GateStatus
from gatecal.release.verdict import Caller, Verdict, decide
from gatecal.report.history import when
from gatecal.store.records import GateRecords
from gatecal.wording import queue as queue_wording
from gatecal.wording import table as table_wording
from gatecal.wording.checks import record_checks
from gatecal.wording.learning import PERIODS
from gatecal.wording.promise import facts, promise
from gatecal.wording.verdict import in_short, what_waits

# A gate that learns is not stopped in these, and yet it serves no answer.
_IDLE = (Situation.FEEDBACK_MISSING, Situation.BUDGET_EMPTY, Situation.SURE_OF_NOTHING, Situation.LEARNING)
_ABOUT_THE_LABELS = ("labelled", "slips")
_NOT_SERVED = "The gate serves none of this today."
_LABEL_MORE = "Label more rows, and make it again."
_STEPS_WITHOUT_A_PROJECT = {
    Situation.OK: "It is in no project, so nothing watches whether it stays valid.",
    Situation.PROVISIONAL: _LABEL_MORE,
    Situation.NOT_BEGUN: _LABEL_MORE,
    Situation.MOSTLY_WRONG: "Set an `error` target, and calibrate again.",
}


class Lead(NamedTuple):
    health: str
    summary: str
    next_step: str


class Notice(NamedTuple):
    """It says that the page's record is not the gate's current one."""

    word: str
    sentence: str


class Standing(NamedTuple):
    lead: Lead | None  # A gate that has left the project file has none.
    state: str | None = None  # unless it is fresh
    notice: Notice | None = None
    promise: str | None = None  # as it holds today; there is none beside evidence against it
    findings: list[Check] = []
    other_checks: list[Check] = []
    notes: list[str] = []
    candidate: str | None = None  # why the last run's record waits, which the history shows
    lapse: str | None = None  # why the record's cuts and figures are not what is served
    is_past: bool = False  # Its labels then show only what was, and certify nothing today.
    caption: str | None = None  # for a picture, where the record's own verdict would mislead
    is_in_a_project: bool = True
    has_newer_counts: bool = False  # The notes count the labels on other inputs than the record's.

    @property
    def is_well(self) -> bool:
        return bool(self.lead and self.lead.health == "ok" and not self.notice)

    def figures(self, record: Record) -> dict[str, str]:
        """Return the record's figures, without those that `status` has brought up to date."""
        found = {name: text for name, text in facts(record).items() if text not in self.notes}
        if self.has_newer_counts:
            found = {name: text for name, text in found.items() if name not in _ABOUT_THE_LABELS}
        if self.is_in_a_project and record.queue and "labelled" in found:
            found["labelled"] = found["labelled"].replace(queue_wording.next_step(record), "").strip()
        if self.is_in_a_project and not self.is_past:
            found.pop("slips", None)  # A note has them.
        return found


def serves_answers(verdict: Verdict) -> bool:
    return verdict.serves and verdict.situation not in _IDLE


def standing_alone(record: Record) -> Standing:
    """Return the standing of a record that no project has. No command of a project could be its next step."""
    verdict = decide(record.gate, Facts(record=record.id), record, Caller())
    lead = Lead(verdict.health, verdict.summary, _STEPS_WITHOUT_A_PROJECT.get(verdict.situation, verdict.next_step))
    if record.verdict == "uninformative":
        lead = Lead("broken", "Its score does not tell positives from negatives.", "Try another model or score.")
    return Standing(lead, promise=promise(record), findings=_warnings(record), is_in_a_project=False)


def standing_of_gate(status: GateStatus) -> Standing:
    """Return the standing of the gate's current record, or of a gate that has none."""
    look = status.look
    verdict = look.verdict
    checks = [Check(**check) for check in status.report["checks"]]
    others = [check for check in checks if check.level in ("passed", "not measured")]
    findings = [_what_it_adds(check, verdict) for check in checks if check not in others]
    if (error := status.report["error"]) and verdict.situation != Situation.DAMAGED:
        findings = [check for check in findings if check.name != "binding"] + [Check("unreadable", False, error, True)]
    standing = Standing(
        Lead(verdict.health, verdict.summary, verdict.next_step),
        state=None if verdict.state == "fresh" else verdict.state,
        findings=[check for check in findings if check.message],
        other_checks=others,
        notes=status.report["notes"],
    )
    if (record := look.record) is None:
        return standing
    hold = look.facts.hold if verdict.serves else None
    # The page has a table or a figure for each of these.
    elsewhere = (*PERIODS.values(), *(table_wording.notes(record) if record.table else ()))
    last = look.facts.last_run
    candidate = last.why_waiting if hold and last and last.why_waiting in standing.notes else None
    notes = [note for note in standing.notes if not note.startswith(elsewhere) and note != candidate]
    # The notes have today's forecast, where a queue's record has that of its day.
    outdated = ["certified"] if record.is_from_a_queue or verdict.changes else []
    is_past = bool(verdict.changes or verdict.stops or verdict.is_refuted)
    return standing._replace(
        promise=None if verdict.is_refuted else promise(_as_it_holds(record, hold)),
        findings=standing.findings + [check for check in _warnings(record) if check.name not in outdated],
        notes=[*what_waits(hold), *map(_of_the_successor, notes)] if hold else notes,
        candidate=candidate,
        lapse=None if verdict.serves else _NOT_SERVED,
        is_past=is_past,
        caption=None if verdict.health == "ok" else f"{verdict.health}{'' if verdict.serves else ', not served'}",
        has_newer_counts=bool(verdict.changes),
    )


def standing_in_project(record: Record, records: GateRecords, status: GateStatus | None) -> Standing:
    if status and status.look.verdict.record == record.id:
        return standing_of_gate(status)
    gate = standing_of_gate(status) if status else Standing(None)
    notice = _notice(record, records, status)
    is_refuted = bool(status and status.look.verdict.is_refuted)
    known = status.look.facts if status else Facts()
    is_up_to_date = bool(known.last_run and known.last_run.record == record.id and known.candidate_lacks == [])
    return Standing(
        gate.lead,
        gate.state,
        notice,
        promise=None if is_refuted else promise(record),
        findings=_warnings(record),
        lapse=_NOT_SERVED,
        is_past=is_refuted or not is_up_to_date,
        caption=notice.word,
    )


def _notice(record: Record, records: GateRecords, status: GateStatus | None) -> Notice:
    if status is None:
        return Notice("retired", "This gate is not in the project file, so nothing runs or checks it.")
    history = records.read().history
    own = [number for number, entry in enumerate(history) if entry["record"] == record.id]
    current = status.look.verdict.record
    served = f"The gate's current record is {current}." if current else "The gate has no current record."
    if not own:
        return Notice("candidate", f"This page is about a candidate, which has never been promoted. {served}")
    until = f", which was replaced on {when(history[own[-1] + 1])} UTC" if own[-1] + 1 < len(history) else ""
    return Notice("older record", f"This page is about an older record{until}. {served}")


def _warnings(record: Record) -> list[Check]:
    return [check for check in record_checks(record) if not check.passed]


def _what_it_adds(check: Check, verdict: Verdict) -> Check:
    """Return the check with the part of its message that the verdict lacks."""
    is_told = verdict.situation in (Situation.DAMAGED, Situation.MISSING) or verdict.state == "holding"
    is_told |= bool(verdict.changes) and all(_is_in(verdict.summary, reason) for reason in verdict.changes.values())
    if check.name == "binding" and is_told:
        return check._replace(message="")
    return check._replace(message=check.message.replace(verdict.summary, "").replace(verdict.next_step, "").strip())


def _is_in(summary: str, reason: str) -> bool:
    """A summary has only a reason's first sentence."""
    return ". " not in reason and in_short(reason) in summary


def _as_it_holds(record: Record, hold: Hold | None) -> Record:
    """Once answers are withdrawn, the same errors may fall on fewer rows, and the bound is higher than the target."""
    if not (hold and hold.error_bound and hold.share_kept < 1):
        return record
    target = replace(record.settings.target, error=round(hold.error_bound, 4))
    held = copy(record)
    held.settings = replace(record.settings, target=target)
    held.operating_point = replace(record.operating_point, target=target)
    return held


def _of_the_successor(note: str) -> str:
    """While a gate holds, the labels are counted for the record that is to take over."""
    return f"For the change that waits, {note}" if " labels hold today" in note else note
