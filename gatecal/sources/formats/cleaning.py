"""What people and their tools put into a sheet beside its rows: totals, units, a code fence, and JSON in the cells."""

import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

from gatecal.base.roles import TEXT_ROLES, is_field
from gatecal.base.texts import as_text
from gatecal.errors import InputError
from gatecal.sources.columns.batches import Row, grouped, is_blank
from gatecal.sources.columns.cells import is_number
from gatecal.sources.columns.header import Layout
from gatecal.sources.columns.paths import AS_TYPED
from gatecal.sources.spec import TableSpec

_ROWS_SAMPLED = 50
_NEARLY_ALL = 0.9
_FENCE = re.compile(r"(```|~~~)\w*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].{1,12}[)\]]|[^\d\s]{1,6}")


def cleaned(rows: Iterator[Row], layout: Layout, spec: TableSpec) -> tuple[Iterator[Row], Layout]:
    """Return the rows of data, and a layout that picks the texts out of JSON."""
    first = next(grouped(islice((row for row in rows if not is_blank(row[1])), _ROWS_SAMPLED)), [])
    if len(first) > 2 and _holds_units(first[0][1], [row[1] for row in first[1:]]):
        _say_passed_over(spec.name, first.pop(0)[0], "units")
    return _without_the_footer(chain(first, rows), first, spec), _with_pickers(layout, first, spec)


def _holds_units(cells: Sequence[Any], below: list[Sequence[Any]]) -> bool:
    """Return whether it has short words above columns of numbers, and nothing above the others."""
    for i, text in _filled(cells).items():
        column = [found for row in below if i < len(row) and (found := as_text(row[i]).strip())]
        if not (
            _UNIT.fullmatch(text) and not is_number(text) and column and all(map(is_number, column[:-1] or column))
        ):
            return False
    return len(cells) > 1


def _without_the_footer(rows: Iterator[Row], first: list[Row], spec: TableSpec) -> Iterator[Row]:
    last = None
    for row in (row for row in rows if not is_blank(row[1])):
        if last:
            yield last
        last = row
    if last is None or (len(filled := _filled(last[1])) == 1 and _FENCE.fullmatch(min(filled.values()))):
        return
    if _holds_totals(filled, [_filled(row[1]) for row in first if row is not last]):
        _say_passed_over(spec.name, last[0], "totals")
    else:
        yield last


def _holds_totals(filled: dict[int, str], above: list[dict[int, str]]) -> bool:
    """A row that is about the word itself has all the cells that others have, and no larger number."""
    name, *others = filled
    if not (above and _TOTAL.fullmatch(filled[name]) and all(is_number(filled[i]) for i in others)):
        return False
    lacks_cells = any(i not in filled for i in set(above[0]).intersection(*above))
    return lacks_cells or any(all(_number(row.get(i, "")) < _number(filled[i]) for row in above) for i in others)


def _number(text: str) -> float:
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", ".")) if is_number(text) else -math.inf


def _filled(cells: Sequence[Any]) -> dict[int, str]:
    return {i: text for i, cell in enumerate(cells) if (text := as_text(cell).strip())}


@cache  # a file is opened several times in one command
def _say_passed_over(data: str, row: int, what: str) -> None:
    logging.getLogger("gatecal").warning("Warning: %s: row %d holds %s, and is passed over.", data, row, what)


def _with_pickers(layout: Layout, first: list[Row], spec: TableSpec) -> Layout:
    """Tracing tools export every cell as JSON. A string stands for its text; in anything else that must be named."""
    pickers = dict(layout.pickers)
    for role, i in {} if layout.is_sheet else layout.positions.items():
        is_text = role in TEXT_ROLES or is_field(role)
        if role in pickers or not (is_text or role == "answer"):
            continue
        cells = [(number, row[i]) for number, row, _ in first if i < len(row) and row[i]]
        values = [(number, value) for number, cell in cells if (value := _decoded(cell)) is not None]
        if not values or len(values) < _NEARLY_ALL * len(cells):
            continue
        for number, value in values if is_text else ():
            if not isinstance(value, str):
                name = spec.columns.get(role, role)
                raise InputError(
                    f"row {number}: the {role} column holds JSON. Pick the text with a path, such as "
                    f'columns = {{ {role} = "{name}{_path_in(value)}" }}, or embed it whole with "{name}{AS_TYPED}".'
                )
        pickers[role] = lambda cell: text if isinstance(text := _decoded(cell), str) else cell
    return layout._replace(pickers=pickers)


def _decoded(cell: Any) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(cell, str) and cell.lstrip()[:1] in ('"', "[", "{"):
            return json.loads(cell)
    return None


def _path_in(value: Any) -> str:
    """Return the path to its last text, which in a chat is what the user has just said."""
    if isinstance(value, list) and value:
        return "[-1]" + _path_in(value[-1])
    if isinstance(value, dict) and value:
        key = next((key for key in ("content", "messages", "text") if key in value), None)
        key = key or max(value, key=lambda key: len(str(value[key])))
        return f".{key}{_path_in(value[key])}"
    return ""
