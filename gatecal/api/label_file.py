"""The CSV file in which `deduplicate` keeps each label as it is given. People may open, edit and save it."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, cast

from gatecal.base.digests import digest
from gatecal.base.paths import local_path
from gatecal.base.texts import plain
from gatecal.errors import InputError
from gatecal.labels.entries import RIGHT, SKIPPED, WRONG, Entry, Use
from gatecal.labels.exchange import Cells
from gatecal.sources.columns.header import ROWS_ABOVE_HEADER
from gatecal.sources.formats.delimited import LONG_CELLS
from gatecal.sources.writing.tables import as_csv_cell
from gatecal.store import files

IN_A_SHEET = {RIGHT: "1", WRONG: "0", SKIPPED: "skip"}

_NEEDED = ("ida", "idb", "label")
_DRAWN = "drawn"
_LONGEST_CELL = 30_000  # A spreadsheet cuts a longer one, and may break its row.
_AS_THEY_ARE = "surrogateescape"  # A spreadsheet may have saved the cells in any encoding. Their bytes are kept.


class Draw(NamedTuple):
    """It is how a row of the file was handed out. `inputs` stands for the table and the settings of that time."""

    offer: Entry
    inputs: str

    def __str__(self) -> str:
        """The checksum tells it from anything that was typed, or copied to another pair."""
        offer = self.offer
        parts = [offer.use, str(int(offer.is_unlikely)), offer.repeats or "", self.inputs]
        return "/".join([*parts, digest(offer.queue_id, parts)[:8]])

    @classmethod
    def of(cls, cells: Cells) -> "Draw | None":
        text = cells.get(_DRAWN, "").strip().lower()
        use, is_unlikely, repeats, inputs, *_ = [*text.split("/"), "", "", ""]
        offer = Entry(cells.get("queueid", "").strip().lower(), cast(Use, use), ends_training=use != "train")
        draw = cls(offer._replace(repeats=repeats or None, is_unlikely=is_unlikely == "1"), inputs)
        return draw if str(draw) == text else None


class LabelFile:
    """It keeps the separator, the columns and the rows that it is found with."""

    _rows: list[list[str]]
    _start: int  # So many of them lie above the labels, with the header last.
    _signature: list[object] | None

    def __init__(self, path: str | Path, shown: Iterable[str]) -> None:
        self.path = local_path(Path(path), "`labels`")
        if self.path.suffix.lower() != ".csv":
            raise InputError(f"{self.path}: labels are kept in a file that can be appended to. End its name with .csv.")
        self._columns = ["queue_id", _DRAWN, *shown, "label"]  # A line that is cut short has no label.
        self._load()

    @property
    def rows(self) -> list[tuple[int, Cells]]:
        """Return the rows that have a label, with their numbers in a spreadsheet."""
        numbered = enumerate(map(self._cells, self._rows[self._start :]), self._start + 1)
        return [(number, cells) for number, cells in numbered if cells["label"].strip()]

    def prepare(self) -> None:
        """Make sure that a label can be appended, before anyone takes the trouble to give one."""
        if self._rendered(self._rows) != self._content:
            self._save()
        self.path.open("ab").close()

    def append(self, draw: Draw, label: str) -> None:
        if not self.path.exists() or files.signature(self.path) != self._signature:  # someone has saved it meanwhile
            self._load()
            self.prepare()
        offer = draw.offer
        cells = {"queue_id": offer.queue_id, _DRAWN: str(draw), **offer.shown, "label": IN_A_SHEET[label]}
        by_name = {
            plain(name): as_csv_cell(" ".join(cell[:_LONGEST_CELL].splitlines())) for name, cell in cells.items()
        }
        row = [str(by_name.get(plain(name), "")) for name in self._rows[self._start - 1]]
        with self.path.open("ab") as stream:
            stream.write(self._lines([row]))
        files.sync(self.path)
        self._signature = files.signature(self.path)

    def remove(self, queue_id: str) -> None:
        self._load()
        self._rows = [row for row in self._rows if self._cells(row).get("queueid") != queue_id]
        self._save()

    def _load(self) -> None:
        self._content = self.path.read_bytes() if self.path.exists() else b""
        self._signature = files.signature(self.path) if self._content else None
        text = self._content.decode("utf-8-sig", _AS_THEY_ARE)
        self._delimiter, self._start = _start_of(text, self.path) if text.strip() else (",", 1)
        self._rows = _parsed(text, self._delimiter, self.path) if text.strip() else [[]]
        header = self._rows[self._start - 1]
        header += [name for name in self._columns if plain(name) not in map(plain, header)]

    def _cells(self, row: list[str]) -> Cells:
        header = self._rows[self._start - 1]
        return dict(zip(map(plain, header[::-1]), (row + [""] * len(header))[: len(header)][::-1], strict=True))

    def _save(self) -> None:
        files.write(self.path.resolve(), self._rendered(self._rows))
        self._signature = files.signature(self.path)

    def _rendered(self, rows: list[list[str]]) -> bytes:
        return "\ufeff".encode() * self._content.startswith("\ufeff".encode()) + self._lines(rows)

    def _lines(self, rows: list[list[str]]) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerows(rows)
        return text.getvalue().encode(errors=_AS_THEY_ARE)


def _start_of(text: str, path: Path) -> tuple[str, int]:
    """Return the separator, and the number of the header's row."""
    for delimiter in ",;\t":
        with LONG_CELLS:
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            for number, row in zip(range(1, ROWS_ABOVE_HEADER + 1), rows, strict=False):
                if set(_NEEDED) <= set(map(plain, row)):
                    return delimiter, number
    raise InputError(
        f"{path} is no file of labels: it has no columns id_a, id_b and label. Name a new file; or if it is one, "
        "save it as CSV in UTF-8, with its header."
    )


def _parsed(text: str, delimiter: str, path: Path) -> list[list[str]]:
    is_cut_short = not text.endswith(("\n", "\r")) and text.count('"') % 2
    rows: list[list[str]] = []
    try:
        with LONG_CELLS:
            lines = io.StringIO(text + '"' * is_cut_short, newline="")
            rows.extend(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise InputError(f"{path}: row {len(rows) + 1}: a quote is not closed where its cell ends ({error}).") from None
    return rows
