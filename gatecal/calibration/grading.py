"""What one plain threshold does to labelled rows: it accepts from there on, and rejects the rest."""

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.errors import InputError
from gatecal.stats.cuts import Goal
from gatecal.stats.outcome import Outcome


def checked_threshold(threshold: object) -> float:
    if not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError(f"A threshold is a finite number, such as 0.8, not {threshold!r}.")
    return float(threshold)


def outcomes_at(scored: ScoredRows, thresholds: Floats) -> list[Outcome]:
    """For thresholds in the user's units. No guard applies, as none does to a bare threshold."""
    plain = replace(scored, per_answer=None)
    scores, positive, cuts = plain.turned(plain.scores), plain.is_positive, plain.turned(thresholds)

    def counts(rows: object) -> tuple[list[int], list[int]]:
        ordered = np.sort(scores[rows & ~np.isnan(scores)])
        below = ordered.searchsorted(cuts)
        return below.tolist(), (len(ordered) - below).tolist()

    (missed, found), (stopped, passed) = counts(positive), counts(~positive)
    wrong, sizes = counts(plain.mask("wrong_answer"))[1], (int(positive.sum()), int((~positive).sum()))
    return [
        Outcome(*sizes, found[i] + passed[i], missed[i] + stopped[i], passed[i], missed[i], wrong[i])
        for i in range(len(cuts))
    ]


def grade(scored: ScoredRows, threshold: float, confidence: float) -> Json:
    (outcome,) = outcomes_at(scored, np.array([threshold]))
    bounds = outcome.bounds(Goal(None, 1, confidence=confidence))
    return {
        "threshold": threshold,
        **{name: outcome.rate(name) for name in ("far", "frr")},
        **{f"{name}_bound": bounds[name] for name in ("far", "frr")},
        "coverage": outcome.accepted / outcome.rows,
        "error_rate": outcome.rate("error"),
    }
