"""The ids in a `relevant` cell, however people write them."""

import ast
import json
import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from functools import cached_property

from gatecal.base.texts import as_text, clean

_SEPARATOR = re.compile(r"([\s,;|\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]+)")
_NUMBER = re.compile(r"\+?\d{1,40}(\.\d{1,40})?(e\+?\d{1,2})?", re.IGNORECASE | re.ASCII)
_BRACKETS = ("[]", "()", "{}")
_QUOTES = "\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"
_NOTHING = {"", "-", "none", "null", "nan", "n/a", "na", "<na>", "#n/a", "set()"}
_MOST_PIECES = 32  # of an id that holds separators


class RelevantIds:
    """The pool's own ids decide what is one id. Any other is returned as it is written."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    def __call__(self, cell: str) -> list[str]:
        cell = clean(cell)
        if cell in self._known:
            return [cell]
        if (listed := _as_a_list(cell)) is None:
            listed = self._split(cell[1:-1] if cell[:1] + cell[-1:] in _BRACKETS else cell)
        found = (self._spelt(name) or name for name in listed)
        return list(dict.fromkeys(name for name in found if name in self._known or name.casefold() not in _NOTHING))

    def _split(self, cell: str) -> list[str]:
        """Take the longest known id at each place. Where ids hold spaces, a space does not part an unknown one."""
        pieces = _SEPARATOR.split(cell)
        found: list[str] = []
        start = 0
        follows_unknown = False
        while start < len(pieces):
            ends = range(min(len(pieces), start + 2 * _MOST_PIECES + 1), start, -2)
            names = ((end, self._spelt("".join(pieces[start:end]))) for end in ends)
            end, name = next(((end, name) for end, name in names if name), (start + 1, None))
            if not name and follows_unknown and self._have_spaces and not pieces[start - 1].strip(" "):
                found[-1] += f" {pieces[start].strip(_QUOTES)}"
            else:
                found.append(name or pieces[start].strip(_QUOTES))
            follows_unknown = not name
            start = end + 1
        return found

    def _spelt(self, name: str) -> str | None:
        """Return the id as the pool has it. A spreadsheet turns 12 into 12.0, and 007 into 7."""
        for form in (name, name.strip(_QUOTES)):
            if form in self._known:
                return form
        return self._numbers.get(Decimal(form)) if _NUMBER.fullmatch(form) else None

    @cached_property
    def _numbers(self) -> dict[Decimal, str | None]:
        """A number that two ids stand for names neither."""
        found: dict[Decimal, str | None] = {}
        for name in filter(_NUMBER.fullmatch, self._known):
            found[Decimal(name)] = None if Decimal(name) in found else name
        return found

    @cached_property
    def _have_spaces(self) -> bool:
        return any(" " in name for name in self._known)


def _as_a_list(cell: str) -> list[str] | None:
    """Return the items of a JSON or Python list. An object gives a grade to each of its keys."""
    if cell[:1] + cell[-1:] not in _BRACKETS or re.search(r"['\"]\s+['\"]", cell):  # NumPy prints no commas.
        return None
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(cell)
            if isinstance(items, dict):
                items = [name for name, grade in items.items() if float(grade) > 0]
            if isinstance(items, list | tuple | set):
                return [clean(as_text(item)) for item in (sorted(items, key=str) if isinstance(items, set) else items)]
    return None
