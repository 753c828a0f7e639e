"""A table's vectors on disk: written as they arrive, and read as they are needed."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from gatecal.base.arrays import Floats, Ints
from gatecal.stats.similarity import unit

VECTOR_FILE = "vectors.f32"

_MOST_OPEN_FILES = 200


class Stacked:
    """Files of float32 rows that read as one matrix."""

    def __init__(self, paths: Sequence[Path], dimensions: int) -> None:
        self.paths = list(paths)
        self._starts = np.cumsum([0, *(path.stat().st_size // (4 * dimensions) for path in paths)])
        self.shape = (int(self._starts[-1]), dimensions)
        self._mapped = lru_cache(_MOST_OPEN_FILES)(
            lambda number: np.asarray(np.memmap(paths[number], dtype="<f4", mode="r")).reshape(-1, dimensions)
        )
        for number in range(
            min(len(paths), _MOST_OPEN_FILES) if self.shape[0] else 0
        ):  # a service outlives their names
            self._mapped(number)

    def take(self, rows: Ints, axis: int = 0) -> Floats:
        if len(self.paths) == 1 and np.size(rows):
            return np.asarray(self._mapped(0).take(rows, axis))
        found = np.empty((np.size(rows), self.shape[1]), dtype=np.float32)
        for number, places, within in by_segment(np.ravel(rows), self._starts):
            if places[-1] - places[0] == len(places) - 1:  # as in a search, which is spared a second copy
                self._mapped(number).take(within, 0, found[places[0] : places[-1] + 1], mode="clip")
            else:
                found[places] = self._mapped(number).take(within, 0)
        return found.reshape(*np.shape(rows), self.shape[1])


def by_segment(slots: Ints, starts: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """For each segment that holds some of these slots: its number, which of them it holds, and where."""
    numbers = starts.searchsorted(slots, "right") - 1
    order = np.argsort(numbers, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
        yield int(number := numbers[places[0]]), places, slots[places] - starts[number]


@dataclass(frozen=True)
class Vectors:
    matrix: Floats | Stacked
    slots: Ints  # for each row of the table, its row of the matrix
    normalize: bool = False

    @classmethod
    def open(cls, folders: Sequence[Path], dimensions: int, slots: Ints, normalize: bool = False) -> "Vectors":
        return cls(Stacked([folder / VECTOR_FILE for folder in folders], dimensions), slots, normalize)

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
        self.path = folder / VECTOR_FILE
        self._hash = hashlib.sha256()
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        self._file = self.path.open("wb")
        self._thread = ThreadPoolExecutor(1)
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
