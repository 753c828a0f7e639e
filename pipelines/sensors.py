"""The sensors that recalibrate stale gates."""

import json
from collections.abc import Iterator
from typing import Any

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.pipelines.launches import Launches
from gatecal.pipelines.needs import LOOK, VERDICT
from gatecal.pipelines.outages import report_outages
from gatecal.pipelines.rollbacks import report_promotion
from gatecal.pipelines.runs import DETAILS_TAG, JOB, LOOK_JOB, REASONS_TAG, REQUESTED_TAG, TRIGGER_TAG, gate_tags
from gatecal.pipelines.watch import Watch

from gatecal.errors import GatecalError
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.record.learning import MEMORY

_LONGEST_TAG = 500
_SENSORS = {
    "model_version": ({"model"}, "Recalibrates a gate when anything that shapes its vectors has changed."),
    "corpus_snapshot": (
        {
            "corpus",
            "withdrawn",
            "labels",
            "settings",
            "promise",
            "missing",
            "unreadable",
            "damaged",
            "recovery",
            LOOK,
            VERDICT,
        },
        "Recalibrates a gate whose corpus, labels or settings have changed, whose promise is broken, that has no "
        "record, or whose run failed. It also brings the verdict that is shown up to date.",
    ),
    "pool_growth": (
        {"growth", MEMORY},
        "Recalibrates a gate when its pool, or its memory, has reached growth_factor times the calibrated size.",
    ),
}


def build_sensors(project: ProjectFile, graph: AssetGraph, jobs: list[Any]) -> list[dg.SensorDefinition]:
    def build(name: str, reasons: set[str], description: str) -> dg.SensorDefinition:
        @dg.sensor(
            name=name,
            jobs=jobs,
            description=description,
            minimum_interval_seconds=project.options.sensor_interval,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
            try:
                # The file is read again on each tick: these definitions may be older than it is.
                with Workspace(ProjectFile.load(project.path), is_a_tick=True) as workspace:
                    watch = Watch(workspace, json.loads(context.cursor or "{}"))
                    shown = workspace.project.gates if VERDICT in reasons else ()
                    for gate in shown:  # first, or a run would be launched to show the same
                        report_promotion(context.instance, workspace, graph, gate)
                    found = list(_tick(watch, Launches(workspace, context.instance), graph, name))
                    for gate in shown:
                        report_outages(context.instance, workspace, graph, gate, gate in watch.down)
            except GatecalError as error:
                return dg.SkipReason(f"Nothing is watched until this is mended: {error}")
            requests = [item for item in found if isinstance(item, dg.RunRequest)]
            skipped = None if requests else "\n".join(map(str, found))
            return dg.SensorResult(requests, skip_reason=skipped, cursor=json.dumps(watch.first_seen))

        return sensor

    return [build(name, *details) for name, details in _SENSORS.items()]


def _tick(watch: Watch, launches: Launches, loaded: AssetGraph, sensor: str) -> Iterator[dg.RunRequest | str]:
    """Yield a run for each gate, or what was looked at."""
    project = watch.workspace.project
    watched, _ = _SENSORS[sensor]
    today = None
    for gate in project.gates:
        need = watch.need(gate)
        if not watched & set(need.reasons):
            yield f"{gate}: " + (f"left to another sensor ({', '.join(need.reasons)})" if need.reasons else need.why)
            continue
        today = today or AssetGraph(project)
        if not loaded.can_run(gate, today):
            yield f"{gate}: its assets have changed, so the code location must be reloaded (`gatecal serve` does that)"
            continue
        moment, wait = launches.claim(gate, need)
        if not moment:
            yield f"{gate}: {wait} ({need.why})"
            continue
        tags = {**gate_tags([gate]), REASONS_TAG: ",".join(need.reasons), TRIGGER_TAG: f"sensor:{sensor}"}
        tags |= {REQUESTED_TAG: moment} | ({DETAILS_TAG: need.details[:_LONGEST_TAG]} if need.details else {})
        if need.reasons == [LOOK]:
            yield dg.RunRequest(job_name=LOOK_JOB, tags=tags)
        else:
            assets = loaded.following(gate) if need.reasons == [VERDICT] else loaded.keys_for(gate)
            yield dg.RunRequest(job_name=JOB, asset_selection=assets, tags=tags)
