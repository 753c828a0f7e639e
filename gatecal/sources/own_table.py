"""A table as its owner has it: every column under its own name, and no cell cleaned."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.roles import SHEET_MARK, SIGNAL, VECTOR_ROLES
from gatecal.sources.read import raw_batches
from gatecal.sources.sheets import unescape
from gatecal.sources.spec import CARRIED, TWIN, RawBatch, TableSpec

_NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
_CODE = r"\s*(?:-?0\d|\+\d{7}|-?\d{21,}\s*$)"  # such as 007 or a phone number, which a number would not give back
_TRUTHS = {spelling(str(truth)): truth for truth in (True, False) for spelling in (str, str.lower, str.upper)}


def own_table(spec: TableSpec, is_needed: Callable[[str], bool]) -> pd.DataFrame:
    """The index has each row's number. A column of vectors is large, and is left empty unless it `is_needed`."""
    if (given := spec.source.data.own_frame()) is not None:
        return given.set_axis(range(1, len(given) + 1))
    names = (str(spec.columns.get(role, role)) for role in VECTOR_ROLES if role in spec.roles)
    unneeded = {CARRIED + name for name in names if not is_needed(name)}
    batches = (_as_they_came(batch, unneeded) for batch in _batches(spec))
    alike = groupby(batches, lambda batch: (batch.schema, batch.is_typed))
    frame = pd.concat([_frame(list(group)) for _, group in alike] or [pd.DataFrame()])
    return frame.rename(columns=_headerless_names(spec))


def _batches(spec: TableSpec) -> Iterator[RawBatch]:
    if not spec.is_live:  # in a file, vectors are a column like any other
        spec = replace(spec, required=tuple(role for role in spec.required if role not in VECTOR_ROLES))
    spec = replace(spec, carry=True, verbatim=True)
    rows = None
    for batch in chain.from_iterable(raw_batches(part, spec) for part in spec.parts()):
        if batch.rows is not rows:  # triplets come twice
            yield batch
        rows = batch.rows


def _as_they_came(batch: RawBatch, unneeded: set[str]) -> RawBatch:
    """Leave out the roles' columns, which have been cleaned."""
    columns = {
        _name(role): pa.nulls(len(batch.rows)) if role in unneeded else cells
        for role, cells in batch.columns.items()
        if role.startswith(CARRIED) or role == SHEET_MARK
    }
    return batch._replace(columns=columns)


def _name(role: str) -> str:
    """The second of two columns with one name ends in ".1", as in pandas."""
    name = role.removeprefix(CARRIED).rstrip(TWIN)
    return f"{name}.{twins}" if (twins := role.count(TWIN)) else name


def _frame(batches: list[RawBatch]) -> pd.DataFrame:
    first = batches[0]
    if first.schema is not None:  # its metadata has the types that pandas wrote
        tables = (pa.table(batch.columns, metadata=first.schema.metadata) for batch in batches)
        frame = pa.concat_tables(tables).to_pandas()
    else:
        names = dict.fromkeys(name for batch in batches for name in batch.columns)
        cells = {name: [cell for batch in batches for cell in _cells(batch, name)] for name in names}
        frame = pd.DataFrame({name: (pd.Series if first.is_typed else _parsed)(cells[name]) for name in cells})
    return frame.set_axis(np.concatenate([batch.rows for batch in batches]))


def _cells(batch: RawBatch, name: str) -> list[Any]:
    cells = batch.columns.get(name, [None] * len(batch.rows))
    cells = unescape(pa.array(cells, pa.large_string())) if batch.is_escaped else cells
    return cells.to_pylist() if isinstance(cells, pa.Array) else [None if cell is pd.NA else cell for cell in cells]


def _parsed(cells: list[str | None]) -> pd.Series:
    """Delimited text has no types. An empty cell is a null, and a column of numbers or of truth values becomes one."""
    texts = pd.Series([cell or None for cell in cells], dtype=object)
    stated = texts.mask(texts.isin(_NO_NUMBER))
    filled = stated.dropna()
    if len(filled) and filled.isin(list(_TRUTHS)).all():
        return stated.map(_TRUTHS)
    numbers = pd.to_numeric(stated, errors="coerce")
    if numbers.count() == len(filled) and not filled.str.match(_CODE).any():
        return numbers
    return texts.infer_objects()


def _headerless_names(spec: TableSpec) -> dict[str, str]:
    """A column with no name of its own has its role's."""
    positions = spec.columns or {role: number for number, role in enumerate(spec.required, 1)}
    return {f"column_{at}": role.removeprefix(SIGNAL) for role, at in positions.items() if spec.source.header is False}
