"""Freshly labelled rows as streams of errors, for the change detector."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.policy import Policy
from gatecal.stats import binomial
from gatecal.store.queues import Audited

_SORTED = 0.9  # the rank correlation of the scores with their order in the file
RECENT_DAYS = 30
_RECENT_ROWS = 200


class RecentRate(NamedTuple):
    rows: int
    rate: float
    interval: tuple[float, float]  # Clopper-Pearson, at 95%

    @property
    def sentence(self) -> str:
        low, high = self.interval
        return (
            f"Of the last {self.rows:,} accepted rows that were audited, {self.rate:.1%} are wrong "
            f"(95% interval {low:.1%} to {high:.1%})."
        )


def lately(requests: Sequence[Audited]) -> list[bool]:
    """Which of the requests that were drawn in the last few weeks were wrong."""
    oldest = datetime.now(UTC) - timedelta(days=RECENT_DAYS)
    return [request.is_wrong for request in requests if datetime.fromisoformat(request.drawn_at) > oldest]


def recent_rate(errors: Sequence[bool]) -> RecentRate | None:
    if not (last := errors[-_RECENT_ROWS:]):
        return None
    wrong = sum(last)
    interval = binomial.lower_bound(wrong, len(last), 0.975), binomial.upper_bound(wrong, len(last), 0.975)
    return RecentRate(len(last), wrong / len(last), interval)


def error_streams(scored: ScoredRows, places: Any, policy: Policy) -> dict[str, list[bool]]:
    """For each rate, which of the rows that it is a share of are errors, in the order of their files."""
    where = places.take(scored.rows["position"])
    order = np.lexsort((where["row"], where["file"]))
    accepted, rejected = scored.decisions(policy)
    positive = scored.is_positive
    rates = {"far": (~positive, accepted), "frr": (positive, rejected), "error": (accepted, ~scored.is_right)}
    streams = {}
    by_label = np.count_nonzero(np.diff(positive[order])) == 1
    for name, (counts, is_error) in rates.items():
        rows = order[counts[order]]
        is_sorted = _is_sorted(scored.scores[rows]) or (by_label and name == "error")
        streams[name] = is_error[np.sort(rows) if is_sorted else rows].tolist()
    return streams


def _is_sorted(scores: Floats) -> bool:
    """A file that was sorted by score has its errors in one run. Its rows are read in their hashes' order."""
    ranks = scores.argsort(kind="stable").argsort()
    return len(set(scores)) > 2 and bool(abs(np.corrcoef(ranks, np.arange(len(scores)))[0, 1]) > _SORTED)
