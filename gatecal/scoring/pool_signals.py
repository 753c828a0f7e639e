"""What a query's nearest items say about it, and which of them has the answer to serve."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.scoring.learned import Signals, only_where
from gatecal.stats import attention
from gatecal.stats.attention import Neighbourhood
from gatecal.stats.similarity import unit

SPACE_FILE = "answer_space.npz"
_MATRICES = ("whitening", "probe")
_FEW_ROWS = 64
_SHARPNESS = 20.0  # This inverse temperature turns whitened cosines into votes.


class AnswerSpace(NamedTuple):
    """What a pool's own answers show. Items of one answer lie close together after `whitened`."""

    names: Any  # These are the answers, sorted.
    mean: Floats
    whitening: Floats
    centres: Floats
    tightness: Floats  # the mean cosine of each answer's items to their centre
    probe: Floats  # a logistic regression over the answers, the last row being its intercepts; or empty

    @classmethod
    def load(cls, path: Path | None) -> "AnswerSpace | None":
        if path is None or not path.exists():
            return None
        with np.load(path) as arrays:
            return cls(
                arrays["names"],
                *(arrays[name].astype(np.float64, order="F" if name in _MATRICES else "C") for name in cls._fields[1:]),
            )

    def whitened(self, vectors: Floats) -> Floats:
        flat = (unit(vectors) - self.mean).reshape(-1, len(self.mean))
        return unit(_product(flat, self.whitening)).reshape(vectors.shape)


def _product(rows: Floats, matrix: Floats) -> Floats:
    """For one query, BLAS would wake its threads, which then spin on the cores that the model needs next."""
    return np.asarray(np.vecdot(rows[:, None, :], matrix.T) if len(rows) <= _FEW_ROWS else rows @ matrix)


def neighbour_signals(near: Neighbourhood, beta: attention.Beta) -> Signals:
    s = near.similarities
    found = np.isfinite(near.similarities)
    return {
        "top1": s[:, 0],
        "first_contact": attention.first_contact(near, beta),
        "entropy": attention.entropy(near, beta),
        "ratio": attention.ratio(near, beta),
        **({} if near.answers is None else {"support": attention.support(near, beta)}),
        "neighbours_mean": np.where(found, s, 0).sum(axis=1) / found.sum(axis=1),
    }


def answer_signals(
    near: Neighbourhood, names: Any, space: AnswerSpace, whitened: Floats | None
) -> tuple[Signals, Ints]:
    """The neighbours, the centres and the probe vote on the answer. Return the signals and the winner's rank.

    `whitened` has the neighbours' vectors in the space, if the pool keeps them.
    """
    assert near.queries is not None
    assert near.vectors is not None
    known = space.names
    rows = np.arange(len(near.queries))
    answers = known.searchsorted(names).clip(max=len(known) - 1)
    valid = (known[answers] == names) & np.isfinite(near.similarities)
    alone = np.where(valid, answers, -1 - np.arange(names.shape[1]))  # an item with no answer shares it with no other
    queries = space.whitened(near.queries)
    same = alone[:, :, None] == alone[:, None, :]

    def among_valid(values: Floats) -> Floats:
        return np.where(valid, values, -1.0)

    whitened = space.whitened(near.vectors) if whitened is None else whitened
    items = among_valid(np.vecdot(whitened, queries[:, None, :]))
    cosines = {
        "item": np.where(same, items[:, None, :], -1.0).max(axis=2),
        "centre": among_valid(np.vecdot(space.centres[answers], queries[:, None, :])),
    }
    votes = {
        "item": np.vecdot(same, attention.weights(items, _SHARPNESS)[:, None, :]),
        "centre": attention.weights(cosines["centre"] - np.log(same.sum(axis=2)) / _SHARPNESS, _SHARPNESS)
        * same.sum(axis=2),
    }
    if len(space.probe):
        probabilities = attention.weights(_product(queries, space.probe[:-1]) + space.probe[-1], 1.0)
        votes["probe"] = np.take_along_axis(probabilities, answers, axis=1)
    total = among_valid(np.mean(list(votes.values()), axis=0))
    served = (same[rows, total.argmax(axis=1)]).argmax(axis=1)  # the nearest item that has the answer
    is_rival = valid & ~same[rows, served]
    signals = {"served_cosine": near.similarities[rows, served], "serves_nearest": (served == 0).astype(float)}
    for name, values in cosines.items():
        rival = np.where(is_rival, values, 0.0).max(axis=1)
        signals |= {f"{name}_whitened": values[rows, served], f"{name}_margin": values[rows, served] - rival}
    for name, values in votes.items():
        signals[f"{name}_vote"] = share = values[rows, served]
        signals[f"{name}_odds"] = np.log((share + 1e-3) / (1 - share + 1e-3))
    signals["answer_tightness"] = space.tightness[answers[rows, served]]
    signals["answer_share"] = same[rows, served].mean(axis=1)
    return only_where(valid.any(axis=1), signals), served
