"""`report`: the page of one record, or the overview of a project."""

from contextlib import suppress
from pathlib import Path

from gatecal.api import results
from gatecal.errors import GatecalError, InputError
from gatecal.labels.populations.fallback import FallbackAnswers
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.drift import with_the_verdict
from gatecal.release.status import examine, gate_status
from gatecal.report.overview import write_overview
from gatecal.report.page import InProject, write_report
from gatecal.report.picture import IMAGE_FORMATS
from gatecal.report.production import production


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
    statuses = [gate_status(workspace, gate) for gate in project.gates]
    write_overview(overview, workspace.store, project.folder.resolve().name, statuses, pages)


def _in_project(workspace: Workspace, gate: str, record: Record) -> InProject:
    records = workspace.store.gate(gate)
    if records.facts().record != record.id or gate not in workspace.project.gates:
        return InProject(records)
    look, checks = examine(workspace, gate, thorough=True)
    if look.error:
        return InProject(records, look.verdict, with_the_verdict(look, []))
    if isinstance(population := workspace.population(gate), FallbackAnswers):
        return InProject(records, look.verdict, checks, head=population.standing())
    labelling = workspace.project.labelling(gate)
    return InProject(records, look.verdict, checks, labelling, production(workspace, gate, record))
