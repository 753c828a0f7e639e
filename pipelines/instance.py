"""The Dagster instance that `run` and `serve` share."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from dagster import DagsterInstance

from gatecal.base.digests import Json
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
"""


class ServedInstance(DagsterInstance):
    """An instance that is also the user's. Dagster's other daemons would launch, retry and fail the user's runs."""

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
    """DAGSTER_HOME where it is set, else a folder in the store that can be deleted without losing a record."""
    if given := os.environ.get("DAGSTER_HOME"):
        home = Path(given).expanduser().absolute()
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
                    _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage
                scratch.rename(home)
    return home


def open_instance(store: Store) -> DagsterInstance:
    return DagsterInstance.from_config(str(dagster_home(store)))


def service_settings(instance: DagsterInstance) -> Json:
    """The dagster.yaml of `gatecal serve`: where the instance keeps its data, and none of its ways to launch runs."""
    settings = yaml.safe_load(_SETTINGS)
    place = instance.get_ref()

    def described(part: Any) -> Json:
        return {"module": part.module_name, "class": part.class_name, "config": part.config_dict}

    settings |= {
        "storage": {"custom": described(place.storage_data)},
        "compute_logs": described(place.compute_logs_data),
        "local_artifact_storage": described(place.local_artifact_storage_data),
        "python_logs": {"python_log_level": "CRITICAL"},  # of the console; a run's events are all in the UI
    }
    if os.environ.get("DAGSTER_HOME"):  # its queue may hold the user's runs
        del settings["run_queue"]
        settings["run_coordinator"] = {"module": "dagster.core.run_coordinator", "class": "DefaultRunCoordinator"}
        settings["run_launcher"] = {"module": "dagster", "class": "DefaultRunLauncher"}
        settings["scheduler"] = described(place.scheduler_data)
        settings["instance_class"] = {"module": __name__, "class": ServedInstance.__name__}
    return dict(settings)
