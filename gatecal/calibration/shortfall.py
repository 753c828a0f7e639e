"""How many more labels a record needs: at the very least, and realistically."""

import math

import numpy as np

from gatecal.base.digests import Json
from gatecal.calibration.certify import Certificate
from gatecal.calibration.plan import Plan
from gatecal.record.schema import LabelsNeeded
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats import binomial
from gatecal.stats.error_rate import FIRST_SHARE, sample_rate


def labels_needed(scored: ScoredRows, plan: Plan, certificate: Certificate) -> LabelsNeeded:
    """Return the least and the advised number of further labels. The least suffices if no further row is an error.

    The advised number would nine times in ten certify a cut
    whose true rate is half its target. It is None where no cut comes near an error target."""
    goal = plan.goal
    outcome = certificate.outcome
    needed = Json()
    sides = {"positives": ("frr", goal.frr), "negatives": ("far", goal.far)}
    for side, (name, rate) in sides.items():
        errors, rows = outcome.counts(name)
        least = 0
        advised = 0
        if rate and (
            least := max(binomial.rows_needed(errors + certificate.parts - 1, rate, goal.confidence) - rows, 0)
        ):
            advised = max(binomial.rows_for_power(rate / 2, rate, goal.confidence) - rows, least)
        needed |= {side: least, f"{side}_advised": advised}
    if goal.error and certificate.bounds["error"] > goal.error:
        at_least, realistic = _growth_for_error(scored, plan, goal.error)
        for side in sides:  # both classes alike, since an error rate holds at the sample's mix
            rows = getattr(outcome, side)
            needed[side] = max(needed[side], math.ceil(rows * at_least))
            needed[f"{side}_advised"] = realistic and max(needed[f"{side}_advised"], math.ceil(rows * realistic))
    return LabelsNeeded(**needed)


def _growth_for_error(scored: ScoredRows, plan: Plan, target: float) -> tuple[float, float | None]:
    """Return by what share the sample must grow, judged from the best rows that err at half the target."""
    rows = plan.fitting_rows(scored)
    goal = plan.goal
    order = np.argsort(-rows.scores, kind="stable")
    order = order[~(rows.never_accepted | np.isnan(rows.scores))[order]]
    rate = sample_rate(target, goal.negative_weight)
    errors = np.cumsum((~rows.is_positive | rows.wrong_answer)[order])
    good = np.flatnonzero(errors <= rate / 2 * np.arange(1, len(order) + 1))
    confidence = 1 - (1 - goal.confidence) * FIRST_SHARE
    if not len(good):
        return binomial.rows_needed(0, rate, confidence) / len(scored), None
    accepted = int(good[-1]) + 1
    least = binomial.rows_needed(int(errors[accepted - 1]), rate, goal.confidence) / accepted - 1
    return max(least, 1 / accepted), max(binomial.rows_for_power(rate / 2, rate, confidence) / accepted - 1, 1)
