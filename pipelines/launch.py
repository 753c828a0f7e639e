"""Running gates from the command line: one Dagster run, in this process."""

import sqlite3

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.session import RESOURCE, Session
from gatecal.pipelines.instance import dagster_home, open_instance
from gatecal.pipelines.jobs import recalibration_job, session_resource
from gatecal.pipelines.runs import JOB, TRIGGER_TAG, gate_tags
from gatecal.pipelines.schedules import check_schedule
from sqlalchemy.exc import DBAPIError

from gatecal.errors import GatecalError, InputError
from gatecal.notify import notify
from gatecal.promotion import Run
from gatecal.workspace import Workspace

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_gates(workspace: Workspace, gates: list[str]) -> Session:
    """A gate that fails leaves the others running. One with bad input is not started, so it stores nothing."""
    check_schedule(workspace.project)
    session = Session(workspace, Run(None, "cli"))
    for gate in gates:
        try:
            workspace.preflight(gate)
        except GatecalError as error:
            session.errors[gate] = error
            notify(workspace.project, "run_failed", gate, f"the run failed: {error}", run_id=None)
    if ready := [gate for gate in gates if gate not in session.errors]:
        try:
            _execute(session, ready)
        except (DBAPIError, sqlite3.Error) as error:
            raise InputError(
                f"Dagster's database cannot be used: {getattr(error, 'orig', error)}. No record is lost. If the disk is "
                f"full, free some space; if the database is damaged, delete {dagster_home(workspace.store)}."
            ) from None
    return session


def _execute(session: Session, gates: list[str]) -> None:
    project = session.workspace.project
    graph, resources = AssetGraph(project), {RESOURCE: session_resource(project, session)}
    definitions = dg.Definitions(list(graph.assets.values()), jobs=[recalibration_job(graph)], resources=resources)
    with open_instance(session.workspace.store) as instance:
        result = definitions.resolve_job_def(JOB).execute_in_process(
            run_config=_QUIET,
            instance=instance,
            asset_selection=sorted({key for gate in gates for key in graph.keys_for(gate)}),
            tags={**gate_tags(gates), TRIGGER_TAG: "cli"},
            raise_on_error=False,
        )
    # An asset reports its own failure to its gates. This finds the rest: interrupts, and failures around the assets.
    done = {event.asset_key for event in result.get_asset_materialization_events()}
    errors = [getattr(event.event_specific_data, "error", None) for event in result.all_events if event.is_failure]
    cause = next(((error.cause or error).message.strip() for error in errors if error), "it was interrupted")
    for gate in gates:
        if not done >= set(graph.keys_for(gate)):
            session.errors.setdefault(gate, GatecalError(f"Dagster run {result.run_id} did not finish: {cause}"))
