"""A pool gate's score from a service's own search results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gatecal.errors import InputError
from gatecal.record.policy import Guards, is_score
from gatecal.record.schema import Record
from gatecal.scoring.scorer import Scorer, ScorerInput
from gatecal.stats.attention import Neighbourhood


def score_of(
    record: Record, similarities: Sequence[float], answers: Sequence[object] | None, query: Any, vectors: Any
) -> float:
    scorer, attention, scores = Scorer.of(record), record.attention, np.asarray(similarities, dtype=np.float64).ravel()
    if attention is None:
        raise InputError(f"Gate '{record.gate}' is a {record.kind} gate, which has no neighbours.")
    _check_arguments(record, len(scores), answers, query, vectors)
    found = np.flatnonzero(is_score(scores))
    # A zero query has a dot product of exactly zero with everything.
    is_zero = not np.any(query) if query is not None else not (record.lower_is_better or scores[found].any())
    if not len(found) or is_zero or Guards.of(record.settings).is_impossible(scores).any():
        return math.nan
    closeness = -np.square(scores) if record.lower_is_better else scores
    order, codes = found[np.argsort(-closeness[found], kind="stable")][: attention.k], None
    if answers is not None and attention.has_answers:
        numbers, listed = dict[object, int](), list(answers)
        codes = np.array(
            [[-1 - i if listed[i] in (None, "") else numbers.setdefault(listed[i], len(numbers)) for i in order]]
        )
    has_rival = len(order) > 1 if codes is None else (codes != codes[0, 0]).any()
    if not {"first": True, "to the rival": has_rival, "all": False}[scorer.statistic.reads]:
        if len(scores) < attention.k:  # fewer would give another statistic, with other errors
            raise InputError(
                f"The {record.statistic} statistic was calibrated on the {attention.k} nearest items, and "
                f"{len(scores)} were given. Search for as many, with no threshold, and give NaN for each not found."
            )
        if len(order) < attention.k and record.settings.index == "Flat":  # only an approximate index has such gaps
            return math.nan
    near = Neighbourhood(
        closeness[None, order],
        codes,
        None if query is None else np.reshape(query, (1, -1)),
        None if vectors is None else np.asarray(vectors)[None, order],
    )
    return float(scorer.score(ScorerInput(near=near))[0])


def _check_arguments(record: Record, count: int, answers: Sequence[object] | None, query: Any, vectors: Any) -> None:
    name, statistic = record.statistic, Scorer.of(record).statistic
    if statistic.uses_answers and record.attention and record.attention.has_answers and answers is None:
        raise InputError(f"The {name} statistic needs the neighbours' answers: pass answers=.")
    if statistic.uses_vectors and (query is None or vectors is None):
        raise InputError(f"The {name} statistic needs the vectors: pass query= and vectors=.")
    if answers is not None and len(answers) != count:
        raise InputError(f"{count} similarities came with {len(answers)} answers. Give one for each.")
