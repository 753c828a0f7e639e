"""Certifying an accept cut from a shuffled log, with labels that arrive until their owner chooses to stop.

The scout's labels only choose where the cuts are. Each cut is then tested on the queue's rows above it, in their
order, by a likelihood ratio that is a supermartingale while the cut misses the target. So by Ville's inequality
it ever passes with a chance of at most 1 - confidence. Only an unbroken run of passes counts, so the first cut that
misses is the only one that can go wrong.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.stats.logistic import fit_line

# What is known of a row. An outdated label judged another answer: it counts as wrong until it is given again.
RIGHT, WRONG, OUTDATED, UNLABELLED = range(4)

_STEP = 1.04
_STEPS_AHEAD = 6
_ALTERNATIVES = np.array([0.3, 0.6])  # true error rates, as shares of the target, that the test is tuned for
_FIRST_RANK = 10
_MOST_OUTDATED = 0.25  # of the scout's labels
_FIRST_UNLUCKY = 4
_RIGHT_PER_ERROR = 2.5  # as a multiple of what the target allows


def log_evidence(wrong: Mask, rate: float) -> Floats:
    """After each row, the log of the evidence that the error rate is below `rate`."""
    errors = np.cumsum(wrong)
    rows = np.arange(1, len(wrong) + 1)
    low = _ALTERNATIVES[:, None] * rate
    each = errors * np.log(low / rate) + (rows - errors) * np.log((1 - low) / (1 - rate))
    return np.asarray(np.logaddexp(*each) - math.log(2))


def least_labels(rate: float, confidence: float) -> int:
    """How many labels certify a cut if none is wrong."""
    needed = -math.log(1 - confidence)
    return int((log_evidence(np.zeros(math.ceil(4 * needed / rate) + 1, bool), rate) >= needed).argmax()) + 1


class Progress(NamedTuple):
    cut: float | None  # the loosest certified one
    needed: int | None  # the fewest further labels that could pass the next cut; None if the queue is too short
    next_cut: float | None


@dataclass(frozen=True)
class Queue:
    """Scores are higher for better rows, and minus infinity for a row that is never accepted."""

    scores: Floats  # the scout's rows, then the queue's in their order
    known: Ints
    scouts: int
    first_length: int  # of the queue; later traffic must not move the cuts
    rate: float
    confidence: float
    shares_label: Ints | None = None  # a number that is equal for the requests of one text and answer
    after_the_scout: Mask | None = None  # the rows whose label was asked for to test a cut
    scout_is_done: bool = False  # on another pool or model, its labels so far place the cuts

    @cached_property
    def _ranked(self) -> Ints:
        """The scout's rows that may be accepted, best first."""
        order = np.argsort(-self.scores[: self.scouts], kind="stable")
        return np.asarray(order[np.isfinite(self.scores[order])])

    @cached_property
    def _stretches(self) -> list[Ints]:
        """The scout's rows in stretches of ranks that grow geometrically, after the few best ones."""
        size = len(self._ranked)
        count = round(np.interp(math.log(self.rate), np.log([0.01, 0.05]), [150, 60]))
        starts = np.geomspace(min(_FIRST_RANK, size // 10 + 1), max(size, 1), count).round().astype(int)
        return np.split(self._ranked, np.unique(starts) - 1)

    @cached_property
    def _keeps_its_scout(self) -> bool:
        """A few outdated labels count as wrong, as most of them were. More would misplace the cuts."""
        is_outdated = self.known[: self.scouts] == OUTDATED
        if self.after_the_scout is not None:
            is_outdated &= ~self.after_the_scout[: self.scouts]
        outdated = len(self.distinct(np.flatnonzero(is_outdated)))
        return self.scout_is_done and outdated <= _MOST_OUTDATED * len(self._stretches)

    @cached_property
    def _teaching(self) -> list[Ints]:
        """Each stretch's rows that place the cuts.

        A text may stand in the scout and in the queue. Its label must not move a cut just because the queue has asked
        for it. The first row of a stretch is another matter, since that would be asked for anyway.
        """
        is_labelled = self.known <= (OUTDATED if self._keeps_its_scout else WRONG)
        teaches = is_labelled if self.after_the_scout is None else is_labelled & ~self.after_the_scout
        found = [self.distinct(rows[teaches[rows]]) for rows in self._stretches]
        firsts = [rows[:1][is_labelled[rows[:1]]] for rows in self._stretches]
        return [found[0], *(rows if len(rows) else first for rows, first in zip(found[1:], firsts[1:], strict=True))]

    @cached_property
    def scouts_wanted(self) -> Ints:
        """One row of each stretch that has no label yet."""
        if self._keeps_its_scout and any(map(len, self._teaching)):
            return np.empty(0, dtype=int)
        pairs = zip(self._stretches[1:], self._teaching[1:], strict=True)
        wanted = [rows[0] for rows, labelled in pairs if len(rows) and not len(labelled)]
        return self.distinct(np.array(sorted(wanted), dtype=int))  # the shuffled order does not give the scores away

    def distinct(self, rows: Ints) -> Ints:
        """The first of these rows for each label that they take."""
        if self.shares_label is None:
            return rows
        return rows[np.sort(np.unique(self.shares_label[rows], return_index=True)[1])]

    @cached_property
    def cuts(self) -> Floats:
        """Strictest first, each between two of the scout's scores."""
        scores = self.scores[self._ranked]
        labelled = np.concatenate(self._teaching)
        if not len(labelled):
            return np.empty(0)
        (slope,), level = fit_line(self.scores[labelled, None], self.known[labelled] != RIGHT)
        predicted = np.cumsum(expit(slope * scores + level)) / np.arange(1, len(scores) + 1)
        best = np.flatnonzero(predicted <= self.rate).max(initial=-1) + 1
        first = min(max(best / 2, 5 * self.scouts / (self.rate * self.first_length), 1), len(scores))
        counts = np.ceil(first * _STEP ** np.arange(math.ceil(math.log(len(scores) / first, _STEP)) + 1)).astype(int)
        lowest = np.unique(scores[counts.clip(max=len(scores)) - 1])[::-1]
        distinct = np.unique(scores)
        below = np.append(distinct[0] - 1e-6 * max(abs(distinct[0]), 1), distinct)[distinct.searchsorted(lowest)]
        return np.asarray(lowest / 2 + below / 2)

    @cached_property
    def passed(self) -> int:
        """How many cuts in a row have passed. None can before the scout has fixed them."""
        if len(self.scouts_wanted):
            return 0
        return next((number for number, cut in enumerate(self.cuts) if not self._passes(cut)), len(self.cuts))

    def read(self, cut: float) -> Ints:
        """The queue's rows above the cut, up to the first one with no label."""
        rows = self._above(cut, self._labelled_until)
        return rows[: np.append(self.known[rows], UNLABELLED).argmax()]

    @cached_property
    def progress(self) -> Progress:
        served = float(self.cuts[self.passed - 1]) if self.passed else None
        if not len(self.cuts):
            return Progress(None, len(self.scouts_wanted) + least_labels(self.rate, self.confidence), None)
        if self.passed == len(self.cuts):
            return Progress(served, 0, None)
        rows = self._above(cut := float(self.cuts[self.passed]))
        enough = np.flatnonzero(self._is_enough(self.known[rows] == WRONG))
        if not len(enough):
            return Progress(served, None, cut)
        needed = np.concatenate([self.scouts_wanted, self._unlabelled(rows[: enough[0] + 1])])
        return Progress(served, len(self.distinct(needed)), cut)

    def offer(self, count: int) -> Ints:
        """The rows to label next."""
        if len(self.scouts_wanted) or self.passed == len(self.cuts):
            return self.scouts_wanted[:count]
        return self._unlabelled(self._above(self.cuts[min(self.passed + _STEPS_AHEAD, len(self.cuts) - 1)]))[:count]

    def rows_to_reach(self, coverage: float) -> Ints | None:
        """The rows whose labels are likely to certify a cut that accepts this share. None where no labels could."""
        accepted = len(self.scores) - np.sort(self.scores).searchsorted(self.cuts)
        wide_enough = np.flatnonzero(accepted >= coverage * len(self.scores))
        if not len(wide_enough):
            return None
        above = [self._above(cut) for cut in self.cuts[self.passed : wide_enough[0] + 1]]
        wanted = self._unlabelled(np.unique(np.concatenate([np.empty(0, dtype=int), *above])))
        # Each cut needs its first rows, and one label in so many is taken to come back wrong.
        for unlucky in (wanted[_FIRST_UNLUCKY :: round(_RIGHT_PER_ERROR / self.rate)], wanted[:0]):
            enough = [self._is_enough((self.known[rows] == WRONG) | np.isin(rows, unlucky)) for rows in above]
            if all(map(np.any, enough)):
                needed = [rows[: is_enough.argmax() + 1] for rows, is_enough in zip(above, enough, strict=True)]
                return self._unlabelled(np.unique(np.concatenate([self.scouts_wanted, *needed])))
        return None

    def offer_meanwhile(self) -> Ints:
        """While others have the scout's rows: the queue's best ones, which nearly any first cut is tested on."""
        if not len(self.scouts_wanted):
            return self.scouts_wanted
        return self._unlabelled(self._above(self.scores[self._ranked[len(self._ranked) // 10]]))

    def _unlabelled(self, rows: Ints) -> Ints:
        return self.distinct(rows[self.known[rows] > WRONG])

    @cached_property
    def _labelled_until(self) -> int:
        return int(np.flatnonzero(self.known != UNLABELLED).max(initial=0)) + 1

    def _above(self, cut: float, until: int | None = None) -> Ints:
        return self.scouts + np.flatnonzero(self.scores[self.scouts : until] >= cut)

    def _passes(self, cut: float) -> bool:
        return bool(self._is_enough(self.known[self.read(cut)] != RIGHT).any())

    def _is_enough(self, wrong: Mask) -> Mask:
        return log_evidence(wrong, self.rate) >= -math.log(1 - self.confidence)
