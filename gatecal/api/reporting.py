"""`report`: the page of one record, or the overview of a project."""

from pathlib import Path

from gatecal.api import results
from gatecal.errors import Check, GatecalError, InputError
from gatecal.lifecycle.drift import drift_checks
from gatecal.lifecycle.inspection import inspect_gate
from gatecal.lifecycle.regression import regression_checks
from gatecal.lifecycle.status import gate_status
from gatecal.project.outputs import claim
from gatecal.record.schema import Record
from gatecal.report.overview import write_overview
from gatecal.report.page import write_report
from gatecal.workspace import Workspace


def report(
    workspace: Workspace, gate: str | None, output: str | Path | None, record: str | None, current: float | None
) -> results.Report:
    if output is None:
        raise InputError('Name the file to write, such as output="report.html".')
    if gate is None and (record or current is not None):
        raise InputError("A record and a threshold (--current) belong to one gate. Name it.")
    project = workspace.project
    (page,) = claim([Path(output)], workspace.project)
    if gate is None:
        statuses = [gate_status(workspace, name)[0] for name in project.gates]
        write_overview(page, workspace.store, project.folder.resolve().name, statuses)
        return results.Report(gate=None, record=None, path=str(output))
    records = workspace.records(gate)
    found = records.find(record)
    is_current = [entry["record"] for entry in records.history()[-1:]] == [found.id]
    drift = _today(workspace, gate, found) if is_current else []
    graded = write_report(page, workspace.engine, found, gate, current=current, records=records, drift=drift)
    return results.Report(gate=gate, record=found.id, path=str(output), current=graded)


def _today(workspace: Workspace, gate: str, record: Record) -> list[Check]:
    try:
        checks = drift_checks(workspace, gate, inspect_gate(workspace, gate), thorough=True)
    except GatecalError as error:
        return [Check("binding", False, f"The live system could not be read. {error}", blocking=True)]
    return checks + [check for check in regression_checks(workspace, gate, record) if not check.passed]
