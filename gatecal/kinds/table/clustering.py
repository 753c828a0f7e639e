"""From scored pairs to each row's survivor, within one table or in another."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse  # It loads its `csgraph`, and with it all of SciPy's algebra, on first use.

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.table.agreement import Agreement

LIKELY = 0.5  # the probability from which rows are merged
_PAIRS_EXPECTED = 2  # between two clusters that are one, for each row of the smaller


class Pairs(NamedTuple):
    ends: Ints  # two rows of row numbers
    probabilities: Floats
    versions: Ints  # of the table, in which each pair was first scored

    def where(self, pairs: Mask | Ints) -> "Pairs":
        return Pairs(self.ends[:, pairs], self.probabilities[pairs], self.versions[pairs])

    def among(self, rows: Mask) -> "Pairs":
        return self.where(rows[self.ends[0]] & rows[self.ends[1]])


class Clusters(NamedTuple):
    survivors: Ints  # for each row; itself if it stays
    scores: Floats  # the weakest join on the way there; NaN if it stays


def cluster(pairs: Pairs, ranks: Ints, versions: Ints, values: Ints | None = None) -> Clusters:
    """Cluster by average linkage, a version at a time. Of each cluster, the row with the lowest rank survives.

    A later version's rows may join a cluster. They never join two that were there before, so they rename none.
    `values` are those that must agree within a cluster.
    """
    count = len(ranks)
    likely = pairs.where(pairs.probabilities >= LIKELY)
    graph = sparse.coo_array((np.ones(len(likely.probabilities), bool), tuple(likely.ends)), shape=(count, count))
    component = sparse.csgraph.connected_components(graph, directed=False)[1]
    pairs = pairs.where(component[pairs.ends[0]] == component[pairs.ends[1]])
    forest = _Forest(ranks, versions, Agreement(values))
    for version in np.unique(pairs.versions).tolist():
        forest.grow(pairs.where(pairs.versions == version), version)
    return flattened(np.array(forest.parents), np.array(forest.joins))


def flattened(parents: Ints, joins: Floats) -> Clusters:
    """Return each row's root, with the weakest join on the way to it."""
    joins = np.where(parents == np.arange(len(parents)), np.inf, joins)
    while (parents[parents] != parents).any():
        joins = np.minimum(joins, joins[parents])
        parents = parents[parents]
    return Clusters(parents, np.where(np.isinf(joins), np.nan, joins))


def link(pairs: Pairs, count: int, one_to_one: bool, values: Ints | None = None, given: Ints | None = None) -> Clusters:
    """The first end of each pair is matched with the second. The strongest pairs go first, and old ones before new.

    `given` has the matches that need no score, and for any other row itself.
    """
    likely = pairs.where(pairs.probabilities >= LIKELY)
    survivors = np.arange(count) if given is None else given.copy()
    scores = np.full(count, np.nan)
    matched = np.flatnonzero(survivors != np.arange(count))
    taken = {*matched.tolist(), *(survivors[matched].tolist() if one_to_one else ())}
    agreement = Agreement(values)
    ordered = likely.where(np.lexsort((-likely.probabilities, likely.versions)))
    for row, match, probability in zip(*ordered.ends.tolist(), ordered.probabilities.tolist(), strict=True):
        if row not in taken and match not in taken and agreement.joins(match, row):
            taken.update((row, match) if one_to_one else (row,))
            survivors[row] = match
            scores[row] = probability
    return Clusters(survivors, scores)


def linkage(total: float, pairs: int, smaller: int, larger: int) -> float:
    """Return the mean probability between two clusters. Where they have few pairs, the missing ones count as 0."""
    return total / max(pairs, smaller * min(larger, _PAIRS_EXPECTED))


class _Forest:
    def __init__(self, ranks: Ints, versions: Ints, agreement: Agreement) -> None:
        self._agreement = agreement
        self.parents = list(range(len(ranks)))
        self.joins = [0.0] * len(ranks)
        self._ranks = ranks.tolist()
        self._sizes = [1] * len(ranks)
        self._since = versions.tolist()  # of each root, its cluster's first version

    def grow(self, pairs: Pairs, version: int) -> None:
        between = defaultdict[int, dict[int, list[float]]](dict)  # the sum of the probabilities, and their number
        roots = flattened(np.array(self.parents), np.zeros(len(self.parents))).survivors[pairs.ends]
        for one, other, probability in zip(*roots.tolist(), pairs.probabilities.tolist(), strict=True):
            if one != other:
                _add(between, one, other, [probability, 1])
        heap = [
            self._entry(one, other, found) for one in between for other, found in between[one].items() if one < other
        ]
        heap = [entry for entry in heap if -entry[0] >= LIKELY]
        heapq.heapify(heap)
        while heap:
            entry = heapq.heappop(heap)
            _, one, other = entry
            found = between[one].get(other) if one in between else None
            if found is None or max(self._since[one], self._since[other]) < version:
                continue
            if (today := self._entry(one, other, found)) == entry:
                changed = self._join(between, one, other, -entry[0])
            else:  # one of them has grown since
                changed = [today]
            for entry in changed:
                if -entry[0] >= LIKELY:
                    heapq.heappush(heap, entry)

    def _entry(self, one: int, other: int, found: list[float]) -> tuple[float, int, int]:
        sizes = sorted((self._sizes[one], self._sizes[other]))
        return -linkage(found[0], int(found[1]), *sizes), min(one, other), max(one, other)

    def _join(
        self, between: dict[int, dict[int, list[float]]], one: int, other: int, probability: float
    ) -> list[tuple[float, int, int]]:
        stays, goes = sorted((one, other), key=self._ranks.__getitem__)
        if not self._agreement.joins(stays, goes):
            return []
        self.parents[goes] = stays
        self.joins[goes] = probability
        self._sizes[stays] += self._sizes[goes]
        self._since[stays] = min(self._since[stays], self._since[goes])
        neighbours = between.pop(goes)
        for neighbour, found in neighbours.items():
            del between[neighbour][goes]
            if neighbour != stays:
                _add(between, stays, neighbour, found)
        return [
            self._entry(stays, neighbour, between[stays][neighbour]) for neighbour in neighbours if neighbour != stays
        ]


def _add(between: dict[int, dict[int, list[float]]], one: int, other: int, more: list[float]) -> None:
    """Both ends share one list."""
    if found := between[one].get(other):
        found[0] += more[0]
        found[1] += more[1]
    else:
        between[one][other] = between[other][one] = more
