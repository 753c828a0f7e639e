"""The attention temperature at which a pool describes itself most briefly. It needs no labelled query."""

from pathlib import Path

import numpy as np

from gatecal.base.arrays import seeded
from gatecal.base.digests import Json
from gatecal.base.versions import versioned
from gatecal.search.neighbours import ExcludedItems
from gatecal.stages.index import PoolIndex
from gatecal.stats import attention
from gatecal.store.artifacts import Artifact

_COMPARISONS, _LEAST_SAMPLE = 120_000_000, 256
_ITEMS_AT_ONCE = 512
_BETA_OF_ONE_ITEM = 20.0  # with one neighbour, every temperature gives it all the weight


def build_temperature(index: PoolIndex) -> Artifact:
    def make(_folder: Path) -> Json:
        size = len(index.vectors)
        k = min(index.settings.k, size - 1)
        if k < 2:
            return {"beta": _BETA_OF_ONE_ITEM, "description_length": None, "items": 0, "at_edge": False}
        answers = index.answers
        readable = np.arange(size) if answers is None else np.flatnonzero(answers >= 0)
        sample = np.sort(seeded(0, "temperature").permutation(readable)[: max(_COMPARISONS // size, _LEAST_SAMPLE)])
        near = index.exact(index.vectors[sample], "cosine", ExcludedItems(sample, np.arange(size))).nearest(k)
        lengths = np.zeros(len(attention.BETA_GRID))
        for start in range(0, len(sample), _ITEMS_AT_ONCE):
            part = slice(start, start + _ITEMS_AT_ONCE)
            ids, similarities = near.take(part)
            if answers is None:
                lengths += attention.residual_lengths(similarities, index.vectors[ids])
            else:
                lengths += attention.answer_lengths(similarities, answers[ids] == answers[sample[part], None])
        best = int(lengths.round(6).argmin())
        return {
            "beta": float(attention.BETA_GRID[best]),
            "description_length": round(float(lengths[best]), 3),
            "items": len(sample),
            "at_edge": best in (0, len(lengths) - 1),
        }

    return index.engine.store.derive(
        "temperatures", {"pool_embeddings": index.embeddings}, versioned("temperature", {"k": index.settings.k}), make
    )
