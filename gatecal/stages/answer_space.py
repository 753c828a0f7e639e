"""A whitening, centres and a probe that are fitted on a pool's own answers, at no cost in labels."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.base.digests import Json
from gatecal.scoring.pool_signals import SPACE_FILE, AnswerSpace
from gatecal.search.vectors import Vectors
from gatecal.stages.inputs import GateInputs
from gatecal.stages.pools import open_pool
from gatecal.stats.similarity import unit

_MOST_ITEMS = 30_000
_ITEMS_AT_ONCE = 8192
_LEAST_SPARE_ITEMS = 10  # beyond one for each answer
_SHRINKAGE = 0.3
_MOST_PROBED_ANSWERS = 1000
_PROBE_C = 30
_PROBE_STEPS = 30


def fit_answer_space(gate: GateInputs, folder: Path) -> Json:
    pool, _ = open_pool(gate, indexed=False)
    space = (
        fit(pool.vectors, pool.items["answer"].take(np.arange(len(pool.items))).astype(str))
        if "answer" in pool.items
        else None
    )
    if space is None:
        return {"answers": 0, "probe": False}
    arrays: Json = {name: np.float32(values) for name, values in space._asdict().items() if name != "names"}
    np.savez(folder / SPACE_FILE, names=space.names, **arrays)
    return {"answers": len(space.names), "probe": bool(len(space.probe))}


def fit(vectors: Vectors, names: Any) -> AnswerSpace | None:
    """Return the answers' space, or None where too few items share an answer to learn anything from."""
    items = np.flatnonzero(names != "")
    known, answers, counts = np.unique(names[items], return_inverse=True, return_counts=True)
    if len(known) < 2 or len(items) - len(known) < _LEAST_SPARE_ITEMS:
        return None
    means = _sums(vectors, items, answers, len(known)) / counts[:, None]
    sample = np.sort(seeded(0, "answers").permutation(np.flatnonzero(counts[answers] > 1))[:_MOST_ITEMS])
    seen = np.nan_to_num(unit(vectors[items[sample]]))
    spread = seen - means[answers[sample]]
    variances, axes = np.linalg.eigh(spread.T @ spread / len(spread))
    # Turning back to the model's own axes makes the result independent of the signs that eigh picks.
    whitening = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-12) @ axes.T
    space = AnswerSpace(known, seen.mean(axis=0), whitening, means, np.empty(0), np.empty(0))
    whitened = np.nan_to_num(space.whitened(seen))
    centres = np.nan_to_num(unit((means - space.mean) @ whitening))
    closeness = np.vecdot(whitened, centres[answers[sample]])
    seen_of = np.bincount(answers[sample], minlength=len(known))
    tightness = (np.bincount(answers[sample], closeness, len(known)) + closeness.mean()) / (seen_of + 1)
    if len(known) > _MOST_PROBED_ANSWERS:
        return space._replace(centres=centres, tightness=tightness)
    unseen = np.flatnonzero(seen_of == 0)
    probe = _probe(np.vstack([whitened, centres[unseen]]), np.concatenate([answers[sample], unseen]))
    return space._replace(centres=centres, tightness=tightness, probe=probe)


def _sums(vectors: Vectors, items: Ints, answers: Ints, count: int) -> Floats:
    sums = np.zeros((count, vectors.dimensions))
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        part = slice(start, start + _ITEMS_AT_ONCE)
        np.add.at(sums, answers[part], np.nan_to_num(unit(vectors[items[part]])))
    return sums


def _probe(vectors: Floats, answers: Ints) -> Floats:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # it is stopped early on purpose, and may have many classes
        model = LogisticRegression(C=_PROBE_C, max_iter=_PROBE_STEPS).fit(vectors.astype(np.float32), answers)
    weights = np.vstack([model.coef_.T, model.intercept_])
    return weights if weights.shape[1] > 1 else np.hstack([-weights, weights]) / 2  # two answers get one column
