"""`report`: the page of one record, or the overview of a project."""

from contextlib import suppress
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
from gatecal.report.page import InProject, write_report
from gatecal.report.picture import IMAGE_FORMATS
from gatecal.report.production import production
from gatecal.workspace import Workspace


def report(
    workspace: Workspace, gate: str | None, output: str | Path | None, record: str | None, current: float | None
) -> results.Report:
    if output is None:
        raise InputError('Name the file to write, such as output="report.html".')
    if gate is None and (record or current is not None):
        raise InputError("A record and a threshold (--current) belong to one gate. Name it.")
    if gate is None:
        _overview(workspace, Path(output))
        return results.Report(gate=None, record=None, path=str(output))
    (page,) = claim([Path(output)], workspace.project)
    found = workspace.records(gate).find(record)
    graded = write_report(
        page, workspace.engine, found, gate, current=current, gate=_in_project(workspace, gate, found)
    )
    return results.Report(gate=gate, record=found.id, path=str(output), current=graded)


def _overview(workspace: Workspace, path: Path) -> None:
    """Each gate's own page lies beside it."""
    project = workspace.project
    if path.suffix.lower() in IMAGE_FORMATS:
        raise InputError(f"{path}: the overview is a page. End the name with .html, or name a gate to draw.")
    overview, *own = claim([path, *(path.with_stem(f"{path.stem}-{gate}") for gate in project.gates)], project)
    pages = {}
    for gate, page in zip(project.gates, own, strict=True):
        with suppress(GatecalError):  # the overview says what is the matter
            record = workspace.records(gate).find()
            write_report(page, workspace.engine, record, gate, gate=_in_project(workspace, gate, record))
            pages[gate] = page.path.name
    statuses = [gate_status(workspace, gate)[0] for gate in project.gates]
    write_overview(overview, workspace.store, project.folder.resolve().name, statuses, pages)


def _in_project(workspace: Workspace, gate: str, record: Record) -> InProject:
    records = workspace.store.gate(gate)
    if [entry["record"] for entry in records.history()[-1:]] != [record.id]:
        return InProject(records)
    drift = _today(workspace, gate, record)
    if gate not in workspace.project.gates:
        return InProject(records, drift)
    return InProject(records, drift, workspace.project.labelling(gate), production(workspace, gate, record))


def _today(workspace: Workspace, gate: str, record: Record) -> list[Check]:
    try:
        checks = drift_checks(workspace, gate, inspect_gate(workspace, gate), thorough=True)
    except GatecalError as error:
        return [Check("binding", False, f"The live system could not be read. {error}", blocking=True)]
    return checks + [check for check in regression_checks(workspace, gate, record) if not check.passed]
