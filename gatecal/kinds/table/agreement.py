"""The columns of `must_agree`: two rows that have different values there are never in one cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Ints, Mask
from gatecal.base.texts import plain
from gatecal.errors import InputError
from gatecal.kinds.table.cells import Kind, columns_to_compare, kinds_of, normalised
from gatecal.record.settings import Settings
from gatecal.scoring.spelling import details_of

_COLUMN = "agreed_"  # before the number of a stored column of values


def agreeing_fields(settings: Settings, fields: Sequence[str]) -> list[int]:
    """Return the numbers of the fields that must agree."""
    known = list(map(plain, fields))
    names = settings.matching.get("must_agree", [])
    if unknown := [name for name in names if plain(name) not in known]:
        raise InputError(f"`must_agree` names {unknown[0]!r}. Name one of the compared columns: {', '.join(fields)}.")
    return [known.index(plain(name)) for name in names]


def agreed_values(columns: Sequence[Any], kinds: Sequence[Kind], numbers: Sequence[int]) -> Ints:
    """Return a column for each of these fields, with a number for each value and 0 for an empty cell."""
    values = np.zeros((len(columns[0]), len(numbers)), np.uint64)
    for place, number in enumerate(numbers):
        cells = normalised(pa.chunked_array(columns[number]).combine_chunks(), kinds[number])
        texts = pc.replace_substring(cells.letters, " ", "").to_numpy(zero_copy_only=False)
        is_filled = texts != ""
        if cells.spellings is not None:  # 2.5 and 25 have the same letters
            coded = pc.dictionary_encode(cells.spellings)
            details = [repr(list(map(sorted, details_of(text)))) for text in coded.dictionary.to_pylist()]
            texts = texts + np.array(details, dtype=object)[coded.indices.to_numpy()]
        values[is_filled, place] = pd.util.hash_array(texts[is_filled]) | np.uint64(1)
    return values


def agreed_columns(values: Ints) -> dict[str, Ints]:
    return {f"{_COLUMN}{number}": column for number, column in enumerate(values.T)}


def agreed_in(rows: pd.DataFrame) -> Ints:
    return np.asarray(rows.filter(like=_COLUMN), dtype=np.uint64)


def with_todays_values(
    rows: pd.DataFrame, today: pd.DataFrame, fields: Sequence[str], settings: Settings
) -> pd.DataFrame:
    """Return a record's rows with the values that must agree by these settings. Both frames have `key`."""
    kinds = kinds_of(today, len(fields))
    values = agreed_values(columns_to_compare(today, kinds), kinds, agreeing_fields(settings, fields))
    found = pd.DataFrame(agreed_columns(values), today["key"]).reindex(rows["key"], fill_value=0)
    return rows.assign(**{f"{name}_today": column.to_numpy() for name, column in found.items()})


def disagree(one: Ints, other: Ints) -> Mask:
    return np.asarray(((one != other) & (one > 0) & (other > 0)).any(axis=-1))


def of_clusters(values: Ints, survivors: Ints) -> Ints:
    """Return for each survivor the values of its cluster, whose rows agree."""
    found = values.copy()
    np.maximum.at(found, survivors, values)
    return found


class Agreement:
    """It holds the values of growing clusters, each under its survivor. An empty cell takes on its cluster's."""

    def __init__(self, values: Ints | None) -> None:
        self._values = np.empty(0, np.uint64) if values is None else values.copy()

    def joins(self, stays: int, goes: int) -> bool:
        """Join two clusters unless they disagree, and return whether they were joined."""
        if not self._values.size:
            return True
        if disagree(self._values[stays], self._values[goes]):
            return False
        self._values[stays] = np.maximum(self._values[stays], self._values[goes])
        return True
