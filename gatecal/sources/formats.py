"""Each file format as batches of raw columns, in bounded memory and within the project's limits."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gatecal.base.roles import VECTOR_ROLES
from gatecal.base.texts import as_text
from gatecal.errors import InputError
from gatecal.sources import header
from gatecal.sources.base import RawBatch
from gatecal.sources.delimited import LONG_CELLS, read_delimited
from gatecal.sources.files import format_of
from gatecal.sources.spec import TableSpec

BATCH_ROWS = 8192
ARROW_REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)  # of data, unlike its other errors

Rows = Iterator[tuple[int, Sequence[Any]]]


def read_file(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    readers = {".parquet": _parquet, ".xlsx": _xlsx, ".json": _json, ".jsonl": _json, ".ndjson": _json}
    try:
        check_size(path.stat().st_size, spec)
        yield from readers.get(format_of(path), _text)(path, spec)
    except UnicodeError:
        raise InputError(
            f"the file is not {spec.source.encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            'such as encoding = "cp1252" or "utf-16" (--encoding).'
        ) from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, *ARROW_REFUSALS) as error:
        raise InputError(f"the file cannot be read as {path.suffix} ({error}). Check that it is whole.") from None


def check_size(size: int, spec: TableSpec) -> None:
    if size > spec.limits.file_bytes:
        raise spec.limits.exceeded("file_bytes", "the file's bytes, unpacked, pass")


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _lines(path: Path, spec: TableSpec, longest: int | None = None) -> Iterator[str]:
    longest = longest or 16 * spec.limits.text_length + 2**20
    with _open(path) as raw:
        try:
            stream = io.TextIOWrapper(raw, encoding=spec.source.encoding or "utf-8")
        except LookupError:
            raise InputError(f"there is no encoding {spec.source.encoding!r}. Use one such as cp1252.") from None
        size = 0
        while line := stream.readline(longest):
            if len(line) >= longest:
                check_size(size + len(line), spec)
                raise spec.limits.exceeded("text_length", "a line is far longer than")
            if "\0" in line:  # UTF-16 without a byte-order mark decodes as UTF-8
                raise InputError(
                    'the file holds NUL bytes, so it is not UTF-8 text. Remove them, or set encoding = "utf-16-le".'
                )
            yield line if size else line.removeprefix("\ufeff")
            size += len(line)
            if size > spec.limits.file_bytes:
                check_size(size, spec)


def _text(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    with LONG_CELLS:
        layout, rows = read_delimited(lambda: _lines(path, spec), spec, prefer_tab=format_of(path) != ".csv")
    batches = _batches(_no_wider_than(layout.width, rows), layout)
    while True:
        with LONG_CELLS:  # not across the yield, where the caller's code runs
            batch = next(batches, None)
        if batch is None:
            return
        yield batch._replace(is_escaped=layout.is_sheet)


def _no_wider_than(width: int, rows: Rows) -> Rows:
    for number, cells in rows:
        if len(cells) > width and any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"row {number} has {len(cells)} cells where {width} are expected. "
                "Put quotes around a text or a decimal comma that holds the separator."
            )
        yield number, cells


def _xlsx(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    import openpyxl

    with _open(path) as stream:
        check_size(sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), spec)
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        except (KeyError, ValueError, SyntaxError) as error:
            raise zipfile.BadZipFile(error) from None
        seen: list[Sequence[Any]] = []
        found = {sheet.title: table for sheet in sheets if (table := _sheet_table(sheet, spec, seen))}
        if not found:
            raise header.missing_columns(seen, spec)
        if len(found) > 1:
            raise InputError(f"the sheets {', '.join(found)} all have the wanted columns. Keep one in the file.")
        yield from _batches(*found.popitem()[1])


def _sheet_table(sheet: Any, spec: TableSpec, seen: list[Sequence[Any]]) -> tuple[Rows, header.Layout] | None:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    rows = ((number, cells) for number, cells in enumerate(sheet.values, 1) if not _is_blank(cells))
    for number, cells in islice(rows, 1 if spec.source.header is False else header.ROWS_ABOVE_HEADER):
        seen.append([as_text(cell) for cell in cells])
        if layout := header.match(seen[-1], spec):
            return (rows if layout.has_header else chain([(number, cells)], rows)), layout
    return None


def _json(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    objects = _json_objects(path, spec)
    keys: dict[str, None] = {}
    while batch := list(islice(objects, BATCH_ROWS)):
        keys |= dict.fromkeys(key for _, item in batch for key in item)
        layout = header.match(list(keys), spec, named=True)
        if layout is None:
            raise header.missing_columns([list(keys)], spec)
        yield from _batches(((number, [item.get(key) for key in keys]) for number, item in batch), layout)


def _json_objects(path: Path, spec: TableSpec) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = _lines(path, spec, spec.limits.file_bytes + 1 if format_of(path) == ".json" else None)
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    opening = list(islice(numbered, 1))
    items: Iterable[tuple[int, Any]]
    if opening and opening[0][1].lstrip().startswith("["):
        items = enumerate(_loads(opening[0][1] + "".join(lines), opening[0][0]), 1)
    else:
        items = ((number, _loads(line, number)) for number, line in chain(opening, numbered))
    for number, item in items:
        if not isinstance(item, dict):
            raise InputError(f'row {number} is not a JSON object. Write each row as {{"column": value, ...}}.')
        yield number, item


def _loads(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(
            f"line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
            "Write one array of objects, or one object on each line."
        ) from None


def _parquet(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    with _open(path) if path.suffix.lower() == ".gz" else pa.OSFile(str(path)) as stream:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        check_size(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)), spec)
        if file.metadata.num_rows > spec.limits.rows:
            raise spec.limits.exceeded("rows", "the rows pass")
        names = file.schema_arrow.names
        yield from arrow_batches(
            names, lambda size, wanted: file.iter_batches(size, None, wanted, use_threads=False), spec
        )


def arrow_batches(
    names: list[str], read: Callable[[int, list[str]], Iterable[pa.RecordBatch]], spec: TableSpec
) -> Iterator[RawBatch]:
    """The rows of a table with these columns. `read` gives batches of a size, with at least the named columns."""
    layout = header.match(names, spec, named=True)
    if layout is None:
        raise header.missing_columns([names], spec)
    # Batches of vectors stay small enough for the allocator to reuse their memory.
    first, size = 1, BATCH_ROWS // 4 if set(layout.positions) & set(VECTOR_ROLES) else BATCH_ROWS
    for batch in read(size, sorted({names[i] for i in layout.positions.values()})):
        columns = {role: batch.column(names[i]) for role, i in layout.positions.items()}
        yield RawBatch(np.arange(first, first + len(batch)), columns, layout.is_sheet)
        first += len(batch)


def _batches(rows: Rows, layout: header.Layout) -> Iterator[RawBatch]:
    filled = (row for row in rows if not _is_blank(row[1]))
    while batch := list(islice(filled, BATCH_ROWS)):
        columns = {
            role: as_column(role, [cells[i] if i < len(cells) else None for _, cells in batch])
            for role, i in layout.positions.items()
        }
        yield RawBatch(np.array([number for number, _ in batch]), columns, layout.is_sheet)


def as_column(role: str, cells: list[Any]) -> pa.Array:
    if role in VECTOR_ROLES and all(isinstance(cell, list | np.ndarray | None) for cell in cells):
        is_single = all(getattr(cell, "dtype", None) == np.float32 for cell in cells if cell is not None)
        return pa.array(cells, pa.list_(pa.float32() if is_single else pa.float64()))
    if role in VECTOR_ROLES and any(isinstance(cell, list) for cell in cells):
        raise InputError("some cells of the vector column are no lists. Give each row a list of numbers.")
    return pa.array([cell if type(cell) is str else as_text(cell) for cell in cells], pa.large_string())


def _is_blank(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - a generator for each row would double the time of a large file
        if cell is not None and (type(cell) is not str or cell.strip()):
            return False
    return True
