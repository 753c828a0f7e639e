"""One row for each cluster: the survivor, with its empty cells filled from the rows that were merged into it."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.arrays import Ints
from gatecal.base.texts import plain
from gatecal.kinds.table.as_it_came import AsItCame, one_column
from gatecal.kinds.table.cells import stands_for_nothing
from gatecal.sources.writing.results import with_results

MERGED_IDS = "merged_ids"

_VALUE = 0
_PLACEHOLDER = 1
_EMPTY = 2


def filled_from_duplicates(table: AsItCame, survivors: Ints, order: Ints) -> pd.DataFrame:
    """`survivors` has -1 for a row that stays. Of several duplicates with a value, the first in `order` gives it."""
    kept = np.flatnonzero(survivors < 0)
    duplicates = order[survivors[order] >= 0]
    into = kept.searchsorted(survivors[duplicates])
    filled = table.cells.iloc[kept].copy()
    for number, (name, column) in enumerate(table.cells.items()):
        if name != table.id_column:
            filled.isetitem(number, column.iloc[_best(column, kept, duplicates, into)].set_axis(filled.index))
    sources = {name: values[kept] for name, values in table.sources.items()}
    return with_results(filled, {**sources, MERGED_IDS: _listed(table.ids.iloc[duplicates], into, len(kept))})


def filled_from_matches(table: AsItCame, other: AsItCame, matches: Ints) -> pd.DataFrame:
    """Every row stays, and is filled in the columns that the other table has too. `matches` has -1 for none."""
    count = len(matches)
    matched = np.flatnonzero(matches >= 0)
    theirs = {plain(name): name for name in other.cells if name not in (other.id_column, *other.fields)}
    fields = dict(zip(table.fields, other.fields, strict=True))
    filled = table.cells.copy()
    for number, (name, column) in enumerate(table.cells.items()):
        counterpart = fields.get(name, theirs.get(plain(name)))
        if counterpart is None or name == table.id_column:
            continue
        both = one_column([column, other.cells[counterpart]])
        best = _best(both, np.arange(count), count + matches[matched], matched)
        if (best >= count).any():
            filled.isetitem(number, both.iloc[best].set_axis(filled.index))
    return with_results(
        filled, {**table.sources, MERGED_IDS: _listed(other.ids.iloc[matches[matched]], matched, count)}
    )


def _best(column: pd.Series, kept: Ints, duplicates: Ints, into: Ints) -> Ints:
    """Return the row whose cell each kept row gets. A value comes before a placeholder, and that before nothing."""
    rows = np.concatenate([kept, duplicates])
    clusters = np.concatenate([np.arange(len(kept)), into])
    order = np.lexsort((_emptiness(column)[rows], clusters))
    return np.asarray(rows[order[np.unique(clusters[order], return_index=True)[1]]])


def _emptiness(column: pd.Series) -> Ints:
    is_missing = column.isna().to_numpy()
    if column.dtype.kind in "iufbmM":
        return np.where(is_missing, _EMPTY, _VALUE)
    texts = list(map(_as_text, column.tolist()))
    is_blank = np.array([not text for text in texts], dtype=bool)
    is_placeholder = stands_for_nothing(pa.array(texts, pa.large_string()))
    return np.select([is_missing | is_blank, is_placeholder], [_EMPTY, _PLACEHOLDER], _VALUE)


def _as_text(cell: object) -> str:
    """Only a text can be a placeholder, so any other cell reads as some word."""
    if isinstance(cell, str):
        return cell.strip().encode(errors="replace").decode()
    return "" if isinstance(cell, list | dict | np.ndarray) and not len(cell) else "Value"


def _listed(ids: pd.Series, into: Ints, count: int) -> Any:
    lists: list[list[Any]] = [[] for _ in range(count)]
    for place, name in zip(into.tolist(), ids.tolist(), strict=True):
        lists[place].append(name)
    return np.fromiter(lists, object, count)
