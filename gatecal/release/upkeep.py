"""What the sensors and their runs do for a gate, in one call and without Dagster."""

from contextlib import suppress
from dataclasses import replace

from gatecal.errors import DamagedError, TooMuchForATick
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import tell_services
from gatecal.release.building import Run, build_record
from gatecal.release.facts_store import changing_facts, keep
from gatecal.release.lineage.prune import tidy
from gatecal.release.looking import Look
from gatecal.release.promotion import offer, record_failure


def look_after(project: ProjectFile, gate: str, run: Run, is_a_tick: bool = True) -> None:
    """Look at the gate, and make a new record if its verdict calls for one. A tick trusts the last model check."""
    with suppress(TooMuchForATick), Workspace(project, is_a_tick=is_a_tick) as workspace:
        if not _needs_a_run(_look(workspace, gate)):
            return
    with Workspace(project) as workspace:
        try:
            with workspace.store.working():
                workspace.population(gate).refresh()
                offer(workspace, gate, build_record(workspace, gate, run), run)
                tell_services(workspace, gate, recheck=True)
        except Exception as error:
            record_failure(workspace, gate, error, run)
            raise
        tidy(workspace)


def _look(workspace: Workspace, gate: str) -> Look:
    """The caller stands in for the daemon only while it serves, so nobody must wait for its next look."""
    workspace.population(gate).keep_up(is_a_tick=False)
    look, _ = tell_services(workspace, gate, recheck=True)
    if look.facts.overdue_at and not look.stored.damage:
        with changing_facts(workspace.store, gate):
            before = workspace.store.gate(gate).facts()
            keep(workspace.store, gate, replace(before, overdue_at=None), before)
    return look


def _needs_a_run(look: Look) -> bool:
    if look.error and not isinstance(look.error, DamagedError):
        raise look.error
    return bool(look.error or look.verdict.run_for)
