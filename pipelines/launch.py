"""Running gates from the command line: one Dagster run, in this process."""

import sqlite3

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.assets.session import RESOURCE, Session
from gatecal.pipelines.instance import dagster_home, open_instance
from gatecal.pipelines.jobs import recalibration_job, session_resource
from gatecal.pipelines.runs import JOB, REASONS_TAG, TRIGGER_TAG, gate_tags
from gatecal.pipelines.schedules import check_schedule
from sqlalchemy.exc import DBAPIError

from gatecal.base.digests import code_hash
from gatecal.errors import Check, GatecalError, InputError
from gatecal.lifecycle.drift import checks_for
from gatecal.lifecycle.inspection import inputs_digest
from gatecal.lifecycle.notify import notify
from gatecal.lifecycle.promotion import Run, offer
from gatecal.project.workspace import Workspace
from gatecal.stages.graph import FOLDERS

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_gates(workspace: Workspace, gates: list[str]) -> Session:
    """A gate that fails leaves the others running. One with bad input is not started, so it stores nothing."""
    check_schedule(workspace.project)
    session, settled = Session(workspace, Run(None, "cli")), []
    for gate in gates:
        try:
            if _is_up_to_date(session, gate):
                settled.append(gate)
            else:
                workspace.preflight(gate)
        except GatecalError as error:
            session.errors[gate] = error
            notify(workspace.project, "run_failed", gate, f"the run failed: {error}", run_id=None)
    if ready := [gate for gate in gates if gate not in session.errors]:
        try:
            _execute(session, ready, settled)
        except (DBAPIError, sqlite3.Error) as error:
            raise InputError(
                f"Dagster's database cannot be used: {getattr(error, 'orig', error)}. No record is lost. "
                "If the disk is full, free some space; "
                f"if the database is damaged, delete {dagster_home(workspace.store)}."
            ) from None
    return session


def _is_up_to_date(session: Session, gate: str) -> bool:
    """Whether the current record came from exactly these files, models and settings, and all behind it is whole."""
    workspace = session.workspace
    if not all(table.is_stored for table in (workspace.labels(gate), workspace.gate_pool(gate)) if table):
        return False
    known, records = workspace.store.recall(_question(workspace, gate)), workspace.store.gate(gate)
    if known is None or [entry["record"] for entry in records.history()[-1:]] != [known["record"]]:
        return False
    record = records.load(known["record"]) if records.path(known["record"]).exists() else None
    if record is None or not all(workspace.store.find(FOLDERS[name], key) for name, key in record.inputs.items()):
        return False
    session.offers[gate] = offer(workspace, gate, record, session.run)
    session.checks[gate] = [Check(*fields) for fields in known["checks"]]
    return True


def _question(workspace: Workspace, gate: str) -> list[object]:
    source, config = workspace.labels(gate).snapshot().source, workspace.project.gates[gate]
    return ["run", gate, inputs_digest(workspace, gate), source.key, config.model_dump(), code_hash()]


def _remember(session: Session, gate: str) -> None:
    drift = checks_for(session.workspace.project.gates[gate])
    checks = [list(check) for check in session.checks[gate] if check.name not in drift]
    session.workspace.store.remember(
        _question(session.workspace, gate), {"record": session.offers[gate].record.id, "checks": checks}
    )


def _execute(session: Session, gates: list[str], settled: list[str]) -> None:
    """A settled gate would find every artifact stored, at a cost of Dagster's bookkeeping, so only its drift is run."""
    project = session.workspace.project
    graph, resources = AssetGraph(project), {RESOURCE: session_resource(project, session)}
    definitions = dg.Definitions(
        list(graph.assets.values()), jobs=[recalibration_job(project, graph)], resources=resources
    )
    wanted = {gate: [gate_key(gate, "drift")] if gate in settled else graph.keys_for(gate) for gate in gates}
    with open_instance(session.workspace.store) as instance:
        result = definitions.resolve_job_def(JOB).execute_in_process(
            run_config=_QUIET,
            instance=instance,
            asset_selection=sorted({key for keys in wanted.values() for key in keys}),
            tags={**gate_tags(gates), REASONS_TAG: "requested", TRIGGER_TAG: "cli"},
            raise_on_error=False,
        )
    # An asset reports its own failure to its gates. This finds the rest: interrupts, and failures around the assets.
    done = {event.asset_key for event in result.get_asset_materialization_events()}
    errors = [getattr(event.event_specific_data, "error", None) for event in result.all_events if event.is_failure]
    cause = next(((error.cause or error).message.strip() for error in errors if error), "it was interrupted")
    for gate in gates:
        if done >= set(wanted[gate]):
            _remember(session, gate)
        else:
            session.errors.setdefault(gate, GatecalError(f"Dagster run {result.run_id} did not finish: {cause}"))
