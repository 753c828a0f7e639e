"""Exact search for many queries: the same result as `ExactSearcher`, with the pool held ready in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.search.base import check_dimensions, prepared
from gatecal.search.exact import ExactSearcher, rescored
from gatecal.search.neighbours import ExcludedItems, Neighbours
from gatecal.search.shortlist import Shortlist
from gatecal.search.vectors import Vectors

_QUERIES_AT_ONCE = 32
_NUMBERS_IN_A_BLOCK = 2**24
_FEWEST_TO_PAY = 4096  # queries and items; for fewer, rounding the pool takes longer than it saves
_TRIAL_QUERIES = 256
_MOST_LISTED = 1 / 200  # of the pool; to score a listed item takes as long as FAISS does for about a hundred

Hides = Callable[[slice], Mask]


@dataclass(frozen=True)
class InMemorySearcher(ExactSearcher):
    @cached_property
    def _blocks(self) -> list[tuple[slice, Shortlist]]:
        size = _NUMBERS_IN_A_BLOCK // self.pool.dimensions
        blocks = (slice(start, start + size) for start in range(0, len(self.pool), size))
        return [(block, Shortlist(self.pool[block], self.metric)) for block in blocks]

    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        if not (len(self.pool) and len(queries) and np.isfinite(queries).all()):
            return super().nearest(queries, k, excluded)
        check_dimensions(queries.shape[1], self.pool.dimensions)

        def search(part: Ints) -> Neighbours:
            return self._nearest_of_few(queries[part], k, partial(excluded.hides, part) if excluded else None)

        every = np.arange(len(queries))
        if len(queries) <= _QUERIES_AT_ONCE:
            return search(every)
        parts = np.array_split(every, -(-len(queries) // _QUERIES_AT_ONCE))
        return Neighbours(*map(np.vstack, zip(*self.mapper(search, parts), strict=True)))

    def nearest_outside(self, groups: Ints, items: Ints) -> Neighbours:
        return self.nearest(self.pool[items], 1, ExcludedItems(groups[items], groups))

    def listed(self, queries: Floats, k: int, hides: Hides | None = None) -> Mask:
        """Return which items the rough scan leaves for each query."""
        ready = prepared(queries.copy(), self.metric)
        masks = [shortlist.of(ready, k, hides(block) if hides else None) for block, shortlist in self._blocks]
        return np.concatenate(masks, axis=1)

    def _nearest_of_few(self, queries: Floats, k: int, hides: Hides | None) -> Neighbours:
        rows, ids = np.divmod(self.listed(queries, k, hides).ravel().nonzero()[0], len(self.pool))
        exact = rescored(queries, rows, self.pool, ids, self.metric)
        order = np.lexsort((-exact, rows))  # It is stable, so equals stay in the pool's order.
        ranks = np.arange(len(rows)) - rows.searchsorted(rows)
        is_kept = (ranks < k) & (exact[order] > -np.inf)
        kept = order[is_kept]
        places = rows[is_kept], ranks[is_kept]
        best = Neighbours.none(len(queries), k)
        best.ids[places] = ids[kept]
        best.closeness[places] = exact[kept]
        return best


def cheaper_searcher(pool: Vectors, metric: str, queries: Floats, k: int) -> ExactSearcher:
    """Choose for these queries. Eight bits cannot tell a crowd of near copies apart, so a sample is tried first."""
    if min(len(pool), len(queries)) >= _FEWEST_TO_PAY:
        check_dimensions(queries.shape[1], pool.dimensions)
        searcher = InMemorySearcher(pool, metric)
        sample = queries[:: len(queries) // _TRIAL_QUERIES]
        parts = np.array_split(sample, _TRIAL_QUERIES // _QUERIES_AT_ONCE)
        if np.mean([searcher.listed(part, k).mean() for part in parts]) <= _MOST_LISTED:
            return searcher
    return ExactSearcher(pool, metric)
