"""Tables that gatecal writes. Users' text stays text when a spreadsheet opens them."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gatecal.base.roles import SHEET_MARK, SIGNAL, TEXT_ROLES, is_field
from gatecal.errors import InputError
from gatecal.sources.spec import CARRIED

if TYPE_CHECKING:
    from gatecal.project.outputs import Output

# A spreadsheet runs a cell that starts with one of these; a leading apostrophe makes it text.
_FORMULA = r"'*[=+\-@\t\r]"
_STARTS_FORMULA = re.compile(_FORMULA)

# How a sheet's rows were chosen. An ordinary row, with no reason, counts as drawn at random.
RANDOM, MINED, CLOSEST, ESCALATED, PICKED = "", "mined", "closest", "escalated", "picked"
DRAWN_FROM_TRAFFIC = "drawn at random from traffic"
DRAWN_FROM_NEIGHBOURS = "a pair of nearest neighbours"
_ORIGINS = {
    **dict.fromkeys(("", DRAWN_FROM_TRAFFIC), RANDOM),
    DRAWN_FROM_NEIGHBOURS: MINED,
    "near neighbours in the corpus": CLOSEST,  # the first release offered its closest candidates first
    **dict.fromkeys(("between the cuts", "truncated", "unreadable", "out of range", "no score"), ESCALATED),
}


def origins(reasons: pa.Array) -> pa.Array:
    """How each row was chosen, from its review reason. A reason that is not known here is no random draw."""
    return pa.array([_ORIGINS.get(reason.lower(), PICKED) for reason in reasons.to_pylist()], pa.large_string())


def unescape(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1")


def review_sheet(rows: pd.DataFrame, reason: object) -> pd.DataFrame:
    """The rows with an empty label to fill in. The result reads back in as labelled data."""
    wanted = ["row", "id", "id_a", "id_b", *TEXT_ROLES, *filter(is_field, rows), "slice", "score", "second_score"]
    signals = {name.removeprefix(SIGNAL): rows[name] for name in rows if name.startswith(SIGNAL)}
    rows = rows.rename(columns={} if "id" in rows else {f"{CARRIED}id": "id"})
    return rows.filter([*wanted, "nearest", "nearest_id", "nearest_answer"]).assign(
        **signals, label="", **{SHEET_MARK: reason}
    )


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: gatecal writes {', '.join(_WRITERS)}. End the name with one of them.")


def write_table(output: "Output", frames: Iterable[pd.DataFrame]) -> None:
    """Write frames one after another, in the format of the path's suffix. The file appears only when whole."""
    check_format(output.path)
    with output.replacing() as temporary:
        _WRITERS[output.path.suffix.lower()](temporary, frames)


def _rows(frames: Iterable[pd.DataFrame], escape: bool) -> Iterator[list[object]]:
    """The header and then each row, with None for a missing value."""
    for number, frame in enumerate(frames):
        if number == 0:
            yield [_escaped(name) if escape else name for name in frame]
        for row in pa.Table.from_pandas(frame, preserve_index=False).to_pylist():
            yield [_escaped(cell) if escape else cell for cell in row.values()]


def _escaped(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _STARTS_FORMULA.match(cell) else cell


def _csv(path: Path, frames: Iterable[pd.DataFrame], delimiter: str = ",") -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(_rows(frames, escape=True))


def _tsv(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    _csv(path, frames, "\t")


def _json_lines(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    rows = _rows(frames, escape=False)
    names = next(rows, [])
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(
            json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False, default=str) + "\n" for row in rows
        )


def _parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _xlsx(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("gatecal")

    def typed(value: object) -> object:
        if not isinstance(value, str | list):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        cell.data_type = "s"  # openpyxl would store "=1+1" as a formula
        return cell

    for row in _rows(frames, escape=False):
        sheet.append([typed(value) for value in row])
    book.save(path)


_WRITERS: dict[str, Callable[[Path, Iterable[pd.DataFrame]], None]] = {
    ".csv": _csv,
    ".tsv": _tsv,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _xlsx,
}
