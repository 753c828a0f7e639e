"""Scores of vector pairs, in float64 and row by row, so that no score depends on the batch it is in."""

import numpy as np

from gatecal.base.arrays import Floats


def unit(vectors: Floats) -> Floats:
    vectors = np.asarray(vectors, dtype=np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None])


def closeness(a: Floats, b: Floats, metric: str) -> Floats:
    """Return the cosine, the dot product, or minus the squared distance. Higher is closer."""
    a = np.asarray(a, dtype=np.float64)
    b = np.asarray(b, dtype=np.float64)
    if metric == "euclidean":
        return np.asarray(-np.vecdot(a - b, a - b))
    if metric == "dot":
        return np.asarray(np.vecdot(a, b))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.clip(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), -1, 1))


def in_metric_units(values: Floats, metric: str) -> Floats:
    return np.sqrt(np.abs(values)) if metric == "euclidean" else values


def pair_scores(a: Floats, b: Floats, metric: str) -> Floats:
    """Return the metric's value for each pair. It is NaN where a vector is zero, which no gate accepts."""
    real = np.any(a, axis=-1) & np.any(b, axis=-1)
    return np.where(real, in_metric_units(closeness(a, b, metric), metric), np.nan)
