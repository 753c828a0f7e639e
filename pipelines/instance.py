"""The Dagster instance that `run` and `serve` share."""

import os
from pathlib import Path

from dagster import DagsterInstance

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


def dagster_home(store: Store) -> Path:
    """DAGSTER_HOME where it is set, else a folder in the store that can be deleted without losing a record."""
    if given := os.environ.get("DAGSTER_HOME"):
        home = Path(given).expanduser().absolute()
        if not (home / "dagster.yaml").exists() and not (home / "history").exists():
            files.write(home / "dagster.yaml", _SETTINGS)
        return home
    home = store.root / "dagster"
    if not home.exists():
        # Made aside and renamed: a kill while Dagster creates its tables would leave them unusable.
        with store.lock("dagster"), store.scratch() as scratch:
            if not home.exists():
                (scratch / "dagster.yaml").write_bytes(_SETTINGS)
                with DagsterInstance.from_config(str(scratch)) as instance:
                    _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage
                scratch.rename(home)
    return home


def open_instance(store: Store) -> DagsterInstance:
    return DagsterInstance.from_config(str(dagster_home(store)))
