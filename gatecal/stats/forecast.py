"""What further labels are likely to buy: the queue's test, played out on simulated labels."""

from collections.abc import Sequence

import numpy as np

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.stats.labelled import RIGHT
from gatecal.stats.queue import Queue, Run

DRAWS = 200
_MOST_REPEATS = 2000


def coverages_after(queue: Queue, budgets: Sequence[int]) -> Floats:
    """Return the coverage in each draw, for each budget of labels."""
    found = np.full((len(budgets), DRAWS), queue.coverage)
    for run in queue.runs_ahead if max(budgets) else ():
        costs = _costs(queue, run, max(budgets))
        for coverages, budget in zip(found, budgets, strict=True):
            passes = (costs <= budget).sum(axis=0)
            np.maximum(coverages, np.where(passes, queue.coverages[run.cuts[0] + passes - 1], 0), out=coverages)
    return found


def _costs(queue: Queue, run: Run, budget: int) -> Floats:
    """Return the labels that it takes to pass each cut, in each draw."""
    labelled = queue.rows
    streams = [_within(queue, number, budget) for number in run.cuts]
    rows = np.unique(np.concatenate(streams))
    _, first, label = np.unique(
        rows if labelled.shares_label is None else labelled.shares_label[rows], return_index=True, return_inverse=True
    )
    is_open = labelled.is_open[rows[first]]
    is_wrong = seeded(0, "forecast").random_sample((DRAWS, len(first))) < queue.error_probabilities.drawn(
        rows[first], DRAWS
    )
    is_wrong[:, ~is_open] = labelled.labels[rows[first][~is_open]] != RIGHT
    is_asked = np.zeros_like(is_wrong)
    costs = np.full((len(run.cuts), DRAWS), np.inf)
    draws = np.arange(DRAWS)  # Only these have passed every cut so far, within the budget.
    for cost, stream, number in zip(costs, streams, run.cuts, strict=True):
        labels = label[rows.searchsorted(stream)]
        suffices = queue.is_enough(is_wrong.take(labels, axis=1), number, run.risk)
        passes = suffices.any(axis=1)
        if not passes.any():
            break
        distinct, position = np.unique(labels, return_index=True)
        first_needed = np.full(len(is_open), len(labels))
        first_needed[distinct] = position
        is_asked |= (first_needed <= suffices.argmax(axis=1)[:, None]) & is_open
        cost[draws[passes]] = np.count_nonzero(is_asked[passes], axis=1)
        goes_on = cost[draws] <= budget
        draws = draws[goes_on]
        is_wrong = is_wrong[goes_on]
        is_asked = is_asked[goes_on]
    return costs


def _within(queue: Queue, number: int, budget: int) -> Ints:
    """Return the first rows above a cut that so many labels can cover."""
    rows = queue.ahead(number)
    asked = queue.rows.unlabelled(rows)
    rows = rows[rows < asked[budget]] if len(asked) > budget else rows
    return rows[: np.cumsum(queue.rows.is_open[rows]).searchsorted(budget + _MOST_REPEATS)]
