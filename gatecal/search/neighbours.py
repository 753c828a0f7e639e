"""Each query's nearest items, in an order that ties cannot disturb."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask

MISSING = -1


class Neighbours(NamedTuple):
    """Closest first, and by position in the pool among equals. A missing one has closeness minus infinity."""

    ids: Ints
    closeness: Floats

    @classmethod
    def none(cls, queries: int, k: int) -> "Neighbours":
        return cls(np.full((queries, k), MISSING), np.full((queries, k), -np.inf))

    def merge(self, other: "Neighbours") -> "Neighbours":
        """The best of both, as many as this one holds. No item may be in both."""
        ids = np.hstack([self.ids, other.ids])
        closeness = np.hstack([self.closeness, other.closeness])
        order = np.lexsort((ids, -closeness))[:, : self.ids.shape[1]]
        closeness = np.take_along_axis(closeness, order, axis=1)
        return Neighbours(np.where(closeness > -np.inf, np.take_along_axis(ids, order, axis=1), MISSING), closeness)

    def take(self, queries: Ints | slice) -> "Neighbours":
        return Neighbours(self.ids[queries], self.closeness[queries])

    def put(self, queries: Ints, found: "Neighbours") -> None:
        self.ids[queries], self.closeness[queries] = found


class ExcludedItems(NamedTuple):
    """The pool items that each query must not find: those of its own group. A negative group excludes nothing."""

    query_groups: Ints
    item_groups: Ints

    def hides(self, queries: Ints, ids: Ints | slice) -> Mask:
        groups = self.query_groups[queries, None]
        return np.asarray((groups >= 0) & (groups == self.item_groups[ids]))
