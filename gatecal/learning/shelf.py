"""The items of a pool, or of one scope of a memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.learning.whitening import Whitening, rows_by_group

# `code` stands for the answer, and `length` is that of the whitened vector. `position` counts the pieces of feedback.
ITEM = np.dtype([("code", "i8"), ("length", "f4"), ("surprise", "f4"), ("position", "i8")])


@dataclass(slots=True)
class Centre:
    """The sum of an answer's whitened vectors."""

    total: Floats
    size: int


class Shelf:
    """Vectors are kept once, as they came. Whitened similarity is computed by moving the query instead."""

    def __init__(self, vectors: Floats, items: NDArray[Any], centres: dict[int, Centre]) -> None:
        self._vectors = vectors
        self._items = items
        self.size = len(items)
        self.centres = centres
        self.singles = sum(centre.size == 1 for centre in centres.values())  # the answers that have one item

    @property
    def vectors(self) -> Floats:
        return self._vectors[: self.size]

    @property
    def items(self) -> NDArray[Any]:
        return self._items[: self.size]

    def whitened(self, whitening: Whitening) -> "Shelf":
        """Return the shelf under another whitening. This one stays as it is, since it may be being searched."""
        items = self.items.copy()
        whitened, items["length"] = whitening.apply(self.vectors)
        centres = {code: Centre(whitened[rows].sum(axis=0), len(rows)) for code, rows in rows_by_group(items["code"])}
        return Shelf(self._vectors, items, centres)

    def add(self, vector: Floats, code: int, surprise: float, position: int, whitening: Whitening) -> None:
        room = self.size + self.size // 4 + 1
        if self.size == len(self._vectors):
            self._vectors = np.resize(self._vectors, (room, len(vector)))
        if self.size == len(self._items):
            self._items = np.resize(self._items, room)
        (whitened,), (length,) = whitening.apply(vector[None])
        self._vectors[self.size] = vector
        self._items[self.size] = (code, length, surprise, position)
        self.size += 1
        self._grow(code, Centre(whitened, 1))

    def rename(self, code: int, into: int) -> None:
        self.items["code"][self.items["code"] == code] = into
        self.singles -= self.centres[code].size == 1
        self._grow(into, self.centres.pop(code))

    def _grow(self, code: int, by: Centre) -> None:
        centre = self.centres.setdefault(code, Centre(np.zeros_like(by.total), 0))
        self.singles += (centre.size + by.size == 1) - (centre.size == 1)
        centre.total += by.total
        centre.size += by.size

    def drop(self, code: int) -> None:
        """Remove an answer's items."""
        if centre := self.centres.pop(code, None):
            self.singles -= centre.size == 1
            is_kept = self.items["code"] != code
            self._vectors = self.vectors[is_kept]
            self._items = self.items[is_kept]
            self.size = len(self._items)

    def only(self, is_kept: Mask) -> "Shelf":
        """Return a shelf of these items. It has no centres until it is whitened."""
        return Shelf(self.vectors[is_kept], self.items[is_kept], {})

    def nearest(self, moved: Floats, offsets: Floats, count: int) -> tuple[Ints, Floats]:
        """The rows and whitened similarities of each query's nearest items, in no order."""
        similarities = (moved @ self.vectors.T - offsets[:, None]) / self.items["length"]
        count = min(count, self.size)
        rows = np.argpartition(similarities, -count, axis=1)[:, -count:]
        return rows, np.take_along_axis(similarities, rows, axis=1)
