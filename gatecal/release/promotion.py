"""Deciding whether a record becomes the current one, and writing down how a run has ended."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import Check, DamagedError, FindingError, ForeignVectorsError, GatecalError
from gatecal.labels.feedback_ledger import FeedbackLedger
from gatecal.project.workspace import Workspace
from gatecal.record.facts import AUDIT, DAMAGED, NO_REGRESSION, POOL_REASONS, PUBLISHED, REQUIRE, WITHDRAWN, LastRun
from gatecal.record.learning import MEMORY
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.release.announcing import store_look
from gatecal.release.building import Run
from gatecal.release.facts_store import changing_facts, keep
from gatecal.release.looking import Look, look_at, with_todays_pool
from gatecal.release.mending import mend
from gatecal.release.notify import notify
from gatecal.release.regression import baseline_for, regression_checks
from gatecal.release.succession import why_it_waits
from gatecal.release.withdrawals import withdrawn
from gatecal.stages.graph import stored_inputs
from gatecal.store import files
from gatecal.wording.checks import record_checks
from gatecal.wording.verdict import what_holds

BY_HAND = Run(None, "promote")


class PromotionResult(NamedTuple):
    record: Record
    run: LastRun
    checks: list[Check]


def offer(workspace: Workspace, gate: str, record: Record, run: Run) -> PromotionResult:
    """Promote the record unless a blocking check, `require`, manual promotion or a rollback stands in the way."""
    with changing_facts(workspace.store, gate):
        before = look_at(workspace, gate)
        # A damaged record must not block its replacement.
        if before.error and (before.stored.damage or not isinstance(before.error, DamagedError)):
            raise before.error
        ending, checks = _weighed(workspace, before, record)
        ending = replace(ending, attempt=before.facts.attempt, run_id=run.id, at=files.now())
        if ending.result == "promoted":
            _append(workspace, before, record, run, holds_for=None)
        after = _store_ending(workspace, gate, ending)
    earlier = before.facts.last_run or LastRun(result="unchanged")
    if ending.result == "promoted":
        _announce(workspace, after, run)
    if ending.is_holding and not earlier.is_holding:
        _announce_holding(workspace, after, run)
    is_a_new_candidate = ending.result == "candidate" and not ending.is_holding and earlier.record != record.id
    if ending.result == "promoted" or is_a_new_candidate:
        for check in (check for check in checks if check.name == NO_REGRESSION and not check.passed):
            text = f"record {record.id} is {'a candidate' if is_a_new_candidate else 'now current'}. {check.message}"
            notify(workspace.project, "regression", gate, text, after.verdict, record=record.id, run_id=run.id)
    return PromotionResult(record, ending, checks)


def promote(workspace: Workspace, gate: str, record: Record) -> bool:
    """Make a stored record current by hand, and return False if there is nothing to change.

    It stays current until an input changes. Promoting the current record overrules `require`, and accepts a regression.
    """
    if refusal := _refusal(record_checks(record, workspace.project.gate(gate).require_certified)):
        raise FindingError(f"Record {record.id} cannot be promoted. {refusal}")
    head = FeedbackLedger(workspace.store.storage, gate).head() if record.learning else None
    if head and record.learning and record.learning.forgettings < head.forgettings:
        raise FindingError(
            f"Record {record.id} cannot be promoted, since a scope has been forgotten after it was made."
        )
    stored_inputs(workspace.store, record)  # the drift checks and `verify` need them
    mend(workspace, gate)
    with changing_facts(workspace.store, gate):
        before = look_at(workspace, gate)
        findings = before.facts.findings
        if before.facts.record == record.id and findings.get(REQUIRE) != "failed" and NO_REGRESSION not in findings:
            return False
        # A rollback must work when today's files do not. It then holds against the last ones that did.
        _append(workspace, before, record, BY_HAND, holds_for=before.inputs or _last_readable_inputs(before))
        after = store_look(workspace, with_todays_pool(workspace, look_at(workspace, gate)))
    _announce(workspace, after, BY_HAND)
    return True


def record_failure(workspace: Workspace, gate: str, error: BaseException, run: Run, offered: bool = False) -> None:
    """Leave word of a failed run in the facts, unless `offer` has, and tell the webhook."""
    message = str(error) or repr(error)
    verdict = None
    with suppress(GatecalError, OSError), changing_facts(workspace.store, gate):  # the disk may be what failed
        look = look_at(workspace, gate)
        would_end_alike = look.inputs and isinstance(error, FindingError) and not isinstance(error, DamagedError)
        ending = LastRun(
            result="refused" if would_end_alike else "failed",
            message=message,
            attempt=look.facts.attempt,
            last_readable=_last_readable_inputs(look),
            foreign_vectors=isinstance(error, ForeignVectorsError),
            run_id=run.id,
            at=files.now(),
        )
        if not offered:
            look = store_look(workspace, look.having(replace(look.facts, last_run=ending, candidate_lacks=None)))
        verdict = look.verdict
    notify(workspace.project, "run_failed", gate, f"the run failed: {message}", verdict, run_id=run.id)


def _weighed(workspace: Workspace, look: Look, record: Record) -> tuple[LastRun, list[Check]]:
    """Return what becomes of the record, with its checks."""
    config = workspace.project.gates[look.gate]
    checks = record_checks(record, config.require_certified)
    standards = regression_checks(workspace, look.gate, record)
    is_current = look.facts.record == record.id
    is_holding = look.verdict.on_its_own_pool and not (is_current or look.facts.is_pinned)
    # A record that only lacks labels for a new pool or model is no failure, whatever the gate requires.
    lacks_labels = record.verdict == "provisional" or record.is_from_a_queue
    may_wait = is_holding and lacks_labels
    ending = LastRun(result="promoted", record=record.id)
    if may_wait and (why := why_it_waits(workspace, look, record)):
        return replace(ending, result="candidate", why_waiting=why, is_holding=True), _as_warnings(checks + standards)
    if refusal := _refusal(checks):
        ending = replace(ending, result="refused", message=refusal)
    elif is_current:
        ending = replace(ending, result="unchanged", message=_refusal(standards))
    elif look.facts.is_pinned:
        return replace(ending, result="held"), checks + _as_warnings(standards)
    elif _refusal(standards) or config.promotion == "manual":
        ending = replace(ending, result="candidate", message=_refusal(standards))
    elif not may_wait and (why := why_it_waits(workspace, look, record)):
        ending = replace(ending, result="candidate", why_waiting=why, is_holding=is_holding)
    return ending, checks + standards


def _store_ending(workspace: Workspace, gate: str, ending: LastRun) -> Look:
    found = workspace.store.gate(gate).read()
    look = look_at(workspace, gate, found._replace(facts=replace(found.facts, last_run=ending)))
    return store_look(workspace, with_todays_pool(workspace, replace(look, stored=found)))


def _last_readable_inputs(look: Look) -> str | None:
    last = look.facts.last_run
    return None if last is None else last.attempt[0] if last.attempt else last.last_readable


def _refusal(checks: list[Check]) -> str | None:
    return next((check.message for check in checks if check.blocking and not check.passed), None)


def _as_warnings(checks: list[Check]) -> list[Check]:
    return [check._replace(blocking=False) for check in checks]


def _append(workspace: Workspace, look: Look, record: Record, run: Run, holds_for: str | None) -> None:
    """Append the promotion. Services go on with the record before it until the new facts are stored."""
    gate = look.gate
    changes = {reason: text for reason, text in look.facts.stale.items() if reason not in (AUDIT, DAMAGED, PUBLISHED)}
    due = look.facts.budget and look.facts.budget.run_is_due
    causes = {} if run == BY_HAND else changes or ({MEMORY: due} if due else {})
    entry: Json = {"record": record.id, "reasons": list(causes), "details": list(causes.values())}
    entry |= {"run_id": run.id, "trigger": run.trigger, "holds_for": holds_for}
    entry["baseline"] = None if look.facts.record == record.id else baseline_for(workspace, gate)
    if voids := _voiding_reasons(workspace, look):
        entry["voids"] = voids
    promoting = replace(look.facts, upkeep=replace(look.facts.upkeep, promoting=record.id))
    keep(workspace.store, gate, promoting, look.stored.facts)
    workspace.store.gate(gate).promotions.append([entry])


def _voiding_reasons(workspace: Workspace, look: Look) -> dict[str, str]:
    """Return why a service that cannot follow a promotion must not go on with the record that it replaces."""
    found = {reason: detail for reason, detail in look.facts.stale.items() if reason in (*POOL_REASONS, AUDIT)}
    if look.record and not look.error and (gone := withdrawn(workspace, look.gate, look.record)):
        found[WITHDRAWN] = gone.sentence
    return found


def _announce(workspace: Workspace, look: Look, run: Run) -> None:
    if record := look.record:
        point = record.operating_point
        verdict = look.verdict
        details = {"record": record.id, "verdict": verdict.called(record), "t_low": point.t_low, "t_high": point.t_high}
        text = f"record {record.id} is now current"
        notify(workspace.project, "promotion", look.gate, text, verdict, run_id=run.id, **details)


def _announce_holding(workspace: Workspace, look: Look, run: Run) -> None:
    if hold := look.facts.hold:
        record = not_none(look.record)
        text = f"{what_holds(record, look.facts, hold)} {look.verdict.next_step}"
        details = {"record": record.id, "labels_needed": hold.labels_needed, "items_waiting": hold.items_waiting}
        notify(workspace.project, "holding", look.gate, text, look.verdict, run_id=run.id, **details)
