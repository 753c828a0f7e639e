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

_COLUMNS = {"ida", "idb", "label"}  # by their plain names
_EXACT_DIGITS = 15  # A spreadsheet turns further digits into zeros.
_AS_TEXT = "If a spreadsheet has changed the id, format its column as text and fill it in again."


def rows_by_ids(source: TableSettings) -> list[tuple[int, Cells]]:
    """Return a sheet's rows, or none unless it names its pairs by their ids alone."""
    spec = TableSpec(Path(), source, (), (), carry=True, verbatim=True)
    found: list[tuple[int, Cells]] = []
    for frame, _ in () if read_tasks(spec) else read_batches(spec):
        cells = frame.filter(like=CARRIED).rename(columns=lambda name: name.removeprefix(CARRIED))
        found += zip(frame["row"].tolist(), map(as_cells, cells.to_dict("records")), strict=True)
        if found and ("queueid" in found[0][1] or not found[0][1].keys() >= _COLUMNS):
            return []
    return found


def read_verdicts(
    name: str, sheet: Iterable[tuple[int, Cells]], rows: pd.DataFrame, vocabulary: Vocabulary
) -> dict[str, str]:
    """Return each pair's label. `rows` are the table's. One bad row refuses the whole sheet."""
    sides = [_Ids(side) for _, side in rows.groupby("side")]
    found: dict[str, tuple[int, str]] = {}
    for row, cells in sheet:
        if not (word := cells["label"].strip()):
            continue
        where = f"{name}: row {row}"
        label = label_of(word, vocabulary, where)
        one, other = _keys(cells, sides, where)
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
    """These are the rows of one table. Where it has several sources, each id begins with its source and a colon."""

    rows: pd.DataFrame

    def find(self, cell: str, source: str) -> list[int]:
        """Return the keys of the rows with this id, or else of those whose id a spreadsheet would turn into it."""
        for ids, wanted in self._ways_to_read(cell):
            places = ids.get_indexer_for(pd.Index([wanted]))
            found = self.rows.take(places[places >= 0])
            if len(found := found[found["source"] == source] if source and self._has_sources else found):
                return list(found["key"].tolist())
        return []

    def _ways_to_read(self, cell: str) -> Iterator[tuple[pd.Index, str]]:
        yield self._whole, cell
        yield self._bare, cell
        if number := _as_number(cell):
            yield self._numbers, number

    @cached_property
    def _has_sources(self) -> bool:
        return bool((self.rows["source"] != "").any())

    @cached_property
    def _whole(self) -> pd.Index:
        return pd.Index(self.rows["id"].str.strip())

    @cached_property
    def _bare(self) -> pd.Index:
        pairs = zip(self._whole, self.rows["source"], strict=True)
        return pd.Index([name.removeprefix(f"{source}:") if source else name for name, source in pairs])

    @cached_property
    def _numbers(self) -> pd.Index:
        return pd.Index([_as_number(name) or "" for name in self._bare])


def _as_number(text: str) -> str | None:
    """Return a number without its idle zeros, unless a spreadsheet may have rounded it."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    is_exact = number.is_finite() and "e" not in text.lower() and number.adjusted() < _EXACT_DIGITS
    return str(number.normalize()) if is_exact else None


def _keys(cells: Cells, sides: list[_Ids], where: str) -> Iterator[int]:
    """In a link, id_a is a row of the first table. The ids may be swapped where they fit only so."""
    a, b = ((cells[f"id{end}"].strip(), cells.get(f"source{end}", "").strip()) for end in "ab")
    found = [sides[0].find(*a), sides[-1].find(*b)]
    if not all(found) and all(swapped := [sides[-1].find(*a), sides[0].find(*b)]):
        found = swapped
    for end, (cell, _), keys in zip("ab", (a, b), found, strict=True):
        table = "the table that it is linked against" if len(sides) > 1 and end == "b" else "the table"
        named = f"{where}: id_{end} {cell[:40]!r}"
        if not keys:
            raise InputError(f"{named} is the id of no row of {table}. {_AS_TEXT} Nothing was stored.")
        if len(keys) > 1:
            raise InputError(
                f"{named} fits {len(keys):,} rows of {table}. Write it as `gatecal label` shows it, with any zeros "
                "and source. Nothing was stored."
            )
        yield keys[0]
