"""Rows of JSON Lines, of a JSON array, or of an array under a key. No file is parsed whole."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from gatecal.base.sections import suggest
from gatecal.errors import InputError
from gatecal.sources.columns import header
from gatecal.sources.columns.batches import Row, as_batch, grouped, row_batches
from gatecal.sources.formats.opening import pieces
from gatecal.sources.formats.suffixes import format_of
from gatecal.sources.spec import CARRIED, RawBatch, TableSpec

_PIECE = 2**16
_SPACE = re.compile(r"\s*")
_MOST_KEYS = 1000
_JUDGEMENTS = ("",)  # in place of the keys that lead to the rows


def read(path: Path, spec: TableSpec) -> Iterator[RawBatch]:
    rows = _rows(path, spec)
    if not (first := list(islice(rows, 1))):
        return
    if not isinstance(first[0][1], list):
        yield from _object_batches(chain(first, rows), spec)
        return
    positions = [str(number) for number in range(1, len(first[0][1]) + 1)]
    layout = header.match(first[0][1], spec) if all(type(cell) is str for cell in first[0][1]) else None
    is_header = layout and layout.has_header and not any(isinstance(column, int) for column in spec.columns.values())
    layout = layout if is_header else header.match([f"column_{number}" for number in positions], spec, named=True)
    if layout is None:
        listed = ", ".join(f"{role} = {number}" for role, number in zip(spec.required, positions, strict=False))
        raise InputError(f"its rows are lists, which have no names. Give positions, such as columns = {{ {listed} }}.")
    yield from row_batches(_of_type(list, rows if is_header else chain(first, rows)), layout)


def _object_batches(rows: Iterator[Row], spec: TableSpec) -> Iterator[RawBatch]:
    """A key that a row lacks is pandas' NA in a carried column, and so told from a null."""
    keys: dict[str, None] = {}
    for batch in grouped(_of_type(dict, rows)):
        keys |= dict.fromkeys(key for _, item, _ in batch for key in item)
        layout = header.named_layout(names := list(keys), spec)
        cells = {
            role: [item.get(names[i], pd.NA if role.startswith(CARRIED) else None) for _, item, _ in batch]
            for role, i in layout.positions.items()
        }
        is_filled = [any(cell not in (None, "") for cell in item.values()) for _, item, _ in batch]
        if any(is_filled):
            cells = {role: [cell for cell, kept in zip(cells[role], is_filled, strict=True) if kept] for role in cells}
            yield as_batch((row[0] for row, kept in zip(batch, is_filled, strict=True) if kept), cells, layout)
        counted = max((column for column in spec.columns.values() if isinstance(column, int)), default=0)
        keys = dict.fromkeys([*names[:counted], *(names[i] for i in sorted(layout.positions.values()))])


def _of_type(kind: type, rows: Iterator[Row]) -> Iterator[Row]:
    for row in rows:
        if not isinstance(row[1], kind):
            raise InputError(f'row {row[0]} is not like the others. Write each row as {{"column": value, ...}}.')
        yield row


def _rows(path: Path, spec: TableSpec) -> Iterator[Row]:
    stream = _Stream(path, spec)
    opening = stream.peek()
    wanted = spec.source.table
    if opening == "[" and not wanted and not _has_several_values(path, spec):
        yield from stream.items()
        stream.end()
    elif opening == "{" and (wanted or format_of(path) == ".json") and (key := _table_in(_Stream(path, spec), wanted)):
        yield from _judgements(stream) if key == _JUDGEMENTS else stream.items_under(key)
    elif wanted:
        raise InputError("`table` picks a key of one JSON object, and the file is none. Remove it.")
    else:
        yield from _lines(path, spec)


def _has_several_values(path: Path, spec: TableSpec) -> bool:
    """Return whether the file is JSON Lines of lists."""
    first, _, rest = next(pieces(path, spec, _PIECE)).strip().partition("\n")
    return first.rstrip().endswith("]") and rest.lstrip().startswith("[") and first.count("[") <= first.count("]")


def _lines(path: Path, spec: TableSpec) -> Iterator[Row]:
    for number, line in enumerate(pieces(path, spec), 1):
        try:
            if line.strip():
                yield number, json.loads(line), len(line)
        except (ValueError, RecursionError) as error:
            raise _invalid(number, error) from None


def _table_in(stream: "_Stream", wanted: str | None) -> tuple[str, ...] | None:
    """Return the keys that lead to the rows. It is None if the object is a row itself."""
    tables = list[tuple[str, ...]]()
    keys = list[str]()
    for path in stream.arrays((), keys):
        if ".".join(path) == wanted:
            return path
        tables += [path] * (len(tables) < _MOST_KEYS and stream.holds_rows())
    names = [".".join(path) for path in tables]
    if wanted:
        raise InputError(f"it has no rows under the key {wanted!r}. {suggest(wanted, names)}")
    if stream.peek() or (header.match(keys, stream.spec, named=True) and not stream.has_only_nested):
        return None
    if not tables and stream.has_only_nested and keys:
        return _JUDGEMENTS
    if len(tables) != 1:
        found = f"has rows under the keys {', '.join(names[:12])}" if tables else "holds no array of rows"
        remedy = (
            'Pick one with table = "KEY" (--table).'
            if tables
            else "Write one array of objects, or one object on each line."
        )
        raise InputError(f"the file is one JSON object, which {found}. {remedy}")
    return tables[0]


def _judgements(stream: "_Stream") -> Iterator[Row]:
    """An object that maps each query to its relevant ids, or to their grades, gives the columns of BEIR's qrels."""
    for number, (query, found, size) in enumerate(stream.pairs(), 1):
        grades = found.items() if isinstance(found, dict) else [(document, 1) for document in found]
        for document, grade in grades:
            if not isinstance(document, str | int) or not isinstance(grade, int | float):
                raise InputError(
                    "the file is one JSON object, which holds no array of rows. "
                    "Write one array of objects, or one object on each line."
                )
            yield number, {"query-id": query, "corpus-id": document, "score": grade}, size // len(grades)


def _invalid(line: int, error: object) -> InputError:
    return InputError(
        f"line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
        "Write one array of objects, or one object on each line."
    )


class _Stream:
    """This is JSON that is decoded one row at a time."""

    def __init__(self, path: Path, spec: TableSpec) -> None:
        self.spec = spec
        self._pieces = pieces(path, spec, _PIECE)
        self._text = ""
        self._at = 0
        self._line = 1
        self._decode = json.JSONDecoder().raw_decode
        self.has_only_nested = True

    def peek(self) -> str:
        """Return the next character that is no space; nothing at the end."""
        passed = 0
        while True:
            end = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            passed += end - self._at
            self._at = end
            if end < len(self._text) or not self._fill(passed):
                return self._text[self._at : self._at + 1]

    def holds_rows(self) -> bool:
        """Return whether the array that comes next starts with an object or a list."""
        if len(self._text) - self._at < _PIECE:
            self._fill(0)
        return bool(re.compile(r"\[\s*[\[{]").match(self._text, self._at))

    def value(self) -> tuple[Any, int]:
        self.peek()
        while True:
            try:
                found, end = self._decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                where = getattr(error, "pos", self._at)
                may_be_cut = where > len(self._text) - 16 or str(error).startswith("Unterminated")
                if not (may_be_cut and self._fill(len(self._text) - self._at)):
                    raise _invalid(self._line + self._text.count("\n", 0, where), error) from None
                continue
            # A number at the very end may go on in the next piece.
            if end < len(self._text) - 2 or not self._fill(len(self._text) - self._at):
                size = end - self._at
                self._at = end
                return found, size

    def items(self) -> Iterator[Row]:
        for number, _ in enumerate(self._members("[", "]"), 1):
            yield number, *self.value()

    def pairs(self) -> Iterator[tuple[str, Any, int]]:
        for _ in self._members("{", "}"):
            key = str(self.value()[0])
            self._take(":")
            yield key, *self.value()

    def arrays(self, path: tuple[str, ...], top_keys: list[str]) -> Iterator[tuple[str, ...]]:
        """Stop before each array in the object that comes next, and pass over all else."""
        for _ in self._members("{", "}"):
            key = str(self.value()[0])
            self._take(":")
            top_keys += [key] * (not path and len(top_keys) < _MOST_KEYS)
            if self.peek() == "[":
                yield (*path, key)
                for _ in self.items():
                    pass
            elif self.peek() == "{" and len(path) < 4:
                yield from self.arrays((*path, key), top_keys)
            else:
                self.value()
                self.has_only_nested &= bool(path)

    def items_under(self, keys: tuple[str, ...]) -> Iterator[Row]:
        next(path for path in self.arrays((), []) if path == keys)
        return self.items()

    def end(self) -> None:
        if self.peek():
            raise _invalid(self._line + self._text.count("\n", 0, self._at), "more follows the array")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self.peek() != closing:
            yield None
            if self.peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, sign: str) -> None:
        if self.peek() != sign:
            raise _invalid(self._line + self._text.count("\n", 0, self._at), f"{sign!r} is expected")
        self._at += 1

    def _fill(self, pending: int) -> bool:
        """Read on, by as much again as is pending. False at the end of the file."""
        if pending > self.spec.limits.row_length:
            raise self.spec.limits.exceeded("text_length", "a row is far longer than")
        more = "".join(islice(self._pieces, (len(self._text) - self._at) // _PIECE + 1))
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)
