"""How runs are tagged, and how a run whose process died is told from one that is still working."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dagster import DagsterInstance, DagsterRunStatus, RunRecord, RunsFilter

from gatecal.base.digests import digest
from gatecal.store.artifacts import Store

JOB = "recalibrate_gates"
GATE_TAG, REASONS_TAG, TRIGGER_TAG, LAUNCH_TAG = "gatecal/gate", "gatecal/reasons", "gatecal/trigger", "gatecal/launch"

_UNFINISHED = [
    DagsterRunStatus.QUEUED,
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
    DagsterRunStatus.CANCELING,
]
_START_UP_SECONDS = 300


def store_tags(root: Path) -> dict[str, str]:
    """Tells this project's runs from those of another that shares the Dagster instance."""
    return {"gatecal/store": digest(str(root.resolve()))[:12]}


def gate_tags(gates: list[str]) -> dict[str, str]:
    return {GATE_TAG: ",".join(gates)}


@contextmanager
def alive(store: Store, run_id: str) -> Iterator[None]:
    """Hold a lock for as long as the run works. A process that dies leaves the file behind, unlocked."""
    marker = _marker(store, run_id)
    with store.lock(f"run-{run_id}") as lock:
        marker.touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)
    Path(lock.lock_file).unlink(missing_ok=True)


def working_runs(instance: DagsterInstance, store: Store, start_up: float = _START_UP_SECONDS) -> list[RunRecord]:
    """The project's unfinished runs. Those whose process is gone are marked as failed, so that they block no gate."""
    working = []
    for record in instance.get_run_records(RunsFilter(statuses=_UNFINISHED, tags=store_tags(store.root))):
        run = record.dagster_run
        overdue = (
            run.status != DagsterRunStatus.QUEUED and time.time() - record.update_timestamp.timestamp() >= start_up
        )
        if (overdue or _marker(store, run.run_id).exists()) and not store.is_held(f"run-{run.run_id}"):
            if (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
                instance.report_run_failed(latest, "The run's process is gone.")
            _marker(store, run.run_id).unlink(missing_ok=True)
        else:
            working.append(record)
    return working


def _marker(store: Store, run_id: str) -> Path:
    return store.root / "locks" / f"run-{run_id}.started"
