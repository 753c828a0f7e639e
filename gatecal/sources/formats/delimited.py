"""Rows of text separated by commas, semicolons or tabs."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gatecal.base.process import Borrowed
from gatecal.errors import InputError
from gatecal.sources.columns import header
from gatecal.sources.columns.batches import Row, grouped, row_batches
from gatecal.sources.formats.cleaning import cleaned
from gatecal.sources.formats.opening import pieces
from gatecal.sources.formats.suffixes import format_of
from gatecal.sources.spec import RawBatch, TableSpec

Lines = Callable[[], Iterator[str]]

LONG_CELLS = Borrowed(csv.field_size_limit, csv.field_size_limit, 2**31 - 1)  # the project's text limit applies instead
_TREC_COLUMNS = ["query-id", "iteration", "corpus-id", "score"]
_TREC_JUDGEMENT = re.compile(r"\S+\s+(Q0|[\d.]+)\s+\S+\s+-?\d+")


class _Start(NamedTuple):
    delimiter: str
    layout: header.Layout
    lines_above: int
    keeps_spaces: bool


def read(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    if _is_trec(path, spec):
        yield from (batch._replace(is_typed=False) for batch in _trec_batches(path, spec))
        return
    with LONG_CELLS:
        layout, rows = _layout_and_rows(partial(pieces, path, spec), spec, prefer_tab=format_of(path) != ".csv")
        batches = row_batches(*cleaned(_no_wider_than(layout.width, rows), layout, spec))
    while True:
        with LONG_CELLS:  # not across the yield, where the caller's code runs
            batch = next(batches, None)
        if batch is None:
            return
        yield batch._replace(is_escaped=layout.is_sheet, is_typed=False)


def _is_trec(path: Path, spec: TableSpec) -> bool:
    """TREC's judgements are separated by spaces, and have no header."""
    first = next(pieces(path, spec), "") if "qrel" in path.name.lower() and spec.source.header is not False else ""
    return bool(_TREC_JUDGEMENT.fullmatch(first.strip()))


def _trec_batches(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    layout = header.named_layout(_TREC_COLUMNS, spec)
    rows = ((number, line.split(), len(line)) for number, line in enumerate(pieces(path, spec), 1))
    return row_batches(_no_wider_than(layout.width, rows), layout)


def _layout_and_rows(lines: Lines, spec: TableSpec, prefer_tab: bool) -> tuple[header.Layout, Iterator[Row]]:
    """Each data row comes with the line that it starts on. `lines` reads the file from its start."""
    opening = next(grouped((0, line, len(line)) for line in islice(lines(), 50 * header.ROWS_ABOVE_HEADER)), [])
    start = _find_start([line for _, line, _ in opening], spec, prefer_tab)
    longest = spec.limits.row_length
    quoted = start.delimiter != "\t" or _tabs_are_quoted(
        islice(lines(), start.lines_above, None), start.layout.width, longest
    )
    rows = _parse(islice(lines(), start.lines_above, None), start, quoted, longest)
    return start.layout, islice(rows, int(start.layout.has_header), None)


def _no_wider_than(width: int, rows: Iterator[Row]) -> Iterator[Row]:
    for row in rows:
        if len(cells := row[1]) > width and any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"row {row[0]} has {len(cells)} cells where {width} are expected. "
                "Put quotes around a text or a decimal comma that holds the separator."
            )
        yield row


class _Feed:
    """This is lines for a CSV reader, which would take a whole file for one cell after a quote that is not closed."""

    def __init__(self, lines: Iterator[str], longest: int) -> None:
        self._lines = lines
        self._longest = longest
        self.row = list[str]()
        self.size = 0  # of the lines in `row`

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.row.append(line)
            self.size += len(line)
            if self.size > self._longest:
                raise csv.Error(f"it runs on for {self._longest:,} characters")
            yield line

    def next_row(self) -> None:
        self.row = []
        self.size = 0


def _find_start(opening: list[str], spec: TableSpec, prefer_tab: bool) -> _Start:
    """Return the delimiter and the row under which the wanted columns appear; a title above them is passed over."""
    starts = []
    seen = []
    for delimiter in "\t,;" if prefer_tab else ",;\t":
        reader = csv.reader(opening, delimiter=delimiter, skipinitialspace=delimiter != "\t")
        rows = []
        above = 0
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((above, cells))
            above = reader.line_num
        seen += rows[: header.ROWS_ABOVE_HEADER]
        for index, (above, cells) in enumerate(rows[: 1 if spec.source.header is False else header.ROWS_ABOVE_HEADER]):
            is_title = header.is_title(cells, [row for _, row in rows[index + 1 :][: header.ROWS_ABOVE_HEADER]], spec)
            if not is_title and (layout := header.match(cells, spec)):
                as_typed = _as_typed(opening[above : above + 1], delimiter, cells)
                # Where a space follows every separator of the header, it is a part of the separator.
                is_spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in as_typed[1:])
                if keeps_spaces := spec.verbatim and delimiter != "\t" and not is_spaced:
                    layout = header.match(as_typed, spec) or layout
                regular = sum(len(row) == len(cells) for _, row in rows[index:]) / len(rows[index:])
                start = _Start(delimiter, layout, above, keeps_spaces)
                starts.append(((len(layout.positions), layout.width > 1, regular), start))
                break
    if not starts:
        raise header.missing_columns([cells for _, cells in sorted(seen, key=lambda row: row[0])], spec)
    return max(starts, key=lambda start: start[0])[1]


def _tabs_are_quoted(lines: Iterator[str], width: int, longest: int) -> bool:
    """Return whether a tab-separated file was written with quoting. Many are not, and have quotes as letters."""
    evidence = False
    merged = False
    feed = _Feed(lines, longest)
    try:
        for index, cells in enumerate(csv.reader(feed, delimiter="\t", strict=True)):
            raw = feed.row
            text = "".join(raw)
            if '"' in text:
                whole_rows = all(line.count("\t") == width - 1 for line in raw if line.strip())
                swallowed = any("\t" in cell and ("\n" in cell or len(cells) != width) for cell in cells)
                wrapped = [cell for cell in cells if '"' + cell.replace('"', '""') + '"' in text]
                if swallowed or any('"' in cell and cell not in wrapped for cell in cells):
                    return False
                merged = merged or (whole_rows and len(raw) > 1)
                evidence = evidence or index == 0 or any(mark in cell for cell in wrapped for mark in '",\t\r\n')
            feed.next_row()
    except csv.Error:
        return False
    if merged and width == 1:
        raise InputError("a quoted cell spans lines, which may be one text or several. Save the file as CSV.")
    return evidence and not merged


def _as_typed(lines: list[str], delimiter: str, cells: list[str]) -> list[str]:
    """Return these cells with the spaces before them, unless a space stands before a quote."""
    found = next(csv.reader(lines, delimiter=delimiter))
    return found if [cell.lstrip(" ") for cell in found] == [cell.lstrip(" ") for cell in cells] else cells


def _parse(lines: Iterator[str], start: _Start, quoted: bool, longest: int) -> Iterator[Row]:
    delimiter = start.delimiter
    offset = start.lines_above
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    feed = _Feed(lines, longest)
    reader = csv.reader(feed, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=delimiter != "\t")
    line = offset + 1
    try:
        for cells in reader:
            yield line, _as_typed(feed.row, delimiter, cells) if start.keeps_spaces else cells, feed.size
            feed.next_row()
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'row {line}: a quote is not closed where its cell ends ({error}). Write a " inside a quoted text as "".'
        ) from None
