"""Cuts for a first score with a second opinion inside its band.

With the band fixed beforehand, the two stages are one ordering of the rows: below the band by first score, inside it
by second score, above it by first score. Cuts certified on that ordering hold end to end.
"""

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.stats.cuts import Band, Goal, Rows, Sample, fit_band

FIRST_STAGE_BUDGET = 0.2


def first_band(sample: Sample, goal: Goal) -> Band:
    """Return a band that spends a fraction of the error budget. It needs no guarantee of its own."""
    accept_budget = min(rate for rate in (goal.far, goal.error) if rate is not None)
    return fit_band(sample, Goal(accept_budget * FIRST_STAGE_BUDGET, goal.frr * FIRST_STAGE_BUDGET, empirical=True))


def fit_two_stage(rows: Rows, second: Floats, band: Band, goal: Goal) -> tuple[Band, float | None, float | None]:
    """Return the cuts on the first score, then the reject and accept cuts on the second (None for never)."""
    first = rows.scores
    inside = (first >= band.t_low) & (first < band.t_high)
    seen = second[inside & np.isfinite(second)]
    bottom, top = (float(seen.min()) - 1, float(seen.max()) + 1) if len(seen) else (-1.0, 1.0)
    outside = np.where(first >= band.t_high, top + (first - band.t_high), bottom - (band.t_low - first))
    sample = rows._replace(scores=np.where(inside, second, outside)).sample()
    if not sample.classes.has_both:
        return band._replace(error_bound=float(goal.error is not None)), None, None
    low, high, error_bound = fit_band(sample, goal)
    # A cut outside the second scores means that the first stage overspent, and must decide less by itself.
    widened = Band(band.t_low - max(bottom - low, 0.0), band.t_high + max(high - top, 0.0), error_bound)
    return widened, (low if low >= bottom else None), (high if high <= top else None)
