"""Rows of text separated by commas, semicolons or tabs."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from gatecal.base.process import Borrowed
from gatecal.errors import InputError
from gatecal.sources import header
from gatecal.sources.spec import TableSpec

Lines = Callable[[], Iterator[str]]
NumberedRows = Iterator[tuple[int, list[str]]]

LONG_CELLS = Borrowed(csv.field_size_limit, csv.field_size_limit, 2**31 - 1)  # the project's text limit applies instead


class _Start(NamedTuple):
    delimiter: str
    layout: header.Layout
    lines_above: int


def read_delimited(lines: Lines, spec: TableSpec, prefer_tab: bool) -> tuple[header.Layout, NumberedRows]:
    """The layout, and each data row with the line it starts on. `lines` reads the file from its start."""
    start = _find_start(list(islice(lines(), 50 * header.ROWS_ABOVE_HEADER)), spec, prefer_tab)
    quoted = start.delimiter != "\t" or _tabs_are_quoted(islice(lines(), start.lines_above, None), start.layout.width)
    rows = _parse(islice(lines(), start.lines_above, None), start.delimiter, quoted, start.lines_above)
    return start.layout, islice(rows, int(start.layout.has_header), None)


def _find_start(opening: list[str], spec: TableSpec, prefer_tab: bool) -> _Start:
    """The delimiter and the row under which the wanted columns appear; a title above them is passed over."""
    starts, seen = [], []
    for delimiter in "\t,;" if prefer_tab else ",;\t":
        reader = csv.reader(opening, delimiter=delimiter, skipinitialspace=delimiter != "\t")
        rows, above = [], 0
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((above, cells))
            above = reader.line_num
        seen += rows[: header.ROWS_ABOVE_HEADER]
        for index, (above, cells) in enumerate(rows[: 1 if spec.source.header is False else header.ROWS_ABOVE_HEADER]):
            if layout := header.match(cells, spec):
                regular = sum(len(row) == len(cells) for _, row in rows[index:]) / len(rows[index:])
                starts.append(((len(layout.positions), layout.width > 1, regular), _Start(delimiter, layout, above)))
                break
    if not starts:
        raise header.missing_columns([cells for _, cells in sorted(seen, key=lambda row: row[0])], spec)
    return max(starts, key=lambda start: start[0])[1]


def _tabs_are_quoted(lines: Iterator[str], width: int) -> bool:
    """Whether a tab-separated file was written with quoting. Many are not, and there a quote is just a letter."""
    raw: list[str] = []

    def tap() -> Iterator[str]:
        for line in lines:
            raw.append(line)
            yield line

    evidence, merged = False, False
    try:
        for index, cells in enumerate(csv.reader(tap(), delimiter="\t", strict=True)):
            text = "".join(raw)
            if '"' in text:
                whole_rows = all(line.count("\t") == width - 1 for line in raw if line.strip())
                swallowed = any("\t" in cell and ("\n" in cell or len(cells) != width) for cell in cells)
                wrapped = [cell for cell in cells if '"' + cell.replace('"', '""') + '"' in text]
                if swallowed or any('"' in cell and cell not in wrapped for cell in cells):
                    return False
                merged = merged or (whole_rows and len(raw) > 1)
                evidence = evidence or index == 0 or any(mark in cell for cell in wrapped for mark in '",\t\r\n')
            raw.clear()
    except csv.Error:
        return False
    if merged and width == 1:
        raise InputError("a quoted cell spans lines, which may be one text or several. Save the file as CSV.")
    return evidence and not merged


def _parse(lines: Iterator[str], delimiter: str, quoted: bool, offset: int) -> NumberedRows:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=delimiter != "\t")
    line = offset + 1
    try:
        for cells in reader:
            yield line, cells
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'row {line}: a quote is not closed where its cell ends ({error}). Write a " inside a quoted text as "".'
        ) from None
