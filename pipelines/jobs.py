"""The job that recalibrates gates, and the resources of its assets."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.merged_table import TABLES
from gatecal.assets.session import GATE_LOADER, RESOURCE, Session
from gatecal.pipelines.runs import GATE_TAG, JOB, TRIGGER_TAG, alive, its_turn, project_tags, prune_history

from gatecal.errors import GatecalError
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run
from gatecal.release.lineage.prune import tidy
from gatecal.release.mending import mend
from gatecal.serving.gate import Gate

_LONGEST_QUIET = 5
_SECONDS_BETWEEN_TIDYING = 600


def recalibration_job(project: ProjectFile, graph: AssetGraph) -> Any:
    # A process for each asset would take longer to start than most of these take to run.
    return dg.define_asset_job(
        JOB,
        list(graph.nodes),
        description="Calibrates gates on today's inputs.",
        executor_def=dg.in_process_executor,
        run_tags=project_tags(project.store_place),
    )


class _GateLoader(dg.IOManager):
    """It gives an asset that takes a record the served `Gate`, and one that takes a merged table its rows."""

    def __init__(self, project: ProjectFile) -> None:
        self.project_file = project.path

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """The record is in gatecal's store already."""

    def load_input(self, context: dg.InputContext) -> Any:
        _, gate, name = context.asset_key.path
        if name not in TABLES:
            return Gate.open(self.project_file, gate)
        from gatecal.kinds.table.output import merged_table

        with Workspace(ProjectFile.load(self.project_file)) as workspace:
            return TABLES[name](merged_table(workspace, gate, workspace.records(gate).find()))


def resources(project: ProjectFile, given: Session | None = None) -> dict[str, Any]:
    @dg.resource(description="The project's store and its loaded models, for the length of one run.")
    def session(context: dg.InitResourceContext) -> Iterator[Session]:
        assert context.run
        run = Run(context.run.run_id, context.run.tags.get(TRIGGER_TAG, "dagster"))
        with ExitStack() as stack:
            unattended = TRIGGER_TAG in context.run.tags
            quiet_for = min(project.options.sensor_interval, _LONGEST_QUIET) if unattended else 0
            current = given or Session(stack.enter_context(Workspace(project, quiet_for=quiet_for)), run)
            current.run = run
            store = current.workspace.store
            if project_tags(project.store_place).items() <= context.run.tags.items():  # not a job of the user's
                stack.enter_context(alive(store, context.run.run_id))
                if not given:
                    stack.enter_context(its_turn(store, project.options.max_runs))
            with store.working():
                for gate in project.gates.keys() & context.run.tags.get(GATE_TAG, "").split(",") if not given else ():
                    with suppress(GatecalError):  # the asset that needs the same inputs reports it
                        mend(current.workspace, gate)
                yield current
            if context.instance:
                prune_history(context.instance, store)
            if not given:
                tidy(current.workspace, at_most_every=_SECONDS_BETWEEN_TIDYING)

    return {RESOURCE: session, GATE_LOADER: _GateLoader(project)}
