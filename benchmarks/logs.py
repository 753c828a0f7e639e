"""Simulated logs whose true error rates are known, and a user who labels them in batches."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from gatecal.stats.queue import RIGHT, UNLABELLED, WRONG, Queue

ROWS = 50_000
TARGET = 0.05


class Log(NamedTuple):
    """A share `high` scores N(d, 1), and is right but for `noise`. The others are wrong, and score N(0, 1) or if
    `hard` N(d / 2, 1)."""

    high: float
    d: float
    noise: float
    hard: float = 0

    def draw(self, seed, rows=ROWS):
        """The scores, and whether accepting each row is right."""
        random = np.random.default_rng(seed)
        is_high = random.random(rows) < self.high
        scores = random.normal(size=rows) + np.where(is_high, self.d, self.d / 2 * (random.random(rows) < self.hard))
        return scores, is_high & (random.random(rows) > self.noise)

    def truth(self, cut):
        """The coverage and the error rate of a cut."""
        high = self.high * norm.sf(cut - self.d)
        others = (1 - self.high) * (self.hard * norm.sf(cut - self.d / 2) + (1 - self.hard) * norm.sf(cut))
        return high + others, (high * self.noise + others) / (high + others)

    def share_of_best(self, cut):
        coverage, error = self.truth(np.linspace(-2, 7, 4000))
        return 0 if cut is None else self.truth(cut)[0] / (coverage[error <= TARGET].max(initial=0) or np.nan)

    def misses(self, cut):
        return cut is not None and self.truth(cut)[1] > TARGET


LOGS = {
    "router": Log(0.7, 2.5, 0.003),
    "cache": Log(0.3, 2.0, 0.002),
    "deduplication": Log(0.1, 3.2, 0.002, 0.02),
    "rare duplicates": Log(0.02, 4.0, 0.002, 0.005),
    "no valid cut": Log(0.7, 4.0, 0.0505),
}


def queue_cuts(scores, right, labels, batch=50):
    """The cut that is served after each batch."""
    known = np.full(len(scores), UNLABELLED)
    cuts = []
    while True:
        queue = Queue(scores, known.copy(), len(scores) // 10, len(scores) - len(scores) // 10, TARGET, 0.95)
        cuts.append(queue.progress.cut)
        if not len(rows := queue.offer(min(batch, labels - (known != UNLABELLED).sum()))):
            return cuts
        known[rows] = np.where(right[rows], RIGHT, WRONG)
