"""How runs are tagged, and how a run whose process died is told from one that is still working."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from dagster import DagsterInstance, DagsterRunStatus, RunRecord, RunsFilter
from gatecal.pipelines.instance import dagster_home

from gatecal.base.environment import hidden
from gatecal.store.artifacts import Store

JOB = "recalibrate_gates"
LOOK_JOB = "look_at_gates"
GATE_TAG = "gatecal/gate"
REASONS_TAG = "gatecal/reasons"
TRIGGER_TAG = "gatecal/trigger"
REQUESTED_TAG = "gatecal/requested_at"
DETAILS_TAG = "gatecal/details"

_UNFINISHED = [
    DagsterRunStatus.QUEUED,
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
    DagsterRunStatus.CANCELING,
]
_STARTING = (DagsterRunStatus.NOT_STARTED, DagsterRunStatus.STARTING)
_START_UP_SECONDS = 300
_RUNS_KEPT = 100  # and all of the last 30 days
_SECONDS_KEPT = 30 * 24 * 3600
_DELETED_AT_ONCE = 100


def project_tags(place: Path | str) -> dict[str, str]:
    """Return tags that tell this project's runs from those of another on the same Dagster instance."""
    return {"gatecal/store": hidden(place, place) if isinstance(place, str) else str(place.resolve())}


def gate_tags(gates: list[str]) -> dict[str, str]:
    return {GATE_TAG: ",".join(gates)}


@contextmanager
def alive(store: Store, run_id: str) -> Iterator[None]:
    """Hold a claim for as long as the run works. A process that dies leaves the marker behind, unclaimed."""
    with store.claim(f"run-{run_id}", once=True):
        store.storage.replace(_marker(run_id), b"")
        try:
            yield
        finally:
            store.storage.remove(_marker(run_id))


@contextmanager
def its_turn(store: Store, most: int) -> Iterator[None]:
    """Wait until fewer than so many of the project's runs are at work. A schedule launches all of its own at once."""
    names = [f"turn-{number}" for number in range(most)]
    while (free := next((name for name in names if not store.claimed(name)), None)) is None:
        time.sleep(1)
    with store.claim(free):
        yield


def working_runs(instance: DagsterInstance, store: Store) -> list[RunRecord]:
    """Return the project's runs that a gate waits for. Those whose process is gone are marked as failed.

    A run that is slow to start may be waiting for a machine. It is left alone, and is no longer waited for.
    """
    working = []
    for record in _unfinished(instance, store):
        run = record.dagster_run
        age = time.time() - record.update_timestamp.timestamp()
        is_overdue = run.status != DagsterRunStatus.QUEUED and age >= _START_UP_SECONDS
        has_started = store.storage.version(_marker(run.run_id)) is not None
        if not (is_overdue or has_started) or store.claimed(f"run-{run.run_id}"):
            working.append(record)
        elif has_started or run.status not in _STARTING:
            _fail(instance, store, run.run_id)
    return working


def fail_runs_of(location: str, instance: DagsterInstance, store: Store) -> None:
    """End the project's runs that a code location had launched, once it is gone. Queued ones wait for the next."""
    for run in (record.dagster_run for record in _unfinished(instance, store)):
        is_own = run.tags.get("dagster/code_location") == location
        if is_own and run.status != DagsterRunStatus.QUEUED and not store.claimed(f"run-{run.run_id}"):
            _fail(instance, store, run.run_id)


def prune_history(instance: DagsterInstance, store: Store) -> None:
    """Delete the project's old runs from Dagster's history. Records, promotions and lineage lie in the store."""
    tags = project_tags(store.place)
    if len(latest := instance.get_run_records(RunsFilter(tags=tags), limit=_RUNS_KEPT)) < _RUNS_KEPT:
        return
    before = min(latest[-1].create_timestamp, datetime.fromtimestamp(time.time() - _SECONDS_KEPT, UTC))
    for record in instance.get_run_records(
        RunsFilter(tags=tags, created_before=before), _DELETED_AT_ONCE, ascending=True
    ):
        if record.dagster_run.is_finished:
            instance.delete_run(run_id := record.dagster_run.run_id)
            # Dagster leaves each run's own database and logs on the disk.
            home = dagster_home(store)
            for path in home.glob(f"history/runs/{run_id}.db*"):
                path.unlink(missing_ok=True)
            shutil.rmtree(home / "storage" / run_id, ignore_errors=True)


def _unfinished(instance: DagsterInstance, store: Store) -> Sequence[RunRecord]:
    return instance.get_run_records(RunsFilter(statuses=_UNFINISHED, tags=project_tags(store.place)))


def _fail(instance: DagsterInstance, store: Store, run_id: str) -> None:
    if (latest := instance.get_run_by_id(run_id)) and not latest.is_finished:
        instance.report_run_failed(latest, "The run's process is gone.")
    store.storage.remove(_marker(run_id))


def _marker(run_id: str) -> str:
    return f"locks/run-{run_id}.started"
