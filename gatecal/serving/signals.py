"""The score of a gate with `signals`, from a service's own numbers."""

from functools import lru_cache
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.roles import SIGNAL
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.scoring.learned import LearnedScore, Signals


def scored_signals(record: Record, values: Any) -> tuple[Floats, Signals]:
    """`values` is a dict or a frame, with a number or an array for each signal."""
    names = record.settings.signals
    if not names:
        raise InputError(f"Gate '{record.gate}' has no `signals`. Give it a score.")
    try:
        columns = np.broadcast_arrays(*(np.array(values[name], dtype=float, ndmin=1) for name in names))
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"Give a number for each of the signals {', '.join(names)}, or None where it is missing."
        ) from None
    rows = {SIGNAL + name: column for name, column in zip(names, columns, strict=True)}
    if not (record.learned and record.learned.model):
        return rows[str(record.statistic)], {}
    learned = _prepared(record)
    return learned.score(signals := learned.signals(rows)), signals


@lru_cache(16)
def _prepared(record: Record) -> LearnedScore:
    assert record.learned
    assert record.learned.model
    return LearnedScore(record.learned.model)
