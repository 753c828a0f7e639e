"""The one answer to "is this record stale, and why", for the CLI, the sensors, the drift checks and the runtime."""

import json
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.record.schema import Record

# These move no cut and no decision, or have a reason of their own.
_DESCRIPTIVE_SETTINGS = {
    *("escalation", "negatives", "growth_factor", "snapshot", "declared_space", "declared_pool_size"),
    "traffic_prevalence",  # the `promise` check watches it
}
_LONGEST_VALUE = 80


class Live(NamedTuple):
    """What is known about the live system. None means not stated, and is never a mismatch."""

    space_version: str | None = None
    probes_match: bool | None = None
    second_model: str | None = None
    snapshot: str | None = None
    pool_size: int | None = None
    rows_lost: int | None = None
    labels: str | None = None
    settings: Json | None = None
    churn: float = 0.0


def stale_reasons(record: Record, live: Live) -> dict[str, str]:
    """Each reason that applies, with a sentence about it. Empty when the record is fresh."""
    labels = record.inputs.get("judgements", record.inputs.get("labels"))
    found = {
        "model": _model_change(record, live),
        "corpus": _corpus_change(record, live),
        "growth": _growth(record, live),
        "labels": "the labelled rows changed" if live.labels not in (None, labels) else None,
        "settings": _settings_change(record, live),
    }
    return {reason: detail for reason, detail in found.items() if detail}


def is_like_sized(one: int, other: int, factor: float) -> bool:
    return max(one, other) < factor * min(one, other)


def _model_change(record: Record, live: Live) -> str | None:
    if live.space_version not in (None, record.space_version):
        return f"calibrated on {record.space_version}, now {live.space_version}"
    if live.probes_match is False:
        return f"the probe texts no longer embed as they did under {record.space_version}"
    second = record.second_stage and record.second_stage.model_version
    if second and live.second_model not in (None, second):
        return f"the second stage was {second}, now {live.second_model}"
    return None


def _corpus_change(record: Record, live: Live) -> str | None:
    if live.snapshot not in (None, record.corpus_snapshot.id):
        return f"calibrated on snapshot {record.corpus_snapshot.id}, now {live.snapshot}"
    if live.rows_lost and record.pool_size and live.rows_lost / record.pool_size > live.churn:
        return f"{live.rows_lost:,} of the {record.pool_size:,} calibrated rows were edited or removed"
    return None


def _growth(record: Record, live: Live) -> str | None:
    size = record.pool_size
    factor = (live.settings or {}).get("growth_factor", record.settings.growth_factor)
    if size and live.pool_size and live.pool_size / size >= factor:
        return f"the pool grew from {size:,} to {live.pool_size:,} items (the limit is {factor:g} times)"
    if size and live.pool_size and record.settings.turnover and not is_like_sized(size, live.pool_size, factor):
        return f"the pool shrank from {size:,} to {live.pool_size:,} items (the limit is {factor:g} times)"
    return None


def _settings_change(record: Record, live: Live) -> str | None:
    old = record.settings.every()
    new = live.settings or {}
    ignored = _DESCRIPTIVE_SETTINGS - ({"growth_factor"} if old["headroom"] else set())
    compared = [name for name in new if name not in ignored]
    return what_changed({name: old[name] for name in compared}, {name: new[name] for name in compared}) or None


def what_changed(old: Json, new: Json, within: str = "") -> str:
    """Return a clause with the old and the new value of each setting that differs."""
    clauses = []
    for name in {**old, **new}:
        was = old.get(name)
        now = new.get(name)
        if was != now and isinstance(was, dict) and isinstance(now, dict):
            clauses.append(what_changed(was, now, f"{within}{name}."))
        elif was != now:
            clauses.append(f"{within}{name} changed from {_as_written(was)} to {_as_written(now)}")
    return ", ".join(clauses)


def _as_written(value: object) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
