"""Certifying an accept cut from a shuffled log, with labels that arrive until their owner chooses to stop.

The cuts are fixed before any certifying label is read. Each is tested on the queue's rows above it, in their order.
Only an unbroken run of passes counts, so the first cut of a run that misses its target is the only one that can go
wrong. There are two runs, which share the risk: the main one, and a stricter one in case that starts too loose.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.stats import evidence
from gatecal.stats.error_probabilities import ErrorProbabilities
from gatecal.stats.labelled import RIGHT, LabelledRows, cuts_below

_STEP = 1.02
_FIRST_SHARE_OF_REACH = 0.5
_STRICTER_START_OF_A_TABLE = 0.2  # as a share of the reach
_SURE = 0.04  # The score is sure of a row whose chance of an error is at most this share of the target.
# Between these shares of sure rows, a table's test goes from a wary one to one that counts on a clean table.
_SHARES_OF_SURE_ROWS = (0.75, 0.85)
_MAIN_STARTS_OF_A_TABLE = (0.65, 0.9)  # as shares of the reach
_LIKELY_ERRORS = (3, 2)  # that a table's test draws
_STRICTER_START = 0.4  # The stricter run starts at this share of the main run's first coverage.
_SHARE_WITHOUT_A_GUESS = 0.1  # With nothing to go by, the main run starts at this coverage.
_SPARE_ROWS = 1.4  # A first cut has this many times the rows that it takes if none is wrong.
PESSIMISTIC = 1.2  # Rows are handed out for this many times the likely errors.
OPTIMISTIC = 0.5
_ROWS_TO_EXPLORE = 40
_ROWS_TO_TRY = 10  # of a table, beyond its certified cut
_MOST_LABELS_OF_A_TRY = 200  # that its cut would still take if no further row were wrong
_GAIN_OF_A_TRY = 2  # in rows for each label; one that is spent on review wins at most one
_MOST_ROWS_AHEAD = 4096


class Step(NamedTuple):
    """A step is what the next cut is likely to take, beyond the steps before it."""

    rows: Ints  # These are to be labelled.
    gain: float  # This further share of the log is then decided.
    cut: float


class Run(NamedTuple):
    cuts: range  # These are positions in `Queue.cuts`.
    risk: float


@dataclass(frozen=True)
class Queue:
    """Scores are higher for better rows, and minus infinity for a row that is never accepted."""

    rows: LabelledRows
    scores: Floats
    log_odds: Floats  # These are the trained log-odds of being right, which place the cuts.
    rate: float
    risk: float

    _patience = 2  # The main run may take this many times the labels of the stricter one.
    _risk_of_the_main_run = 0.85  # as a share of all the risk

    @cached_property
    def cuts(self) -> Floats:
        """These are the cuts to test, the strictest first."""
        return self._ladder[0]

    @cached_property
    def cut(self) -> float | None:
        """This is the loosest certified cut."""
        return float(self.cuts[self._passed]) if self._passed >= 0 else None

    @cached_property
    def coverages(self) -> Floats:
        """Return the share of the log above each cut."""
        return np.asarray(np.cumsum(np.bincount(self._level, minlength=len(self.cuts) + 1))[:-1] / len(self.scores))

    @property
    def coverage(self) -> float:
        return float(self.coverages[self._passed]) if self._passed >= 0 else 0.0

    @cached_property
    def error_probabilities(self) -> ErrorProbabilities:
        labelled = self.rows.distinct(np.flatnonzero(~self.rows.is_open & np.isfinite(self.scores)))
        return ErrorProbabilities(self.log_odds, self.rows.labels, labelled)

    def read(self) -> Ints:
        """Return the rows that the certified cut was tested on."""
        return self.rows.up_to_the_first_gap(self.above(self._passed))

    def above(self, number: int) -> Ints:
        """Return the queue's rows that this cut accepts."""
        return self.rows.pilot_size + np.flatnonzero(self._level[self.rows.pilot_size :] <= number)

    @cached_property
    def runs_ahead(self) -> list[Run]:
        """Return what is left of each run that could still loosen the certified cut, the main one first."""
        main, *others = (Run(run.cuts[self._passes_in(run) :], run.risk) for run in self._runs)
        return [run for run in (main, *(others if main == self._runs[0] else ())) if run.cuts]

    def steps(self, error_factor: float = PESSIMISTIC, is_sparing: bool = False) -> Iterator[Step]:
        """Yield the likely next steps, for as long as the queue has the rows for them.

        Beyond a run's first cut, sparing steps have only the rows that they take if no further row is wrong.
        """
        errors = self._errors(error_factor)
        found = self._errors(0) if is_sparing else errors
        starts = [run.cuts[0] for run in self._runs if run.cuts]
        is_open = self.rows.is_open.copy()
        coverage = self.coverage
        for run in self._way(errors):
            for number in run.cuts:
                if (rows := self._needed(number, run.risk, errors)) is None:
                    return
                if is_sparing and number not in starts:
                    rows = rows[: self.is_enough(found[rows], number, run.risk).argmax() + 1]
                rows = rows[is_open[rows]]
                is_open[rows] = False
                yield Step(self.rows.distinct(rows), self.coverages[number] - coverage, float(self.cuts[number]))
                coverage = self.coverages[number]

    def steps_or_a_try(self) -> Iterator[Step]:
        """Where a first cut is unlikely and could still pass, a few labels tell more. They are worth their share."""
        if self.cut is not None or next(self.steps(), None):
            yield from self.steps()
        elif hope := next(self.steps(OPTIMISTIC), None):
            rows = hope.rows[:_ROWS_TO_EXPLORE]
            yield Step(rows, hope.gain * len(rows) / max(2 * len(hope.rows), 1), hope.cut)

    def long_shots(self) -> Ints:
        """Return the unlabelled rows above the next cuts, even though those are unlikely to pass."""
        numbers = [run.cuts[min(len(run.cuts) - 1, 3)] for run in self._way(self._errors(OPTIMISTIC))[:1]]
        return self.rows.unlabelled(self.above(max(numbers, default=-1)))

    def ahead(self, number: int) -> Ints:
        """Return the first rows above a cut: the labelled ones, and more of the others than anyone would label."""
        rows = self.above(number)
        return rows[: np.cumsum(self.rows.is_open[rows]).searchsorted(_MOST_ROWS_AHEAD)]

    def is_enough(self, errors: Mask | Floats, number: int, risk: float) -> Mask:
        """Return whether the evidence suffices after each of the first rows above a cut."""
        return evidence.is_enough(errors, self.rate, risk)

    def _errors(self, error_factor: float) -> Floats:
        return np.where(self.rows.is_open, error_factor * self.error_probabilities.mean, self.rows.labels != RIGHT)

    def _way(self, errors: Floats) -> list[Run]:
        """Return the main run, and before it the stricter one if that is much nearer to a cut."""
        runs = self.runs_ahead
        if len(runs) < 2:
            return runs
        needed = (self._needed(run.cuts[0], run.risk, errors) for run in runs)
        main, strict = (math.inf if rows is None else len(self.rows.unlabelled(rows)) for rows in needed)
        return runs[::-1] if main > self._patience * strict + evidence.least_rows(self.rate, self.risk) else runs[:1]

    def _needed(self, number: int, risk: float, errors: Floats) -> Ints | None:
        rows = self.ahead(number)
        suffices = self.is_enough(errors[rows], number, risk)
        return rows[: suffices.argmax() + 1] if suffices.any() else None

    @cached_property
    def _ladder(self) -> tuple[Floats, int]:
        """Return the cuts, and the number of the main run's first."""
        ranked = np.argsort(-self.scores[: self._placing_rows], kind="stable")
        ranked = ranked[np.isfinite(self.scores[ranked]) & ~np.isnan(self.log_odds[ranked])]
        if not len(ranked):
            return np.empty(0), 0
        predicted = np.cumsum(expit(-self.log_odds[ranked])) / np.arange(1, len(ranked) + 1)
        reach = np.flatnonzero(predicted <= self.rate).max(initial=-1) + 1
        strict, main = (min(start, len(ranked)) for start in self._starts(reach))
        steps = np.arange(math.floor(math.log(strict / main, _STEP)), math.log(len(ranked) / main, _STEP) + 1)
        cuts = cuts_below(self.scores[ranked], np.ceil(main * _STEP**steps).astype(int))
        (first,) = cuts_below(self.scores[ranked], np.array([math.ceil(main)]))
        return cuts, int((cuts > first).sum())

    @property
    def _placing_rows(self) -> int:
        return self.rows.pilot_size

    def _starts(self, reach: int) -> tuple[float, float]:
        """Return how many placing rows each run's first cut accepts, if `reach` are likely to meet the target."""
        pilot_size = self.rows.pilot_size
        least = pilot_size * _SPARE_ROWS * evidence.least_rows(self.rate, self.risk) / self.rows.first_length
        guess = _FIRST_SHARE_OF_REACH * reach if reach or least else _SHARE_WITHOUT_A_GUESS * pilot_size
        main = max(guess, 1.5 * least, 1)
        return max(_STRICTER_START * main, least, 1), main

    @cached_property
    def _runs(self) -> list[Run]:
        cuts, first = self._ladder
        share = self._risk_of_the_main_run if first else 1
        main = Run(range(first, len(cuts)), share * self.risk)
        return [main, Run(range(first), (1 - share) * self.risk)] if first else [main]

    @cached_property
    def _level(self) -> Ints:
        """Return the number of the strictest cut that accepts each row."""
        return np.asarray((-self.cuts).searchsorted(-self.scores), dtype=np.int16)

    @cached_property
    def _passed(self) -> int:
        """Return the number of the loosest certified cut, or -1."""
        return next((run.cuts[count - 1] for run in self._runs if (count := self._passes_in(run))), -1)

    def _passes_in(self, run: Run) -> int:
        if run not in self._passes:
            failures = (i for i, number in enumerate(run.cuts) if not self._has_passed(number, run.risk))
            self._passes[run] = next(failures, len(run.cuts))
        return self._passes[run]

    @cached_property
    def _passes(self) -> dict[Run, int]:
        return {}

    def _has_passed(self, number: int, risk: float) -> bool:
        rows = self.rows.up_to_the_first_gap(self.above(number))
        return bool(self.is_enough(self.rows.labels[rows] != RIGHT, number, risk).any())


@dataclass(frozen=True)
class TableQueue(Queue):
    """Its rows are all that the promise is about, and it has no pilot sample."""

    _patience = 3
    _risk_of_the_main_run = 0.95

    def is_enough(self, errors: Mask | Floats, number: int, risk: float) -> Mask:
        likely_errors = self._by_sureness(_LIKELY_ERRORS)
        return evidence.is_enough(errors, self.rate, risk, evidence.Population(len(self.above(number)), likely_errors))

    def steps_or_a_try(self) -> Iterator[Step]:
        """The score may doubt rows that no label has seen. They are tried while a label may win several of them."""
        if next(self.steps(), None):  # A label that the test does not need could have settled a row.
            yield from self.steps(is_sparing=True)
            return
        if self.cut is None:
            yield from super().steps_or_a_try()
            return
        labels = 0
        gain = 0.0
        for step in self.steps(error_factor=0):
            gain += step.gain * len(self.scores)
            affordable = min(gain / _GAIN_OF_A_TRY, _MOST_LABELS_OF_A_TRY)
            if labels >= _ROWS_TO_TRY or labels + len(step.rows) > affordable:
                return
            yield step._replace(rows=step.rows[: _ROWS_TO_TRY - labels])
            labels += len(step.rows)

    def _starts(self, reach: int) -> tuple[float, float]:
        """Each step up from the start takes labels, so a clean table starts late."""
        shares = (_STRICTER_START_OF_A_TABLE, self._by_sureness(_MAIN_STARTS_OF_A_TABLE))
        strict, main = (max(share * max(reach, len(self.scores) / 2), 1) for share in shares)
        return strict, main

    def _by_sureness(self, ends: tuple[float, float]) -> float:
        """Only the trained score has a say in this, so it is fixed before any certifying label is read."""
        return float(np.interp(self._share_of_sure_rows, _SHARES_OF_SURE_ROWS, ends))

    @cached_property
    def _share_of_sure_rows(self) -> float:
        return float((np.isfinite(self.scores) & (expit(-self.log_odds) <= _SURE * self.rate)).mean())

    @property
    def _placing_rows(self) -> int:
        return len(self.scores)

    def _has_passed(self, number: int, risk: float) -> bool:
        """A new row may come to stand between labelled ones. It counts as wrong, and the test reads on."""
        return bool(self.is_enough(self.rows.labels[self.ahead(number)] != RIGHT, number, risk).any())
