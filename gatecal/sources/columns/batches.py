"""Rows of any format as batches of raw columns. A batch is limited in bytes as well as in rows."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gatecal.base.roles import RELEVANT, VECTOR_ROLES
from gatecal.base.texts import as_text
from gatecal.errors import InputError
from gatecal.sources.columns import header
from gatecal.sources.spec import CARRIED, RawBatch, TableSpec

BATCH_ROWS = 8192
BATCH_BYTES = 2**25
_BATCH_CELLS = 2**21
ARROW_REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)  # of data, unlike its other errors

Row = tuple[int, Any, int]  # its number, its cells, and about how many bytes those take


def check_size(size: int, spec: TableSpec) -> None:
    if size > spec.limits.file_bytes:
        raise spec.limits.exceeded("file_bytes", "the file's bytes, unpacked, pass")


def grouped(rows: Iterable[Row], width: int = 1) -> Iterator[list[Row]]:
    batch = list[Row]()
    size = 0
    most = min(BATCH_ROWS, _BATCH_CELLS // width + 1)
    for row in rows:
        batch.append(row)
        size += row[2]
        if len(batch) == most or size > BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def row_batches(rows: Iterable[Row], layout: header.Layout) -> Iterator[RawBatch]:
    for batch in grouped((row for row in rows if not is_blank(row[1])), layout.width):
        cells = {
            role: [row[i] if i < len(row) else None for _, row, _ in batch] for role, i in layout.positions.items()
        }
        yield as_batch([number for number, _, _ in batch], cells, layout)


def as_batch(numbers: Iterable[int], cells: dict[str, Any], layout: header.Layout) -> RawBatch:
    """Make a batch from each role's cells, in a list or an Arrow array. A carried column stays as it came."""
    rows = np.fromiter(numbers, np.int64)
    columns = dict(cells)
    for role, column in cells.items():
        if pick := layout.pickers.get(role):
            column = list(map(pick, column.to_pylist() if isinstance(column, pa.Array) else column))
        if isinstance(column, pa.Array) and pa.types.is_nested(column.type) and role not in VECTOR_ROLES:
            column = column if role.startswith(CARRIED) else column.to_pylist()
        if not (isinstance(column, pa.Array) or role.startswith(CARRIED)):
            columns[role] = _vectors(column, rows) if role in VECTOR_ROLES else _texts(role, column, rows)
    return RawBatch(rows, columns, layout.is_sheet)


def arrow_batches(
    names: list[str], read: Callable[[int, list[str]], Iterable[pa.RecordBatch]], spec: TableSpec
) -> Iterator[RawBatch]:
    """Yield the rows of a table with these columns. `read` gives batches up to a size, with the named columns."""
    layout = header.named_layout(names, spec)
    # Batches of vectors stay small enough for the allocator to reuse their memory.
    first = 1
    size = BATCH_ROWS // 4 if set(layout.positions) & set(VECTOR_ROLES) else BATCH_ROWS
    for batch in read(size, sorted({names[i] for i in layout.positions.values()})):
        cells = {
            role: batch.column(batch.schema.get_all_field_indices(names[i])[names[:i].count(names[i])])
            for role, i in layout.positions.items()
        }
        yield as_batch(range(first, first + len(batch)), cells, layout)._replace(schema=batch.schema)
        first += len(batch)


def is_blank(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - a generator for each row would double the time of a large file
        if cell is not None and (type(cell) is not str or cell.strip()):
            return False
    return True


def _texts(role: str, cells: Sequence[Any], rows: Any) -> pa.Array:
    texts = list(cells)
    for i in [i for i, cell in enumerate(texts) if type(cell) is not str]:
        if role == RELEVANT:
            texts[i] = as_ids(texts[i])
        elif isinstance(texts[i], list | dict | np.ndarray | tuple):
            what, path = (
                ("objects", "NAME.text") if isinstance(texts[i], dict) else ("lists", "NAME[0], or NAME[-1].content")
            )
            raise InputError(
                f"row {rows[i]}: the {role} column holds {what}. Pick the text with a path, such as {path}."
            )
        texts[i] = as_text(texts[i])
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError as error:
        raise InputError(
            f"row {rows[texts.index(error.object)]}: the {role} holds half of a character, "
            f"{error.object[error.start]!a}, as a cut emoji leaves. Remove it."
        ) from None


def as_ids(cell: Any) -> str:
    """Return a cell of ids as a text. Several are written as JSON."""
    if isinstance(cell, dict):
        return json.dumps({as_text(name): as_text(grade or 0) for name, grade in cell.items()})
    is_listed = isinstance(cell, list | np.ndarray | tuple | set | frozenset)
    return json.dumps(sorted(map(as_text, cell))) if is_listed else as_text(cell)


def _vectors(cells: Sequence[Any], rows: Any) -> pa.Array:
    is_single = all(getattr(cell, "dtype", None) == np.float32 for cell in cells if cell is not None)
    if not any(isinstance(cell, list | np.ndarray) for cell in cells) and not is_single:
        return _texts("vector", cells, rows)  # which is refused, with advice
    try:
        return pa.array(cells, pa.list_(pa.float32() if is_single else pa.float64()))
    except (*ARROW_REFUSALS, OverflowError):
        raise InputError("the vector column holds more than lists of numbers. Give each row one such list.") from None
