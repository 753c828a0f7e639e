"""The user's own verdicts on pairs of a table's rows, which a sheet names by their ids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.errors import InputError
from gatecal.kinds.table.rows import pair_ids
from gatecal.labels.exchange import Cells, Vocabulary, as_cells, label_of
from gatecal.labels.label_studio import read_tasks
from gatecal.sources.read import read_batches
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import CARRIED, TableSpec

_ENDS = {"ida": "id_a", "idb": "id_b"}  # by their plain names
_EXACT_DIGITS = 15  # A spreadsheet turns further digits into zeros.
_AS_TEXT = "If a spreadsheet has changed the id, format its column as text and fill it in again."


def rows_by_ids(source: TableSettings) -> list[tuple[int, Cells]]:
    """Return a sheet's rows, or none unless it names its pairs by their ids alone."""
    spec = TableSpec(Path(), source, (), (), carry=True, verbatim=True)
    found: list[tuple[int, Cells]] = []
    for frame, _ in () if read_tasks(spec) else read_batches(spec):
        cells = frame.filter(like=CARRIED).rename(columns=lambda name: name.removeprefix(CARRIED))
        found += zip(frame["row"].tolist(), map(as_cells, cells.to_dict("records")), strict=True)
        if found and ("queueid" in found[0][1] or not found[0][1].keys() >= {*_ENDS, "label"}):
            return []
    return found


def read_verdicts(
    name: str, sheet: Iterable[tuple[int, Cells]], rows: pd.DataFrame, vocabulary: Vocabulary
) -> dict[str, str]:
    """Return each pair's label. `rows` has the table's `id`, `key` and `side`. One bad row refuses the whole sheet."""
    sides = [_Ids(side["id"], side["key"]) for _, side in rows.groupby("side")]
    found: dict[str, tuple[int, str]] = {}
    for row, cells in sheet:
        if not (word := cells["label"].strip()):
            continue
        where = f"{name}: row {row}"
        label = label_of(word, vocabulary, where)
        one, other = _keys([cells[end].strip() for end in _ENDS], sides, where)
        if one == other:
            raise InputError(f"{where}: id_a and id_b name the same row. Name two rows. Nothing was stored.")
        (pair,) = pair_ids(np.array([one], np.uint64), np.array([other], np.uint64))
        earlier, its_label = found.setdefault(pair, (row, label))
        if its_label != label:
            raise InputError(
                f"{where}: row {earlier} gives this pair another label. Keep the right one. Nothing was stored."
            )
    return {pair: label for pair, (_, label) in found.items()}


@dataclass
class _Ids:
    """These are the rows of one table."""

    ids: pd.Series
    keys: pd.Series

    def find(self, cell: str) -> list[int]:
        """Return the keys of the rows with this id, or else of those whose id a spreadsheet would turn into it."""
        places = self._exact.get_indexer_for(pd.Index([cell]))
        if (places < 0).all() and (number := _as_number(cell)):
            places = self._as_numbers.get_indexer_for(pd.Index([number]))
        return list(self.keys.to_numpy()[places[places >= 0]].tolist())

    @cached_property
    def _exact(self) -> pd.Index:
        return pd.Index(self.ids.str.strip())

    @cached_property
    def _as_numbers(self) -> pd.Index:
        return pd.Index([_as_number(name) or "" for name in self._exact])


def _as_number(text: str) -> str | None:
    """Return a number without its idle zeros, unless a spreadsheet may have rounded it."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    is_exact = number.is_finite() and "e" not in text.lower() and number.adjusted() < _EXACT_DIGITS
    return str(number.normalize()) if is_exact else None


def _keys(ids: list[str], sides: list[_Ids], where: str) -> Iterator[int]:
    """In a link, id_a is a row of the first table. The ids may be swapped where they fit only so."""
    found = [sides[0].find(ids[0]), sides[-1].find(ids[1])]
    if not all(found) and all(swapped := [sides[-1].find(ids[0]), sides[0].find(ids[1])]):
        found = swapped
    for column, cell, keys in zip(_ENDS.values(), ids, found, strict=True):
        if len(keys) != 1:
            table = "the table that it is linked against" if len(sides) > 1 and column == "id_b" else "the table"
            problem = f"fits {len(keys):,} rows of {table}" if keys else f"is the id of no row of {table}"
            raise InputError(f"{where}: {column} {cell[:40]!r} {problem}. {_AS_TEXT} Nothing was stored.")
        yield keys[0]
