"""Within-class covariance normalisation: directions in which one answer's requests vary count for less."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints

_PRIOR_ITEMS = 10  # keeps the mean of a few vectors from cancelling them


class Whitening(NamedTuple):
    mean: Floats
    matrix: Floats

    @classmethod
    def none(cls, width: int) -> "Whitening":
        return cls(np.zeros(width, np.float32), np.eye(width, dtype=np.float32))

    @classmethod
    def fit(cls, vectors: Floats, groups: Ints) -> "Whitening":
        """The covariance is shrunk toward its mean variance, the more so the fewer vectors share a group."""
        width = vectors.shape[1]
        mean = (vectors.sum(axis=0) / (len(vectors) + _PRIOR_ITEMS)).astype(np.float32)
        residuals = np.array(vectors)
        freedom = 0
        for _, rows in rows_by_group(groups):
            residuals[rows] -= residuals[rows].mean(axis=0)
            freedom += len(rows) - 1
        scatter = (residuals.T @ residuals).astype(float)
        if np.trace(scatter) < 1e-6:
            return cls.none(width)._replace(mean=mean)
        shrunk = scatter * width / np.trace(scatter) + (0.5 + 1500 / freedom) * np.eye(width)
        return cls(mean, np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(shrunk)).T, np.float32))

    def apply(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The whitened vectors at length 1, and the lengths that they had."""
        whitened = (vectors - self.mean) @ self.matrix
        lengths = np.maximum(np.linalg.norm(whitened, axis=1), 1e-9)
        return whitened / lengths[:, None], lengths


def rows_by_group(groups: Ints) -> Iterable[tuple[int, Ints]]:
    order = np.argsort(groups, kind="stable")
    names, starts = np.unique(groups[order], return_index=True)
    return zip(names.tolist(), np.split(order, starts[1:]), strict=False)
