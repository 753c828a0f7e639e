"""A pool's items, and the scores that follow from a search among them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.scoring.scorer import Scorer, ScorerInput
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.search.vectors import Vectors
from gatecal.stats.attention import Neighbourhood

_QUERIES_AT_ONCE = 512


class Pool(NamedTuple):
    vectors: Vectors
    items: Any  # a column for each role, in a DataFrame or a dict of arrays
    answers: Ints | None  # a number for each item's answer

    def score(self, scorer: Scorer, queries: Floats, near: Neighbours) -> Floats:
        values = []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            ids, closeness = near.take(part)
            answers = None if self.answers is None else self.answers[ids]
            vectors = self.vectors[ids] if scorer.statistic.uses_vectors else None
            values.append(scorer.score(ScorerInput(near=Neighbourhood(closeness, answers, queries[part], vectors))))
        return np.concatenate(values)

    def describe(self, ids: Ints) -> dict[str, Any]:
        """The text, id and answer of these items, where the pool has them. A missing item's are empty."""
        roles = [role for role in ("text", "id", "answer") if role in self.items]
        return {role: np.where(ids == MISSING, "", self.items[role].take(ids)) for role in roles}


def number_answers(answers: Iterable[object]) -> Ints:
    """A number for each answer. An item without one shares it with no other."""
    numbers: dict[object, int] = {}
    found = [
        -1 - i if answer in (None, "") else numbers.setdefault(answer, len(numbers)) for i, answer in enumerate(answers)
    ]
    return np.array(found, dtype=np.int64)
