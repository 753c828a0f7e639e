"""Verifying a gate that learns: its budget is replayed from its events, and each memory is fitted again."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from gatecal.errors import DamagedError
from gatecal.labels.feedback_ledger import FeedbackLedger
from gatecal.record.learning import MEMORY_FILE
from gatecal.record.schema import Record
from gatecal.stages.engine import Engine
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.memory import fitted
from gatecal.store.artifacts import Store

_TOLERANCE = 1e-3  # Another processor gives other last digits, and a fit makes them larger.


def ledger_problems(store: Store, gate: str) -> Iterator[tuple[str, str]]:
    """Yield the key of each of the ledger's files that is not as it was written, with the problem."""
    ledger = FeedbackLedger(store.storage, gate)
    told = store.gate(gate).facts().budget
    try:
        head = ledger.head(told.looks if told else 0)
    except DamagedError:
        yield ledger.head_key, "missing, altered or gone backward"
        return
    if head is None:
        return
    damaged = [segment for segment in head.segments if not ledger.is_whole(segment)]
    yield from ((ledger.key(segment.name), "missing or altered") for segment in damaged)
    if not damaged and not _is_alike(ledger.replayed(head).state(), head.budget):
        yield ledger.head_key, "its events give another budget"


def can_be_fitted_again(store: Store, record: Record) -> bool:
    """Return whether the ledger still has all the feedback that the record was fitted on."""
    meta = stored(store, "feedback", record.inputs["feedback"]).meta
    try:
        head = FeedbackLedger(store.storage, meta["gate"]).head()
    except DamagedError:
        return False
    return bool(
        head and (head.id, head.forgettings) == (meta["ledger"], meta["forgettings"]) and head.first <= meta["first"]
    )


def memory_repeats(store: Store, record: Record, cleanup: ExitStack) -> bool:
    found = {name: stored(store, name, key) for name, key in record.inputs.items() if name != "model"}
    student, _ = fitted(GateInputs.of_record(Engine(store, cleanup), record).using(None, **found))
    again = student.arrays()
    with np.load(found["memory"].file(MEMORY_FILE)) as kept:
        return set(kept) == set(again) and all(
            kept[name].shape == again[name].shape and np.allclose(kept[name], again[name], _TOLERANCE, _TOLERANCE)
            for name in ("vectors", "right", "requests", "signals", "weights")
            if name in again
        )


def _is_alike(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_alike(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) < 1e-6
    return one == other
