"""A project file as Dagster definitions."""

from pathlib import Path

from dagster import Definitions
from gatecal.assets.graph import AssetGraph
from gatecal.assets.session import RESOURCE
from gatecal.pipelines.jobs import recalibration_job, session_resource
from gatecal.pipelines.schedules import build_schedules
from gatecal.pipelines.sensors import build_sensors

from gatecal.project.file import ProjectFile


def build_definitions(project_file: Path | str) -> Definitions:
    """A project's assets, checks, job, sensors and schedules. `Definitions.merge` adds them to your own."""
    project = ProjectFile.load(project_file)
    graph = AssetGraph(project)
    job = recalibration_job(project, graph)
    return Definitions(
        assets=list(graph.assets.values()),
        jobs=[job],
        sensors=build_sensors(project, graph, job),
        schedules=build_schedules(project, graph, job),
        resources={RESOURCE: session_resource(project)},
    )
