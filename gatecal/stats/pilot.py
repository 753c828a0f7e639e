"""Which of the pilot sample's rows to label, so as to find the range of a score about which nothing is known."""

import math

import numpy as np

from gatecal.base.arrays import Floats, Ints

_FIRST_RANK = 10


def stretches(scores: Floats, rate: float) -> list[Ints]:
    """Split the acceptable rows into the few best ones, and then stretches of ranks that grow geometrically."""
    ranked = best_first(scores)
    count = round(np.interp(math.log(rate), np.log([0.01, 0.05]), [150, 60]))
    starts = np.geomspace(min(_FIRST_RANK, len(ranked) // 10 + 1), max(len(ranked), 1), count).round().astype(int)
    return np.split(ranked, np.unique(starts) - 1)


def evenly_spread(scores: Floats, count: int) -> Ints:
    """Pick half at even ranks, and half at ranks that grow geometrically, since the right rows may be few."""
    ranked = best_first(scores)
    if not len(ranked):
        return ranked
    ranks = np.append(
        np.linspace(0, len(ranked) - 1, count // 2 + 2)[1:-1], np.geomspace(1, len(ranked), count // 2) - 1
    )
    return np.asarray(ranked[np.unique(ranks.round().astype(int))])


def best_first(scores: Floats) -> Ints:
    order = np.argsort(-scores, kind="stable")
    return np.asarray(order[np.isfinite(scores[order])])
