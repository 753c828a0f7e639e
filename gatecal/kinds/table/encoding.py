"""A table's rows as weighted pieces. The weights come from its first version, so that a later row changes no other."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gatecal.base.arrays import Floats, Ints
from gatecal.base.parallel import thread_map
from gatecal.kinds.table.cells import Kind, normalised
from gatecal.kinds.table.conflicts import details_in
from gatecal.kinds.table.pieces import BITS, Pieces, alphabets_of, mixed, pieces_of

_CELLS_AT_ONCE = 20_000
_BYTES_AT_ONCE = 2_000_000
_LEAST_COUNT = 3  # of a value that is remembered; any other is as rare as a pair of duplicates


class Field(NamedTuple):
    pieces: Pieces
    amounts: Floats
    alphabets: Ints
    details: Any  # None where the cells have no spellings


class Weights(NamedTuple):
    """It counts the rows that have each piece, and each value that is not rare."""

    rows: Ints
    letters: Ints
    words: Ints
    values: Ints  # sorted
    counts: Ints

    @classmethod
    def of(cls, fields: Sequence[Field]) -> "Weights":
        letters, words = (
            np.sum([np.bincount(getattr(one.pieces, name).indices, minlength=2**BITS) for one in fields], 0, np.int32)
            for name in ("letters", "words")
        )
        values, counts = np.unique(np.concatenate([_salted(*field) for field in enumerate(fields)]), return_counts=True)
        is_common = counts >= _LEAST_COUNT
        rows = np.array(len(fields[0].amounts))
        return cls(rows, np.asarray(letters), np.asarray(words), values[is_common], counts[is_common])

    @classmethod
    def load(cls, path: Path) -> "Weights":
        with np.load(path) as arrays:
            return cls(*(arrays[name] for name in cls._fields))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **self._asdict())

    def rarity(self, number: int, field: Field) -> Floats:
        """Return each cell's rarity, from 1 for a value that only a pair has to 0 for one that all rows have."""
        values = _salted(number, field)
        places = self.values.searchsorted(values)
        counts = np.where(np.append(self.values, np.uint64(0))[places] == values, np.append(self.counts, 2)[places], 2)
        return np.asarray(1 - np.log(counts / 2) / np.log(max(int(self.rows) / 2, 2)), dtype=np.float32)


class Encoded(NamedTuple):
    """Each sparse row has length 1, or is empty."""

    fields: list[Any]  # the letters of each
    letters: Any  # of the whole row
    words: Any
    codes: Any
    values: Ints  # a column for each field, as in the next three
    rarities: Floats
    amounts: Floats
    alphabets: Ints
    details: Any  # of all fields, side by side
    vectors: Floats | None = None  # of a model, for running text

    @property
    def size(self) -> int:
        return len(self.values)

    def take(self, rows: Ints | slice) -> "Encoded":
        arrays: list[Any] = [None if part is None else part[rows] for part in self[1:]]
        return Encoded([field[rows] for field in self.fields], *arrays)


def fields_of(columns: Sequence[Any], kinds: Sequence[Kind]) -> list[Field]:
    found = []
    for cells, kind in zip(columns, kinds, strict=True):
        chunks = _chunks(cells)
        parts = list((thread_map if len(chunks) > 1 else map)(partial(_field, kind), chunks))
        letters, words, codes = (sparse.vstack([part.pieces[i] for part in parts], format="csr") for i in range(3))
        values = np.concatenate([part.pieces.values for part in parts])
        amounts = np.concatenate([part.amounts for part in parts])
        alphabets = np.concatenate([part.alphabets for part in parts])
        details = None if parts[0].details is None else sparse.vstack([part.details for part in parts], format="csr")
        found.append(Field(Pieces(letters, words, codes, values), amounts, alphabets, details))
    return found


def encode(fields: list[Field], weights: Weights, vectors: Floats | None = None) -> Encoded:
    def whole(name: str, counts: Ints) -> Any:
        first, *others = (getattr(field.pieces, name) for field in fields)
        return _weighted(sum(others, first), counts, int(weights.rows))

    return Encoded(
        [_weighted(field.pieces.letters, weights.letters, int(weights.rows)) for field in fields],
        whole("letters", weights.letters),
        whole("words", weights.words),
        whole("codes", weights.letters),
        np.column_stack([field.pieces.values for field in fields]),
        np.column_stack([weights.rarity(number, field) for number, field in enumerate(fields)]),
        np.column_stack([field.amounts for field in fields]),
        np.column_stack([field.alphabets for field in fields]),
        None if fields[0].details is None else sparse.hstack([field.details for field in fields], format="csr"),
        vectors,
    )


def row_sums(matrix: Any, values: Floats | None = None) -> Floats:
    """Return each row's sum, which is the same in any batch."""
    values = matrix.data if values is None else values
    filled = np.flatnonzero(np.diff(matrix.indptr))
    sums = np.zeros(matrix.shape[0], np.float32)
    sums[filled] = np.add.reduceat(values, matrix.indptr[filled]) if len(filled) else 0
    return sums


def _chunks(cells: Any) -> list[Any]:
    """Cells are read whole, so long ones come fewer at a time."""
    sizes = np.maximum(np.asarray(pc.binary_length(cells)), _BYTES_AT_ONCE // _CELLS_AT_ONCE)
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _BYTES_AT_ONCE)) + 1
    return [cells[start:end] for start, end in pairwise([0, *starts.tolist(), len(cells)])]


def _field(kind: Kind, cells: Any) -> Field:
    found = normalised(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells, kind)
    details = None if found.spellings is None else details_in(found.spellings)
    return Field(pieces_of(found.letters), found.amounts, alphabets_of(found.letters), details)


def _salted(number: int, field: Field) -> Ints:
    return mixed(field.pieces.values + np.uint64(number))


def _weighted(matrix: Any, counts: Ints, rows: int) -> Any:
    """Weight the pieces by inverse document frequency."""
    counted = counts[matrix.indices].astype(np.float32)
    values = np.log1p(np.float32(rows) / np.maximum(counted, 2))
    values /= np.repeat(np.sqrt(row_sums(matrix, values**2)), np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
