"""Certifying a reject cut from the same queue: few of the rows that would be answered rightly lie below it.

Say a share s of the log lies below a cut, and a share r of those rows is right. If at least a share g of the log is
right and accepted, the FRR is at most s·r / (s·r + g). So the target is met if r is below a rate that follows from s
and g, and that is tested as an accept cut's error rate is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.stats import binomial, evidence
from gatecal.stats.labelled import WRONG, cuts_below
from gatecal.stats.queue import Queue, Step

_FIRST_SHARE = 0.01
_STEP = 1.1
_RISK_OF_THE_TEST = 0.8  # The rest of the risk is for the two shares of the log, and for the accept cut.
_RISK_OF_A_SHARE = 0.03
_MOST_ROWS = 2048


@dataclass(frozen=True)
class Rejecting:
    accepting: Queue
    scores: Floats  # A row that is never rejected has infinity.
    frr: float

    @cached_property
    def cuts(self) -> Floats:
        """These are the cuts to test, the lowest and so the strictest first. All lie below the accept cut."""
        pilot = self.scores[: self.accepting.rows.pilot_size]
        pilot = pilot[np.isfinite(pilot)]
        if self.accepting.cut is None or not len(pilot):
            return np.empty(0)
        shares = _FIRST_SHARE * _STEP ** np.arange(-math.log(_FIRST_SHARE, _STEP))
        cuts = -cuts_below(-pilot, np.ceil(shares * len(pilot)).astype(int))
        return np.asarray(cuts[cuts <= self.accepting.cut])

    @cached_property
    def cut(self) -> float | None:
        """This is the loosest certified cut."""
        return float(self.cuts[self._passes - 1]) if self._passes else None

    def steps(self) -> Iterator[Step]:
        """Yield the likely next steps."""
        labelled = self.accepting.rows
        is_open = labelled.is_open.copy()
        rightness = np.where(is_open, 1 - self.accepting.error_probabilities.mean, labelled.labels != WRONG)
        share = 0.0 if self.cut is None else float((self.scores < self.cut).mean())
        for cut in self.cuts[self._passes :].tolist():
            if (rows := self._needed(cut, self._below(cut), rightness)) is None:
                return
            rows = rows[is_open[rows]]
            is_open[rows] = False
            gain = float((self.scores < cut).mean()) - share
            share += gain
            yield Step(labelled.distinct(rows), gain, cut)

    @cached_property
    def _passes(self) -> int:
        labelled = self.accepting.rows
        may_be_right = (labelled.labels != WRONG).astype(float)
        for number, cut in enumerate(self.cuts):
            if self._needed(cut, labelled.up_to_the_first_gap(self._below(cut)), may_be_right) is None:
                return number
        return len(self.cuts)

    def _below(self, cut: float) -> Ints:
        pilot_size = self.accepting.rows.pilot_size
        return pilot_size + np.flatnonzero(self.scores[pilot_size:] < cut)[:_MOST_ROWS]

    def _needed(self, cut: float, rows: Ints, rightness: Floats) -> Ints | None:
        """Return the first of these rows that are enough, or None if all of them are not."""
        if (rate := self._rate(cut)) >= 1:
            return rows[:0]
        if rate <= 0:
            return None
        found = evidence.log_evidence(np.cumsum(rightness[rows]), np.arange(1, len(rows) + 1), rate)
        suffices = found >= -math.log(_RISK_OF_THE_TEST * self.accepting.risk)
        return rows[: suffices.argmax() + 1] if suffices.any() else None

    def _rate(self, cut: float) -> float:
        """Return the share of right rows below this cut that the target allows."""
        accepting = self.accepting
        is_below = self.scores[accepting.rows.pilot_size :] < cut
        rejected = binomial.upper_bound(int(np.count_nonzero(is_below)), len(is_below), self._confidence)
        return self.frr / (1 - self.frr) * self._right_and_accepted / rejected

    @cached_property
    def _right_and_accepted(self) -> float:
        """At least this share of the log is right and accepted."""
        accepting = self.accepting
        assert accepting.cut is not None
        is_above = accepting.scores[accepting.rows.pilot_size :] >= accepting.cut
        accepted = binomial.lower_bound(int(np.count_nonzero(is_above)), len(is_above), self._confidence)
        # A cut with twice the error rate passes with a probability of about the risk squared.
        return accepted * (1 - 2 * accepting.rate)

    @property
    def _confidence(self) -> float:
        return 1 - _RISK_OF_A_SHARE * self.accepting.risk
