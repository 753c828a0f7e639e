"""What shows a fresh record to be broken: an audit, or its promise on today's data."""

from contextlib import suppress

from gatecal.base.digests import digest
from gatecal.errors import Check, GatecalError
from gatecal.labels.entries import Audited
from gatecal.labels.queues import epoch_of
from gatecal.record.schema import Record
from gatecal.stages.graph import queue_folder_of
from gatecal.stats.rise import rate_has_risen
from gatecal.store import files
from gatecal.store.records import GateRecords
from gatecal.workspace import Workspace

BROKEN = "broken"  # among a check's figures, the rates that its rows show to be above their targets


def audit_basis(workspace: Workspace, record: Record) -> str:
    """Audited rows count for as long as this stays. A nightly recalibration on the same labels must not wipe them."""
    labels = record.inputs["labels"]
    if "judgements" in record.inputs:  # its own queue: starting another does not mend this record
        labels = str(epoch_of(queue_folder_of(workspace.store, record)))
    return digest(labels, record.space_version, record.statistic, record.settings.target.error)


def audited_requests(workspace: Workspace, gate: str, record: Record) -> list[Audited]:
    """The accepted requests that `label --audit` or a service drew, and that have a label."""
    by_people = workspace.population(gate).labelling.ledger.read().audited()
    others = set()
    for served in {request.record for request in by_people} - {record.id}:
        with suppress(GatecalError):  # The evidence stays where its record cannot be told apart.
            if served and audit_basis(workspace, workspace.records(gate).load(served)) != audit_basis(
                workspace, record
            ):
                others.add(served)
    by_people = [request for request in by_people if request.record not in others]
    return by_people + workspace.population(gate).checked(record)


def audit_failure(workspace: Workspace, gate: str, record: Record) -> str | None:
    """Why the record must not accept, if an audit has shown that."""
    target = record.settings.target
    errors = [request.is_wrong for request in audited_requests(workspace, gate, record)]
    if target.error and rate_has_risen(errors, target.error, target.confidence):
        return "an audit shows more accepted rows to be wrong than the target allows"
    if workspace.project.gates[gate].audit and failing_since(workspace.store.gate(gate), record, "audit"):
        return "the audit's rows show a target to be broken"
    return None


def keep_findings(records: GateRecords, record: Record, checks: list[Check]) -> None:
    """Note since when each check has shown a broken target. One that could not be made leaves its finding as it is."""
    before = _findings(records, record)
    found = dict(before)
    for check in checks:
        figures = check.figures or {}
        if BROKEN in figures:
            found.setdefault(check.name, files.now())
        elif "far" in figures:  # its labelled rows were counted
            found.pop(check.name, None)
    if found != before:
        with suppress(OSError):  # `status` works on a read-only store
            records.keep_note("findings", {"record": record.id, "since": found})


def failing_since(records: GateRecords, record: Record, check: str) -> str | None:
    return _findings(records, record).get(check)


def _findings(records: GateRecords, record: Record) -> dict[str, str]:
    note = records.note("findings") or {}
    return dict(note["since"]) if note.get("record") == record.id else {}
