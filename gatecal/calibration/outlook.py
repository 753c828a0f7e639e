"""What more labels are likely to buy a queue, and when they are no longer worth giving."""

from functools import cached_property

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import digest
from gatecal.calibration.sequential import SequentialTest
from gatecal.record.schema import QueueProgress
from gatecal.stats.evidence import least_rows
from gatecal.stats.forecast import DRAWS, coverages_after
from gatecal.stats.queue import Queue
from gatecal.wording.outlook import Advice, Forecast

_BUDGETS = (50, 200)
_PATIENCE = 6  # A cut is in reach within this many times the fewest labels that can certify one.
_LEAST_PATIENCE = 300  # So many labels are in reach, however loose the target is.
_FAIR_PROBABILITY = 0.3
_GOOD_PROBABILITY = 0.9
_SURE_PROBABILITY = 0.99
_RANGE = (0.04, 0.95)  # A forecast spans these quantiles of the simulated draws.
_WASTED_IN_SHEETS = 0.15  # Sheets waste this share of the labels, compared with one row at a time.
_LEAST_GAIN = 0.01  # The larger budget must add this much coverage to be worth it.
_SHARE_OF_A_SMALL_LOG = 0.04  # A log is small if even a flawless cut must accept this much of it.
_LOOSER_TARGETS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4)


class Outlook:
    """Forecasts move with each label. So `earlier` advice stands until the labels clearly speak against it."""

    def __init__(self, test: SequentialTest, earlier: Advice | None = None) -> None:
        self._test = test
        self._earlier = earlier
        self.error_target = test.settings.target.rates["error"]
        self.coverage = test.coverage
        self.training_labels_left = test.training_labels_left
        self.slips = test.slips

    @property
    def progress(self) -> QueueProgress:
        return self._test.progress

    @property
    def rows_to_review(self) -> int | None:
        return self._test.rows_to_review

    @cached_property
    def is_a_cut_in_reach(self) -> bool:
        if self.coverage or self.training_labels_left:
            return True
        return _probability_of_a_cut(self._test) >= (_GOOD_PROBABILITY if self._advised else _FAIR_PROBABILITY)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """There is one for each budget of labels, and none until the training is over."""
        parts = self._test.parts
        if not parts:
            return []
        shares = self._shares_of_the_labels()
        budgets = np.array([[(1 - _WASTED_IN_SHEETS) * labels, labels] for labels in _BUDGETS])
        found = np.zeros((budgets.size, DRAWS))
        for number, part in enumerate(parts):
            found += coverages_after(part.accepting, (budgets * shares[:, number, None]).astype(int).ravel().tolist())
        return [
            Forecast(labels, *map(float, (np.quantile(few, _RANGE[0]), np.median(many), np.quantile(many, _RANGE[1]))))
            for labels, (few, many) in zip(_BUDGETS, found.reshape(len(_BUDGETS), 2, DRAWS), strict=True)
        ]

    @property
    def has_too_many_slips(self) -> bool:
        return not self.coverage and self.slips.leave_no_room(self.error_target)

    @property
    def is_worth_more(self) -> bool:
        test = self._test
        if self.has_too_many_slips:
            return False
        if test.rows_to_review:
            return True
        if not test.coverage:
            return self.is_a_cut_in_reach
        is_rejecting_more = any(number >= len(test.parts) and len(step.rows) for number, step in test.steps())
        return is_rejecting_more or self.forecasts[-1].likely - test.coverage >= _LEAST_GAIN

    @cached_property
    def target_in_reach(self) -> float | None:
        """If no cut is in reach, return the strictest error target at which one would be."""
        if self.is_a_cut_in_reach:
            return None
        for rate in (rate for rate in _LOOSER_TARGETS if rate > self.error_target):
            looser = self._test.at_target(rate)
            if looser.coverage or _probability_of_a_cut(looser) >= self._probability_to_advise(rate):
                return rate
        return None

    def _probability_to_advise(self, rate: float) -> float:
        if rate < self._advised:
            return _SURE_PROBABILITY
        return _FAIR_PROBABILITY if rate == self._advised else _GOOD_PROBABILITY

    @property
    def coverage_in_reach(self) -> float:
        """Return what the labels already certify at the target that is in reach."""
        return self._test.at_target(self.target_in_reach).coverage if self.target_in_reach else 0

    @property
    def least_share(self) -> float | None:
        """Return the share of a small log that any cut must accept, so that it has the rows for its test."""
        risk = 1 - self._test.settings.target.confidence
        share = least_rows(self.error_target, risk) / self._test.labelled.first_length
        return min(share, 1) if share >= _SHARE_OF_A_SMALL_LOG and self.rows_to_review is None else None

    @property
    def advice(self) -> Advice | None:
        """This is what the next outlook should know."""
        return Advice(self._about, self.target_in_reach) if self.target_in_reach else None

    @property
    def _advised(self) -> float:
        """Return the target that was named earlier, or 0."""
        return self._earlier.target if self._earlier and self._earlier.about == self._about else 0

    @cached_property
    def _about(self) -> str:
        trained = self._test.ranking.log_odds[: self._test.labelled.pilot_size]
        return digest(self.error_target, np.nan_to_num(trained).round(3).tolist())

    @property
    def lacks_rows(self) -> bool:
        """Return whether the rows above a next cut run out, although few enough of them are likely to be wrong."""
        for queue in (part.accepting for part in self._test.parts):
            for run in queue.runs_ahead:
                rows = queue.above(run.cuts[0])
                is_good = not len(rows) or queue.error_probabilities.mean[rows].mean() < queue.rate * 0.7
                if is_good and len(queue.rows.unlabelled(rows)) < _BUDGETS[-1]:
                    return True
        return False

    def _shares_of_the_labels(self) -> Floats:
        """Return how each budget is shared among the parts' accept cuts."""
        test = self._test
        count = len(test.parts)
        if count == 1 and not test.settings.rejects:
            return np.ones((len(_BUDGETS), 1))
        owners: list[int] = []
        for number, step in test.steps():
            owners += [number] * len(step.rows)
            if len(owners) >= _BUDGETS[-1]:
                break
        owners += [row % count for row in range(_BUDGETS[-1])]
        return np.array([np.bincount(owners[:labels], minlength=count)[:count] / labels for labels in _BUDGETS])


def _probability_of_a_cut(test: SequentialTest) -> float:
    """Return the probability that a cut passes, given several times the fewest labels that one can take."""
    queues = (part.accepting for part in test.parts)
    return max((float((coverages_after(queue, [_patience(queue)]) > 0).mean()) for queue in queues), default=0)


def _patience(queue: Queue) -> int:
    return max(_PATIENCE * least_rows(queue.rate, queue.risk), _LEAST_PATIENCE)
