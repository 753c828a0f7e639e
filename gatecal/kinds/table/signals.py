"""What two rows have in common, as named numbers. Each is the same for (a, b) and for (b, a)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.parallel import thread_map
from gatecal.kinds.table.candidates import Mapper
from gatecal.kinds.table.cells import DATE, TEXT, Kind
from gatecal.kinds.table.conflicts import SUFFIX, Conflict, conflicts_between
from gatecal.kinds.table.encoding import Encoded, row_sums
from gatecal.scoring.learned import Signals

PLAIN = "plain"  # the score that needs no label
RIVALLED = (PLAIN, "letters", "codes", "field_1_letters")  # for these, a pair is held against its rows' other pairs
_PAIRS_AT_ONCE = 20_000
_LITTLE = 0.3  # of a cell's or a row's letters
_LETTERS_OF_A_NAME = 12  # distinct ones; any two long texts have the same
_LETTERS_OF_A_SLIP = 2
_PIECES_AT_ONCE = 4_000_000


def compare(rows: Encoded, ends: Ints, kinds: Sequence[Kind], mapper: Mapper = thread_map) -> Signals:
    step = min(_PAIRS_AT_ONCE, _PIECES_AT_ONCE * rows.size // max(rows.letters.nnz, 1) + 1)
    parts = [ends[:, start : start + step] for start in range(0, max(ends.shape[1], 1), step)]
    if mapper is thread_map:  # which can gather the rows too, as it shares their memory
        found = list(thread_map(lambda part: between(kinds, (rows.take(part[0]), rows.take(part[1]))), parts))
    else:
        found = list(mapper(partial(between, kinds), ((rows.take(a), rows.take(b)) for a, b in parts)))
    return {name: np.concatenate([part.pop(name) for part in found]) for name in list(found[0])}


def between(kinds: Sequence[Kind], sides: tuple[Encoded, Encoded]) -> Signals:
    """Return the signals of each row on one side with the one beside it. A field that is empty on a side gives 0."""
    a, b = sides
    found = {
        name: row_sums(getattr(a, name).multiply(getattr(b, name)).tocsr()) for name in ("letters", "words", "codes")
    }
    is_filled = (a.values > 0) & (b.values > 0)
    cosines = np.column_stack(
        [row_sums(one.multiply(other).tocsr()) for one, other in zip(a.fields, b.fields, strict=True)]
    )
    equal = (a.values == b.values) * is_filled * a.rarities
    if a.details is not None:
        says_other_words = _say_other_words(a, b, is_filled & (cosines < _LITTLE), found["letters"] >= _LITTLE)
        conflicts = conflicts_between(a.details, b.details, says_other_words) * is_filled
        found |= {f"field_{number + 1}{SUFFIX}": bits for number, bits in enumerate(conflicts.T)}
        numbers_differ = conflicts & (1 << Conflict.NUMBERS | 1 << Conflict.SIGN_REPLACED) > 0
        in_texts = numbers_differ[:, [kind.name == TEXT for kind in kinds]]
        found["details_differ"] = np.asarray(in_texts.any(axis=1), dtype=np.float32)
        equal *= ~numbers_differ
    has_codes = (np.diff(a.codes.indptr) > 0) & (np.diff(b.codes.indptr) > 0)
    found["codes_differ"] = has_codes * (1 - found["codes"])
    found["fields"] = cosines.sum(axis=1) / np.maximum(is_filled.sum(axis=1), min(2, len(kinds)))
    found["equal_values"] = equal.sum(axis=1) / len(kinds)
    if a.vectors is not None and b.vectors is not None:
        found = with_meaning(found, np.vecdot(a.vectors, b.vectors))
    else:
        found[PLAIN] = np.mean([found["letters"], found["fields"]], axis=0)
    for number, kind in enumerate(kinds):
        name = f"field_{number + 1}"
        found[f"{name}_letters"] = cosines[:, number]
        found[f"{name}_equal"] = equal[:, number]
        found[f"{name}_differs"] = is_filled[:, number] * (1 - cosines[:, number])
        if kind.name != TEXT:
            found[f"{name}_near"] = _nearness(a.amounts[:, number], b.amounts[:, number], kind.name)
    return {name: values.astype(np.float16) for name, values in found.items()}


def with_meaning(signals: Signals, meaning: Floats) -> Signals:
    """Add the likeness of the rows' vectors, which is then half of the plain score."""
    plain = np.mean([signals["letters"], signals["fields"], meaning, meaning], axis=0)
    return signals | {"meaning": meaning, PLAIN: plain}


def no_bests(rows: int) -> Floats:
    """Return zeros for each row's best pair and its second best, for each of RIVALLED."""
    return np.zeros((len(RIVALLED), 2, rows), np.float32)


def with_bests_of(signals: Signals, ends: Ints, before: Floats) -> Floats:
    bests = before.copy()
    rows = ends.ravel()
    for name, (first, second) in zip(RIVALLED, bests, strict=True):
        values = np.tile(signals[name].astype(np.float32), len(ends))
        earlier = first.copy()
        np.maximum.at(first, rows, values)
        is_first = values == first[rows]
        np.maximum.at(second, rows[~is_first], values[~is_first])
        firsts = np.bincount(rows[is_first], minlength=len(first)) + (earlier == first)
        second[:] = np.where(firsts > 1, first, np.maximum(second, np.where(earlier < first, earlier, 0)))
    return bests


def against_rivals(signals: Signals, bests: Sequence[Floats]) -> Signals:
    """Return how far a pair falls short of its two rows' best pairs, or leads their next. `bests` has those rows'."""
    found = {}
    for name, (one, next_of_one), (other, next_of_other) in zip(RIVALLED, *bests, strict=True):
        values = signals[name]
        found[f"{name}_below_one_best"] = np.maximum(one, other) - values
        found[f"{name}_below_both_bests"] = np.minimum(one, other) - values
        found[f"{name}_lead"] = (values - np.maximum(next_of_one, next_of_other)).clip(0)
    return {name: values.astype(np.float16) for name, values in found.items()}


def _say_other_words(a: Encoded, b: Encoded, differs: Mask, is_alike: Mask) -> Mask:
    """Return which cells differ by more than a slip, with words that have not just moved to another field."""
    is_short = np.bitwise_count(a.alphabets | b.alphabets) <= _LETTERS_OF_A_NAME
    found = differs & ~(is_short & (np.bitwise_count(a.alphabets ^ b.alphabets) <= _LETTERS_OF_A_SLIP))
    for number in range(differs.shape[1]):
        pairs = np.flatnonzero(found[:, number] & is_alike)
        shares = [_share_in(one.fields[number][pairs], other.letters[pairs]) for one, other in ((a, b), (b, a))]
        found[pairs, number] = np.maximum(*shares) < _LITTLE
    return np.asarray(found)


def _share_in(cells: Any, rows: Any) -> Floats:
    shared = cells.multiply(rows.sign()).tocsr()
    return row_sums(shared, shared.data**2)


def _nearness(one: Floats, other: Floats, kind: str) -> Floats:
    if kind == DATE:
        return np.asarray(one == other, dtype=float)
    gap = np.abs(one - other) / np.maximum(np.maximum(np.abs(one), np.abs(other)), 1e-12)
    return np.asarray(np.nan_to_num(1 - 2 * gap.clip(max=1)))
