"""Which inputs differ between two records, and what that did to cuts and rates."""

import re
from pathlib import Path

from gatecal.base.digests import Json
from gatecal.errors import FindingError
from gatecal.labels.judgements import Judgements
from gatecal.record.schema import Record
from gatecal.release.lineage.figure_changes import changes
from gatecal.release.model_settings import MODEL_ROLES, changed_settings, model_of
from gatecal.search.fractions import rows_lost
from gatecal.stages.segments import Items
from gatecal.store.artifacts import Store
from gatecal.store.records import GateRecords, read_record

_OF_THE_CUTS = ("t_low", "t_high", "far", "frr", "far_bound", "frr_bound")
_OF_THE_RECORD = ("auc", "coverage", "ambiguity_fraction", "escalated", "error_rate")


def is_record_file(name: str | Path | None) -> bool:
    """Ids and the names of gates have neither a dot nor a slash."""
    return isinstance(name, Path) or bool(name and re.search(r"[./\\]", name))


def two_records(records: GateRecords, old: str | Path | None, new: str | Path | None) -> tuple[Record, Record]:
    def find(name: str | Path | None) -> Record:
        return read_record(Path(str(name))) if is_record_file(name) else records.find(str(name) if name else None)

    if old:
        return find(old), find(new)
    history = records.history()
    if len(history) < 2:
        raise FindingError(
            f"Gate '{records.gate}' has not been promoted twice. Name two records: gatecal diff GATE OLD NEW."
        )
    return records.load(history[-2]["record"]), records.load(history[-1]["record"])


def diff(store: Store | None, old: Record, new: Record) -> Json:
    before = _inputs(old)
    after = _inputs(new)
    changed = {
        name: {"old": before.get(name), "new": after.get(name)}
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    }
    for name, change in changed.items():
        change |= _explained(store, old, new, name) if store else {}
        if called := _names_in(new).get(name):
            change["called"] = called
    intervals = {
        name: {"interval": list(one[:2]), "paired": one.paired} for name, one in changes(store, old, new).items()
    }
    figures = {
        **{name: (getattr(old.operating_point, name), getattr(new.operating_point, name)) for name in _OF_THE_CUTS},
        **{name: (getattr(old, name), getattr(new, name)) for name in _OF_THE_RECORD},
    }
    return {
        "gate": new.gate,
        "old": old.id,
        "new": new.id,
        "changed": changed,
        "decimals": [old.decimals, new.decimals],
        "figures": {
            name: {"old": was, "new": now, "change": now - was, **intervals.get(name, {})}
            for name, (was, now) in figures.items()
            if was is not None and now is not None
        },
    }


def _inputs(record: Record) -> Json:
    settings = {
        name: value
        for name, value in record.settings.to_json().items()
        if not name.startswith("declared_") and name != "target"
    }
    return {
        "model": record.space_version,
        "second_model": record.second_stage and record.second_stage.model_version,
        "labels": record.inputs.get("labels"),
        "feedback": record.learning and record.learning.position,
        "judgements": record.inputs.get("judgements"),
        "against": record.inputs.get("against"),
        "pool": record.inputs.get("pool"),
        "pool_size": record.pool_size,
        "store_index": record.store_index,
        **settings,
        **{f"target.{name}": value for name, value in vars(record.settings.target).items()},
        "chosen_statistic": record.statistic if settings["statistic"] in ("auto", "learned") else None,
        "verdict": record.verdict,
        "rules": record.rules_version,
        "code": record.code_hash,
    }


def _names_in(record: Record) -> dict[str, str]:
    """Return what a reader calls the inputs of a queue, whose rows are stored apart from their labels."""
    if record.table:
        return {"labels": "table", "against": "other table", "judgements": "labels"}
    return {"labels": "log", "judgements": "labels"} if record.is_from_a_queue else {}


def _explained(store: Store, old: Record, new: Record, name: str) -> Json:
    """Return what the store can tell of a change that the records show only as two hashes."""
    keys = [record.inputs.get(name) for record in (old, new)]
    if name in ("labels", "against", "pool"):
        return _rows_changed(store, *keys)
    if name == "judgements":
        return _labels_changed(store, *keys)
    if name in MODEL_ROLES:
        before = model_of(store, old, name)
        after = model_of(store, new, name)
        if before and after and (clause := changed_settings(before, after, name)):
            return {"settings": clause}
    return {}


def _labels_changed(store: Store, *keys: str | None) -> Json:
    stored = [store.find("judgements", key) if key else None for key in keys]
    if not all(stored):
        return {}
    old, new = (Judgements.load(artifact).right for artifact in stored if artifact)
    changed = sum(new.get(name) != label for name, label in old.items())
    return {"labels_added": len(new.keys() - old.keys()), "labels_changed": changed}


def _rows_changed(store: Store, *keys: str | None) -> Json:
    snapshots = [store.find("snapshots", key) if key else None for key in keys]
    if not all(snapshots):
        return {}
    old, new = (Items.of(snapshot).hashes for snapshot in snapshots if snapshot)
    removed = rows_lost(new, old)
    return {"rows_removed": removed, "rows_added": len(new) - len(old) + removed}
