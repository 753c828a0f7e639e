"""The attention temperature at which a pool describes itself most briefly. It needs no labelled query."""

from pathlib import Path

import numpy as np

from gatecal.base.arrays import seeded
from gatecal.base.digests import Json
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.stages.inputs import GateInputs
from gatecal.stages.pools import open_pool
from gatecal.stats import attention

_COMPARISONS = 120_000_000
_LEAST_SAMPLE = 256
_NEIGHBOUR_PAIRS = 120_000_000  # which limits the sample only where k is above 100
_ITEMS_AT_ONCE = 512
_BETA_OF_ONE_ITEM = 20.0  # with one neighbour, every temperature gives it all the weight


def derive_temperature(gate: GateInputs, _folder: Path) -> Json:
    pool, searcher = open_pool(gate, indexed=False)  # by cosine, whatever the gate's metric
    vectors = pool.vectors
    answers = pool.answers
    size = len(vectors)
    if (k := min(gate.settings.k, size - 1)) < 2:
        return {"beta": _BETA_OF_ONE_ITEM, "description_length": None, "items": 0, "at_edge": False}
    readable = np.arange(size) if answers is None else np.flatnonzero(answers >= 0)
    count = max(min(_COMPARISONS // size, _NEIGHBOUR_PAIRS // k**2), _LEAST_SAMPLE)
    sample = np.sort(seeded(0, "temperature").permutation(readable)[:count])
    step = min(_ITEMS_AT_ONCE, 10_240 // k)
    near = searcher.nearest(vectors[sample], k, ExcludedItems(sample, np.arange(size)))
    lengths = np.zeros(len(attention.BETA_GRID))
    has_neighbours = np.flatnonzero(near.ids[:, -1] != MISSING)  # a zero vector has none
    sample = sample[has_neighbours]
    near = near.take(has_neighbours)
    for start in range(0, len(sample), step):
        part = slice(start, start + step)
        ids, similarities = near.take(part)
        if answers is None:
            lengths += attention.residual_lengths(similarities, vectors[ids])
        else:
            lengths += attention.answer_lengths(similarities, answers[ids] == answers[sample[part], None])
    best = int(lengths.round(6).argmin())
    return {
        "beta": float(attention.BETA_GRID[best]),
        "description_length": round(float(lengths[best]), 3),
        "items": len(sample),
        "at_edge": best in (0, len(lengths) - 1),
    }
