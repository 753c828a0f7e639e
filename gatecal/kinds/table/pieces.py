"""The pieces that two cells can share: runs of three letters, words, and the runs within codes. Each is a hash."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from gatecal.base.arrays import Ints, Mask

BITS = 20
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SPACE = ord(" ")


class Pieces(NamedTuple):
    """It holds a row for each cell, with a 1 for each piece that it has."""

    letters: Any
    words: Any
    codes: Any
    values: Ints  # equal for equal cells, spaces aside; 0 for an empty one


def pieces_of(cells: Any) -> Pieces:
    """The cells are normalised."""
    count = len(cells)
    lengths = pc.utf8_length(cells).to_numpy() + 2
    text = np.frombuffer(f" {'  '.join(cells.to_pylist())} ".encode("utf-32-le"), "<u4").astype(np.uint64)
    text = text[: lengths.sum()]
    row = np.repeat(np.arange(count, dtype=np.int32), lengths)
    is_letter = text != _SPACE
    runs = mixed((text[:-2] << np.uint64(42)) | (text[1:-1] << np.uint64(21)) | text[2:])
    in_one_cell = (row[:-2] == row[2:]) & (is_letter[:-2] | is_letter[1:-1])
    letters = np.flatnonzero(is_letter)
    is_start = ~is_letter[letters - 1]
    word = np.cumsum(is_start) - 1
    is_code = np.zeros(len(text), dtype=bool)
    is_code[letters] = (np.bincount(word, (text[letters] - ord("0")) < 10) > 0)[word]
    starts_a_cell = np.diff(row[letters], prepend=-1) > 0
    values = np.zeros(count, np.uint64)
    values[row[letters][starts_a_cell]] = _hashes(text[letters], starts_a_cell) | np.uint64(1)
    return Pieces(
        as_matrix(row[:-2][in_one_cell], runs[in_one_cell], count),
        as_matrix(row[letters][is_start], _hashes(text[letters], is_start), count),
        as_matrix(row[1:-1][is_code[1:-1]], runs[is_code[1:-1]], count),
        values,
    )


def alphabets_of(cells: Any) -> Ints:
    """Return a bit for each letter that a cell has. A slip of the pen changes at most two."""
    lengths = pc.utf8_length(cells).to_numpy() + 1
    text = np.frombuffer(" ".join([*cells.to_pylist(), ""]).encode("utf-32-le"), "<u4").astype(np.uint64)
    bits = np.uint64(1) << text % np.uint64(48)  # which gives a to z their own
    return np.asarray(np.bitwise_or.reduceat(bits, np.cumsum(lengths) - lengths))


def mixed(numbers: Ints) -> Ints:
    """Each bit of the result depends on every bit of the number."""
    numbers = numbers * _ODD
    numbers ^= numbers >> np.uint64(32)
    numbers *= _ODD
    return np.asarray(numbers ^ (numbers >> np.uint64(29)))


def _hashes(letters: Ints, is_start: Mask) -> Ints:
    """Return a hash for each stretch of letters."""
    starts = np.flatnonzero(is_start)
    if not len(starts):
        return letters
    positions = np.arange(len(letters)) - starts[np.cumsum(is_start) - 1]
    return mixed(np.add.reduceat(mixed(letters | (positions.astype(np.uint64) << np.uint64(21))), starts))


def as_matrix(rows: Ints, hashes: Ints, count: int) -> Any:
    """Return a 1 for each hash, in its row. The rows are sorted."""
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=count))).astype(np.int32)
    columns = (hashes >> np.uint64(64 - BITS)).astype(np.int32)
    matrix = csr_array((np.ones(len(rows), np.float32), columns, starts), shape=(count, 2**BITS))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix
