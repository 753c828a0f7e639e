"""Logistic regression that needs no SciPy, which a service does not have."""

import numpy as np

from gatecal.base.arrays import Floats, Mask


def sigmoid(log_odds: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))
    return chances


def fit_logistic(design: Floats, right: Mask, ridges: Floats, ceiling: float = 1.0) -> Floats:
    """The weights of `ceiling * sigmoid(design @ weights)`, by Fisher scoring."""
    weights = np.zeros(design.shape[1])
    for _ in range(50):
        inner = sigmoid(design @ weights)
        chances = ceiling * inner
        slopes = (1 - inner) / (1 - chances)
        information = design.T * (chances * (1 - inner) * slopes) @ design + np.diag(ridges)
        step = np.linalg.solve(information, design.T @ ((right - chances) * slopes) - ridges * weights)
        weights += step / max(np.abs(step).max() / 2, 1)
        if np.abs(step).max() < 1e-4:
            break
    return weights
