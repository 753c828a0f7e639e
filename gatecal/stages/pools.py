"""A stored pool: building its index, and opening it to be searched."""

from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.parallel import thread_map
from gatecal.errors import Check
from gatecal.scoring.pool import Pool
from gatecal.scoring.pool_signals import SPACE_FILE, AnswerSpace
from gatecal.search.base import Searcher
from gatecal.search.exact import ExactSearcher
from gatecal.search.searchers import searcher_for
from gatecal.stages.embeddings import open_embeddings
from gatecal.stages.graph import STAGES
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import load_rows
from gatecal.store.artifacts import Artifact

_LEAST_RECALL = 0.9


def build_index(gate: GateInputs, folder: Path) -> Json:
    settings, exact = gate.settings, _exact(gate)
    recall = searcher_for(settings.index).build(exact, settings, folder)
    return {"items": len(exact.pool), "index": settings.index, "metric": exact.metric, "recall": recall}


def open_pool(gate: GateInputs, indexed: bool = True) -> tuple[Pool, Searcher]:
    """The pool as the gate's index searches it; or, if not `indexed`, searched exactly."""
    items, exact, answers = (
        load_rows(gate.artifact("pool"), "hash", "text", "vector", "id", "answer"),
        _exact(gate),
        None,
    )
    if "answer" in items:  # as `number_answers`, at the speed that a large pool needs
        answers = np.where(items["answer"] == "", -1 - np.arange(len(items)), pd.factorize(items["answer"])[0])
    kind = searcher_for(gate.settings.index)
    searcher = kind.open(exact, gate.settings, gate.artifact("index").folder) if indexed else exact
    learns = indexed and STAGES["answer_space"].applies(gate)
    space = AnswerSpace.load(gate.artifact("answer_space").folder / SPACE_FILE) if learns else None
    return Pool(exact.pool, items, answers, space), searcher


def recall_check(index: Artifact) -> Check:
    recall = index.meta["recall"]
    message = f"{index.meta['index']} finds {recall:.1%} of the 10 exact nearest neighbours."
    advice = " The cuts hold for this index, but a wider `search` would answer more."
    return Check("recall", recall >= _LEAST_RECALL, message + (advice if recall < _LEAST_RECALL else ""))


def _exact(gate: GateInputs) -> ExactSearcher:
    (vectors,), _ = open_embeddings(gate, of_pool=True)
    engine = gate.engine  # a cluster is connected to only when there is something to search
    return ExactSearcher(
        vectors,
        gate.settings.metric or "cosine",
        lambda *work: (engine.cluster.map if engine.cluster else thread_map)(*work),
    )
