"""What more labels are likely to buy a queue, and when they are no longer worth giving."""

from functools import cached_property

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.calibration.sequential import SequentialTest
from gatecal.record.schema import QueueProgress
from gatecal.stats.evidence import least_rows
from gatecal.stats.forecast import DRAWS, coverages_after
from gatecal.wording.outlook import Forecast

_BUDGETS = (50, 200)
_PATIENCE = 6  # A cut is in reach within this many times the fewest labels that can certify one.
_FAIR_PROBABILITY = 0.3
_GOOD_PROBABILITY = 0.75
_RANGE = (0.04, 0.95)  # A forecast spans these quantiles of the simulated draws.
_WASTED_IN_SHEETS = 0.15  # Sheets waste this share of the labels, compared with one row at a time.
_LEAST_GAIN = 0.01  # The larger budget must add this much coverage to be worth it.
_LOOSER_TARGETS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4)


class Outlook:
    def __init__(self, test: SequentialTest) -> None:
        self._test = test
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
        return (
            bool(self.coverage or self.training_labels_left) or _probability_of_a_cut(self._test) >= _FAIR_PROBABILITY
        )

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
            if looser.coverage or _probability_of_a_cut(looser) >= _GOOD_PROBABILITY:
                return rate
        return None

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
    found = (coverages_after(queue, [_PATIENCE * least_rows(queue.rate, queue.risk)]) for queue in queues)
    return max((float((coverages > 0).mean()) for coverages in found), default=0)
