"""Exact copies: rows that are equal in every field, and say enough to name a thing. They need no label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.table.cells import Cells, Kind, normalised

NO_GROUP = -1

_LEAST_ROWS = 100  # A smaller table cannot show how common a word is, so each counts as one in so many.
_NAMESAKES = 0.001  # how many other rows may be expected to have all of a row's words by chance
_WORDS_OF_A_TITLE = 5  # so many may name a thing in a single cell
_WORD_BREAKS = r"[\s@]+"
_IDEOGRAPHS = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2})"  # These scripts have no spaces.


def groups_of_copies(columns: Sequence[Any], kinds: Sequence[Kind]) -> Ints:
    """Return a number that exact copies share, and NO_GROUP for every other row."""
    fields = [
        normalised(pa.chunked_array(cells).combine_chunks(), kind) for cells, kind in zip(columns, kinds, strict=True)
    ]
    values = np.column_stack(list(map(_values, fields)))
    groups = pd.DataFrame(values).groupby(list(range(len(fields))), sort=False).ngroup().to_numpy()
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    is_copied = sizes > 1
    if is_copied.any():
        is_copied &= _say_enough([field.letters.take(firsts) for field in fields], values[firsts])
    return np.where(is_copied[groups], groups, NO_GROUP)


def originals_within(groups: Ints, ranks: Ints) -> Ints:
    """Return for each row the first of its copies by rank, which may be itself."""
    originals = np.arange(len(groups))
    rows = _by_rank(groups != NO_GROUP, ranks)
    originals[rows] = pd.Series(rows).groupby(groups[rows]).transform("first")
    return originals


def originals_across(groups: Ints, ranks: Ints, sides: Ints, one_to_one: bool) -> Ints:
    """Return for each row of the first table its copy in the other, or else itself."""
    own, other = (
        pd.DataFrame({"row": rows, "group": groups[rows], "turn": pd.Series(rows).groupby(groups[rows]).cumcount()})
        for rows in (_by_rank((groups != NO_GROUP) & (sides == side), ranks) for side in (0, 1))
    )
    found = (own if one_to_one else own.assign(turn=0)).merge(other, on=["group", "turn"])
    originals = np.arange(len(groups))
    originals[found["row_x"]] = found["row_y"]
    return originals


def _by_rank(is_wanted: Mask, ranks: Ints) -> Ints:
    rows = np.flatnonzero(is_wanted)
    return rows[np.argsort(ranks[rows])]


def _values(cells: Cells) -> Ints:
    """Return a number for each spelling, and 0 for a cell that says nothing."""
    codes = pc.dictionary_encode(cells.letters if cells.spellings is None else cells.spellings).indices.to_numpy()
    return np.where(pc.binary_length(cells.letters).to_numpy() > 0, codes + 1, 0)


def _say_enough(letters: Sequence[Any], values: Ints) -> Mask:
    """The rows are distinct. One must fill most of what tells rows apart, with words that are rare together."""
    is_filled = values > 0
    variety = np.array([len(np.unique(column[column > 0])) + 1 for column in values.T])
    fills_most = 2 * (is_filled @ variety) > variety.sum()
    words, surprise = _words(letters)
    is_more_than_a_cell = (is_filled.sum(axis=1) >= min(2, len(letters))) | (words >= _WORDS_OF_A_TITLE)
    is_rare = surprise >= np.log(max(len(values), _LEAST_ROWS) / _NAMESAKES)
    return np.asarray(fills_most & is_more_than_a_cell & is_rare)


def _words(letters: Sequence[Any]) -> tuple[Ints, Floats]:
    """Return the number of each row's different words, and minus the log of the chance that a row has them all."""
    count = len(letters[0])
    spaced = (pc.replace_substring_regex(cells, _IDEOGRAPHS, r" \1 ") for cells in letters)
    lists = [pc.split_pattern_regex(cells, _WORD_BREAKS) for cells in spaced]
    words = pa.concat_arrays([pc.list_flatten(one) for one in lists])
    rows = np.concatenate([pc.list_parent_indices(one).to_numpy() for one in lists])
    codes = pc.dictionary_encode(words).indices.to_numpy().astype(np.int64)
    codes, rows = np.divmod(pd.unique((codes * count + rows)[pc.binary_length(words).to_numpy() > 0]), count)
    surprises = np.log(max(count, _LEAST_ROWS) / np.bincount(codes)[codes])
    return np.bincount(rows, minlength=count), np.asarray(np.bincount(rows, surprises, count), dtype=float)
