"""Cuts for a first score with a second opinion inside its band.

With the band fixed beforehand, the two stages are one ordering of the rows: below the band by first score, inside it
by second score, above it by first score. Cuts certified on that ordering hold end to end.
"""

import numpy as np

from gatecal.arrays import Floats, Mask
from gatecal.stats.cuts import Band, Goal, fit_band
from gatecal.stats.separation import Separation

FIRST_STAGE_BUDGET = 0.2


def first_band(classes: Separation, goal: Goal) -> Band:
    """A band that spends a fraction of the error budget. It needs no guarantee of its own."""
    accept_budget = min(rate for rate in (goal.far, goal.error) if rate is not None)
    return fit_band(classes, Goal(accept_budget * FIRST_STAGE_BUDGET, goal.frr * FIRST_STAGE_BUDGET, empirical=True))


def fit_two_stage(
    first: Floats, second: Floats, is_positive: Mask, wrong_answer: Mask, band: Band, goal: Goal
) -> tuple[Band, float | None, float | None]:
    """The cuts on the first score, then the reject and accept cuts on the second (None for never)."""
    inside = (first >= band.t_low) & (first < band.t_high)
    seen = second[inside & np.isfinite(second)]
    bottom, top = (float(seen.min()) - 1, float(seen.max()) + 1) if len(seen) else (-1.0, 1.0)
    outside = np.where(first >= band.t_high, top + (first - band.t_high), bottom - (band.t_low - first))
    combined = np.where(inside, second, outside)
    classes = Separation.of(combined, is_positive)
    if not classes.has_both:
        return band, None, None
    low, high, tested = fit_band(classes, goal, combined[wrong_answer])
    # A cut outside the second scores means that the first stage overspent, and must decide less by itself.
    widened = Band(band.t_low - max(bottom - low, 0.0), band.t_high + max(high - top, 0.0), tested)
    return widened, (low if low >= bottom else None), (high if high <= top else None)
