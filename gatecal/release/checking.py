"""`gatecal check`: the record that today's inputs would give, held to the gate's standards. It is not stored."""

from collections.abc import Sequence

from gatecal.base.digests import Json
from gatecal.errors import GatecalError, InputError
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.building import Run, todays_record
from gatecal.release.lineage.figure_changes import changes
from gatecal.release.regression import FIGURES, broken_requirements, losses
from gatecal.wording.checks import record_checks


def baselines_of(workspace: Workspace, gates: Sequence[str], given: Sequence[Record]) -> dict[str, Record]:
    """Each record belongs to the gate that it names. One record for one gate needs no such name."""
    found = {gates[0] if len(gates) == len(given) == 1 else record.gate: record for record in given}
    if len(found) < len(given):
        raise InputError("Two baselines are records of the same gate. Give one for each gate.")
    for gate, record in found.items():
        if gate not in gates:
            raise InputError(
                f"The baseline {record.id} is a record of gate '{gate}', which is not among {', '.join(gates)}. "
                "Name the one gate to hold against it."
            )
        if record.kind != (kind := workspace.project.gates[gate].kind):
            raise InputError(f"The baseline {record.id} is of a {record.kind} gate, and '{gate}' is a {kind} gate.")
    return found


def check_gate(workspace: Workspace, gate: str, baseline: Record | None) -> tuple[Json, int]:
    """Return the report, and the exit status that it calls for."""
    report: Json = {"gate": gate, "record": None, "baseline": None, "figures": {}}
    try:
        baseline = baseline or workspace.store.gate(gate).current()
        workspace.preflight(gate)
        with workspace.store.working():
            record = todays_record(workspace, gate, Run(None, "check"))
            findings = _findings(workspace, gate, baseline, record)
            figures = _figures(workspace, baseline, record)
    except GatecalError as error:
        return {**report, "ok": False, "findings": [str(error)]}, error.exit_code
    report |= {"record": record.id, "baseline": baseline and baseline.id, "figures": figures}
    return {**report, "ok": not findings, "findings": findings}, int(bool(findings))


def _findings(workspace: Workspace, gate: str, baseline: Record | None, record: Record) -> list[str]:
    require = workspace.project.gates[gate].require
    uncertified = [
        check.message for check in record_checks(record) if check.name in ("informative", "certified") and check.message
    ]
    return [
        *uncertified[:1],
        *(broken_requirements(require, baseline, record) if require else ()),
        *(losses(workspace.store, baseline, record) if baseline else ()),
    ]


def _figures(workspace: Workspace, baseline: Record | None, record: Record) -> Json:
    if baseline is None or baseline.learning or record.learning:
        return {name: {"new": getattr(record, name)} for name in FIGURES if getattr(record, name) is not None}
    return {
        name: {
            "old": getattr(baseline, name),
            "new": getattr(record, name),
            "interval": [change.low, change.high],
            "paired": change.paired,
        }
        for name, change in changes(workspace.store, baseline, record).items()
    }
