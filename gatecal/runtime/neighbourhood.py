"""A pool gate's score from a service's own search results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gatecal.errors import InputError
from gatecal.record.policy import Guards, is_score
from gatecal.record.schema import Record
from gatecal.stats.attention import Neighbourhood, statistic
from gatecal.stats.names import USES_VECTORS


def score_of(
    record: Record, similarities: Sequence[float], answers: Sequence[object] | None, query: Any, vectors: Any
) -> float:
    _check_arguments(record, answers, query, vectors)
    assert record.attention and record.statistic
    scores = np.asarray(similarities, dtype=np.float64).ravel()
    found = np.flatnonzero(is_score(scores))
    # A zero query has a dot product of exactly zero with everything.
    is_zero = not np.any(query) if query is not None else not (record.lower_is_better or scores[found].any())
    if not len(found) or is_zero:
        return math.nan
    if answers is not None and len(answers) != len(scores):
        raise InputError(f"{len(scores)} similarities came with {len(answers)} answers. Give one for each.")
    order = found[np.argsort(scores[found] * (1 if record.lower_is_better else -1), kind="stable")][
        : record.attention.k
    ]
    codes = None
    if answers is not None and record.attention.has_answers:
        numbers: dict[object, int] = {}
        listed = list(answers)
        codes = np.array(
            [[-1 - i if listed[i] in (None, "") else numbers.setdefault(listed[i], len(numbers)) for i in order]]
        )
    if record.statistic != "top1":
        if Guards.of(record.settings).is_impossible(scores).any():
            return math.nan
        if not _has_enough(record, len(scores), len(order), codes):
            return math.nan
    near = Neighbourhood(
        scores[None, order],
        codes,
        None if query is None else np.reshape(query, (1, -1)),
        None if vectors is None else np.asarray(vectors)[None, order],
    )
    return float(statistic(record.statistic, near, record.attention.beta)[0])


def _has_enough(record: Record, given: int, found: int, answers: Any) -> bool:
    """Whether the neighbours give the statistic that was calibrated. Fewer than k give another, with other errors."""
    assert record.attention
    k = record.attention.k
    has_rival = found > 1 if answers is None else (answers != answers[0, 0]).any()
    if record.statistic == "ratio" and has_rival:  # it reads no further than that
        return True
    if given < k:
        raise InputError(
            f"The {record.statistic} statistic was calibrated on the {k} nearest items, and {given} were given. "
            f"Search for k = {k}, with no threshold. Give NaN for each that an approximate index does not find."
        )
    return bool(found == k or record.settings.index != "Flat")  # an approximate index had such gaps in calibration too


def _check_arguments(record: Record, answers: object, query: object, vectors: object) -> None:
    name = record.statistic
    if name is None:
        raise InputError(f"Gate '{record.gate}' is a {record.kind} gate, which has no neighbours.")
    if name in ("ratio", "support") and record.attention and record.attention.has_answers and answers is None:
        raise InputError(f"The {name} statistic needs the neighbours' answers: pass answers=.")
    if name in USES_VECTORS and (query is None or vectors is None):
        raise InputError(f"The {name} statistic needs the vectors: pass query= and vectors=.")
