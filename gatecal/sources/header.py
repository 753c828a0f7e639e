"""Finding each role's column among the cells of a header."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gatecal.base.roles import SHEET_MARK, SIGNAL, is_field
from gatecal.base.texts import plain
from gatecal.errors import Check, InputError
from gatecal.sources.spec import CARRIED, TableSpec

ROWS_ABOVE_HEADER = 20


class Layout(NamedTuple):
    positions: dict[str, int]
    width: int
    is_sheet: bool
    has_header: bool = True


def match(cells: Sequence[object], spec: TableSpec, named: bool = False) -> Layout | None:
    """The layout if these cells are the header (or, without one, a row). `named` formats always have a header."""
    names = [plain(cell) for cell in cells]
    is_sheet, has_header = plain(SHEET_MARK) in names, named or _has_header(cells, spec)
    # A review sheet or a file of traffic may use the plain role names, whatever the gate's own file calls them.
    by_role = _positions(cells, {}, spec) if is_sheet or spec.secondary else None
    positions = _positions(cells, spec.columns, spec, has_header)
    by_position = any(isinstance(column, int) for column in spec.columns.values())
    if by_role and (positions is None or by_position or not has_header):
        positions, has_header = by_role, True
    if not positions:
        return None
    for i in sorted(set(range(len(cells))) - set(positions.values())) if spec.carry else ():
        name = str(cells[i]).strip() if has_header else f"column_{i + 1}"
        if name and plain(name) != plain(SHEET_MARK):
            positions.setdefault(CARRIED + name, i)
    return Layout(positions, len(cells), is_sheet, has_header)


def _has_header(cells: Sequence[object], spec: TableSpec) -> bool:
    """Columns that are all given by position need no header, so there the first row itself must tell."""
    columns = spec.columns
    positions = {role: column - 1 for role, column in columns.items() if isinstance(column, int)}
    if spec.source.header is not None or len(positions) < len(columns) or not set(spec.required) <= set(positions):
        return spec.source.header is not False
    from gatecal.sources.cells import is_label, is_number  # a service finds a database's columns without PyArrow

    texts = [str(cell).strip() for cell in cells]
    if max(positions.values()) >= len(texts) or texts == [
        str(number) for number in range(len(texts))
    ]:  # as pandas names them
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
    positions, needed = {}, spec.needs(columns)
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
    """The error for a file in which none of these rows is a header."""
    needed = spec.needs(spec.columns)
    wanted = {role: spec.columns.get(role, role.removeprefix(SIGNAL)) for role in needed}
    if not candidates:
        return _failed("the file is empty. Add a header and rows.")
    names = {plain(column) for column in wanted.values()}
    cells = max(candidates, key=lambda row: len(names & set(map(plain, row))))
    if not names & set(map(plain, cells)):
        cells = max(candidates[:3], key=len)
    absent = [
        role
        for role, column in wanted.items()
        if (column > len(cells) if isinstance(column, int) else plain(column) not in map(plain, cells))
    ] or needed
    listed = ", ".join(repr(wanted[role]) for role in absent)
    seen = ", ".join(repr(str(cell)[:30]) for cell in cells[:12])
    if spec.is_live:
        return _failed(f'no column {listed}; it has {seen}. Name it with columns = {{ {absent[0]} = "NAME" }}.')
    if absent[0].startswith(SIGNAL) or is_field(absent[0]):
        return _failed(f"no column {listed}; the file has {seen}. Mend the name in `signals` or `columns`.")
    return _failed(
        f'no column {listed}; the file has {seen}. Name it with columns = {{ {absent[0]} = "NAME" }} '
        f"(--columns {absent[0]}=NAME), or by its position with header = false (--no-header)."
    )


def _failed(message: str) -> InputError:
    return InputError(message, [Check("columns_present", False, message, blocking=True)])
