"""What any threshold would do, worked out beforehand so that the page only has to look it up."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gatecal.base.digests import Json
from gatecal.calibration.grading import outcomes_at
from gatecal.record.schema import Record
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats import binomial
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight, sample_rate

_MOST_STEPS = 4000  # for each class

_bound = cache(binomial.upper_bound)
_rows_needed = cache(binomial.rows_needed)


def steps(record: Record, scored: ScoredRows, targets: dict[str, list[float]], exact_at: Sequence[float]) -> Json:
    """Return each distinct outcome of a threshold, from the loosest. `at` has the strictest, higher being better."""
    scores = scored.turned(scored.scores)
    confidence = record.settings.target.confidence
    sides = [np.unique(scores[rows & ~np.isnan(scores)]) for rows in (scored.is_positive, ~scored.is_positive)]
    kept = [side[np.linspace(0, len(side) - 1, min(len(side), _MOST_STEPS)).astype(int)] for side in sides]
    at = np.unique(np.concatenate([*kept, scored.turned(np.array(exact_at, dtype=float))]))
    outcomes = outcomes_at(scored, scored.turned(np.append(at, np.inf)))
    weight = negative_weight(*outcomes[0][:2], record.operating_point.prevalence)
    ends = [end for side in sides for end in side[[0, -1]].tolist()]
    return {
        "sign": -1 if scored.is_distance else 1,
        "at": at.tolist(),
        "range": [min(ends), max(ends)],
        "is_exact": max(map(len, sides)) <= _MOST_STEPS,
        "accepted": [outcome.accepted for outcome in outcomes],
        "rows": outcomes[0].rows,
        "rates": {
            name: _rate(name, outcomes, targets.get(name, []), confidence, weight if name == "error" else 1.0)
            for name in ("far", "frr", "error")
        },
    }


def _rate(name: str, outcomes: list[DecisionCounts], targets: list[float], confidence: float, weight: float) -> Json:
    """`needed` has, for each target, the steps that more labels could certify, with the fewest that would."""
    counts = [outcome.counts(name) for outcome in outcomes]
    if weight == 1:
        found = [(errors / max(rows, 1), _bound(errors, rows, confidence)) for errors, rows in counts]
    else:
        accepted = (outcome.among_accepted(weight) for outcome in outcomes)
        found = [(one.rate, one.bound(confidence)) for one in accepted]

    def more(step: int, target: float) -> int:
        errors, rows = counts[step]
        return max(_rows_needed(errors, sample_rate(target, weight), confidence) - rows, 1)

    return {
        "errors": [errors for errors, _ in counts],
        "of": None if name == "error" else counts[0][1],
        "rate": None if weight == 1 else [round(rate, 6) for rate, _ in found],
        "bound": [round(bound, 6) for _, bound in found],
        "needed": [
            {step: more(step, target) for step, (rate, bound) in enumerate(found) if rate < target < bound}
            for target in targets
        ],
    }
