"""A rough scan that rules out most items, and never one of the k nearest.

Take the items' mean from a query and an item, which leaves s and r. Then their closeness is, but for a term and a
factor that are the same for all items, s·r plus an offset of the item's own. In a large pool, s·r is computed in
8 bits, and the Cauchy-Schwarz inequality bounds its error by the lengths of what the rounding has lost.
"""

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.search.base import prepared
from gatecal.search.exact import ROUNDING
from gatecal.search.integer_product import LARGEST_IN_A_ROW, LARGEST_IN_THE_MATRIX, IntegerProduct

_MOST_IN_FLOAT32 = 2**18  # numbers; up to here, rounding a query takes longer than it saves
_STRIDE = 512
_LOWEST = np.finfo(np.float32).min  # It is above the score of a hidden item, or of one that has none.
_TINY = np.float32(1e-30)


class Shortlist:
    def __init__(self, vectors: Floats, metric: str) -> None:
        """The vectors are overwritten."""
        items = prepared(vectors, metric)
        is_unscored = ~np.isfinite(items).all(axis=1) | (metric == "cosine") & ~items.any(axis=1)
        items[is_unscored] = 0
        self._longest = _lengths(items).max()
        self._mean = items.mean(axis=0)
        items -= self._mean
        self._offsets = -np.vecdot(items, items) / 2 if metric == "euclidean" else np.vecdot(items, self._mean)
        self._offsets[is_unscored] = -np.inf
        self._items = _InFloat32(items) if items.size <= _MOST_IN_FLOAT32 else _InEightBits(items)

    def of(self, queries: Floats, k: int, hidden: Mask | None) -> Mask:
        """Return which items may be among each query's k nearest. The queries are finite, and `prepared`."""
        rough, error = self._items.products(queries - self._mean)
        rough += self._offsets
        if hidden is not None:
            rough[hidden] = -np.inf
        margin = 2 * (error + ROUNDING * (_lengths(queries) + self._longest) ** 2)
        floor = np.maximum(_at_most_the_kth(rough, k) - margin, _LOWEST)
        return np.asarray(rough >= floor[:, None])


class _InFloat32:
    def __init__(self, items: Floats) -> None:
        self._items = items

    def products(self, queries: Floats) -> tuple[Floats, float]:
        """A matrix product would wake the threads of BLAS, which then spin on the cores that the model needs next."""
        return np.vecdot(queries[:, None, :], self._items), 0.0


class _InEightBits:
    def __init__(self, items: Floats) -> None:
        """The items are overwritten."""
        self._steps = np.maximum(np.abs(items).max(axis=0) / LARGEST_IN_THE_MATRIX, _TINY)  # one for each dimension
        codes = np.rint(items / self._steps)
        self._longest_code = _lengths(codes).max()
        self._product = IntegerProduct(codes.astype(np.int8).T)
        codes *= self._steps
        items -= codes
        self._most_lost = _lengths(items).max()

    def products(self, queries: Floats) -> tuple[Floats, Floats]:
        """Return each query's product with each item, and how far a query's may be from the true ones."""
        scaled = queries * self._steps
        step = np.maximum(np.abs(scaled).max(axis=1, keepdims=True) / LARGEST_IN_A_ROW, _TINY)
        codes = np.rint(scaled / step)
        rough = self._product.of(codes).astype(np.float32)
        rough *= step
        return rough, _lengths(queries) * self._most_lost + _lengths(scaled - codes * step) * self._longest_code


def _at_most_the_kth(scores: Floats, k: int) -> Floats:
    """Return a score that at least k of each row reach. Only the best of each strided set is ranked."""
    stride = max(_STRIDE, 16 * k)
    if size := scores.shape[1] // stride:
        scores = scores[:, : size * stride].reshape(len(scores), size, stride).max(axis=1)
    place = max(scores.shape[1] - k, 0)
    return np.partition(scores, place, axis=1)[:, place]


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))
