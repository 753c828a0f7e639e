"""A pool's FAISS index, and reading queries against it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json
from gatecal.base.parallel import thread_map
from gatecal.base.versions import versioned
from gatecal.encoders.model import EmbeddingModel
from gatecal.errors import Check, InputError
from gatecal.record.settings import Settings
from gatecal.search import approximate, fractions
from gatecal.search.exact import ExactSearch
from gatecal.search.neighbours import ExcludedItems, Neighbours
from gatecal.search.vectors import Vectors
from gatecal.stages.embeddings import build_embeddings, open_embeddings
from gatecal.stages.engine import Engine
from gatecal.stages.snapshots import load_rows
from gatecal.stats import attention
from gatecal.stats.names import USES_VECTORS
from gatecal.stats.similarity import in_metric_units
from gatecal.store.artifacts import Artifact

_INDEX_FILE = "index.faiss"
_LEAST_RECALL = 0.9
_QUERIES_AT_ONCE = 512


def check_dimensions(queries: int | None, items: int | None) -> None:
    if queries != items:
        raise InputError(
            f"The queries' vectors have dimension {queries} and the pool's {items}. Use one model for both."
        )


class PoolIndex:
    """A pool as one gate's settings search it."""

    def __init__(self, engine: Engine, pool: Artifact, space: EmbeddingModel, settings: Settings) -> None:
        self.engine, self.pool, self.space, self.settings = engine, pool, space, settings
        self.metric, self.is_exact = settings.metric or "cosine", settings.index == "Flat"
        self.embeddings = build_embeddings(engine, pool, space, documents=True)

    @cached_property
    def artifact(self) -> Artifact:
        def make(folder: Path) -> Json:
            meta = {"items": self.pool.meta["rows"], "index": self.settings.index, "metric": self.metric}
            if self.is_exact:  # a flat index is its vectors, so no second copy is stored
                return {**meta, "recall": None}
            index = approximate.build(self.vectors, self.settings.index, self.metric)
            with (folder / _INDEX_FILE).open("wb") as sink:
                faiss.write_index(index, faiss.PyCallbackIOWriter(sink.write))
            return {
                **meta,
                "recall": approximate.recall(approximate.tune(index, self.settings.search), self.vectors, self.metric),
            }

        params = versioned("index", self.settings.only({"index", "search", "metric"}))
        return self.engine.store.derive("indexes", {"pool_embeddings": self.embeddings}, params, make)

    @cached_property
    def vectors(self) -> Vectors:
        return open_embeddings(self.engine, self.pool, self.space, documents=True).sides[0]

    @cached_property
    def items(self) -> Any:
        return load_rows(self.pool, "hash", "text", "vector", "id", "answer")

    @cached_property
    def answers(self) -> Ints | None:
        """A number for each item's answer. An item without one shares it with no other."""
        if "answer" not in self.items:
            return None
        blank = (self.items["answer"] == "").to_numpy()
        return np.where(blank, -1 - np.arange(len(blank)), pd.factorize(self.items["answer"])[0])

    def exact(self, queries: Floats, metric: str, excluded: ExcludedItems | None = None) -> ExactSearch:
        check_dimensions(queries.shape[1], self.vectors.dimensions)
        cluster = self.engine.cluster
        return ExactSearch(self.vectors, queries, metric, excluded, cluster.map if cluster else thread_map)

    def nearest(self, queries: Floats) -> Neighbours:
        search = self.exact(queries, self.metric)
        if self.is_exact:
            return search.nearest(self.settings.k)
        return approximate.nearest(self._index, np.arange(len(self.vectors)), queries, self.settings.k, self.metric)

    def nearest_by_fraction(
        self, queries: Floats, excluded: ExcludedItems | None, memory: Path
    ) -> dict[int, Neighbours]:
        """The neighbours in seeded fractions of the pool, by their size; the last is the whole pool."""
        hashes, k, search = self.items["hash"].to_numpy(), self.settings.k, self.exact(queries, self.metric, excluded)
        shell = fractions.shell_of(hashes, self.settings.seed)
        parts = [np.flatnonzero(shell <= level) for level in range(len(fractions.FRACTIONS))]
        if self.is_exact:
            found = fractions.search_fractions(search, k, hashes, shell, memory)
            return {len(items): near for items, near in zip(parts, found, strict=True) if len(items)}
        return {
            len(items): approximate.nearest(self._index_of(items), items, queries, k, self.metric, excluded)
            for items in parts
            if len(items)
        }

    def statistic(self, name: str, queries: Floats, near: Neighbours, beta: float) -> Floats:
        values = []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            ids, closeness = near.take(part)
            answers = None if self.answers is None else self.answers[ids]
            vectors = self.vectors[ids] if name in USES_VECTORS else None
            values.append(
                attention.statistic(name, attention.Neighbourhood(closeness, answers, queries[part], vectors), beta)
            )
        return in_metric_units(np.concatenate(values), self.metric)

    @cached_property
    def _index(self) -> Any:
        return approximate.tune(faiss.read_index(str(self.artifact.folder / _INDEX_FILE)), self.settings.search)

    def _index_of(self, items: Ints) -> Any:
        if len(items) == len(self.vectors):
            return self._index
        return approximate.tune(
            approximate.part_of(self._index, self.vectors, items, self.metric), self.settings.search
        )


def recall_check(index: Artifact) -> Check:
    recall = index.meta["recall"]
    message = f"{index.meta['index']} finds {recall:.1%} of the 10 exact nearest neighbours."
    advice = " The cuts hold for this index, but a wider `search` would answer more."
    return Check("recall", recall >= _LEAST_RECALL, message + (advice if recall < _LEAST_RECALL else ""))
