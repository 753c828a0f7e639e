"""A queue's rows in one order, from the best to the worst, and the cuts that serve a place in that order."""

import math
from dataclasses import dataclass

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.record.policy import Cuts, Guards
from gatecal.record.schema import NEVER, SecondCuts
from gatecal.scoring.pilot_scorer import PilotScorer
from gatecal.scoring.scored_rows import ScoredRows

_OUTSIDE = 2.0  # rows in the band are ranked by an angle, which stays below this


@dataclass(frozen=True)
class Ranking:
    """The rows are ranked by their first score alone."""

    rows: ScoredRows
    log_odds: Floats  # These are the log-odds that accepting is right.
    guards: Guards

    @property
    def to_accept(self) -> Floats:
        """Higher is better, and minus infinity is never accepted."""
        return self.rows.acceptable_scores(self.guards)

    @property
    def to_reject(self) -> Floats:
        """Higher is better, and infinity is never rejected."""
        scores = self.rows.turned(self.rows.scores)
        return np.where(self.rows.mask("unreadable") | np.isnan(scores), np.inf, scores)

    def cuts(self, accept: float | None, reject: float | None) -> Cuts:
        ends = (-NEVER if reject is None else reject, NEVER if accept is None else accept)
        low, high = sorted(map(self.rows.turned, ends))
        return Cuts(low, high, self.rows.is_distance)


@dataclass(frozen=True)
class TwoStageRanking(Ranking):
    """The rows above the band come first, then those in it, which are ranked by both scores, and then the rest."""

    band: tuple[float, float]  # These first scores go to the second stage. Higher is better.
    first_weight: float
    slope: float  # With `level`, it maps the weighted sum of both scores to the log-odds.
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
        return np.asarray(np.where(self.rows.within(self.band), inside, outside))


def ranking_by(scorer: PilotScorer, rows: ScoredRows) -> Ranking:
    scored = scorer.score(rows)
    log_odds = scorer.log_odds(scored)
    guards = Guards.of(scorer.settings, scored.statistic)
    line = scorer.two_stage_line
    if line is None or scorer.band is None:
        return Ranking(scored, log_odds, guards)
    rounded = (float(f"{value:.7g}") for value in (line.first / line.second, line.second, line.intercept))
    return TwoStageRanking(scored, log_odds, guards, scorer.band, *rounded)
