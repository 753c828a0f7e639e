"""The schedule that recalibrates every gate, and the one that repeats the drift checks in between."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.pipelines.runs import JOB, REASONS_TAG, TRIGGER_TAG, gate_tags

from gatecal.errors import GatecalError, InputError, TooMuchForATick
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.drift import drift_inputs
from gatecal.release.looking import look_at

_HOURLY = "17 * * * *"


def build_schedules(project: ProjectFile, graph: AssetGraph, job: Any) -> list[dg.ScheduleDefinition]:
    def recalibrate_all(_context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        """Calibrates every gate on today's inputs."""
        for gate in project.gates:
            tags = {**gate_tags([gate]), REASONS_TAG: "schedule", TRIGGER_TAG: "schedule"}
            yield dg.RunRequest(run_key=gate, asset_selection=graph.keys_for(gate), tags=tags)

    def check_drift(_context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Checks fresh gates whose pool, traffic or audit file has changed since their last drift checks."""
        with Workspace(project, is_a_tick=True) as workspace:
            due = [gate for gate in project.gates if _drift_is_due(workspace, gate)]
        for gate in due:
            tags = {**gate_tags([gate]), TRIGGER_TAG: "drift"}
            assets = graph.following(gate) if project.gates[gate].labels_from else [gate_key(gate, "drift")]
            yield dg.RunRequest(run_key=gate, asset_selection=assets, tags=tags)
        if not due:
            yield dg.SkipReason("No fresh gate's pool, traffic or audit file has changed since it was checked.")

    check_schedule(project)
    shared: Any = {
        "job": job,
        "execution_timezone": project.options.timezone,
        "default_status": dg.DefaultScheduleStatus.RUNNING,
    }
    return [
        dg.ScheduleDefinition(
            function.__name__, cron_schedule=cron, execution_fn=function, description=function.__doc__, **shared
        )
        for function, cron in ((recalibrate_all, project.options.schedule), (check_drift, _HOURLY))
    ]


def check_schedule(project: ProjectFile) -> None:
    try:
        dg.ScheduleDefinition(cron_schedule=project.options.schedule, job_name=JOB)
    except dg.DagsterInvalidDefinitionError:
        raise InputError(
            f"{project.path.name}: project.schedule: {project.options.schedule!r} is no cron line. "
            'Write one like "0 3 * * *".'
        ) from None


def _drift_is_due(workspace: Workspace, gate: str) -> bool:
    try:
        look = look_at(workspace, gate)
        stands = look.verdict.state == "holding" or look.facts.is_pinned or not look.verdict.changes
        if look.error or not (look.record and stands):  # the sensors deal with such a gate
            return False
        return look.facts.upkeep.drift_inputs != drift_inputs(workspace, look)
    except TooMuchForATick:
        return workspace.store.gate(gate).promotions.version is not None
    except GatecalError:  # the sensors deal with a gate that cannot be read
        return False
