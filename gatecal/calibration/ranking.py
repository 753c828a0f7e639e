"""A queue's rows in one order, from the best to the worst, and the cuts that serve a place in that order."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record.policy import Cuts, Guards
from gatecal.record.schema import NEVER, SecondCuts
from gatecal.stats.labelled import RIGHT
from gatecal.stats.logistic import fit_line, log_loss

_SURE = 0.15  # of the error target: the chance of an error below which a second stage is not asked
_HOPELESS = 0.02  # the chance below which a second stage is not asked
_LEAST_LABELS_IN_THE_BAND = 10
_LEAST_GAIN = 2.0  # in the log-likelihood of those labels
_OUTSIDE = 2.0  # rows in the band are ranked by an angle, which stays below this


@dataclass(frozen=True)
class Ranking:
    """By the first score alone."""

    rows: ScoredRows
    log_odds: Floats  # of being right
    guards: Guards

    @property
    def to_accept(self) -> Floats:
        """Higher is better, and minus infinity is never accepted."""
        fitting = self.rows.for_fitting(self.guards, two_stages=False)
        return np.where(fitting.never_accepted | np.isnan(fitting.scores), -np.inf, fitting.scores)

    @property
    def to_reject(self) -> Floats:
        """Likewise, but infinity is never rejected."""
        scores = self.rows.turned(self.rows.scores)
        return np.where(self.rows.mask("unreadable") | np.isnan(scores), np.inf, scores)

    def cuts(self, accept: float | None, reject: float | None) -> Cuts:
        ends = (-NEVER if reject is None else reject, NEVER if accept is None else accept)
        low, high = sorted(map(self.rows.turned, ends))
        return Cuts(low, high, self.rows.is_distance)

    def from_row(self, start: int) -> "Ranking":
        return replace(self, rows=self.rows.where(slice(start, None)), log_odds=self.log_odds[start:])


@dataclass(frozen=True)
class TwoStageRanking(Ranking):
    """The rows above the band by their first score, then those in it by both scores, and then the rest."""

    band: tuple[float, float]  # of first scores, higher being better
    first_weight: float
    slope: float  # from the weighted sum of both scores to the log-odds
    level: float

    @property
    def to_accept(self) -> Floats:
        ranks = self._ranks
        is_held_back = self.rows.for_fitting(self.guards, two_stages=True).never_accepted
        return np.where(is_held_back | ~(ranks > -_OUTSIDE), -np.inf, ranks)

    @property
    def to_reject(self) -> Floats:
        ranks = self._ranks
        return np.where(self.rows.mask("unreadable") | ~(ranks < _OUTSIDE), np.inf, ranks)

    def cuts(self, accept: float | None, reject: float | None) -> Cuts:
        low, high = self.band
        first = super().cuts(
            None if accept is None else high + max(accept - _OUTSIDE, 0),
            None if reject is None else low + min(reject + _OUTSIDE, 0),
        )
        start, end = sorted(map(self.rows.turned, self.band))
        second = SecondCuts(
            band_low=start,
            band_high=end,
            t_low=None if reject is None or reject <= -math.pi / 2 else self._second_cut(reject),
            t_high=None if accept is None or accept >= math.pi / 2 else self._second_cut(accept),
            first_weight=self.first_weight,
        )
        return first._replace(second=second)

    def _second_cut(self, rank: float) -> float:
        return (math.tan(min(max(rank, -math.pi / 2), math.pi / 2)) - self.level) / self.slope

    @property
    def _ranks(self) -> Floats:
        first = self.rows.turned(self.rows.scores)
        low, high = self.band
        inside = np.arctan(
            self.slope * (self.rows.column("second_score") + self.first_weight * self.rows.scores) + self.level
        )
        outside = np.where(first >= high, _OUTSIDE + (first - high), -_OUTSIDE + (first - low))
        return np.asarray(np.where((first >= low) & (first < high), inside, outside))


def with_a_second_stage(first: Ranking, scouts: int, teaching: Ints, rate: float) -> Ranking:
    """It is asked where the first score is neither sure nor hopeless, and only if the teaching labels show a gain."""
    scores = first.rows.turned(first.rows.scores)
    odds = first.log_odds[:scouts]
    low = float(scores[:scouts][odds <= logit(_HOPELESS)].max(initial=-NEVER))
    high = float(scores[:scouts][odds >= logit(1 - _SURE * rate)].min(initial=NEVER))
    rows = asked_only(first.rows, (scores >= low) & (scores < high))
    both = np.column_stack([rows.scores, rows.column("second_score")])
    is_asked = np.asarray(np.isfinite(both).all(axis=1))
    labelled = teaching[is_asked[teaching]]
    if len(labelled) < _LEAST_LABELS_IN_THE_BAND:
        return first
    right = rows.rows["known"].to_numpy()[labelled] == RIGHT
    (weight, slope), level = fit_line(both[labelled], right)
    if rows.turned(weight) < 0:
        weight = 0
        (slope,), level = fit_line(both[labelled, 1:], right)
    log_odds = both @ [weight, slope] + level
    gain = len(right) * (log_loss(first.log_odds[labelled], right) - log_loss(log_odds[labelled], right))
    if slope <= 0 or gain < _LEAST_GAIN:
        return first
    numbers = (float(f"{value:.7g}") for value in (weight / slope, slope, level))
    return TwoStageRanking(rows, np.where(is_asked, log_odds, first.log_odds), first.guards, (low, high), *numbers)


def asked_only(rows: ScoredRows, is_sent: Mask) -> ScoredRows:
    """Every row of a queue has a second score. A service would ask for these alone."""
    frame = rows.rows
    second = {
        "second_score": frame["second_score"].where(is_sent),
        "second_truncated": frame["second_truncated"] & is_sent,
    }
    return replace(rows, rows=frame.assign(**second))
