"""The closest pairs that hold a table together: its maximum spanning tree, by Borůvka's method.

At any threshold, they connect just the rows that all pairs would. So a cluster that is larger than any row's list of
neighbours is still found whole.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gatecal.base.arrays import Ints
from gatecal.search.exact import ExactSearcher
from gatecal.search.neighbours import MISSING, Neighbours


def spanning_pairs(searcher: ExactSearcher, near: Neighbours) -> Ints:
    """The tree's pairs, as two rows. `near` has each item's nearest others, which settle most of them."""
    items = np.arange(len(searcher.pool))
    group = items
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
        if len(searched):
            outside = searcher.nearest_outside(group, searched)
            beyond[searched] = partner[searched] = outside.ids[:, 0]
            limit[searched] = value[searched] = outside.closeness[:, 0]

        order = np.lexsort((-value, group))
        leaders = order[np.unique(group[order], return_index=True)[1]]
        leaders = leaders[takes_part[leaders]]
        found.append(np.array([leaders, partner[leaders]]))
        links = coo_array((np.ones(len(leaders)), (group[leaders], group[partner[leaders]])), (len(best), len(best)))
        group = connected_components(links, directed=False)[1][group]
    return np.hstack(found)
