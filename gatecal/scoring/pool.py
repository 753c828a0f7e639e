"""A pool's items, and the neighbourhoods that a search finds among them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.record.facts import SERVED_ROLES, answer_mark
from gatecal.scoring.pool_signals import AnswerSpace
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.search.vectors import Vectors
from gatecal.stats.attention import Neighbourhood

_PAIRS_AT_ONCE = 512 * 20**2  # of one query's neighbours
_MOST_WHITENED = 2**24  # numbers, of 8 bytes each
_WHITENED_AT_ONCE = 512


class Pool(NamedTuple):
    vectors: Vectors
    items: Any  # a column for each role, in a DataFrame or a dict of arrays
    answers: Ints | None  # a number for each item's answer
    space: AnswerSpace | None = None  # for a learned score
    whitened: Floats | None = None  # each item's vector in that space, where they are kept

    def for_many_queries(self) -> "Pool":
        """Return the pool with its items whitened once for all queries, if they fit in memory."""
        count = len(self.vectors)
        if not self.space or self.whitened is not None or not 0 < count * len(self.space.mean) <= _MOST_WHITENED:
            return self
        parts = np.array_split(np.arange(count), -(-count // _WHITENED_AT_ONCE))
        return self._replace(whitened=np.vstack([self.space.whitened(self.vectors[part]) for part in parts]))

    def neighbourhoods(
        self, queries: Floats, near: Neighbours, with_vectors: bool
    ) -> Iterator[tuple[Ints, Neighbourhood]]:
        """A few queries at a time, with their neighbours' ids."""
        step = min(max(_PAIRS_AT_ONCE // near.ids.shape[1] ** 2, 8), 512)
        for start in range(0, len(queries), step):
            ids, closeness = near.take(part := slice(start, start + step))
            answers = None if self.answers is None else self.answers[ids]
            yield ids, Neighbourhood(closeness, answers, queries[part], self.vectors[ids] if with_vectors else None)

    def describe(self, ids: Ints) -> dict[str, Any]:
        """The text, id and answer of these items, where the pool has them. A missing item's are empty."""
        roles = [role for role in ("text", "id", "answer") if role in self.items and len(self.vectors)]
        return {role: np.where(ids == MISSING, "", self.items[role].take(ids)) for role in roles}

    def is_among(self, ids: Ints, marks: Collection[str]) -> Mask:
        """Which of these items serve an answer that has one of the marks."""
        return serve_one_of(self.describe(ids), len(ids), marks)


def serve_one_of(items: Mapping[str, Any], count: int, marks: Collection[str]) -> Mask:
    """`items` has a column for each role."""
    columns = [items[role] for role in SERVED_ROLES if role in items]
    served = (next((str(column[i]) for column in columns if column[i]), "") for i in range(count))
    return np.fromiter((answer_mark(answer) in marks for answer in served), dtype=bool, count=count)


def number_answers(answers: Iterable[object]) -> Ints:
    """A number for each answer. An item without one shares it with no other."""
    numbers: dict[object, int] = {}
    found = [
        -1 - i if answer in (None, "") else numbers.setdefault(answer, len(numbers)) for i, answer in enumerate(answers)
    ]
    return np.array(found, dtype=np.int64)
