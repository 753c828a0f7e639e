"""Running gates from the command line, as one Dagster run in this process; and telling Dagster of a rollback."""

import sqlite3
from contextlib import suppress

import dagster as dg
from gatecal.assets.graph import AssetGraph
from gatecal.assets.history import latest_versions
from gatecal.assets.keys import gate_key
from gatecal.assets.session import Session
from gatecal.pipelines import outages, rollbacks
from gatecal.pipelines.instance import dagster_home, has_instance, open_instance
from gatecal.pipelines.jobs import recalibration_job, resources
from gatecal.pipelines.runs import JOB, REASONS_TAG, TRIGGER_TAG, gate_tags
from gatecal.pipelines.schedules import check_schedule
from gatecal.pipelines.signals import passing_on_signals
from sqlalchemy.exc import DBAPIError

from gatecal.base.digests import Json, code_hash
from gatecal.errors import Check, GatecalError, InputError
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run, mix_version
from gatecal.release.changes import inputs_digest
from gatecal.release.expectations import suites_version
from gatecal.release.looking import stored_look
from gatecal.release.mending import mend
from gatecal.release.notify import notify
from gatecal.release.promotion import offer
from gatecal.stages.graph import FOLDERS

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_gates(workspace: Workspace, gates: list[str]) -> Session:
    """A gate that fails leaves the others running. One with bad input is not started, so it stores nothing."""
    check_schedule(workspace.project)
    session = Session(workspace, Run(None, "cli"))
    settled = dict[str, Json]()
    for gate in gates:
        try:
            mend(workspace, gate)
            workspace.population(gate).refresh()
            if known := _settled(workspace, gate):
                settled[gate] = known
            else:
                workspace.preflight(gate)
        except GatecalError as error:
            session.errors[gate] = error
            notify(
                workspace.project,
                "run_failed",
                gate,
                f"the run failed: {error}",
                stored_look(workspace, gate).verdict,
                run_id=None,
            )
    if ready := [gate for gate in gates if gate not in session.errors]:
        try:
            with passing_on_signals():
                _execute(session, ready, settled)
        except InterruptedError:
            session.errors |= dict.fromkeys(ready, GatecalError("The run was interrupted. Run it again."))
        except (DBAPIError, sqlite3.Error) as error:
            raise InputError(
                f"Dagster's database cannot be used: {getattr(error, 'orig', error)}. No record is lost. "
                "If the disk is full, free some space; "
                f"if the database is damaged, delete {dagster_home(workspace.store)}."
            ) from None
    return session


def report_promotion(workspace: Workspace, gate: str) -> None:
    """A rollback must work when Dagster's database does not. The sensors report one that is missed here."""
    if has_instance(workspace.store) and gate in workspace.project.gates:
        with (
            suppress(DBAPIError, sqlite3.Error, dg.DagsterError, GatecalError),
            open_instance(workspace.store) as instance,
            Workspace(workspace.project, is_a_tick=True) as glance,
        ):
            rollbacks.report_promotion(instance, glance, AssetGraph(workspace.project), gate)


def _settled(workspace: Workspace, gate: str) -> Json | None:
    """Return what is remembered of a good run on these very files, models and settings, if its results are whole."""
    if workspace.project.gates[gate].labels_from or not all(
        table.is_stored
        for table in (*workspace.population(gate).live_tables(), workspace.tables.pool_of(gate))
        if table
    ):
        return None
    known = workspace.store.recall(_question(workspace, gate))
    records = workspace.store.gate(gate)
    if known is None or [entry["record"] for entry in records.history()[-1:]] != [known["record"]]:
        return None
    if ((last := records.facts().last_run) and last.message) or not records.has(known["record"]):
        return None
    inputs = records.load(known["record"]).inputs
    return known if all(workspace.store.find(FOLDERS[name], key) for name, key in inputs.items()) else None


def _question(workspace: Workspace, gate: str) -> list[object]:
    sources = [table.snapshot().source.key for table in workspace.population(gate).live_tables()]
    config = workspace.project.gates[gate]
    inputs = [inputs_digest(workspace, gate), *sources, mix_version(workspace, gate), suites_version(workspace, gate)]
    return ["run", gate, inputs, config.model_dump(), code_hash()]


def _remember(session: Session, gate: str, keys: list[dg.AssetKey]) -> None:
    kept = [key for key in keys if key != gate_key(gate, "drift")]
    known = {
        "record": session.offers[gate].record.id,
        "versions": {key.to_user_string(): session.versions.get(key) for key in kept},
        "checks": [list(check) for key in kept for check in session.checks[gate][key]],
    }
    session.workspace.store.remember(_question(session.workspace, gate), known)


def _resume(session: Session, instance: dg.DagsterInstance, gate: str, known: Json) -> bool:
    """Take a settled gate's results as they are, if Dagster's history ends in them too."""
    versions = {dg.AssetKey.from_user_string(key): version for key, version in known["versions"].items()}
    if latest_versions(instance, versions) != versions:
        return False
    record = session.workspace.store.gate(gate).load(known["record"])
    session.offers[gate] = offer(session.workspace, gate, record, session.run)
    session.checks[gate] = {gate_key(gate, "record"): [Check(*fields) for fields in known["checks"]]}
    return True


def _execute(session: Session, gates: list[str], settled: Json) -> None:
    """A settled gate would find every artifact stored, at a cost of Dagster's bookkeeping, so only its drift is run."""
    project = session.workspace.project
    graph = AssetGraph(project)
    definitions = dg.Definitions(
        graph.assets, jobs=[recalibration_job(project, graph)], resources=resources(project, session)
    )
    with session.workspace.store.working(), open_instance(session.workspace.store) as instance:
        resumed = [gate for gate, known in settled.items() if _resume(session, instance, gate, known)]
        for gate in resumed:  # The daemon may have stopped during an outage.
            outages.report_outages(instance, session.workspace, graph, gate, is_down=False)
        wanted = {gate: [gate_key(gate, "drift")] if gate in resumed else graph.keys_for(gate) for gate in gates}
        result = definitions.resolve_job_def(JOB).execute_in_process(
            run_config=_QUIET,
            instance=instance,
            asset_selection=sorted({key for keys in wanted.values() for key in keys}),
            tags={**gate_tags(gates), REASONS_TAG: "requested", TRIGGER_TAG: "cli"},
            raise_on_error=False,
        )
    if session.exit:
        raise session.exit
    # An asset reports its own failure to its gates. This finds the rest: interrupts, and failures around the assets.
    done = {event.asset_key for event in result.all_events if event.is_step_materialization}
    errors = [getattr(event.event_specific_data, "error", None) for event in result.all_events if event.is_failure]
    cause = next(((error.cause or error).message.strip() for error in errors if error), "it was interrupted")
    for gate in gates:
        if not done >= set(wanted[gate]):
            session.errors.setdefault(gate, GatecalError(f"Dagster run {result.run_id} did not finish: {cause}"))
        elif gate not in resumed and not project.gates[gate].labels_from:
            _remember(session, gate, wanted[gate])
