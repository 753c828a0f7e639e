"""FAISS indexes from a factory string. Their scores are kept as they come, since production sees those."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.errors import InputError
from gatecal.search.exact import ExactSearch, faiss_metric, prepared
from gatecal.search.neighbours import MISSING, ExcludedItems, Neighbours
from gatecal.search.vectors import Vectors

_TRAINING_ITEMS = 100_000
_ADDED_AT_ONCE = 32_768
_RECALL_QUERIES, _RECALL_DEPTH = 500, 10


def create(factory: str, search: str | None, dimensions: int, metric: str) -> Any:
    with _explained(factory):
        index = faiss.index_factory(dimensions, factory, faiss_metric(metric))
        if index.metric_type != faiss_metric(metric):
            raise RuntimeError(f"it does not offer the {metric} metric")
        return tune(index, search)


def tune(index: Any, search: str | None) -> Any:
    if search:
        faiss.ParameterSpace().set_index_parameters(index, search)
    return index


def build(pool: Vectors, factory: str, metric: str) -> Any:
    """FAISS seeds its own training, and the pool's order follows from its content, so a build repeats."""
    index = create(factory, None, pool.dimensions, metric)
    with _explained(factory):
        if not index.is_trained:
            sample = np.sort(seeded(0, "training").permutation(len(pool))[:_TRAINING_ITEMS])
            index.train(prepared(pool[sample], metric))
        return _fill(index, pool, np.arange(len(pool)), metric)


def part_of(index: Any, pool: Vectors, items: Ints, metric: str) -> Any:
    """An index trained like this one that holds only these items."""
    smaller = faiss.deserialize_index(faiss.serialize_index(index))
    smaller.reset()
    return _fill(smaller, pool, items, metric)


def _fill(index: Any, pool: Vectors, items: Ints, metric: str) -> Any:
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # a graph built by several threads depends on their timing
    try:
        for start in range(0, len(items), _ADDED_AT_ONCE):
            index.add(prepared(pool[items[start : start + _ADDED_AT_ONCE]], metric))
    finally:
        faiss.omp_set_num_threads(threads)
    return index


def nearest(
    index: Any, items: Ints, queries: Floats, k: int, metric: str, excluded: ExcludedItems | None = None
) -> Neighbours:
    """`items` holds the pool position of each of the index's entries."""
    best, hidden = Neighbours.none(len(queries), k), np.zeros(len(queries), dtype=int)
    if excluded:
        sizes = np.bincount(excluded.item_groups[excluded.item_groups >= 0], minlength=excluded.query_groups.max() + 2)
        hidden = np.where(excluded.query_groups >= 0, sizes[excluded.query_groups], 0)
    for extra in np.unique(hidden):
        rows = np.flatnonzero(hidden == extra)
        values, found = index.search(prepared(queries[rows], metric), k + int(extra))
        ids = items[found]
        gone = (found == MISSING) | (excluded.hides(rows, ids) if excluded else False)
        values = np.where(gone, -np.inf, -values if metric == "euclidean" else values)
        best.put(rows, best.take(rows).merge(Neighbours(ids, values)))
    return best


def recall(index: Any, pool: Vectors, metric: str) -> float:
    """The share of sampled items' exact nearest neighbours, themselves aside, that the index finds."""
    sample, items = seeded(0, "recall").permutation(len(pool))[:_RECALL_QUERIES], np.arange(len(pool))
    excluded = ExcludedItems(sample, items)
    truth = ExactSearch(pool, pool[sample], metric, excluded).nearest(_RECALL_DEPTH).ids
    found = nearest(index, items, pool[sample], _RECALL_DEPTH, metric, excluded).ids
    hits = (truth[:, :, None] == found[:, None, :]).any(axis=2)[truth != MISSING]
    return float(hits.mean()) if len(hits) else 1.0


@contextmanager
def _explained(factory: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^Error in .*? at \S+:\d+: (Error: '.*?' failed: )?", "", str(error))
        raise InputError(
            f"The index '{factory}' cannot be built: {cause}. Mend the pool's `index` or `search`, or use \"Flat\"."
        ) from None
