"""Exact search for a service: the same result as `ExactSearcher`, with the pool held ready for one query at a time."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import faiss
import numpy as np

from gatecal.base.arrays import Floats
from gatecal.search.base import AS_MATRICES, check_dimensions, faiss_metric, prepared
from gatecal.search.exact import SPARE_CANDIDATES, ExactSearcher, rounding
from gatecal.search.neighbours import ExcludedItems, Neighbours
from gatecal.stats.similarity import closeness

_FEW_QUERIES = 64
_QUERIES_FOR_A_MATRIX = 4  # fewer are faster one by one


@dataclass(frozen=True)
class InMemorySearcher(ExactSearcher):
    @cached_property
    def _matrix(self) -> Floats:
        return prepared(self.pool[:], self.metric)

    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        depth = k + SPARE_CANDIDATES
        if excluded or len(queries) > _FEW_QUERIES or depth >= len(self.pool):
            return super().nearest(queries, k, excluded)
        check_dimensions(queries.shape[1], self.pool.dimensions)
        ready = prepared(queries.copy(), self.metric)
        with AS_MATRICES if len(queries) >= _QUERIES_FOR_A_MATRIX else nullcontext():
            values, ids = faiss.knn(ready, self._matrix, depth, faiss_metric(self.metric))
        rough = -values if self.metric == "euclidean" else values
        exact = closeness(queries[:, None, :], self.pool[ids], self.metric)
        is_settled = rough[:, -1] < rough[:, k - 1] - rounding(rough, queries, self.metric)
        if not is_settled.all() or np.isnan(exact).any():  # many near ties, or a zero vector among the candidates
            return super().nearest(queries, k)
        rows = np.arange(len(ids))[:, None]
        order = np.lexsort((ids, -exact))[:, :k]
        return Neighbours(ids[rows, order], exact[rows, order])
