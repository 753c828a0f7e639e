"""A log's rows with their scores, and each one's label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask

# An unsure row was skipped, or is disputed. An outdated label judged another answer, and is asked
# for again. Both count against whichever cut is tested.
RIGHT, WRONG, UNSURE, OUTDATED, UNLABELLED = range(5)


@dataclass(frozen=True)
class LabelledRows:
    """The pilot sample's rows come first, and train. The queue's rows follow in their order, and certify."""

    labels: Ints
    pilot_size: int
    first_length: float  # The queue began with this many rows. It is infinite if the queue is fed as it goes.
    shares_label: Ints | None = None  # This number is equal for the requests of one text and answer.

    @cached_property
    def is_open(self) -> Mask:
        """Return the rows that a label can still be asked for."""
        return np.asarray(self.labels >= OUTDATED)

    def distinct(self, rows: Ints) -> Ints:
        """Return the first of these rows for each label that they take."""
        if self.shares_label is None:
            return rows
        return rows[np.sort(np.unique(self.shares_label[rows], return_index=True)[1])]

    def unlabelled(self, rows: Ints) -> Ints:
        return self.distinct(rows[self.is_open[rows]])

    def up_to_the_first_gap(self, rows: Ints) -> Ints:
        """Return those of these rows that a test may read."""
        gaps = (self.labels[rows] == UNLABELLED).nonzero()[0]
        return rows[: gaps[0]] if len(gaps) else rows


def cuts_below(scores: Floats, counts: Ints) -> Floats:
    """Return cuts that let so many of these scores through, strictest first. Each lies between two of them."""
    distinct = np.unique(scores)
    lowest = np.unique(-np.sort(-scores)[counts.clip(1, len(scores)) - 1])[::-1]
    below = np.append(distinct[0] - 1e-6 * max(abs(distinct[0]), 1), distinct)[distinct.searchsorted(lowest)]
    return np.asarray(lowest / 2 + below / 2)
