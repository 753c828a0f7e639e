"""What more labels are likely to buy a queue, and when they are no longer worth giving."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.calibration.sequential import SequentialTest
from gatecal.calibration.wording import percent
from gatecal.stats.evidence import least_rows
from gatecal.stats.forecast import DRAWS, coverages_after

_BUDGETS = (50, 200)
_PATIENCE = 6  # times the fewest labels that certify a cut
_FAIR_CHANCE = 0.3
_GOOD_CHANCE = 0.75
_RANGE = (0.04, 0.95)  # of the draws
_WASTED_IN_SHEETS = 0.15  # of the labels, as against one row at a time
_LEAST_GAIN = 0.01  # in coverage, for the larger budget
_LOOSER_TARGETS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4)


class Forecast(NamedTuple):
    """The coverage after so many more labels."""

    labels: int
    low: float
    likely: float
    high: float

    @property
    def range(self) -> str:
        low = f"{np.floor(100 * self.low):.0f}%" if self.low else "nothing"
        return f"{low} to {np.ceil(100 * self.high):.0f}%" if self.high else "nothing yet"


class Outlook:
    def __init__(self, test: SequentialTest) -> None:
        self._test = test
        self._target = test.settings.target

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """None until the teaching is over."""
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
    def is_worth_more(self) -> bool:
        test = self._test
        if test.has_rows_to_settle:
            return True
        if not test.coverage:
            return test.is_teaching or _chance_of_a_cut(test) >= _FAIR_CHANCE
        is_rejecting_more = any(number >= len(test.parts) and len(step.rows) for number, step in test.steps())
        return is_rejecting_more or self.forecasts[-1].likely - test.coverage >= _LEAST_GAIN

    @cached_property
    def target_in_reach(self) -> float | None:
        """Where no cut is in reach, the strictest error target at which one would be."""
        test = self._test
        if test.coverage or test.is_teaching or _chance_of_a_cut(test) >= _FAIR_CHANCE:
            return None
        for rate in (rate for rate in _LOOSER_TARGETS if rate > self._target.rates["error"]):
            looser = test.at_target(rate)
            if looser.coverage or _chance_of_a_cut(looser) >= _GOOD_CHANCE:
                return rate
        return None

    @property
    def sentence(self) -> str:
        outdated = self._test.progress.outdated
        return self._ahead() + f" {outdated:,} labelled rows would now get another answer." * bool(outdated)

    def _ahead(self) -> str:
        test = self._test
        if test.is_teaching:
            count = test.labels_left_to_teach
            first_cut = (test.progress.next_needs or 0) - count
            return (
                f"It takes {count:,} more label{'s' * (count > 1)} to find where a cut can lie, and then about "
                f"{first_cut:,} more labels for a first cut, or more if errors are common."
            )
        if test.progress.next_needs == 0:
            return test.when_all_have_passed()
        if not (test.coverage or _chance_of_a_cut(test) >= _FAIR_CHANCE):
            return self._out_of_reach()
        soon, later = self.forecasts
        if not self.is_worth_more:
            more = " More traffic in the log would help." * self._lacks_rows()
            return f"More labels are hardly worth it: {later.labels} more are likely to certify {later.range}.{more}"
        needs = test.progress.next_needs
        first = f" A first cut is likely to take about {needs:,} more labels." if needs and not test.coverage else ""
        return (
            f"The next {soon.labels} labels are likely to certify {soon.range}, "
            f"and the next {later.labels}, {later.range}.{first}"
        )

    def _out_of_reach(self) -> str:
        cause = f"No cut is in reach at {percent(self._target.rates['error'])}: "
        if self._lacks_rows():
            cause += "the log has too few good rows. Collect more traffic."
        else:
            cause += "too many of the best rows are wrong. Try another score or model."
        rate = self.target_in_reach
        return cause + (f" A target of error = {rate:g} would be in reach." if rate else "")

    def _lacks_rows(self) -> bool:
        """Whether the rows above a next cut run out, although few enough of them are likely to be wrong."""
        for queue in (part.accepting for part in self._test.parts):
            for run in queue.runs_ahead:
                rows = queue.above(run.cuts[0])
                is_good = not len(rows) or queue.chances.of_an_error[rows].mean() < queue.rate * 0.7
                if is_good and len(queue.rows.unlabelled(rows)) < _BUDGETS[-1]:
                    return True
        return False

    def _shares_of_the_labels(self) -> Floats:
        """For each budget, how it is shared among the parts' accept cuts."""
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


def _chance_of_a_cut(test: SequentialTest) -> float:
    """For someone with patience."""
    queues = (part.accepting for part in test.parts)
    found = (coverages_after(queue, [_PATIENCE * least_rows(queue.rate, queue.risk)]) for queue in queues)
    return max((float((coverages > 0).mean()) for coverages in found), default=0)
