"""What Dagster's event log knows of an asset, and events that it did not plan.

Dagster works out lineage only for the assets that a run selects. These events carry the same tags.
"""

from collections.abc import Iterable, Mapping

import dagster as dg
from gatecal.assets.node import Built

from gatecal.base.digests import code_hash

_VERSION = "dagster/data_version"
_MOST_EVENTS_SEARCHED = 200


def latest_versions(instance: dg.DagsterInstance, keys: Iterable[dg.AssetKey]) -> dict[dg.AssetKey, str | None]:
    entries = (record.asset_entry for record in instance.get_asset_records(list(keys)))
    return {entry.asset_key: _version(entry.last_materialization_record) for entry in entries}


def latest_entry(instance: dg.DagsterInstance, key: dg.AssetKey, name: str) -> object:
    """Return the value that the asset's metadata shows under this name, if it has one."""
    event = instance.get_latest_materialization_event(key)
    made = event.asset_materialization if event else None
    return made.metadata[name].value if made and name in made.metadata else None


def failure_on_show(instance: dg.DagsterInstance, key: dg.AssetKey, check: str) -> dg.AssetCheckEvaluation | None:
    """Return the check's last result, if it has failed."""
    found = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, check))
    result = found.evaluation if found else None
    return result if isinstance(result, dg.AssetCheckEvaluation) and not result.passed else None


def materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, built: Built, inputs: Mapping[dg.AssetKey, str | None]
) -> dg.AssetMaterialization:
    tags = {_VERSION: built.version, f"{_VERSION}_is_user_provided": "true", "dagster/code_version": code_hash()}
    return dg.AssetMaterialization(key, metadata=built.metadata, tags=tags | input_tags(instance, inputs))


def input_tags(instance: dg.DagsterInstance, inputs: Mapping[dg.AssetKey, str | None]) -> dict[str, str]:
    """Return each input's version, and the event that made it. A version of None stands for the latest."""
    tags = {}
    for key, version in inputs.items():
        for limit in (1, _MOST_EVENTS_SEARCHED):
            events = instance.fetch_materializations(key, limit).records
            if event := next((event for event in events if version in (None, _version(event))), None):
                break
        tags[f"dagster/input_data_version/{key.to_user_string()}"] = version or _version(event) or "INITIAL"
        tags[f"dagster/input_event_pointer/{key.to_user_string()}"] = str(event.storage_id) if event else "NULL"
    return tags


def _version(event: dg.EventLogRecord | None) -> str | None:
    made = event.asset_materialization if event else None
    return (made.tags or {}).get(_VERSION) if made else None
