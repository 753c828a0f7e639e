"""Exact search whose result depends on the vectors alone: not on batches, shards or what was searched before.

FAISS proposes candidates in float32, where a score moves by about 1e-6 with its batch. Every candidate that could be
among the k nearest is scored again in float64, by itself.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.base.parallel import cores, thread_map
from gatecal.search import fractions
from gatecal.search.base import AS_MATRICES, Searcher, check_dimensions, faiss_metric, prepared
from gatecal.search.neighbours import ExcludedItems, Neighbours
from gatecal.search.vectors import Vectors
from gatecal.stats.similarity import closeness

_BLOCK_ITEMS = 8192
_SPARE_CANDIDATES = 8
ROUNDING = 1e-5
_MOST_CANDIDATES = 2**22
_NUMBERS_AT_ONCE = 256 * 384  # few enough to stay in the processor's cache
_SCORES_AT_ONCE = 2**24
_PARTS_FOR_THREADS = 16  # For fewer, starting threads would take longer.

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def _rounding(rough: Floats, queries: Floats, metric: str) -> Floats:
    """How far each query's float32 scores may be from the exact ones."""
    size = np.abs(rough[:, 0]) + (0 if metric == "cosine" else np.vecdot(queries, queries))
    return np.asarray(ROUNDING * np.maximum(size, 1))


def rescored(queries: Floats, rows: Ints, pool: Vectors, items: Ints, metric: str) -> Floats:
    """Return the closeness of each of these queries to its item, or minus infinity where a zero vector has none."""
    size = max(_NUMBERS_AT_ONCE // queries.shape[1], 1)

    def score(pairs: Ints) -> Floats:
        parts = (pairs[start : start + size] for start in range(0, len(pairs), size))
        return np.concatenate([[], *(closeness(queries[rows[part]], pool[items[part]], metric) for part in parts)])

    pairs = np.arange(len(items))
    if len(items) <= _PARTS_FOR_THREADS * size:
        exact = score(pairs)
    else:
        exact = np.concatenate(list(thread_map(score, np.array_split(pairs, cores()))))
    return np.asarray(np.fmax(exact, -np.inf))


def _search_block(queries: Floats, depth: int, metric: str, block: Floats) -> Neighbours:
    faiss.omp_set_num_threads(1)  # for this thread: a block for each core is much faster than all cores on one block
    with AS_MATRICES:
        values, ids = faiss.knn(queries, prepared(block, metric), min(depth, len(block)), faiss_metric(metric))
    return Neighbours(ids, -values if metric == "euclidean" else values)


@dataclass(frozen=True)
class ExactSearcher(Searcher):
    """A flat index is its vectors, so no second copy is stored."""

    pool: Vectors
    metric: str
    mapper: Mapper = thread_map

    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        best = Neighbours.none(len(queries), k)
        self._search(queries, excluded).improve(best, np.arange(len(self.pool)), np.arange(len(queries)))
        return best

    def nearest_by_fraction(
        self, queries: Floats, k: int, excluded: ExcludedItems | None, hashes: Ints, seed: int, memory: Path
    ) -> dict[int, Neighbours]:
        if not len(hashes):
            return {0: Neighbours.none(len(queries), k)}
        shells = fractions.shell_of(hashes, seed)
        found = fractions.search_fractions(
            self._search(queries, excluded).improve, len(queries), k, hashes, shells, memory
        )
        return {len(items): near for items, near in zip(fractions.nested(shells), found, strict=True) if len(items)}

    def nearest_outside(self, groups: Ints, items: Ints) -> Neighbours:
        """Return the nearest item of another group, for each of these. FAISS would list a whole group first."""
        matrix = prepared(self.pool[:], self.metric)
        offsets = np.vecdot(matrix, matrix) / 2 if self.metric == "euclidean" else 0
        step = max(_SCORES_AT_ONCE // len(matrix), 1)
        found = np.empty(len(items), dtype=np.int64)
        for start in range(0, len(items), step):
            part = items[start : start + step]
            scores = matrix[part] @ matrix.T - offsets
            scores[groups[part, None] == groups] = -np.inf
            found[start : start + step] = scores.argmax(axis=1)
        exact = rescored(self.pool[items], np.arange(len(items)), self.pool, found, self.metric)
        return Neighbours(found[:, None], exact[:, None])

    def _search(self, queries: Floats, excluded: ExcludedItems | None) -> "_Search":
        if len(self.pool):
            check_dimensions(queries.shape[1], self.pool.dimensions)
        return _Search(self.pool, queries, self.metric, excluded, self.mapper)


@dataclass(frozen=True)
class _Search:
    pool: Vectors
    queries: Floats
    metric: str
    excluded: ExcludedItems | None
    mapper: Mapper

    def improve(self, best: Neighbours, items: Ints, queries: Ints) -> None:
        """Merge the nearest of these items into `best`, for these queries."""
        depth = best.ids.shape[1] + _SPARE_CANDIDATES
        while len(queries) and len(items):
            depth = min(depth, len(items))
            parts = np.array_split(queries, min(len(queries) * depth // _MOST_CANDIDATES + 1, len(queries)))
            queries = np.concatenate([self._settle(best, items, part, depth) for part in parts])
            depth *= 8

    def _settle(self, best: Neighbours, items: Ints, queries: Ints, depth: int) -> Ints:
        """Finish the queries whose candidates surely hold their nearest items, and return the others."""
        ids, rough = self._candidates(items, queries, depth)
        allowance = _rounding(rough, self.queries[queries], self.metric)
        last = rough[:, -1].copy()
        known = best.take(queries)
        if self.excluded:
            rough[self.excluded.hides(queries, ids)] = -np.inf
        k = known.ids.shape[1]
        floor = np.sort(np.hstack([known.closeness, rough]), axis=1)[:, -k] - allowance
        settled = (last < floor) | (depth == len(items))
        rows, columns = np.nonzero((rough >= floor[:, None]) & (rough > -np.inf) & settled[:, None])
        exact = np.full(rough.shape, -np.inf)
        exact[rows, columns] = rescored(self.queries, queries[rows], self.pool, ids[rows, columns], self.metric)
        best.put(queries, known.merge(Neighbours(ids, exact)))
        return np.asarray(queries[~settled])

    def _candidates(self, items: Ints, queries: Ints, depth: int) -> Neighbours:
        items = items[np.argsort(self.pool.slots[items])]  # read the file from front to back
        blocks = np.array_split(items, min(-(-len(items) // (_BLOCK_ITEMS * cores())) * cores(), len(items)))
        search = partial(_search_block, prepared(self.queries[queries], self.metric), depth, self.metric)
        ids = np.empty((len(queries), 0), dtype=np.int64)
        rough = np.empty((len(queries), 0), dtype=np.float32)
        for block, found in zip(blocks, self.mapper(search, (self.pool[block] for block in blocks)), strict=True):
            ids = np.hstack([ids, block[found.ids]])
            rough = np.hstack([rough, found.closeness])
            order = np.argsort(-rough, axis=1)[:, :depth]
            ids = np.take_along_axis(ids, order, axis=1)
            rough = np.take_along_axis(rough, order, axis=1)
        return Neighbours(ids, rough)
