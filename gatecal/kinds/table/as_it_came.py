"""A table gate's tables with every column, in the order and the types that their owner has them in."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.base.texts import plain
from gatecal.kinds.table.population import TableRows
from gatecal.kinds.table.rows import identified
from gatecal.sources.read import read_batches, stacked
from gatecal.sources.several import SOURCE, Several, common_names
from gatecal.sources.spec import RowSource, TableSpec
from gatecal.sources.writing.results import own_columns


class AsItCame(NamedTuple):
    cells: pd.DataFrame  # every column, under its own name
    ids: pd.Series  # of the type that they came in, unless they begin with their source
    keys: Ints
    has_ids: bool  # if not, its rows are named by their content
    id_column: Any
    fields: list[Any]  # the column of each, or None for a path into one
    sources: dict[str, Any]  # the column `source`, if there are several


def as_they_came(population: TableRows) -> list[AsItCame]:
    return [_read(spec, len(population.fields), side) for side, spec in enumerate(population.specs)]


def _read(spec: TableSpec, fields: int, side: int) -> AsItCame:
    data = spec.source.data
    carries = _frame_of(data) is None
    rows = stacked([batch.frame for batch in read_batches(replace(spec, carry=carries, verbatim=carries))])
    known = identified(rows, fields, side)
    if isinstance(data, Several):
        groups = rows.groupby(SOURCE, sort=False)
        cells = _one_below_the_other([_cells(data.sources[str(name)], own) for name, own in groups])
        sources = {SOURCE: rows[SOURCE].to_numpy()}
    else:
        cells = _cells(data, rows)
        sources = {}
    id_column = _column_named(cells, spec.columns.get("id", "id"))
    has_ids = bool(id_column is not None and "id" in rows and (rows["id"].fillna("") != "").all())
    ids = cells[id_column] if has_ids and not sources else known["id"]
    columns = [_column_named(cells, name) for role, name in spec.columns.items() if role != "id"]
    return AsItCame(cells, ids, known["key"].to_numpy(), has_ids, id_column, columns, sources)


def _frame_of(source: RowSource) -> pd.DataFrame | None:
    return getattr(source, "frame", None)


def _cells(source: RowSource, rows: pd.DataFrame) -> pd.DataFrame:
    frame = _frame_of(source)
    return own_columns(rows) if frame is None else frame.iloc[rows["row"].to_numpy() - 1]


def _column_named(cells: pd.DataFrame, wanted: int | str) -> Any:
    named = [name for number, name in enumerate(cells, 1) if wanted == number or plain(name) == plain(wanted)]
    return wanted if wanted in named else next(iter(named), None)


def _one_below_the_other(tables: list[pd.DataFrame]) -> pd.DataFrame:
    renamed = [table.rename(columns=names) for table, names in zip(tables, common_names(tables), strict=True)]
    names = dict.fromkeys(name for table in renamed for name in table)
    return pd.DataFrame({name: one_column([_or_nothing(table, name) for table in renamed]) for name in names})


def _or_nothing(table: pd.DataFrame, name: Any) -> pd.Series:
    return table[name] if name in table else pd.Series([None] * len(table), dtype=object)


def one_column(parts: list[pd.Series]) -> pd.Series:
    """Join the parts and change no cell. pandas would make floats of whole numbers beside a gap or a float."""
    filled = [part for part in parts if part.notna().any()] or parts
    kinds = {part.dtype for part in filled}
    if len(kinds) > 1:
        kind: Any = object
    elif len(filled) < len(parts) and filled[0].dtype.kind in "iub":
        kind = filled[0].convert_dtypes().dtype
    else:
        kind = kinds.pop()
    typed = [part if part.notna().any() else pd.Series([None] * len(part), dtype=kind) for part in parts]
    return pd.concat([part.astype(kind) for part in typed], ignore_index=True)
