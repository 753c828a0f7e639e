"""`report`: the page of one record, or the overview of a project."""

from contextlib import suppress
from pathlib import Path

from gatecal.api import results
from gatecal.errors import GatecalError, InputError
from gatecal.labels.populations.fallback import FallbackAnswers
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.release.situations import Situation
from gatecal.release.status import GateStatus, gate_status
from gatecal.report.overview import write_overview
from gatecal.report.page import InProject, write_report, write_verdict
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
    records = workspace.records(gate)
    status = gate_status(workspace, gate, thorough=True) if gate in workspace.project.gates else None
    if status and not (status.look.record or record) and page.path.suffix.lower() not in IMAGE_FORMATS:
        write_verdict(page, status)
        return results.Report(gate=gate, record=None, path=str(output))
    found = status.look.record if status and status.look.record and not record else records.find(record)
    graded = write_report(
        page, workspace.engine, found, gate, current=current, gate=_in_project(workspace, gate, status)
    )
    return results.Report(gate=gate, record=found.id, path=str(output), current=graded)


def _overview(workspace: Workspace, path: Path) -> None:
    """Each gate's own page lies beside it."""
    project = workspace.project
    if path.suffix.lower() in IMAGE_FORMATS:
        raise InputError(f"{path}: the overview is a page. End the name with .html, or name a gate to draw.")
    overview, *own = claim([path, *(path.with_stem(f"{path.stem}-{gate}") for gate in project.gates)], project)
    statuses = [gate_status(workspace, gate, thorough=True) for gate in project.gates]
    pages = {}
    for status, page in zip(statuses, own, strict=True):
        gate = status.look.gate
        # A page from an earlier day must not outlive its verdict.
        write_verdict(page, status)
        pages[gate] = page.path.name
        with suppress(GatecalError):  # the verdict says what is the matter
            if record := status.look.record:
                write_report(page, workspace.engine, record, gate, gate=_in_project(workspace, gate, status))
    write_overview(overview, workspace.store, project.folder.resolve().name, statuses, pages)


def _in_project(workspace: Workspace, gate: str, status: GateStatus | None) -> InProject:
    known = InProject(workspace.store.gate(gate), status)
    if not (status and status.look.record) or status.look.verdict.situation == Situation.DAMAGED:
        return known
    with suppress(GatecalError):  # which the status has said
        if isinstance(population := workspace.population(gate), FallbackAnswers):
            return known._replace(head=population.standing())
        labelling = workspace.project.labelling(gate)
        return known._replace(labelling=labelling, production=production(workspace, gate, status.look.record))
    return known
