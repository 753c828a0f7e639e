"""FAISS indexes, and vector stores' own. Their scores are kept as they come, since production sees those."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.errors import InputError
from gatecal.record.policy import without_ids
from gatecal.record.settings import Settings
from gatecal.search import fractions
from gatecal.search.base import (
    AS_MATRICES,
    Searcher,
    check_dimensions,
    faiss_metric,
    on_one_thread,
    prepared,
    within_the_quota,
)
from gatecal.search.exact import ExactSearcher
from gatecal.search.index import Index
from gatecal.search.neighbours import MISSING, ExcludedItems, Neighbours

_INDEX_FILE = "index.faiss"
_TRAINING_ITEMS = 100_000
_ADDED_AT_ONCE = 32_768
_RECALL_QUERIES = 500
_RECALL_DEPTH = 10


class ApproximateSearcher(Searcher):
    def found(self, queries: Floats, k: int) -> Neighbours:
        """What the index answers. The queries may be overwritten."""
        raise NotImplementedError

    def nearest(self, queries: Floats, k: int, excluded: ExcludedItems | None = None) -> Neighbours:
        best = Neighbours.none(len(queries), k)
        hidden = np.zeros(len(queries), dtype=int)
        if excluded:
            groups = excluded.query_groups
            sizes = np.bincount(excluded.item_groups[excluded.item_groups >= 0], minlength=groups.max() + 2)
            hidden = np.where(groups >= 0, sizes[groups], 0)
        for extra in np.unique(hidden):
            rows = np.flatnonzero(hidden == extra)
            ids, values = self.found(queries[rows], k + int(extra))
            gone = (ids == MISSING) | (excluded.hides(rows, ids) if excluded else False)
            best.put(rows, best.take(rows).merge(Neighbours(ids, np.where(gone, -np.inf, values))))
        return best

    def recall(self, exact: ExactSearcher) -> float:
        """The share of sampled items' exact nearest neighbours, themselves aside, that the index finds."""
        sample = seeded(0, "recall").permutation(len(exact.pool))[:_RECALL_QUERIES]
        truth, found = (
            searcher.nearest(exact.pool[sample], _RECALL_DEPTH, ExcludedItems(sample, np.arange(len(exact.pool)))).ids
            for searcher in (exact, self)
        )
        hits = (truth[:, :, None] == found[:, None, :]).any(axis=2)[truth != MISSING]
        return float(hits.mean()) if len(hits) else 1.0


@dataclass(frozen=True)
class FaissSearcher(ApproximateSearcher, Index):
    index: Any
    exact: ExactSearcher
    search: str | None
    items: Ints  # the pool position of each of the index's entries

    @classmethod
    def check(cls, settings: Settings, dimensions: int) -> None:
        with _explained(settings.index):
            _tuned(_empty(settings, dimensions), settings.search)

    @classmethod
    def build(cls, exact: ExactSearcher, settings: Settings, folder: Path) -> float:
        """FAISS seeds its own training, and the pool's order follows from its content, so a build repeats."""
        pool = exact.pool
        with _explained(settings.index), AS_MATRICES, within_the_quota():
            index = _empty(settings, pool.dimensions)
            if not index.is_trained:
                sample = np.sort(seeded(0, "training").permutation(len(pool))[:_TRAINING_ITEMS])
                index.train(prepared(pool[sample], exact.metric))
            _fill(index, exact, np.arange(len(pool)))
        with (folder / _INDEX_FILE).open("wb") as sink:
            faiss.write_index(index, faiss.PyCallbackIOWriter(sink.write))
        return cls(_tuned(index, settings.search), exact, settings.search, np.arange(len(pool))).recall(exact)

    @classmethod
    def open(cls, exact: ExactSearcher, settings: Settings, folder: Path) -> Searcher:
        index = _tuned(faiss.read_index(str(folder / _INDEX_FILE)), settings.search)
        return cls(index, exact, settings.search, np.arange(len(exact.pool)))

    @property
    def metric(self) -> str:
        return self.exact.metric

    def found(self, queries: Floats, k: int) -> Neighbours:
        check_dimensions(queries.shape[1], self.index.d)
        with AS_MATRICES, within_the_quota():
            values, found = self.index.search(prepared(queries, self.metric), k)
        return Neighbours(
            np.where(found == MISSING, MISSING, self.items[found]), -values if self.metric == "euclidean" else values
        )

    def nearest_by_fraction(
        self, queries: Floats, k: int, excluded: ExcludedItems | None, hashes: Ints, seed: int, memory: Path
    ) -> dict[int, Neighbours]:
        parts = fractions.nested(fractions.shell_of(hashes, seed))
        return {len(items): self._of_only(items).nearest(queries, k, excluded) for items in parts if len(items)}

    def _of_only(self, items: Ints) -> "FaissSearcher":
        """An index trained like this one that holds only these items."""
        if len(items) == len(self.items):
            return self
        smaller = faiss.deserialize_index(faiss.serialize_index(self.index))
        smaller.reset()
        _fill(smaller, self.exact, items)
        return replace(self, index=_tuned(smaller, self.search), items=items)


@dataclass(frozen=True)
class StoreSearcher(ApproximateSearcher):
    """A vector store's own search, which gives scores in the metric's units and the items' positions."""

    search: Callable[[Floats, int], tuple[Floats, Ints]]
    metric: str
    dimensions: int

    def found(self, queries: Floats, k: int) -> Neighbours:
        check_dimensions(queries.shape[1], self.dimensions)
        scores, ids = self.search(queries, k)
        return Neighbours(ids, -np.square(scores) if self.metric == "euclidean" else scores)

    def nearest_by_fraction(
        self, queries: Floats, k: int, excluded: ExcludedItems | None, hashes: Ints, seed: int, memory: Path
    ) -> dict[int, Neighbours]:
        """A store cannot search a fraction of itself."""
        return {len(hashes): self.nearest(queries, k, excluded)}


def _empty(settings: Settings, dimensions: int) -> Any:
    metric = faiss_metric(str(settings.metric))
    index = faiss.index_factory(dimensions, without_ids(settings.index), metric)
    if index.metric_type != metric:
        raise RuntimeError(f"it does not offer the {settings.metric} metric")
    return index


def _tuned(index: Any, search: str | None) -> Any:
    if search:
        faiss.ParameterSpace().set_index_parameters(index, search)
    return index


def _fill(index: Any, exact: ExactSearcher, items: Ints) -> None:
    with on_one_thread(), AS_MATRICES:  # a graph built by several threads depends on their timing
        for start in range(0, len(items), _ADDED_AT_ONCE):
            index.add(prepared(exact.pool[items[start : start + _ADDED_AT_ONCE]], exact.metric))


@contextmanager
def _explained(factory: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^Error in .*? at \S+:\d+: (Error: '.*?' failed: )?", "", str(error))
        raise InputError(
            f"The index '{factory}' cannot be built: {cause}. Mend the pool's `index` or `search`, or use \"Flat\"."
        ) from None
