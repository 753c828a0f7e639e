"""A pool gate's score from a service's own search results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.errors import InputError
from gatecal.kinds.base import ScorerInput
from gatecal.record.policy import Guards, is_score
from gatecal.record.schema import Record
from gatecal.scoring.pool import number_answers
from gatecal.scoring.scorer import Scorer
from gatecal.stats.attention import Neighbourhood


def score_of(
    record: Record, similarities: Sequence[float], answers: Sequence[object] | None, query: Any, vectors: Any
) -> float:
    scorer = Scorer.of(record)
    attention = record.attention
    scores = np.asarray(similarities, dtype=np.float64).ravel()
    if attention is None:
        raise InputError(f"Gate '{record.gate}' is a {record.kind} gate, which has no neighbours.")
    _check_arguments(record, len(scores), answers, query, vectors)
    found = np.flatnonzero(is_score(scores))
    # A zero query has a dot product of exactly zero with everything.
    is_zero = not np.any(query) if query is not None else not (record.lower_is_better or scores[found].any())
    if not len(found) or is_zero or Guards.of(record.settings).is_impossible(scores).any():
        return math.nan
    closeness = -np.square(scores) if record.lower_is_better else scores
    order = found[np.argsort(-closeness[found], kind="stable")][: attention.k]
    codes = None
    if answers is not None and attention.has_answers:
        listed = list(answers)
        codes = number_answers([listed[i] for i in order])[None]
    if not has_enough(record, len(scores), len(order), None if codes is None else codes[0]):
        return math.nan
    near = Neighbourhood(
        closeness[None, order],
        codes,
        None if query is None else np.reshape(query, (1, -1)),
        None if vectors is None else np.asarray(vectors)[None, order],
    )
    return float(scorer.score(ScorerInput(near=near))[0])


def has_enough(record: Record, given: int, found: int, answers: Ints | None) -> bool:
    """Return whether so many neighbours give the statistic that was calibrated. Fewer would give another one."""
    k = record.attention.k if record.attention else 0
    has_rival = found > 1 if answers is None else len(set(answers)) > 1
    if {"first": True, "to the rival": has_rival, "all": False}[Scorer.of(record).statistic.reads]:
        return True
    if given < k:
        raise InputError(
            f"The {record.statistic} statistic was calibrated on the {k} nearest items, and {given} were given. "
            "Search for as many, with no threshold, and give NaN for each that is not found."
        )
    return found >= k or record.settings.index != "Flat"  # an approximate index had such gaps in calibration too


def as_vectors(a: Any, b: Any) -> Sequence[Floats]:
    """Return two vectors or matrices, also from Series or lists whose cells are vectors."""
    try:
        sides = [np.array(side.to_list() if hasattr(side, "to_list") else side, dtype=np.float64) for side in (a, b)]
        np.broadcast_shapes(sides[0].shape, sides[1].shape)
        if sides[0].shape[-1] == sides[1].shape[-1]:
            return sides
    except (TypeError, ValueError, IndexError):
        pass
    raise InputError("score_pair takes two vectors of one length, or two lists of as many vectors. For texts, use ask.")


def _check_arguments(record: Record, count: int, answers: Sequence[object] | None, query: Any, vectors: Any) -> None:
    name = record.statistic
    statistic = Scorer.of(record).statistic
    if statistic.uses_answers and record.attention and record.attention.has_answers and answers is None:
        raise InputError(f"The {name} statistic needs the neighbours' answers: pass answers=.")
    if Scorer.of(record).uses_vectors and (query is None or vectors is None):
        raise InputError(f"The {name} statistic needs the vectors: pass query= and vectors=.")
    if answers is not None and len(answers) != count:
        raise InputError(f"{count} similarities came with {len(answers)} answers. Give one for each.")
