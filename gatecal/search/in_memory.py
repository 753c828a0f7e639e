"""Exact search for a service: the same result as `ExactSearcher`, with the pool held ready in memory."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.search.base import check_dimensions, prepared
from gatecal.search.exact import ExactSearcher, rescored
from gatecal.search.neighbours import ExcludedItems, Neighbours
from gatecal.search.shortlist import Shortlist

_QUERIES_AT_ONCE = 32
_NUMBERS_IN_A_BLOCK = 2**24


@dataclass(frozen=True)
class InMemorySearcher(ExactSearcher):
    @cached_property
    def _blocks(self) -> list[Shortlist]:
        size = _NUMBERS_IN_A_BLOCK // self.pool.dimensions
        starts = range(0, len(self.pool), size)
        return [Shortlist(self.pool[start : start + size], self.metric) for start in starts]

    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        if excluded or not (len(self.pool) and len(queries) and np.isfinite(queries).all()):
            return super().nearest(queries, k, excluded)
        check_dimensions(queries.shape[1], self.pool.dimensions)
        if len(queries) <= _QUERIES_AT_ONCE:
            return self._nearest_of_few(k, queries)
        parts = np.array_split(queries, -(-len(queries) // _QUERIES_AT_ONCE))
        return Neighbours(*map(np.vstack, zip(*self.mapper(partial(self._nearest_of_few, k), parts), strict=True)))

    def _nearest_of_few(self, k: int, queries: Floats) -> Neighbours:
        ready = prepared(queries.copy(), self.metric)
        listed = np.concatenate([block.of(ready, k) for block in self._blocks], axis=1)
        rows, ids = np.divmod(listed.ravel().nonzero()[0], len(self.pool))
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
