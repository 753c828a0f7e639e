"""Rows of an Excel workbook."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from gatecal.base.sections import suggest
from gatecal.base.texts import as_text
from gatecal.errors import InputError
from gatecal.sources.columns import header
from gatecal.sources.columns.batches import Row, check_size, is_blank, row_batches
from gatecal.sources.formats.cleaning import cleaned
from gatecal.sources.formats.opening import opened
from gatecal.sources.spec import RawBatch, TableSpec


def read(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    with opened(path) as stream:
        check_size(sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), spec)
        try:
            sheet, first, layout = _chosen(
                openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets, spec
            )
            yield from row_batches(*cleaned(_rows(sheet, first, layout.width, spec), layout, spec))
        except (LookupError, ValueError, SyntaxError) as error:  # the last is what XML parsers raise
            raise zipfile.BadZipFile(error) from None


def _chosen(sheets: list[Any], spec: TableSpec) -> tuple[Any, int, header.Layout]:
    """Return the one sheet that has the wanted columns, its first row of data, and its layout."""
    if (wanted := spec.source.table) and wanted not in (titles := [sheet.title for sheet in sheets]):
        raise InputError(f"there is no sheet {wanted!r}. {suggest(wanted, titles)}")
    seen: list[Sequence[Any]] = []
    found = [start for sheet in sheets if wanted in (None, sheet.title) and (start := _start(sheet, spec, seen))]
    if not found:
        raise header.missing_columns(seen, spec)
    if len(found) > 1:
        names = ", ".join(sheet.title for sheet, _, _ in found)
        raise InputError(f'the sheets {names} all have the wanted columns. Pick one with table = "NAME" (--table).')
    return found[0]


def _start(sheet: Any, spec: TableSpec, seen: list[Sequence[Any]]) -> tuple[Any, int, header.Layout] | None:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    rows = ((number, cells) for number, cells in enumerate(sheet.values, 1) if not is_blank(cells))
    first = list(islice(rows, 2 * header.ROWS_ABOVE_HEADER))
    for index, (number, cells) in enumerate(first[: 1 if spec.source.header is False else header.ROWS_ABOVE_HEADER]):
        named = [column for column in spec.columns.values() if isinstance(column, int)]
        width = max(
            *(i for i, cell in enumerate(cells, 1) if cell is not None), *named, 0
        )  # a cell may hold only a format
        seen.append([as_text(cell) for cell in cells[:width]])
        is_title = header.is_title(seen[-1], [row for _, row in first[index + 1 :]], spec)
        if not is_title and (layout := header.match(seen[-1], spec)):
            return sheet, number + layout.has_header, layout
    return None


def _rows(sheet: Any, first: int, width: int, spec: TableSpec) -> Iterator[Row]:
    total = 0
    for number, cells in enumerate(sheet.iter_rows(min_row=first, max_col=width, values_only=True), first):
        size = sum(len(cell) for cell in cells if type(cell) is str)  # the file holds a repeated text once
        check_size(total := total + size, spec)
        yield number, [_decoded(cell) if type(cell) is str and "_x" in cell else cell for cell in cells], size


def _decoded(text: str) -> str:
    """Excel spells out a control character, such as _x000D_ for a carriage return."""
    return re.sub(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", lambda found: chr(int(found[1], 16)), text)
