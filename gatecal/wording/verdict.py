"""A verdict in words: one sentence on the gate's situation, and its next step."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gatecal.record.facts import AUDIT, DAMAGED, PUBLISHED, Facts, Hold
from gatecal.record.learning import NO_LOG
from gatecal.record.schema import Record
from gatecal.release.situations import Situation
from gatecal.wording.numbers import counted
from gatecal.wording.promise import WORDINGS, how_to_label_afresh

DRAWN_AUDIT_FAILED = "an audit shows more accepted rows to be wrong than the target allows"
AUDIT_FILE_FAILED = "the audit's rows show a target to be broken"

_MODELS = re.compile(r"calibrated on (\S+?)@\S+, now (\S+?)@\S+")
_RUN = "Run `gatecal run {gate}`."
_SEE_STATUS = "`gatecal status {gate}` says why. Mend that, and run `gatecal run {gate}`."
_GIVE_FEEDBACK = (
    "Call `feedback` for each escalated request, in a process with the same log. It then recovers by itself."
)
_MEND_THE_JUDGE = "Find out why its calls or its judge fail: its process logs that. It then recovers by itself."
_AUDIT_MORE = "{audit_more}, until the audit can tell."

# The summary and the next step of each situation. The fields are those of `_fields`.
_WORDS = {
    Situation.DAMAGED: (
        "It accepts nothing, since what is known about it cannot be read: {damage}.",
        "Restore that from a backup, or run `gatecal run {gate}` to rebuild what can be rebuilt.",
    ),
    Situation.AUDIT_FAILED: ("It accepts nothing, since {audit}.", "{label_afresh}."),
    Situation.STOPPED: ("It accepts nothing, since its record no longer holds: {stops}.", "{restart}"),
    Situation.MODEL_UNAVAILABLE: (
        "It escalates all that it cannot score, since {outage}.",
        "Check that model's endpoint, key and account: the service logs its error. It then recovers by itself.",
    ),
    Situation.NO_LOG: (
        "It accepts nothing, since its checks cannot be logged: {log_problem}.",
        "Open it with log=, the place that its `traffic` names, and let the service read and write there.",
    ),
    Situation.FEEDBACK_MISSING: (
        "It serves nothing, since checks without feedback have emptied its budget.",
        "{give_feedback}",
    ),
    Situation.BUDGET_EMPTY: (
        "It serves nothing, since wrong checks have emptied its error budget.",
        "Keep giving feedback: it learns from that, and right checks fill the budget again.{if_noisy}",
    ),
    Situation.SURE_OF_NOTHING: (
        "It has stopped accepting, since none of its answers is sure enough for the target.",
        "Keep giving feedback: it serves again once it has learned today's traffic.{if_noisy}",
    ),
    Situation.FEEDBACK_LATE: (
        "Feedback is missing, so it cannot learn, and its checks count as wrong.",
        "{give_feedback}",
    ),
    Situation.FALLBACK_TOO_NOISY: (
        "Its fallback disagrees with itself on about {noise} of the requests, which is too often for the target.",
        "{steadier}",
    ),
    Situation.COSTS_MORE: (
        "Its judge has made more calls in the last week than it has saved, so it judges less.",
        "Give it a cheaper judge, fewer scopes or a longer ttl, or take the cache out.",
    ),
    Situation.LEARNING: (
        "It is learning, and sends every request to the fallback until it is sure of some.",
        "{teach} It takes 150 or more to begin.",
    ),
    Situation.AUDIT_ABOVE_TARGET: ("Its audited error is clearly above the target.", _AUDIT_MORE),
    Situation.PROMISE_BROKEN: (
        "Its record misses a target on today's pool or traffic.",
        "Run `gatecal run {gate}`. If that does not mend it, `gatecal status {gate}` names the setting to correct.",
    ),
    Situation.UNCHECKED: ("Its promise or its audit cannot be checked.", _SEE_STATUS),
    Situation.STOPPED_ACCEPTING: ("It has stopped accepting, since its labels no longer certify a cut.", "{label}"),
    Situation.UNREADABLE_INPUTS: ("Its inputs cannot be read, so it cannot be held against them.", _SEE_STATUS),
    Situation.UNPUBLISHED: ("Its published place is missing or behind.", _RUN),
    Situation.PINNED: (
        "It serves a record that was promoted by hand, although an input differs: {reasons}.",
        "Undo that change, or promote a record that was made for it: `gatecal history {gate}` lists them.",
    ),
    Situation.HOLDING: ("It holds on what it was certified for, while a change waits: {reasons}.", "{takes_over}"),
    Situation.RUN_FAILED: ("Its last run has failed, or was refused.", _SEE_STATUS),
    Situation.CANDIDATE_WAITS: (
        "Record {candidate} waits as a candidate.",
        "To serve it, run `gatecal promote {gate} {candidate}`.",
    ),
    Situation.MISSING: ("It has no record yet.", _RUN),
    Situation.RUN_DUE: ("It serves, and a run is due: {reasons}.", _RUN),
    Situation.BEHIND: (
        "This service keeps record {record}, since {behind}.",
        "Mend that cause. After a new model or score, deploy the change and open the gate again.",
    ),
    Situation.NOT_BEGUN: ("It accepts nothing yet, since its labels certify no cut.", "{label}"),
    Situation.PROVISIONAL: ("Its record is provisional, and carries no guarantee yet.", "{label}"),
    Situation.ACCEPTS_NOTHING: (
        "It accepts nothing, since errors score as well as the best right rows.",
        "Check the labels of the best-scoring rows, loosen the target, or try another model.",
    ),
    Situation.MOSTLY_WRONG: (
        "Most of the rows that it accepts are wrong, which its targets do not bound.",
        "Set an `error` target, and run `gatecal run {gate}`.",
    ),
    Situation.BREAKS_REQUIRE: (
        "Its record breaks a limit in `require`.",
        "Change that limit, or overrule it with `gatecal promote {gate} {record}`.",
    ),
    Situation.REGRESSED: (
        "Its record is clearly worse than an earlier one.",
        "Undo the change that made it so, or accept the loss with `gatecal promote {gate} {record}`.",
    ),
    Situation.AUDIT_INCONCLUSIVE: ("Its audited error is above the target, which chance may explain.", _AUDIT_MORE),
    Situation.TRAFFIC_SHIFTED: (
        "Its traffic has shifted since it was certified.",
        "Label some of the new traffic, and run `gatecal run {gate}`.",
    ),
    Situation.DAEMON_STOPPED: (
        "Its daemon has stopped looking, so it may be stale without anyone knowing.",
        "Start `gatecal serve` again.",
    ),
    Situation.OK: ("It serves, and nothing speaks against it.", "Nothing needs doing."),
}


class Case(NamedTuple):
    """What the words about a verdict can draw on."""

    gate: str
    facts: Facts
    record: Record | None
    reasons: Mapping[str, str]
    stops: Mapping[str, str]
    behind: str | None
    outage: str | None
    run_is_due: bool


def summary(situation: Situation, case: Case) -> str:
    return _WORDS[situation][0].format_map(_fields(case))


def next_step(situation: Situation, case: Case) -> str:
    return _WORDS[situation][1].format_map(_fields(case))


def expired(cause: str) -> str:
    return f"its items may have expired, since {cause}"


def what_holds(record: Record, facts: Facts, hold: Hold) -> str:
    """Return what a holding gate serves, and what waits."""
    changes = "; ".join(facts.stale[reason] for reason in facts.holds)
    sentences = [f"Record {record.id} holds {WORDINGS[record.sampling].holds_on}: {changes}.", *what_waits(hold)]
    if hold.share_kept < 1 and hold.error_bound:
        sentences.append(f"At most {hold.error_bound:.2%} of the others are wrong.")
    return " ".join(sentences)


def what_waits(hold: Hold) -> list[str]:
    sentences = []
    if count := hold.items_waiting:
        sentences.append(f"{count:,} new or edited item{'s wait' if count > 1 else ' waits'}.")
    if hold.share_kept < 1:
        share = 1 - hold.share_kept
        sentences.append(f"Of the rows that it accepted, {share:.1%} would get a withdrawn answer and are escalated.")
    return sentences


def _fields(case: Case) -> dict[str, object]:
    gate = case.gate
    record = case.record
    last = case.facts.last_run
    is_a_cache = case.facts.budget and case.facts.budget.savings
    return {
        "give_feedback": _MEND_THE_JUDGE if is_a_cache else _GIVE_FEEDBACK,
        "teach": "Let requests come." if is_a_cache else "Pass each of the fallback's answers to `Gate.feedback`.",
        "gate": gate,
        "record": case.facts.record,
        "candidate": last and last.record,
        "reasons": _clauses({name: text for name, text in case.reasons.items() if name != PUBLISHED}),
        "stops": _clauses(case.stops),
        "damage": _cause(case.stops.get(DAMAGED, "")),
        "behind": _cause(case.behind or ""),
        "outage": _cause(case.outage or ""),
        "audit": case.stops.get(AUDIT),
        "label_afresh": record and how_to_label_afresh(record, gate),
        "audit_more": _how_to_audit(gate, record),
        "label": _how_to_label(gate, record),
        "takes_over": _what_takes_over(case),
        "restart": _what_restarts(case),
        "log_problem": _cause(case.stops.get(NO_LOG, "")),
        **_about_the_fallback(record),
    }


def _about_the_fallback(record: Record | None) -> dict[str, str]:
    noise = record.learning.noise if record and record.learning else None
    if not (noise and noise.is_too_high):
        return {"if_noisy": ""}
    rate = f"{noise.rate:.0%}"
    steadier = f"Make the fallback steadier, or set target = {{ error = {noise.workable_error:g} }}."
    return {
        "noise": rate,
        "steadier": steadier,
        "if_noisy": f" Its fallback disagrees with itself on {rate}. {steadier}",
    }


def _clauses(details: Mapping[str, str]) -> str:
    return "; ".join(map(in_short, details.values()))


def in_short(reason: str) -> str:
    """Return a reason as a summary gives it. Where two models' names differ, their hashes add nothing."""
    cause = _cause(reason)
    if (models := _MODELS.fullmatch(cause)) and models[1] != models[2]:
        return f"calibrated on {models[1]}, now {models[2]}"
    return cause


def _cause(message: str) -> str:
    """Return an error's first sentence. The others give its remedy."""
    return message.partition(". ")[0].rstrip(".")


def _how_to_audit(gate: str, record: Record | None) -> str:
    if record and record.settings.target.error:
        return f"Audit more rows, with `gatecal label {gate} --audit` or in the `audit` file"
    return "Add freshly labelled rows to the `audit` file"


def _how_to_label(gate: str, record: Record | None) -> str:
    if record and record.is_from_a_queue:
        return f"Label rows with `gatecal label {gate}`, and run `gatecal run {gate}`."
    return f"Add the labelled rows that `gatecal show {gate}` asks for, and run `gatecal run {gate}`."


def _what_takes_over(case: Case) -> str:
    hold = case.facts.hold or Hold()
    if hold.remedy:
        return hold.remedy
    if count := hold.labels_needed:
        how = f": `gatecal label {case.gate}` offers them" if hold.labels_are_offered else ""
        return f"The change takes over after about {counted(count, 'more label')}{how}."
    if case.run_is_due:
        return f"Run `gatecal run {case.gate}`, which tries the new labels."
    return "More labels are unlikely to let the change take over. Check the new pool or model."


def _what_restarts(case: Case) -> str:
    facts = case.facts
    last = facts.last_run
    if case.stops.keys() - facts.stale.keys():
        return "Deploy what the gate's current record was made for, and check that `gatecal serve` is running."
    if facts.is_pinned:
        return _WORDS[Situation.PINNED][1].format(gate=case.gate)
    if last and last.message and (last.attempt == facts.attempt or not case.run_is_due):
        return f"The last run gave no new record. {_SEE_STATUS.format(gate=case.gate)}"
    if last and facts.candidate_lacks == [] and not case.run_is_due:
        return f"Run `gatecal promote {case.gate} {last.record}`, or label more rows."
    return _RUN.format(gate=case.gate)
