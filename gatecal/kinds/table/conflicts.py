"""Ways in which two rows contradict each other, and which of them the labels have shown to be harmless.

A score that is fitted on a hundred labels is sure about kinds of pair that it has never seen, such as strangers who
share placeholders, or two strengths of one drug. So a pair with a conflict that no true duplicate has shown is only
doubtful, whatever its score. It is then asked about, and its label speaks for all pairs with that conflict.
"""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.table.pieces import BITS, as_matrix, mixed
from gatecal.scoring.learned import Signals
from gatecal.scoring.spelling import details_of

SUFFIX = "_conflicts"  # of a field's signal, which has a bit for each Conflict
DOUBTFUL = 0.4  # the highest probability of a pair with a conflict that no label has cleared

_SETS = 3  # of a cell: its numbers, its signs, and its passages
_HAS_DETAILS = r"[\d+#<>%$]|[^\x00-\x7f]"
_LONG = 400  # letters of a cell whose passages are compared
_RUN = 12  # letters; a long text has most runs of three by chance
_ONE_RUN_IN = 4
_RUNS_OF_A_PASSAGE = 40
_MUCH = 0.3  # of a text's runs


class Conflict(IntEnum):
    WORDS = 0  # each cell says what the other row has nowhere
    NUMBERS = 1  # each has a number of its own
    SIGN_ADDED = 2
    SIGN_REPLACED = 3
    PASSAGE = 4  # each has a passage of its own
    MUCH_TEXT = 5


def details_in(spellings: Any) -> Any:
    """Return a row for each cell, with a block of columns for each of its sets."""
    coded = pc.dictionary_encode(pc.if_else(pc.match_substring_regex(spellings, _HAS_DETAILS), spellings, ""))
    found = list(map(details_of, coded.dictionary.to_pylist()))
    blocks = [_of_texts([one[part] for one in found])[coded.indices.to_numpy()] for part in range(2)]
    long = np.flatnonzero(pc.utf8_length(spellings).to_numpy() >= _LONG)
    runs = [_runs(text) for text in spellings.take(long).to_pylist()]
    rows = np.repeat(long, [len(one) for one in runs])
    passages = as_matrix(rows, np.concatenate([np.empty(0, np.uint64), *runs]), len(spellings))
    return sparse.hstack([*blocks, passages], format="csr")


def conflicts_between(one: Any, other: Any, says_other_words: Mask) -> Ints:
    """Return a column for each field. Both matrices have the details of all fields, side by side."""
    fields = says_other_words.shape[1]
    sizes = np.array([_sizes(one, fields), _sizes(other, fields)])
    own = sizes - _sizes(one.multiply(other).tocsr(), fields)
    numbers, signs, runs = own.min(axis=0)
    bits = {
        Conflict.WORDS: says_other_words,
        Conflict.NUMBERS: numbers > 0,
        Conflict.SIGN_ADDED: (own[:, 1].max(axis=0) > 0) & (signs == 0),
        Conflict.SIGN_REPLACED: signs > 0,
        Conflict.PASSAGE: runs >= _RUNS_OF_A_PASSAGE,
        Conflict.MUCH_TEXT: (own[:, 2] > _MUCH * sizes[:, 2]).all(axis=0),
    }
    return np.asarray(sum(has_it.astype(np.uint8) << conflict.value for conflict, has_it in bits.items()))


class Conflicts:
    """It holds the conflicts of some pairs. Each has a name, and so have two fields whose words conflict at once."""

    def __init__(self, signals: Signals) -> None:
        fields = {name.removesuffix(SUFFIX): values for name, values in signals.items() if name.endswith(SUFFIX)}
        self._bits = {name: values.astype(np.uint8) for name, values in fields.items()}

    def by_name(self, pairs: Ints) -> dict[str, Mask]:
        """Return which of these pairs have each conflict that any of them has."""
        found = {
            f"{field} {conflict.name.lower()}": (bits[pairs] >> conflict.value) % 2 > 0
            for field, bits in self._bits.items()
            for conflict in Conflict
        }
        words = sorted(name for name, has_it in found.items() if name.endswith(" words") and has_it.any())
        found |= {f"{one}, {other}": found[one] & found[other] for one, other in combinations(words, 2)}
        return {name: has_it for name, has_it in found.items() if has_it.any()}

    def doubting(self, probabilities: Floats, harmless: Sequence[str]) -> Floats:
        likely = np.flatnonzero(probabilities > DOUBTFUL)
        doubted = probabilities.copy()
        for name, has_it in self.by_name(likely).items():
            if name not in harmless:
                doubted[likely[has_it]] = DOUBTFUL
        return doubted


def _of_texts(sets: list[frozenset[str]]) -> Any:
    hashes = np.array([zlib.crc32(text.encode()) for texts in sets for text in texts], np.uint64)
    return as_matrix(np.repeat(np.arange(len(sets)), list(map(len, sets))), mixed(hashes), len(sets))


def _runs(text: str) -> Ints:
    """Return a sample of its runs of letters, which is the same sample in any text."""
    letters = np.frombuffer("".join(filter(str.isalnum, text)).encode("utf-32-le"), "<u4").astype(np.uint64)
    hashes: Ints = np.zeros(max(len(letters) - _RUN + 1, 0), np.uint64)
    for start in range(_RUN):
        hashes = mixed(hashes + letters[start : start + len(hashes)])
    return np.asarray(hashes[hashes % _ONE_RUN_IN == 0])


def _sizes(details: Any, fields: int) -> Ints:
    """Count the details by set, row and field."""
    count = details.shape[0]
    cells = np.repeat(np.arange(count) * fields * _SETS, np.diff(details.indptr)) + (details.indices >> BITS)
    return np.bincount(cells, minlength=count * fields * _SETS).reshape(count, fields, _SETS).transpose(2, 0, 1)
