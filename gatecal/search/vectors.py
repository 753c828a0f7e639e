"""A table's vectors on disk: written as they arrive, and read as they are needed."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gatecal.base.arrays import Floats, Ints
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


class VectorWriter:
    """Writes and hashes on a thread of its own, one batch behind the caller."""

    def __init__(self, folder: Path) -> None:
        self.path, self._hash = folder / VECTOR_FILE, hashlib.sha256()
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        self._file, self._thread = self.path.open("wb"), ThreadPoolExecutor(1)
        return self

    def __exit__(self, *_: object) -> None:
        with self._file, self._thread:
            self._wait()

    @property
    def checksums(self) -> dict[str, str]:
        return {VECTOR_FILE: self._hash.hexdigest()}

    def append(self, vectors: Floats) -> None:
        self._wait()
        self._pending = self._thread.submit(self._write, np.ascontiguousarray(vectors, dtype="<f4"))

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()

    def _write(self, vectors: Floats) -> None:
        self._file.write(vectors.data)
        self._hash.update(vectors.data)
