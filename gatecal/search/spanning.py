"""The closest pairs that hold a table together: its maximum spanning tree, by Borůvka's method.

At any threshold, they connect just the rows that all pairs would. So a cluster that is larger than any row's list of
neighbours is still found whole.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gatecal.base.arrays import Floats, Ints
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.stats.similarity import closeness, unit

_SCORES_AT_ONCE = 2**24


def spanning_pairs(vectors: Floats, metric: str, near: Neighbours) -> Ints:
    """The tree's pairs, as two rows. `near` has each item's nearest others, which settle most of them."""
    items = np.arange(len(vectors))
    group = items
    matrix = unit(vectors).astype(np.float32) if metric == "cosine" else vectors
    # For an item whose neighbours are all in its own group: the nearest beyond them, and a limit on its closeness.
    beyond = np.full(len(items), MISSING)
    limit = near.closeness[:, -1].copy()
    found = [np.empty((2, 0), dtype=np.int64)]
    while group.max(initial=0):
        is_outside = (near.ids != MISSING) & (group[near.ids] != group[:, None])
        first = is_outside.argmax(axis=1)
        is_listed = is_outside.any(axis=1)
        partner = np.where(is_listed, near.ids[items, first], beyond)
        is_known = (partner != MISSING) & (group[partner] != group)
        value = np.where(is_listed, near.closeness[items, first], np.where(is_known, limit, -np.inf))

        # The largest group would take the most searching, and the others reach it anyway.
        takes_part = group != np.bincount(group).argmax()
        best = np.full(group.max() + 1, -np.inf)
        np.maximum.at(best, group, value)
        searched = np.flatnonzero(takes_part & ~is_known & (limit >= best[group]))
        beyond[searched] = partner[searched] = _nearest_outside(matrix, metric, group, searched)
        limit[searched] = value[searched] = closeness(vectors[searched], vectors[partner[searched]], metric)

        order = np.lexsort((-value, group))
        leaders = order[np.unique(group[order], return_index=True)[1]]
        leaders = leaders[takes_part[leaders]]
        found.append(np.array([leaders, partner[leaders]]))
        links = coo_array((np.ones(len(leaders)), (group[leaders], group[partner[leaders]])), (len(best), len(best)))
        group = connected_components(links, directed=False)[1][group]
    return np.hstack(found)


def _nearest_outside(matrix: Floats, metric: str, group: Ints, items: Ints) -> Ints:
    offsets = np.vecdot(matrix, matrix) / 2 if metric == "euclidean" and len(items) else 0
    step = max(_SCORES_AT_ONCE // len(matrix), 1)
    found = np.empty(len(items), dtype=np.int64)
    for start in range(0, len(items), step):
        part = items[start : start + step]
        scores = matrix[part] @ matrix.T - offsets
        scores[group[part, None] == group] = -np.inf
        found[start : start + step] = scores.argmax(axis=1)
    return found
