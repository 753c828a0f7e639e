"""The Dagster instance that `run` and `serve` share."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import yaml
from dagster import DagsterInstance
from dagster._core.instance import InstanceRef
from gatecal.pipelines.event_log import ConnectedEventLog

from gatecal.base.digests import Json
from gatecal.base.paths import local_path
from gatecal.store import files
from gatecal.store.artifacts import Store

_SETTINGS = b"""\
telemetry:
  enabled: false
nux:
  enabled: false
run_queue:
  max_concurrent_runs: 2
  dequeue_interval_seconds: 1
retention:
  sensor:
    purge_after_days:
      skipped: 2
      failure: 30
      success: 30
  schedule:
    purge_after_days: 30
"""


class ServedInstance(DagsterInstance):
    """This instance is also the user's. Dagster's other daemons would launch, retry and fail the user's runs."""

    @classmethod
    def config_schema(cls) -> Json:
        return {}

    @staticmethod
    def config_defaults(_base_dir: str) -> Json:
        return defaultdict(lambda: None)  # `service_settings` names every part

    def get_required_daemon_types(self) -> Sequence[str]:
        return ["SENSOR", "SCHEDULER"]


def has_instance(store: Store) -> bool:
    return bool(os.environ.get("DAGSTER_HOME")) or (store.local / "dagster").exists()


def dagster_home(store: Store) -> Path:
    """Return DAGSTER_HOME where it is set, else a folder in the store that can be deleted without losing a record."""
    if given := os.environ.get("DAGSTER_HOME"):
        home = local_path(given, "DAGSTER_HOME").absolute()
        if not (home / "dagster.yaml").exists() and not (home / "history").exists():
            files.write(home / "dagster.yaml", _SETTINGS)
        return home
    home = store.local / "dagster"
    if not home.exists():
        # Made aside and renamed: a kill while Dagster creates its tables would leave them unusable.
        with store.claim("dagster"), store.scratch() as scratch:
            if not home.exists():
                (scratch / "dagster.yaml").write_bytes(_SETTINGS)
                with DagsterInstance.from_config(str(scratch)) as instance:
                    instance.get_run_records(limit=1)
                    instance.get_asset_keys()
                scratch.rename(home)
    return home


def open_instance(store: Store, keeps_connections: bool = True) -> DagsterInstance:
    """A process that outlives many runs must keep no connections, since each run has a database of its own."""
    home = dagster_home(store)
    if not keeps_connections or {"storage", "event_log_storage"} & _given_settings(home).keys():
        return DagsterInstance.from_config(str(home))
    log = {
        "module": ConnectedEventLog.__module__,
        "class": ConnectedEventLog.__name__,
        "config": {"base_dir": str(home / "history" / "runs")},
    }
    return DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides={"event_log_storage": log}))


def _given_settings(home: Path) -> Json:
    path = home / "dagster.yaml"
    return (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {}


def service_settings(home: Path, most_runs: int) -> Json:
    """Return the dagster.yaml of `gatecal serve`: where the instance keeps its data, but not how it launches runs."""
    settings: Json = yaml.safe_load(_SETTINGS)
    given = _given_settings(home)
    places = {
        "compute_logs": _part("local_compute_log_manager", "LocalComputeLogManager", home / "storage"),
        "local_artifact_storage": _part("root", "LocalArtifactStorage", home),
    }
    separate = {
        "run_storage": _part("runs", "SqliteRunStorage", home / "history"),
        "event_log_storage": _part("event_log", "SqliteEventLogStorage", home / "history" / "runs"),
        "schedule_storage": _part("schedules", "SqliteScheduleStorage", home / "schedules"),
    }
    places |= separate if separate.keys() & given.keys() else {"storage": {"sqlite": {"base_dir": str(home)}}}
    settings |= {name: given.get(name, default) for name, default in places.items()}
    settings["python_logs"] = {"python_log_level": "CRITICAL"}  # of the console; a run's events are all in the UI
    settings["run_queue"]["max_concurrent_runs"] = most_runs
    if os.environ.get("DAGSTER_HOME"):  # its queue may hold the user's runs
        del settings["run_queue"]
        settings["run_coordinator"] = {"module": "dagster.core.run_coordinator", "class": "DefaultRunCoordinator"}
        settings["run_launcher"] = {"module": "dagster", "class": "DefaultRunLauncher"}
        settings["scheduler"] = {"module": "dagster.core.scheduler", "class": "DagsterDaemonScheduler"}
        settings["instance_class"] = {"module": __name__, "class": ServedInstance.__name__}
    return settings


def _part(module: str, name: str, folder: Path) -> Json:
    """Name a part as Dagster's reference for dagster.yaml does."""
    return {"module": f"dagster.core.storage.{module}", "class": name, "config": {"base_dir": str(folder)}}
