"""All that `gatecal status` knows about a gate."""

import math
import time
from datetime import UTC, datetime

from gatecal.base.digests import Json
from gatecal.errors import GatecalError
from gatecal.labels.leases import Leases
from gatecal.lifecycle.announcing import published_check
from gatecal.lifecycle.drift import drift_checks
from gatecal.lifecycle.inspection import Inspection, inspect_gate
from gatecal.lifecycle.regression import regression_checks
from gatecal.lifecycle.succession import progress_of_successor
from gatecal.store.records import GateRecords
from gatecal.workspace import Workspace

BY_HAND = "This record was promoted by hand, and stays until an input changes."


def gate_status(workspace: Workspace, gate: str) -> tuple[Json, int]:
    """The report, and the exit status that it calls for."""
    records = workspace.store.gate(gate)
    report: Json = {
        "gate": gate,
        "state": "missing",
        "reasons": [],
        "record": None,
        "checks": [],
        "notes": [],
        "error": None,
    }
    last_run = records.note("last_run") or {}
    report["last_run"] = (
        {name: last_run[name] for name in ("result", "record", "message", "run_id", "at")} if last_run else None
    )
    try:
        if record := records.current():
            report |= {"state": "stale", "record": record.id}  # until the live system shows otherwise
        inspection = inspect_gate(workspace, gate)
        if inspection.record and inspection.hold and inspection.state == "holding":
            progress = progress_of_successor(workspace, gate, inspection.record, inspection.hold)
            report["items_waiting"] = inspection.hold.items_waiting
        else:
            progress = workspace.population(gate).progress(workspace.inputs(gate), inspection.inputs)
    except GatecalError as error:
        return {**report, "error": str(error), "notes": _notes(records, last_run, None)}, error.exit_code
    checks = drift_checks(workspace, gate, inspection, thorough=False)
    if inspection.record:
        checks += [check for check in regression_checks(workspace, gate, inspection.record) if not check.passed]
    reasons = list(inspection.reasons)
    if inspection.record and workspace.project.options.publish:
        checks.append(place := published_check(workspace, gate, inspection.record))
        reasons += [] if place.passed else ["published"]
    report |= {
        "state": "stale" if "published" in reasons else inspection.state,
        "reasons": reasons,
        "checks": [check._asdict() for check in checks],
        "notes": [
            *inspection.notes,
            *_notes(records, last_run, inspection),
            *progress.notes,
            *_labelling_notes(workspace, gate),
        ],
        "labels_needed": progress.labels_needed,
        **progress.figures,
    }
    return report, int(any(check.blocking and not check.passed for check in checks))


def _labelling_notes(workspace: Workspace, gate: str) -> list[str]:
    labelling = workspace.project.labelling(gate)
    if not labelling.ledger.version:
        return []
    from gatecal.wording.figures import disputes

    return list(
        filter(None, [disputes(len(labelling.ledger.read().disputed), gate), Leases(labelling).of_others(None)])
    )


def _notes(records: GateRecords, last_run: Json, inspection: Inspection | None) -> list[str]:
    notes = []
    result = last_run.get("result")
    gate = records.gate
    if inspection and inspection.held:
        notes.append(BY_HAND)
    record = inspection and inspection.record
    if record and record.verdict == "provisional" and record.settings.has_random_sample:
        notes.append(f"The record is provisional: `gatecal show {gate}` says how many labels would certify it.")
    look = records.note("stale") or {}
    if time.time() > (look.get("overdue_at") or math.inf):
        moment = datetime.fromtimestamp(look["looked_at"], UTC)
        notes.append(f"The daemon last looked at it at {moment:%Y-%m-%d %H:%M} UTC. Is `gatecal serve` running?")
    is_fresh = inspection and inspection.state == "fresh"
    if inspection and is_fresh and (last_run.get("for") or [None])[0] != inspection.inputs and last_run.get("message"):
        return notes  # what that run failed on is gone
    if result == "candidate" and not (inspection and inspection.record and inspection.record.id == last_run["record"]):
        reason = last_run["message"] and f"Candidate {last_run['record']} was not promoted. {last_run['message']}"
        reason = reason or last_run.get("why_waiting")
        notes.append(reason or f"A candidate awaits promotion: gatecal promote {gate} {last_run['record']}")
    if result in ("failed", "refused"):
        ending = "failed" if result == "failed" else "was refused"
        notes.append(f"The last run {ending}, at {last_run['at']}: {last_run['message']}")
    return notes
