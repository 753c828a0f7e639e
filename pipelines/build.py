"""A project file as Dagster definitions."""

import inspect
from pathlib import Path

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.session import RESOURCE
from gatecal.pipelines.jobs import recalibration_job, resources
from gatecal.pipelines.looks import look_job
from gatecal.pipelines.schedules import build_schedules
from gatecal.pipelines.sensors import build_sensors

from gatecal.base.paths import local_path
from gatecal.project.file import ProjectFile
from gatecal.store.layout import PROJECT_FILE


def build_definitions(project_file: Path | str) -> dg.Definitions:
    """Return a project's assets, checks, job, sensors and schedules. `Definitions.merge` adds them to your own.

    A relative path is looked for beside the file that calls this, then in the working directory, then further up.
    """
    here = inspect.currentframe()
    caller = Path(here.f_back.f_globals.get("__file__", "notebook") if here and here.f_back else "").absolute()
    return _definitions(project_file, [caller.parent, Path.cwd(), *caller.parents])


class GatecalComponent(dg.Component, dg.Model, dg.Resolvable):
    """It adds a gatecal project's assets, sensors and schedules. `project` is looked for from this folder upwards."""

    project: str = PROJECT_FILE

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return _definitions(self.project, [context.path, *context.path.parents])


def _definitions(project_file: Path | str, folders: list[Path]) -> dg.Definitions:
    places = [folder / local_path(project_file, "A project file") for folder in folders]
    found = (place for place in places if place.is_file() or (place / PROJECT_FILE).is_file())
    project = ProjectFile.load(next(found, places[0]))
    graph = AssetGraph(project)
    job = recalibration_job(project, graph)
    shared = resources(project)
    jobs = [job, look_job(project, shared[RESOURCE])]
    return dg.Definitions(
        assets=graph.assets,
        jobs=jobs,
        sensors=build_sensors(project, graph, jobs),
        schedules=build_schedules(project, graph, job),
        resources=shared,
    )
