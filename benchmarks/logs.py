"""Simulated logs whose true error rates are known, and a user who labels them in batches."""

from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

from gatecal.calibration.outlook import Outlook
from gatecal.calibration.sequential import SequentialTest
from gatecal.labels.populations.intake import pilot_size_for
from gatecal.labels.queues import FIRST_PART, PILOT, uses_at
from gatecal.record.settings import Settings, Target
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.labelled import RIGHT, UNLABELLED, WRONG

ROWS = 50_000
TARGET = 0.05
SETTINGS = Settings(kind="scores", sampling="queue", target=Target(far=None, error=TARGET))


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
    rows = ScoredRows(pd.DataFrame({"score": scores, "queue_id": range(len(scores))}), {"statistics": [None]})
    tests = labelling(rows, right, SETTINGS, labels, batch)
    return [test.policy.cuts.t_high if test.coverage else None for _, test in tests]


def labelling(scored, right, settings, labels, batch=50):
    """Yields the labels given so far and the queue's test, before each batch and at the end. The rows are in order."""
    pilot_size = pilot_size_for(len(right))
    rows = scored.rows.reset_index(drop=True).assign(**uses_at(pd.Series(places(len(right), pilot_size))))
    texts = rows["queue_id"].factorize()[0]
    known = np.full(len(right), UNLABELLED)
    certifies = np.zeros(len(right), dtype=bool)
    given = 0
    while True:
        meta = {**scored.meta, "training_is_done": certifies.any(), "epoch": None}
        now = rows.assign(label_state=known.copy(), trains=(np.arange(len(right)) < pilot_size) & ~certifies)
        yield given, (test := SequentialTest(replace(scored, rows=now, meta=meta), settings))
        count = min(batch - given % batch, labels - given)
        asked = list(islice(unique_everseen(texts[row] for row in test.offers()), count))
        if not asked:
            return
        is_asked = np.isin(texts, asked)
        known[is_asked] = np.where(right[is_asked], RIGHT, WRONG)
        certifies[is_asked] = not test.is_training
        given += len(asked)


def advice_given(tests):
    """Yields the target that is named after each batch at which one is."""
    advice = None
    for test in tests:
        outlook = Outlook(test, advice)
        if outlook.advice:
            advice = outlook.advice
            yield advice.target


def unique_everseen(values):
    seen = set()
    return (value for value in values if value not in seen and not seen.add(value))


@cache
def places(rows, pilot_size):
    return pd.array([f"{PILOT if i < pilot_size else FIRST_PART}-{i:08}" for i in range(rows)], dtype="str")
