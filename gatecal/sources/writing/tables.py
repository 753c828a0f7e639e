"""Tables that gatecal writes. A cell comes out as it went in, or is refused by name. Users' text stays text."""

import csv
import json
import math
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gatecal.errors import InputError
from gatecal.sources.columns.batches import ARROW_REFUSALS
from gatecal.sources.sheets import FORMULA
from gatecal.sources.spec import TWIN

_NEEDS_APOSTROPHE = re.compile(rf"(?![+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?\Z){FORMULA}")
_SHEET_ROWS = 2**20 - 1
_SHEET_COLUMNS = 2**14
_CELL_LENGTH = 32_767
_EXACT_DIGITS = 15


class Destination(Protocol):
    """This is a path that has passed the guard in project/outputs.py."""

    @property
    def path(self) -> Path: ...

    def replacing(self) -> AbstractContextManager[Path]: ...


class _Table(NamedTuple):
    names: list[str]
    frames: Callable[[], Iterator[Any]]

    @property
    def header(self) -> list[str]:
        return [name.rstrip(TWIN) for name in self.names]

    def rows(self, convert: Callable[[Any], Any]) -> Iterator[list[Any]]:
        """A cell that a row lacks is pandas' NA."""
        count = 0
        for frame in self.frames():
            columns = [_cells(frame[name]) if name in frame else [pd.NA] * len(frame) for name in self.names]
            for count, row in enumerate(zip(*columns, strict=True), count + 1):  # noqa: B020
                converted = list[Any]()
                try:
                    converted.extend(map(convert, row))
                except _UnfitError as error:
                    raise _UnfitError(
                        f"{error}, as row {count:,} has in the column {self.header[len(converted)]!r}"
                    ) from None
                yield converted


class _UnfitError(Exception):
    """The format cannot hold a value."""


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: gatecal writes {', '.join(_WRITERS)}. End the name with one of them.")


def write_table(output: Destination, frames: Iterable[pd.DataFrame]) -> None:
    """Write the frames in the format of the path's suffix. The file appears only when whole."""
    check_format(output.path)
    suffix = output.path.suffix.lower()
    with output.replacing() as temporary, tempfile.TemporaryFile(dir=temporary.parent) as spool:
        names = list[str]()
        rows = 0
        count = 0

        def spooled() -> Iterator[Any]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(count))

        try:
            for frame in map(_with_distinct_names, frames):  # a late row may bring a new column, or another type
                names = _merged(names, list(frame))
                rows = rows + len(frame)
                count = count + 1
                if suffix == ".xlsx" and (rows > _SHEET_ROWS or len(names) > _SHEET_COLUMNS):
                    raise _UnfitError(f"over {_SHEET_ROWS:,} rows or {_SHEET_COLUMNS:,} columns")
                pickle.dump(frame, spool)
            _WRITERS[suffix](temporary, _Table(names, spooled))
        except _UnfitError as error:
            raise InputError(
                f"{output.path}: {suffix} cannot hold {error}. Write another format: {', '.join(_WRITERS)}."
            ) from None


def _with_distinct_names(frame: Any) -> Any:
    names: dict[str, None] = {}
    for name in map(str, frame):
        while name in names:
            name += TWIN
        names[name] = None
    return frame.set_axis(list(names), axis=1)


def _merged(names: list[str], more: list[str]) -> list[str]:
    """A new column goes before the one that it comes before in its own frame."""
    known = set(names)
    place = len(names)
    for name in reversed(more) if not known.issuperset(more) else ():
        if name in known:
            place = names.index(name)
        else:
            names.insert(place, name)
    return names


def _cells(column: Any) -> list[Any]:
    if column.dtype != object:
        return list(pa.array(column).to_pylist())
    cells = list(column)
    if {str, float} <= set(map(type, cells)):  # pandas has NaN for a missing text
        return [None if type(cell) is float and math.isnan(cell) else cell for cell in cells]
    return cells


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT


def _whole_characters(text: str) -> str:
    try:
        return text if text.isascii() else text.encode().decode()
    except UnicodeEncodeError:
        raise _UnfitError("half of a character, such as a cut emoji") from None


def _plain(cell: Any) -> Any:
    """Return what JSON holds in place of a value that it has no type for."""
    if isinstance(cell, bytes):
        raise _UnfitError("bytes")
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return None if _is_missing(cell) else cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _as_json(cell: Any) -> str:
    text = json.dumps(cell, ensure_ascii=False, default=_plain)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()  # half a character stays one


def as_csv_cell(cell: Any) -> object:
    if isinstance(cell, str):
        return _whole_characters(f"'{cell}" if _NEEDS_APOSTROPHE.match(cell) else cell)
    if isinstance(cell, list | dict | np.ndarray | tuple):
        return _as_json(cell)
    return cell if isinstance(cell, int | float | Decimal) else _plain(cell)


def _csv(path: Path, table: _Table, delimiter: str = ",") -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        line = _Line()
        writer = csv.writer(line, delimiter=delimiter)  # with its own line end, it quotes a lone carriage return too
        for row in chain([list(map(as_csv_cell, table.header))], table.rows(as_csv_cell)):
            stream.write(writer.writerow(row).removesuffix("\r\n") + "\n")


class _Line:
    def write(self, text: str) -> str:
        return text


def _tsv(path: Path, table: _Table) -> None:
    _csv(path, table, "\t")


def _refuse_twins(table: _Table) -> None:
    for name in (name for name in table.names if name.endswith(TWIN)):
        raise _UnfitError(f"two columns of one name, {name.rstrip(TWIN)!r}")


def _json_lines(path: Path, table: _Table) -> None:
    _refuse_twins(table)
    keys = list(map(_as_json, table.names))
    with path.open("w", encoding="utf-8") as stream:
        for row in table.rows(lambda cell: None if cell is pd.NA else _as_json(cell)):
            stream.write("{" + ", ".join(f"{key}: {cell}" for key, cell in zip(keys, row, strict=True) if cell) + "}\n")


def _as_arrow(frame: Any, name: str, kind: Any = None) -> Any:
    if name not in frame:
        return pa.nulls(len(frame), kind)
    if frame[name].dtype != object:
        return pa.array(frame[name]) if kind is None else pa.array(frame[name]).cast(kind)
    cells = [None if _is_missing(cell) else cell for cell in _cells(frame[name])]
    if bool in (types := set(map(type, cells)) - {type(None)}) and len(types) > 1:  # Arrow would make 1.0 of true
        raise pa.ArrowTypeError("true or false beside other values")
    return pa.array(cells, kind)


def _parquet(path: Path, table: _Table) -> None:
    _refuse_twins(table)
    kinds = {name: pa.null() for name in table.names}
    name = ""
    try:
        for frame in table.frames():
            for name in table.names:
                both = [pa.schema({name: kind}) for kind in (kinds[name], _as_arrow(frame, name).type)]
                kinds[name] = pa.unify_schemas(both, promote_options="permissive").field(0).type
        for name in table.names:
            pq.write_table(pa.schema({name: kinds[name]}).empty_table(), pa.BufferOutputStream())
        with pq.ParquetWriter(path, schema := pa.schema(kinds)) as writer:
            for frame in table.frames():
                writer.write_table(
                    pa.table([_as_arrow(frame, name := one, kinds[one]) for one in table.names], schema=schema)
                )
    except (*ARROW_REFUSALS, OverflowError, UnicodeError) as error:
        raise _UnfitError(f"the values of the column {name!r} in one type ({str(error)[:120]})") from None


def _xlsx(path: Path, table: _Table) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("gatecal")

    def typed(value: Any) -> Any:
        if not isinstance(value := _for_excel(value), str | float):
            return value
        cell = WriteOnlyCell(sheet, value if isinstance(value, str) else repr(value))
        cell.data_type = "s" if isinstance(value, str) else "n"  # openpyxl would run "=1+1", and round a float
        return cell

    try:
        for row in chain([list(map(typed, table.header))], table.rows(typed)):
            sheet.append(row)
    finally:
        book.save(path)  # which also removes its temporary files


def _for_excel(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if _is_missing(value) or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, Decimal | int) and len(str(value).lstrip("-").replace(".", "")) > _EXACT_DIGITS:
        return str(value)  # Excel would turn an id's last digits into zeros
    problems = {
        "a list or an object": isinstance(value, list | dict | tuple | np.ndarray),
        "a time with a zone": getattr(value, "tzinfo", None),
        "a date before 1900": isinstance(value, date) and value.year < 1900,
        "an infinite number": isinstance(value, float) and math.isinf(value),
        f"a text of over {_CELL_LENGTH:,} characters": isinstance(value, str) and len(value) > _CELL_LENGTH,
    }
    for problem in (problem for problem, applies in problems.items() if applies):
        raise _UnfitError(problem)
    if isinstance(value, str):  # XML has no control characters, so Excel spells them out
        return re.sub(
            r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)",
            lambda found: f"_x{ord(found[0]):04X}_",
            _whole_characters(value),
        )
    return value if isinstance(value, int | float | Decimal | date | time | datetime | timedelta) else _plain(value)


_WRITERS: dict[str, Callable[[Path, _Table], None]] = {
    ".csv": _csv,
    ".tsv": _tsv,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _xlsx,
}
