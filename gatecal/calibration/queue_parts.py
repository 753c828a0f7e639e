"""The tests that run on one queue: an accept cut and perhaps a reject cut, for all rows or for each slice."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.calibration.ranking import Ranking
from gatecal.record.settings import Settings
from gatecal.stats.evidence import least_rows
from gatecal.stats.labelled import LabelledRows
from gatecal.stats.queue import Queue, Step
from gatecal.stats.rejecting import Rejecting

_MOST_SLICES = 8
_LEAST_PILOT_ROWS = 10
_LEAST_ROWS = 4  # A slice needs this many times the fewest rows that can certify a cut.


class QueuePart(NamedTuple):
    slice: str | None  # None for the rows of all slices that have no cuts of their own
    rows: Mask
    accepting: Queue
    rejecting: Rejecting | None

    @property
    def reject_cut(self) -> float | None:
        return self.rejecting.cut if self.rejecting else None


def parts_of(ranking: Ranking, labelled: LabelledRows, settings: Settings) -> list[QueuePart]:
    """Return a queue's tests. They share the risk, so that all of their cuts hold together."""
    rate = settings.target.rates["error"]
    risk = 1 - settings.target.confidence
    groups = _groups(ranking, labelled, _LEAST_ROWS * least_rows(rate, risk) if settings.per_slice else None)
    to_accept = ranking.to_accept
    found = []
    for name, rows in groups.items():
        queue = Queue(labelled, np.where(rows, to_accept, -np.inf), ranking.log_odds, rate, risk / len(groups))
        rejecting = None
        if settings.rejects:
            rejecting = Rejecting(queue, np.where(rows, ranking.to_reject, np.inf), settings.target.frr)
        found.append(QueuePart(name, rows, queue, rejecting))
    return found


def cheapest_first(ways: Iterable[Iterator[Step]]) -> Iterator[tuple[int, Step]]:
    """Merge the steps of several tests, the cheapest for its gain first. Each comes with its test's number."""
    numbered = [zip(repeat(number), way) for number, way in enumerate(ways)]
    return heapq.merge(*numbered, key=lambda one: len(one[1].rows) / max(one[1].gain, 1e-9))


def _groups(ranking: Ranking, labelled: LabelledRows, least: int | None) -> dict[str | None, Mask]:
    """A slice has cuts of its own if the pilot sample shows it to have `least` rows. So have the others together."""
    frame = ranking.rows.rows
    if least is None or "slice" not in frame:
        return {None: np.ones(len(frame), dtype=bool)}
    slices = frame["slice"].to_numpy()
    counts = frame["slice"][: labelled.pilot_size].value_counts().drop("", errors="ignore").sort_index()
    least_in_pilot = max(_LEAST_PILOT_ROWS, least * labelled.pilot_size / labelled.first_length)
    names = sorted(counts[counts >= least_in_pilot].nlargest(_MOST_SLICES).index)
    others = ~np.isin(slices, names)
    has_others = others[: labelled.pilot_size].sum() >= least_in_pilot or not names
    return {name: slices == name for name in names} | ({None: others} if has_others else {})
