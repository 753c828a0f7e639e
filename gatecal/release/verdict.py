"""The verdict on a gate: whether its record serves, how healthy it is, and what comes next.

Only `decide` works this out, and it does no I/O. Services, commands, pages and Dagster show its result.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.kinds.registry import KINDS
from gatecal.record.facts import (
    AUDIT,
    AUDIT_FILE,
    DAMAGED,
    NO_REGRESSION,
    PROMISE,
    PUBLISHED,
    REQUIRE,
    TRAFFIC,
    WITHDRAWN,
    Facts,
)
from gatecal.record.learning import MEMORY, NO_LOG
from gatecal.record.schema import Record
from gatecal.release.situations import Situation
from gatecal.wording import verdict as wording

State = Literal["missing", "fresh", "stale", "holding"]

# These reasons are no change of an input, so a new record would not mend them.
_NOT_CHANGES = (AUDIT, DAMAGED, PUBLISHED, NO_LOG)


class Caller(NamedTuple):
    """It holds what only the one who serves the record can know. The defaults describe `ask` on the certified pool."""

    now: float = 0
    has_its_pool: bool = True
    knows_its_model: bool = False  # it has stated its model, or has been probed
    mismatches: Mapping[str, str] = {}  # between the record and what the caller has stated or loaded
    behind: str | None = None  # why it cannot follow the gate
    log_problem: str | None = None  # why it cannot log the requests of a gate that learns
    spending: tuple[float, bool] | None = None  # its own balance of such a gate's budget, and whether it has a cut
    outage: str | None = None  # why it cannot call its model, its judge or its store


class Verdict(NamedTuple):
    record: str | None
    state: State
    reasons: dict[str, str]
    stops: dict[str, str]  # the reasons for which it accepts nothing
    on_its_own_pool: bool  # whether it goes on with the certified pool and model, although those have changed
    withdrawn: frozenset[str]  # the marks of the answers that it does not serve
    is_refuted: bool  # whether there is evidence against the promise, beside which nothing is called certified
    situation: Situation
    summary: str
    next_step: str
    run_for: list[str]  # the reasons for which a run is due
    labels_needed: int | None  # until a change takes over

    @property
    def health(self) -> str:
        return self.situation.health

    @property
    def serves(self) -> bool:
        return self.record is not None and not self.stops

    @property
    def service_state(self) -> State | Literal["due"]:
        """Return the state as the HTTP service names it. There, only a gate that escalates everything is `stale`."""
        if self.state != "stale" or self.stops:
            return self.state
        return "holding" if self.on_its_own_pool else "due"

    @property
    def changes(self) -> dict[str, str]:
        """Return the reasons that are changes of an input."""
        return {reason: detail for reason, detail in self.reasons.items() if reason not in _NOT_CHANGES}

    @property
    def exit_status(self) -> int:
        has_failed = self.health == "broken" or self.situation == Situation.BREAKS_REQUIRE
        return int(has_failed or self.state in ("stale", "missing"))

    @property
    def mark(self) -> str:
        """Return a digest of the verdict, without the figures that move with every edit of a live pool."""
        return digest(self.record, self.state, self.situation.name, sorted(self.reasons), self.labels_needed)

    def called(self, record: Record) -> str:
        """Return what the record may be called beside this verdict."""
        return "refuted" if self.is_refuted and record.verdict == "certified" else record.verdict

    def in_words(self) -> Json:
        return {"health": self.health, "summary": self.summary, "next_step": self.next_step}


def decide(gate: str, facts: Facts, record: Record | None, caller: Caller) -> Verdict:
    """Return the verdict on the gate, for this caller. `record` is the one that the facts are about."""
    stops = _stops(facts, record, caller) if record else {**facts.stale}
    is_refuted = AUDIT in stops or _has_a_bad_audit(facts) or facts.findings.get(PROMISE) == "failed"
    reasons = stops | facts.stale if stops.keys() - facts.stale.keys() else {**facts.stale}
    if DAMAGED in stops:  # no other reason is known for sure
        stops = reasons = {DAMAGED: stops[DAMAGED]}
    changes = [reason for reason in facts.stale if reason not in _NOT_CHANGES]
    on_its_own_pool = bool(facts.holds) and not stops
    state = _state(facts, reasons, on_its_own_pool)
    run_for = _run_for(facts, changes)
    situation = next(_situations(facts, record, caller, state, stops, run_for))
    case = wording.Case(gate, facts, record, reasons, stops, caller.behind, caller.outage, bool(run_for))
    return Verdict(
        record=facts.record,
        state=state,
        reasons=reasons,
        stops=stops,
        on_its_own_pool=on_its_own_pool,
        withdrawn=frozenset(facts.withdrawn),
        is_refuted=is_refuted,
        situation=situation,
        summary=wording.summary(situation, case),
        next_step=wording.next_step(situation, case),
        run_for=run_for,
        labels_needed=facts.hold.labels_needed if facts.hold else None,
    )


def is_overdue(facts: Facts, now: float) -> bool:
    """Return whether a daemon has looked at the gate, and has stopped doing so."""
    return now > (facts.overdue_at or math.inf)


def _stops(facts: Facts, record: Record, caller: Caller) -> dict[str, str]:
    harmless = {"labels", "settings", PUBLISHED}
    # A service knows its own model better than the daemon does, but cannot vouch for the vectors in the pool.
    # Nor can it get today's version of a pool with turnover, which only today's model embeds.
    needs_todays_pool = record.settings.turnover and "index" in record.inputs and not record.store_index
    if caller.knows_its_model and not (facts.has_foreign_vectors or needs_todays_pool):
        harmless.add("model")
    since_replaced = facts.since_replaced
    expired = {}
    if caller.has_its_pool and not record.store_index:
        harmless |= {WITHDRAWN, *facts.holds}
        # A later pool leaves this one usable, unless it has dropped an answer.
        since_replaced = {name: text for name, text in since_replaced.items() if name not in ("corpus", "growth")}
        if (facts.pool or (record.learning and record.settings.turnover)) and is_overdue(facts, caller.now):
            expired = {"corpus": wording.expired("the daemon has stopped looking")}
    found = {reason: detail for reason, detail in facts.stale.items() if reason not in harmless}
    unlogged = {NO_LOG: caller.log_problem} if caller.log_problem else {}
    return expired | found | since_replaced | dict(caller.mismatches) | unlogged


def _state(facts: Facts, reasons: Mapping[str, str], on_its_own_pool: bool) -> State:
    if facts.record is None:
        return "missing"
    if facts.has_unreadable_inputs or PUBLISHED in reasons:
        return "stale"
    if on_its_own_pool and (facts.is_pinned or successor_waits(facts)):
        return "holding"
    return "stale" if reasons else "fresh"


def successor_waits(facts: Facts) -> bool:
    """Return whether a run has found that today's pool and model give no record that is good enough.

    A new label alone does not outdate that finding, since it usually takes many.
    """
    last = facts.last_run
    lacks = facts.candidate_lacks
    return bool(last and last.why_waiting and lacks is not None and set(lacks) <= {"labels"})


def _has_a_bad_audit(facts: Facts) -> bool:
    return "warning" in map(facts.findings.get, (AUDIT, AUDIT_FILE))


def _run_for(facts: Facts, changes: list[str]) -> list[str]:
    last = facts.last_run
    if DAMAGED in facts.stale:
        return [DAMAGED]
    if facts.has_unreadable_inputs:
        return ["unreadable"]
    is_fresh = facts.record is not None and not changes
    if (is_fresh or facts.is_pinned) and _can_recover(facts):
        return ["recovery"]
    if facts.is_pinned:
        return []
    if is_fresh and facts.budget and facts.budget.run_is_due:
        return [MEMORY]
    if is_fresh:
        return [PROMISE] if (facts.promise_failed_at or "") > (last.at if last else "") else []
    return [] if _would_end_alike(facts) else changes or ["missing"]


def _can_recover(facts: Facts) -> bool:
    """Return whether the last run has left a failure or a hold on show, whose cause may be gone."""
    last = facts.last_run
    if last is None or not (last.message or last.is_holding):
        return facts.upkeep.has_failed_assets
    if last.result == "failed":
        return True
    # After a refusal, a pool that has only changed again would be refused again.
    return last.attempt != facts.attempt and (last.is_holding or facts.is_pinned or facts.has_todays_pool)


def _would_end_alike(facts: Facts) -> bool:
    """Return whether the last run has already said all that a run on today's inputs could."""
    last = facts.last_run
    if not (last and last.attempt and facts.attempt):
        return False
    if last.result == "refused":
        # A migration changes the pool on every tick, and one refusal says all that there is to say.
        return last.attempt == facts.attempt or (facts.has_foreign_vectors and last.foreign_vectors)
    has_the_same_rules = last.attempt[1] == facts.attempt[1]
    is_still_served = facts.holds or facts.stale.keys() <= {"labels", "settings", WITHDRAWN, PUBLISHED}
    return bool(has_the_same_rules and facts.candidate_lacks == [] and (is_still_served or not last.why_waiting))


def _situations(
    facts: Facts, record: Record | None, caller: Caller, state: State, stops: Mapping[str, str], run_for: list[str]
) -> Iterator[Situation]:
    """Yield each situation that applies, the gravest first."""
    last = facts.last_run
    is_rightly_idle = record and record.verdict == "certified" and KINDS[record.kind].may_accept_nothing
    accepts_nothing = bool(record and not (record.coverage or record.learning or is_rightly_idle))
    applies = {
        Situation.DAMAGED: DAMAGED in stops,
        Situation.AUDIT_FAILED: AUDIT in stops,
        Situation.STOPPED: stops,
        Situation.MODEL_UNAVAILABLE: caller.outage,
        Situation.AUDIT_ABOVE_TARGET: _has_a_bad_audit(facts),
        Situation.PROMISE_BROKEN: facts.findings.get(PROMISE) == "failed",
        Situation.UNCHECKED: "unchecked" in facts.findings.values(),
        Situation.STOPPED_ACCEPTING: accepts_nothing and facts.has_accepted,
        Situation.UNREADABLE_INPUTS: facts.has_unreadable_inputs,
        Situation.UNPUBLISHED: PUBLISHED in facts.stale,
        Situation.PINNED: facts.is_pinned and facts.stale,
        Situation.HOLDING: state == "holding",
        Situation.RUN_FAILED: last and last.message and (state != "fresh" or last.attempt == facts.attempt),
        Situation.CANDIDATE_WAITS: facts.candidate_lacks == [] and state != "fresh" and not run_for,
        Situation.MISSING: record is None,
        Situation.RUN_DUE: state == "stale",
        Situation.BEHIND: caller.behind,
        Situation.NOT_BEGUN: accepts_nothing and record and record.queue,
        Situation.ACCEPTS_NOTHING: accepts_nothing,
        Situation.PROVISIONAL: record and record.verdict != "certified",
        Situation.MOSTLY_WRONG: record and record.in_traffic.error_rate > 1 / 2,
        Situation.BREAKS_REQUIRE: facts.findings.get(REQUIRE) == "failed",
        Situation.REGRESSED: NO_REGRESSION in facts.findings,
        Situation.AUDIT_INCONCLUSIVE: "inconclusive" in map(facts.findings.get, (AUDIT, AUDIT_FILE)),
        Situation.TRAFFIC_SHIFTED: TRAFFIC in facts.findings,
        Situation.DAEMON_STOPPED: is_overdue(facts, caller.now),
        Situation.OK: True,
    }
    applies |= _of_a_budget(facts, record, caller) if record else {}
    return (situation for situation in Situation if applies.get(situation))


def _of_a_budget(facts: Facts, record: Record, caller: Caller) -> dict[Situation, object]:
    """Return which situations of a gate that learns apply. A service knows its own balance and cut best."""
    budget = facts.budget
    if not (budget and record.learning):
        return {Situation.NO_LOG: caller.log_problem}
    balance, has_a_cut = caller.spending or (budget.state["balance"], record.coverage > 0)
    is_empty = balance < 1
    return {
        Situation.NO_LOG: caller.log_problem,
        Situation.FEEDBACK_MISSING: is_empty and budget.lacks_feedback,
        Situation.BUDGET_EMPTY: is_empty,
        Situation.SURE_OF_NOTHING: budget.has_served and budget.is_sure_of_nothing,
        Situation.FEEDBACK_LATE: budget.lacks_feedback,
        Situation.FALLBACK_TOO_NOISY: record.learning.noise and record.learning.noise.is_too_high,
        Situation.COSTS_MORE: budget.recent_savings and budget.recent_savings.judging_ratio > 1,
        Situation.LEARNING: not (has_a_cut or budget.has_served),
    }
