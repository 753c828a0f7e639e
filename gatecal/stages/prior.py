"""The prior is a score that is trained on a pool's own answers, at no cost in labels.

A fifth of the items are held out as queries, and a fifth of the answers as ones that the pool does not have.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints, Mask, seeded
from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.kinds.registry import KINDS
from gatecal.record.settings import LEARNED, PER_QUERY
from gatecal.scoring.adjusting import fitted_anew
from gatecal.scoring.learned import LearnedScore
from gatecal.scoring.pool import Pool, number_answers
from gatecal.scoring.prior import RATES
from gatecal.scoring.scorer import Scorer
from gatecal.scoring.statistics import STATISTICS
from gatecal.search.exact import ExactSearcher
from gatecal.search.vectors import Vectors
from gatecal.stages import answer_space
from gatecal.stages.inputs import GateInputs
from gatecal.stages.pools import open_pool
from gatecal.stages.scores import MODEL_FILE

_HELD_OUT = 0.2
_MOST_ITEMS = 30_000
_MOST_QUERIES = 3000
_ENOUGH_QUERIES = 1500
_MOST_ROUNDS = 5
_LEAST_OF_EACH_OUTCOME = 25
_RIDGE = 3.0


def train_the_prior(gate: GateInputs, folder: Path) -> Json:
    rounds = list(_rounds(gate))
    rows = pd.concat(rounds, join="inner").dropna() if rounds else pd.DataFrame({"right": []}, dtype=bool)
    right = rows["right"].to_numpy()
    if min(right.sum(), (~right).sum()) < _LEAST_OF_EACH_OUTCOME:
        return {"rows": 0}
    signals = {name.removeprefix(SIGNAL): rows[name].to_numpy() for name in rows if name.startswith(SIGNAL)}
    model = fitted_anew(signals, signals, right, dict.fromkeys(signals, _RIDGE))
    (folder / MODEL_FILE).write_text(json.dumps(model.to_json()))
    nearest_is_right = rows["nearest_is_right"].to_numpy()
    coverages = {name: _coverages(signals[name], nearest_is_right) for name in signals if name in STATISTICS}
    coverages[LEARNED] = _coverages(LearnedScore(model).score(signals), right)
    return {"rows": len(rows), "coverages": coverages}


def _rounds(gate: GateInputs) -> Iterator[pd.DataFrame]:
    """A small pool is split several times, each time with other items and answers."""
    pool, _ = open_pool(gate, indexed=False)
    if pool.answers is None:
        return
    items = np.sort(seeded(0, "lesson").permutation(np.flatnonzero(pool.answers >= 0))[:_MOST_ITEMS])
    names = pool.items["answer"].take(items).astype(str)
    answers = number_answers(names)
    item_fold = seeded(0, "lesson items").permutation(len(items)) % _MOST_ROUNDS
    answer_fold = (seeded(0, "lesson answers").permutation(answers.max(initial=0) + 1) % _MOST_ROUNDS)[answers]
    vectors = pool.vectors[items]
    for fold in range(min(_MOST_ROUNDS, int(_ENOUGH_QUERIES / (_HELD_OUT * len(items) + 1)) + 1)):
        queries = np.flatnonzero(item_fold == fold)[:_MOST_QUERIES]
        kept = np.flatnonzero((item_fold != fold) & (answer_fold != fold))
        if len(queries) and len(kept) > 1:
            yield _asked(gate, vectors, names, queries, kept)


def _asked(gate: GateInputs, vectors: Floats, names: Any, queries: Ints, kept: Ints) -> pd.DataFrame:
    settings = gate.settings
    rest = Vectors(vectors, kept)
    space = None if settings.in_pool == "mask" else answer_space.fit(rest, names[kept])
    pool = Pool(rest, {"answer": names[kept]}, number_answers(names[kept]), space)
    near = ExactSearcher(rest, "cosine").nearest(vectors[queries], settings.k)
    beta = gate.artifact("temperature").meta["beta"] if settings.beta == "auto" else settings.beta
    scorer = Scorer(KINDS[settings.kind], "cosine", STATISTICS[LEARNED], None if beta == PER_QUERY else float(beta))
    signals, served = scorer.compare([vectors[queries]], (pool, near))
    right = {"right": served, "nearest_is_right": near.ids[:, 0]}
    return pd.DataFrame(signals | {name: names[kept][ids] == names[queries] for name, ids in right.items()})


def _coverages(scores: Floats, right: Mask) -> list[float]:
    """Return the most that a cut accepts at each of RATES."""
    errors = np.cumsum(~right[np.argsort(-scores, kind="stable")]) / np.arange(1, len(right) + 1)
    return [round(float(np.flatnonzero(errors <= rate).max(initial=-1) + 1) / len(right), 4) for rate in RATES]
