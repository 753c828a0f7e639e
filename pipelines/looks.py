"""A look that is too much for a tick is made by a run, which leaves what it finds for the next tick."""

from typing import Any

import dagster as dg
from gatecal.assets.session import RESOURCE, Session
from gatecal.pipelines.launches import last_launch
from gatecal.pipelines.needs import LOOK, VERDICT, Need, need_of
from gatecal.pipelines.runs import GATE_TAG, LOOK_JOB, project_tags

from gatecal.base.digests import digest
from gatecal.errors import GatecalError, SourceError
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import show_life

_NOTE = "last_look"


def look_job(project: ProjectFile, session_resource: Any) -> Any:
    @dg.op(name="gatecal_look", required_resource_keys={RESOURCE})
    def look(context: dg.OpExecutionContext) -> None:
        session: Session = getattr(context.resources, RESOURCE)
        named = context.run.tags.get(GATE_TAG)
        for gate in named.split(",") if named else project.gates:
            try:
                context.log.info(f"{gate}: {_look(session.workspace, gate).why}")
            except GatecalError as error:
                raise dg.Failure(str(error), allow_retries=False) from None

    # Where Dagster has to bind the resource itself, it rebuilds the sensors and prints a warning about them.
    @dg.job(
        name=LOOK_JOB,
        resource_defs={RESOURCE: session_resource},
        executor_def=dg.in_process_executor,
        run_tags=project_tags(project.store_place),
    )
    def job() -> None:
        """Finds out whether gates need a run, and tells services, where that means reading much or embedding."""
        look()

    return job


def need_from_a_look(workspace: Workspace, gate: str, state: str | None, work: str) -> Need:
    """Return what the last look found, if nothing has changed since or no run has acted on it yet. Else look anew."""
    records = workspace.store.gate(gate)
    found = records.note(_NOTE) or {}
    is_current = state and found.get("state") == state
    if is_current or (found and found["need"][0] and found["after"] == _runs_so_far(workspace, gate)):
        show_life(workspace, gate)
        return Need(*found["need"])
    return Need([LOOK], [state or ""], work, work)


def _look(workspace: Workspace, gate: str) -> Need:
    records = workspace.store.gate(gate)
    after = _runs_so_far(workspace, gate)
    state = (last_launch(records, LOOK) or {"for": [None]})["for"][0]
    try:
        need, is_published = need_of(workspace, gate)
    except SourceError:
        raise
    except GatecalError as error:
        need = Need(["unreadable"], [digest(str(error))], str(error))
        is_published = False
    is_done = bool(need.reasons) or is_published
    records.keep_note(_NOTE, {"need": list(need), "state": state if is_done else None, "after": after})
    if not is_done:
        raise SourceError(need.why)
    return need


def _runs_so_far(workspace: Workspace, gate: str) -> str:
    records = workspace.store.gate(gate)
    launches = [last_launch(records, purpose) for purpose in ("", VERDICT)]
    return digest(launches, records.facts().for_services()["last_run"], records.promotions.version)
