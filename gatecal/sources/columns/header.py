"""Finding each role's column among the cells of a header."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import Any, NamedTuple

from gatecal.base.roles import SHEET_MARK, SIGNAL, VECTOR_ROLES, is_field
from gatecal.base.texts import plain
from gatecal.errors import Check, InputError
from gatecal.sources.columns.paths import picker, root_of
from gatecal.sources.spec import CARRIED, TWIN, TableSpec

ROWS_ABOVE_HEADER = 20
MOST_CARRIED = 4096


class Layout(NamedTuple):
    positions: dict[str, int]
    width: int
    is_sheet: bool
    has_header: bool = True
    pickers: dict[str, Callable[[Any], Any]] = {}  # for each role that is a path into its column


def match(cells: Sequence[object], spec: TableSpec, named: bool = False) -> Layout | None:
    """Return the layout if these cells are the header (or, without one, a row). `named` formats always have one."""
    names = [plain(cell) for cell in cells]
    is_sheet = plain(SHEET_MARK) in names
    has_header = named or _has_header(cells, spec)
    # A review sheet or a file of traffic may use the plain role names, whatever the gate's own file calls them.
    by_role = _positions(cells, {}, spec) if is_sheet or spec.secondary else None
    positions = _positions(cells, spec.columns, spec, has_header)
    by_position = any(isinstance(column, int) for column in spec.columns.values())
    if by_role and (positions is None or by_position or not has_header):
        positions = by_role
        has_header = True
    if positions is None or not (positions or (spec.verbatim and any(names))):
        return None
    pickers = {role: pick for role, i in positions.items() if (pick := picker(spec.columns.get(role), str(cells[i])))}
    taken = {i for role, i in positions.items() if role not in pickers and (role in VECTOR_ROLES or not spec.verbatim)}
    if spec.carry and len(cells) > MOST_CARRIED:
        raise InputError(f"it has over {MOST_CARRIED:,} different columns. Keep the odd ones in one nested column.")
    for i in sorted(set(range(len(cells))) - taken) if spec.carry else ():
        name = str(cells[i]) if spec.verbatim else str(cells[i]).strip()
        role = CARRIED + (name if has_header and name.strip() else f"column_{i + 1}")
        while role in positions:
            role += TWIN
        if plain(cells[i]) != plain(SHEET_MARK):
            positions[role] = i
    return Layout(positions, len(cells), is_sheet, has_header, pickers)


def named_layout(names: Sequence[object], spec: TableSpec) -> Layout:
    """Return the layout of a format that always names its columns. One that lacks a column is refused."""
    if (layout := match(names, spec, named=True)) is None:
        raise missing_columns([names], spec)
    return layout


def is_title(cells: Sequence[object], below: Sequence[Sequence[object]], spec: TableSpec) -> bool:
    """Where no column is asked for by name, any row could be the header. A title is far narrower than the rows."""
    if spec.needs(spec.columns) or spec.source.header is False or not below:
        return False
    filled = [sum(cell is not None and bool(str(cell).strip()) for cell in row) for row in (cells, *below)]
    usual = median(filled[1:])
    return 2 * filled[0] < usual or len(cells) < usual


def _has_header(cells: Sequence[object], spec: TableSpec) -> bool:
    """Columns that are all given by position need no header, so there the first row itself must tell."""
    columns = spec.columns
    positions = {role: column - 1 for role, column in columns.items() if isinstance(column, int)}
    is_by_position = positions and len(positions) == len(columns) and set(spec.required) <= set(positions)
    if spec.source.header is not None or not is_by_position:
        return spec.source.header is not False
    from gatecal.sources.columns.cells import (  # a service finds a database's columns without PyArrow
        is_label,
        is_number,
    )

    texts = [str(cell).strip() for cell in cells]
    is_numbered = texts == [str(number) for number in range(len(texts))]  # as pandas names columns
    if max(positions.values()) >= len(texts) or is_numbered:
        return True
    if "score" in spec.required:
        return not is_number(texts[positions["score"]])
    if "label" in spec.required:
        return not is_label(texts[positions["label"]], spec)
    if all(plain(texts[positions[role]]) != plain(role) for role in spec.required):
        _warn_of_header(spec.name, ", ".join(repr(text[:30]) for text in texts[:4]))
    return True


@cache  # a file is opened several times in one command
def _warn_of_header(data: str, cells: str) -> None:
    logging.getLogger("gatecal").warning(
        "Warning: %s: the first row (%s) is taken as a header. If it is data, set header = false (--no-header).",
        data,
        cells,
    )


def _positions(
    cells: Sequence[object], columns: dict[str, int | str], spec: TableSpec, has_header: bool = True
) -> dict[str, int] | None:
    positions = {}
    needed = spec.needs(columns)
    for role in spec.roles:
        if role in spec.fields and spec.fields[role][0] in columns:
            continue
        column = columns.get(role, role.removeprefix(SIGNAL))
        if isinstance(column, int):
            found = [column - 1] if column <= len(cells) else []
        elif not has_header:
            in_order = not columns and role in spec.required and len(cells) == len(spec.required)
            found = [spec.required.index(role)] if in_order else []
        else:
            found = [i for i, cell in enumerate(cells) if plain(cell) == plain(column)]
            found = [i for i in found if cells[i] == column] or found
            if not found and role in columns:  # a field's own role, such as text_a.1, is no path
                found = [i for i, cell in enumerate(cells) if cell == root_of(column)]
        if len(found) > 1:
            raise InputError(
                f"{len(found)} columns are named {column!r}. Rename one, or give its position in `columns`."
            )
        if found:
            positions[role] = found[0]
        elif role in needed:
            return None
    taken = {positions[role] for role in columns if role in positions}
    return {role: i for role, i in positions.items() if role in columns or role in spec.required or i not in taken}


def missing_columns(candidates: Sequence[Sequence[object]], spec: TableSpec) -> InputError:
    """Return the error for a file in which none of these rows is a header."""
    needed = spec.needs(spec.columns)
    wanted = {role: spec.columns.get(role, role.removeprefix(SIGNAL)) for role in needed}
    if not candidates:
        return _failed("the file is empty. Add a header and rows.")
    names = {plain(column) for column in wanted.values()}
    cells = max(candidates, key=lambda row: len(names & set(map(plain, row))))
    if not names & set(map(plain, cells)):
        cells = max(candidates[:3], key=len)
    there = set(map(plain, cells))
    absent = [
        role
        for role, column in wanted.items()
        if (column > len(cells) if isinstance(column, int) else not {plain(column), plain(root_of(column))} & there)
    ] or needed
    listed = ", ".join(repr(wanted[role]) for role in absent)
    seen = ", ".join(repr(str(cell)[:30]) for cell in cells[:12])
    found = len(needed) - len(absent)
    remedy = f'columns = {{ {absent[0]} = "NAME" }}'
    if spec.is_live:
        return _failed(f"no column {listed}; it has {seen}. Name it with {remedy}.", found)
    if absent[0].startswith(SIGNAL) or is_field(absent[0]):
        return _failed(f"no column {listed}; the file has {seen}. Mend the name in `signals` or `columns`.", found)
    if not found and (spec.source.header is False or _looks_like_data(cells)):
        positions = ",".join(f"{role}={number}" for number, role in enumerate(needed, 1))
        return _failed(
            f"the file has no header: its first row is {seen}. Set header = false, and give each column's position "
            f"in `columns` (--no-header --columns {positions}).",
            len(cells) == len(needed),
        )
    return _failed(
        f"no column {listed}; the file has {seen}. Name it with {remedy} "
        f"(--columns {absent[0]}=NAME), or by its position with header = false (--no-header).",
        found,
    )


def _looks_like_data(cells: Sequence[object]) -> bool:
    from gatecal.sources.columns.cells import is_number

    return any(is_number(word) or len(word.split()) > 4 for word in (str(cell).strip() for cell in cells))


def _failed(message: str, found: int = 0) -> InputError:
    """`found` counts the needed columns that are there."""
    return InputError(message, [Check("columns_present", False, message, True, {"found": found})])


def lacks_columns(error: InputError) -> bool:
    return any(check.name == "columns_present" for check in error.checks)
