"""Fitting the policy that will be served, and bounding that very policy's errors."""

from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.calibration.plan import Plan
from gatecal.record.policy import Cuts, Policy
from gatecal.record.schema import CutsAndRates
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats import binomial
from gatecal.stats.decision_counts import DecisionCounts, meets


class Certificate(NamedTuple):
    policy: Policy
    outcome: DecisionCounts
    bounds: dict[str, float]
    meets_goal: bool
    parts: int = 1  # This many sets of cuts were fitted, each for rows of its own.

    @property
    def cuts_and_rates(self) -> CutsAndRates:
        cuts = self.policy.cuts
        bounds = {f"{name}_bound": bound for name, bound in self.bounds.items()}
        far = self.outcome.rate("far")
        frr = self.outcome.rate("frr")
        return CutsAndRates(t_low=cuts.t_low, t_high=cuts.t_high, second_cuts=cuts.second, far=far, frr=frr, **bounds)


def certify(scored: ScoredRows, plan: Plan, per_slice: bool = False) -> Certificate:
    cuts, least_error_bound = plan.fit(scored)
    own = _slices_own_cuts(scored, plan) if per_slice else {}
    parts = max(len(own), 1)
    if own and (others := ~scored.rows["slice"].isin(own).to_numpy()).any():
        # The global cuts were fitted on every row, and are left to serve these alone. They must suit both.
        cuts = cuts.and_also(_cuts_of_the_others(scored, others, plan))
        parts = parts + 1
    policy = Policy(cuts, plan.guards, own, per_answer=scored.per_answer)
    outcome = scored.outcome(policy)
    bounds = outcome.bounds(plan.goal, least_error_bound, parts)
    return Certificate(policy, outcome, bounds, meets(bounds, plan.goal), parts)


def needs_guards(scored: ScoredRows, plan: Plan, certificate: Certificate) -> bool:
    """Return whether a target is met only because truncated and unreadable rows are held back."""
    flags = [name for name in ("truncated", "second_truncated", "unreadable") if scored.mask(name).any()]
    if not (flags and certificate.meets_goal):
        return False
    unguarded = scored.without(*flags).outcome(certificate.policy)
    return not meets(unguarded.bounds(plan.goal, parts=certificate.parts), plan.goal)


def _slices_own_cuts(scored: ScoredRows, plan: Plan) -> dict[str, Cuts]:
    """Return the cuts of each slice that has rows enough to certify them."""
    goal = plan.goal
    found = {}
    for name, rows in scored.groups("slice").items():
        positives = int(np.count_nonzero(rows.is_positive))
        sizes = ((len(rows) - positives, goal.far), (positives, goal.frr))
        large_enough = all(binomial.certifies(0, size, rate, goal.confidence) for size, rate in sizes if rate)
        if large_enough and rows.classes.has_both:
            cuts, least_error_bound = plan.fit(rows)
            if goal.error is None or goal.empirical or least_error_bound <= goal.error:
                found[name] = cuts
    return found


def _cuts_of_the_others(scored: ScoredRows, others: Mask, plan: Plan) -> Cuts:
    """Where these rows lack a class, all rows of that class stand in."""
    classes = scored.where(others).classes
    positive = scored.is_positive
    stand_ins = (positive & (len(classes.positives) == 0)) | (~positive & (len(classes.negatives) == 0))
    return plan.fit(scored.where(others | stand_ins))[0]
