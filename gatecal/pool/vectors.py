"""A table's vectors, read from disk as they are needed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatecal.arrays import Floats, Ints
from gatecal.stats.similarity import unit

VECTOR_FILE = "vectors.f32"


@dataclass(frozen=True)
class Vectors:
    matrix: Floats
    slots: Ints  # for each row of the table, its row of the matrix
    normalize: bool = False

    @classmethod
    def open(cls, folder: Path, dimensions: int, slots: Ints, normalize: bool = False) -> "Vectors":
        matrix = np.memmap(folder / VECTOR_FILE, dtype="<f4", mode="r")
        return cls(np.asarray(matrix).reshape(-1, dimensions), slots, normalize)

    @property
    def dimensions(self) -> int:
        return int(self.matrix.shape[1])

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        """A float32 copy of these rows' vectors."""
        vectors = self.matrix.take(self.slots[rows], axis=0)
        return unit(vectors).astype(np.float32) if self.normalize else vectors
