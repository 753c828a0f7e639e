"""Small logistic fits in NumPy alone, so that a record can be computed again without scikit-learn."""

import numpy as np
from scipy.special import expit, log_expit

from gatecal.base.arrays import Floats, Ints, Mask

_STEPS = 30
_FOLDS = 5
_CLOSE = 1e-9  # a step that is too small to tell two ridges apart
_RIDGES = (np.inf, 16.0, 8.0, 4.0, 2.0, 1.0, 0.5, 0.25)


def fit_line(values: Floats, right: Mask) -> tuple[Floats, float]:
    """Fit a logistic regression by Newton's method with a light ridge. Return the weights and the intercept."""
    mean = values.mean(axis=0)
    spread = np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    design = np.column_stack([(values - mean) / spread, np.ones(len(values))])
    weights = fit_with_ridges(design, right, np.full(design.shape[1], 0.1))
    return weights[:-1] / spread, float(weights[-1] - weights[:-1] / spread @ mean)


def fit_with_ridges(
    design: Floats, right: Mask, ridges: Floats, start: Floats | None = None, counts: Floats | float = 1
) -> Floats:
    """Fit logistic weights, which their ridges draw toward 0. `start` has log-odds that the columns add to.

    `counts` says how much each row counts.
    """
    weights = np.zeros(design.shape[1])
    diagonal = np.diag(ridges)
    path: list[bytes] = []
    for _ in range(_STEPS):
        if (bits := weights.tobytes()) in path:  # Only rounding moves them now, in a cycle whose end is known.
            first = path.index(bits)
            return np.frombuffer(path[first + (_STEPS - first) % (len(path) - first)]).copy()
        path.append(bits)
        probabilities = expit(design @ weights + (0 if start is None else start))
        curvature = design.T * (counts * probabilities * (1 - probabilities)) @ design + diagonal
        step = np.linalg.solve(curvature, design.T @ (counts * (right - probabilities)) - ridges * weights)
        # From a start that is sure and wrong, a full step would overshoot.
        weights += step if start is None else step / max(np.abs(step).max(), 1)
    return weights


def log_loss(log_odds: Floats, right: Mask) -> float:
    return float(-log_expit(np.where(right, log_odds, -log_odds)).mean())


def group_offsets(scores: Floats, right: Mask, groups: Ints) -> Floats:
    """Return how much higher each group must score for the same probability of being right.

    A ridge draws the offsets toward 0. Its strength is cross-validated, and may leave all of them there.
    """
    folds = np.arange(len(scores)) % _FOLDS

    def held_out_loss(ridge: float) -> float:
        log_odds = np.empty(len(scores))
        for fold in (folds == number for number in range(_FOLDS)):
            slope, levels = _fit_groups(scores[~fold], right[~fold], groups[~fold], groups.max() + 1, ridge, _CLOSE)
            log_odds[fold] = slope * scores[fold] + levels[groups[fold]] + levels[-1]
        return round(log_loss(log_odds, right), 9)

    slope, levels = _fit_groups(scores, right, groups, groups.max() + 1, min(_RIDGES, key=held_out_loss))
    return -levels[:-1] / slope if slope else np.zeros(len(levels) - 1)


def _fit_groups(
    scores: Floats, right: Mask, groups: Ints, count: int, ridge: float, close_enough: float = 0
) -> tuple[float, Floats]:
    """Return the slope, and each group's level with the common one after them."""
    (slope,), level = fit_line(scores[:, None], right)
    own = np.zeros(count)
    centred = scores - (mean := scores.mean())
    level += slope * mean
    design = np.column_stack([centred, np.ones(len(scores))])
    prior = 0.1 * np.array([centred.var() or 1, 1])
    for _ in range(2 * _STEPS if np.isfinite(ridge) else 0):
        probabilities = expit(slope * centred + level + own[groups])
        step = (np.bincount(groups, right - probabilities, count) - ridge * own) / (
            np.bincount(groups, probabilities * (1 - probabilities), count) + ridge
        )
        own += step.clip(-1, 1)
        probabilities = expit(slope * centred + level + own[groups])
        curvature = design.T * (probabilities * (1 - probabilities)) @ design + np.diag(prior)
        common_step = np.linalg.solve(curvature, design.T @ (right - probabilities) - prior * [slope, level])
        slope, level = np.add([slope, level], common_step)
        if max(abs(step).max(), abs(common_step).max()) < close_enough:
            break
    return float(slope), np.append(own, level - slope * mean)
