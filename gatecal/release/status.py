"""All that `gatecal status` knows about a gate: its verdict, and the checks and notes behind that."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import Check, GatecalError
from gatecal.labels.leases import Leases
from gatecal.labels.populations.base import Progress
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import having_published, published_check, tell_of_evidence
from gatecal.release.changes import notes_on_models
from gatecal.release.drift import drift_checks, with_the_verdict
from gatecal.release.evidence import with_checks
from gatecal.release.holding import progress_of_successor
from gatecal.release.looking import Look, look_at, refutes_todays_labels
from gatecal.release.regression import regression_checks
from gatecal.release.verdict import Caller, decide, is_overdue
from gatecal.wording import table as table_wording
from gatecal.wording.figures import disputes
from gatecal.wording.slips import slips_found, unconfirmed

_LAST_RUN_FIELDS = ("result", "record", "message", "run_id", "at")


class Examination(NamedTuple):
    look: Look
    checks: list[Check]


class GateStatus(NamedTuple):
    report: Json
    exit_status: int
    look: Look


def examine(workspace: Workspace, gate: str, thorough: bool) -> Examination:
    """Look at the gate, and run its checks. Of all that this finds, only evidence against the record is stored."""
    look = look_at(workspace, gate)
    if look.error:
        return Examination(look, [])
    measured = drift_checks(workspace, look, thorough)
    with suppress(GatecalError, OSError):  # `status` works on a read-only store
        tell_of_evidence(workspace, gate, measured)
    facts = with_checks(workspace, look.facts, look.record, measured)
    others = []
    if look.record:
        others = [check for check in regression_checks(workspace, gate, look.record) if not check.passed]
    if look.record and workspace.project.options.publish:
        others.append(place := published_check(workspace, look))
        facts = having_published(facts, place)
    look = look.having(facts)
    return Examination(look, with_the_verdict(look, measured) + others)


def gate_status(workspace: Workspace, gate: str, thorough: bool = False) -> GateStatus:
    look, checks = examine(workspace, gate, thorough)
    verdict = look.verdict
    last = look.facts.last_run
    report: Json = {
        "gate": gate,
        "state": verdict.state,
        "reasons": list(verdict.reasons),
        **verdict.in_words(),
        "record": verdict.record,
        "checks": [check._asdict() for check in checks],
        "notes": _notes(look),
        "error": None,
        "last_run": last and {name: getattr(last, name) for name in _LAST_RUN_FIELDS},
    }
    try:
        if look.error:
            raise look.error
        progress = Progress() if refutes_todays_labels(workspace, look) else _progress(workspace, look)
    except GatecalError as error:
        return GateStatus({**report, "error": str(error)}, error.exit_code, look)
    notes = [*notes_on_models(workspace, gate, look.record), *report["notes"], *progress.notes]
    report |= {"notes": notes + _labelling_notes(workspace, gate), "labels_needed": progress.labels_needed}
    if look.facts.hold and verdict.state == "holding":
        report["items_waiting"] = look.facts.hold.items_waiting
    return GateStatus(report | progress.figures, verdict.exit_status, look)


def _progress(workspace: Workspace, look: Look) -> Progress:
    if look.record and look.facts.hold:
        return progress_of_successor(workspace, look.gate, look.record, look.facts)
    return workspace.population(look.gate).progress(workspace.inputs(look.gate), str(look.inputs))


def _labelling_notes(workspace: Workspace, gate: str) -> list[str]:
    labelling = workspace.project.labelling(gate)
    if not labelling.ledger.version:
        return []

    labels = labelling.ledger.read()
    notes = [
        slips_found(labels.slips),
        unconfirmed(len(labels.unconfirmed), gate),
        disputes(len(labels.disputed), gate),
        Leases(labelling).of_others(None),
    ]
    return list(filter(None, notes))


def _notes(look: Look) -> list[str]:
    notes = table_wording.notes(look.record) if look.record and look.record.table else []
    facts = look.facts
    last = facts.last_run
    if facts.is_pinned:
        notes.append("This record was promoted by hand, and stays until an input changes.")
    if look.record and look.record.verdict == "provisional" and not look.record.is_from_a_queue:
        notes.append(f"The record is provisional: `gatecal show {look.gate}` says how many labels would certify it.")
    if facts.looked_at and is_overdue(facts, look.now):
        moment = datetime.fromtimestamp(facts.looked_at, UTC)
        notes.append(f"The daemon last looked at it at {moment:%Y-%m-%d %H:%M} UTC. Is `gatecal serve` running?")
    if last and (look.verdict.state != "fresh" or last.attempt == facts.attempt):
        # That it waits while the current record is served is untrue once the gate has stopped.
        is_outdated = last.why_waiting and look.verdict.is_refuted
        if last.result == "candidate" and last.record != facts.record and not is_outdated:
            reason = f"Candidate {last.record} was not promoted. {last.message}" if last.message else last.why_waiting
            notes.append(reason or f"A candidate awaits promotion: gatecal promote {look.gate} {last.record}")
        if last.result in ("failed", "refused"):
            ending = "failed" if last.result == "failed" else "was refused"
            notes.append(f"The last run {ending}, at {last.at}: {last.message}")
    told = decide(look.gate, look.stored.facts, look.record, Caller(look.now))
    if not look.error and told.serves and not look.verdict.serves and look.verdict.run_for:
        notes.append("Services have not heard of this yet. They do at the next run, or at the daemon's next look.")
    return notes
