"""A stored pool: building its index, and opening it to be searched."""

from pathlib import Path

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import Json
from gatecal.base.parallel import thread_map
from gatecal.errors import Check
from gatecal.record.settings import STORE
from gatecal.scoring.decider import Search
from gatecal.scoring.pool import Pool
from gatecal.scoring.pool_signals import SPACE_FILE, AnswerSpace
from gatecal.search.approximate import StoreSearcher
from gatecal.search.base import Searcher
from gatecal.search.exact import ExactSearcher
from gatecal.search.neighbours import MISSING
from gatecal.search.searchers import index_for
from gatecal.stages.embeddings import pool_vectors
from gatecal.stages.graph import STAGES
from gatecal.stages.inputs import GateInputs
from gatecal.stages.segments import text_codes
from gatecal.store.artifacts import Artifact

_LEAST_RECALL = 0.9


def build_index(gate: GateInputs, folder: Path) -> Json:
    settings = gate.settings
    exact = _exact(gate)
    if gate.asks_the_store:
        recall: float | None = _asking_store(gate).recall(exact)
    else:
        recall = 1.0 if settings.index == STORE else index_for(settings.index).build(exact, settings, folder)
    return {"items": len(exact.pool), "index": settings.index, "metric": exact.metric, "recall": recall}


def open_pool(gate: GateInputs, indexed: bool = True) -> tuple[Pool, Searcher]:
    """Return the pool and a searcher, which uses the gate's index if `indexed` and is otherwise exact."""
    items = gate.engine.items(gate.artifact("pool"))
    exact = _exact(gate)
    answers = None
    if "answer" in items:  # as `number_answers`, at the speed that a large pool needs
        codes = items["answer"].codes()
        answers = np.where(codes < 0, -1 - np.arange(len(items)), codes)
    searcher: Searcher = exact
    if indexed and gate.asks_the_store:
        searcher = _asking_store(gate)
    elif indexed and gate.settings.index != STORE:
        searcher = index_for(gate.settings.index).open(exact, gate.settings, gate.artifact("index").folder)
    learns = indexed and STAGES["answer_space"].applies(gate)
    space = AnswerSpace.load(gate.artifact("answer_space").folder / SPACE_FILE) if learns else None
    return Pool(exact.pool, items, answers, space), searcher


def searching(gate: GateInputs) -> Search:
    pool, searcher = open_pool(gate)
    return lambda queries, k: (pool, searcher.nearest(queries, k))


def _asking_store(gate: GateInputs) -> StoreSearcher:
    index = gate.store_index
    codes = gate.engine.items(gate.artifact("pool"))["id"].codes()
    order = np.argsort(codes)

    def search(queries: Floats, k: int) -> tuple[Floats, Ints]:
        """A row that is newer than the snapshot is passed over."""
        scores = np.zeros((len(queries), k))
        found = np.full((len(queries), k), MISSING)
        for row, hits in enumerate(index.search(queries, k, ["id"])):
            scores[row, : len(hits)] = [hit["score"] for hit in hits]
            found[row, : len(hits)] = text_codes([hit["id"] for hit in hits])
        positions = order[codes.searchsorted(found, sorter=order).clip(max=len(codes) - 1)]
        return scores, np.where((codes[positions] == found) & np.isfinite(scores), positions, MISSING)

    return StoreSearcher(search, str(gate.settings.metric), index.dimensions)


def recall_check(index: Artifact) -> Check:
    recall = index.meta["recall"]
    message = f"{index.meta['index']} finds {recall:.1%} of the 10 exact nearest neighbours."
    advice = " The cuts hold for this index, but a wider `search` would answer more."
    return Check("recall", recall >= _LEAST_RECALL, message + (advice if recall < _LEAST_RECALL else ""))


def _exact(gate: GateInputs) -> ExactSearcher:
    vectors = pool_vectors(gate)
    engine = gate.engine  # a cluster is connected to only when there is something to search
    return ExactSearcher(
        vectors,
        gate.settings.metric or "cosine",
        lambda *work: (engine.cluster.map if engine.cluster else thread_map)(*work),
    )
