"""Offers and stored labels as sheets, and the labels in a sheet that comes back."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.roles import SHEET_MARK, TEXT_ROLES, is_field
from gatecal.base.texts import as_text, plain
from gatecal.errors import InputError
from gatecal.labels.entries import (
    DISPUTED,
    PASSAGE,
    RIGHT,
    SKIPPED,
    UNCONFIRMED,
    WRONG,
    Entry,
    Opinion,
    RowLabels,
    passages_of,
)
from gatecal.labels.label_studio import read_tasks, write_tasks
from gatecal.labels.right_answers import NO_ANSWER, RIGHT_ANSWER, RightAnswers
from gatecal.labels.spreadsheet import is_same_cell
from gatecal.project.outputs import Output
from gatecal.sources.columns.cells import label_key
from gatecal.sources.read import read_batches
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import CARRIED, TableSpec
from gatecal.sources.writing.tables import write_table

_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "y", RIGHT), RIGHT),
    **dict.fromkeys(("0", "false", "no", "n", WRONG), WRONG),
    **dict.fromkeys(("skip", "s", "?", SKIPPED), SKIPPED),
}
_EXPORTED = {RIGHT: "1", WRONG: "0", SKIPPED: SKIPPED, DISPUTED: "", UNCONFIRMED: ""}
# A log's column of such a name may be another one in a sheet: an export's, or Label Studio's own.
_OWN_COLUMNS = ("by", "at", "corrects", DISPUTED, "annotator", "created_at", "updated_at")
_OF_AN_AUDIT = "audit"
_OF_A_QUEUE = "labelling queue"
_FOR = ", for "  # in a sheet's reason, before the person whom it was handed to
_REVISION = re.compile(r"revision (\d+)")


class Given(NamedTuple):
    """A sheet gives this label to one of its rows."""

    row: int
    queue_id: str
    label: str
    annotator: str | None  # as the sheet names them
    handed_to: str | None
    revision: int | None  # of the stored label that an export showed
    shown: Json
    right_answer: str | None = None  # empty where no answer would be right


Cells = dict[str, str]  # of a sheet's row, by their columns' plain names


class Vocabulary(NamedTuple):
    """A sheet's cells may use these words."""

    labels: Mapping[str, str]  # the gate's own words for its labels
    answers: Callable[[], Collection[str]]  # those of its pool
    # Where a label is no yes or no, these read a cell beside what was shown, and write a stored label.
    read: Callable[[str, Json], Opinion] | None = None
    write: Callable[[RowLabels], str] | None = None


def offers_frame(offers: Sequence[Entry], person: str | None, blank: Callable[[], Json]) -> pd.DataFrame:
    """Return a row for each offer. Its reason keeps it from being taken for a random sample, and says whose it is.

    With no offer, `blank` gives the columns.
    """
    if not offers:
        return offers_frame([Entry("", "train", blank())], person, blank)[:0]
    reasons = [_reason(offer) + (f"{_FOR}{person}" if person else "") for offer in offers]
    answers = {RIGHT_ANSWER: ""} if any("served_answer" in offer.shown for offer in offers) else {}
    return _frame(offers, {"label": "", **answers, SHEET_MARK: reasons})


def labels_frame(rows: Sequence[RowLabels], write: Callable[[RowLabels], str] | None = None) -> pd.DataFrame:
    """Return a row for each stored label. Its reason has the label's revision, so that an old copy undoes nothing."""
    latest = [row.latest for row in rows]
    own = {
        "label": [write(row) if write else _EXPORTED[str(row.label)] for row in rows],
        **({RIGHT_ANSWER: list(map(_named_answer, rows))} if not write and any(map(_named_answer, rows)) else {}),
        "by": [", ".join(dict(row.labels)) for row in rows],
        "at": [entry.at for entry in latest],
        "corrects": [entry.corrects or "" for entry in latest],
        DISPUTED: [
            "; ".join(map(": ".join, row.labels)) if row.label in (DISPUTED, UNCONFIRMED) else "" for row in rows
        ],
        SHEET_MARK: [f"{_reason(row.latest)}, revision {row.revision}" for row in rows],
    }
    return _frame(latest, own)


def write_sheet(output: Output, rows: pd.DataFrame) -> None:
    """A name that ends in .json gets Label Studio's tasks."""
    if output.path.suffix.lower() == ".json":
        write_tasks(output, rows)
    else:
        write_table(output, [rows])


def sheet_rows(source: TableSettings) -> Iterator[tuple[int, Cells]]:
    spec = TableSpec(Path(), source, ("queue_id", "label"), (SHEET_MARK,), carry=True)
    for row, values in read_tasks(spec) or _rows(spec):
        cells = as_cells(values)
        if "annotationid" in cells:  # Label Studio puts its task's number there
            cells.pop("id", None)
        yield row, cells


def as_cells(values: Json) -> Cells:
    return {plain(name): "" if value is pd.NA else as_text(value) for name, value in values.items()}


def read_labels(
    name: str, rows: Iterable[tuple[int, Cells]], shown: Mapping[str, list[Json]], vocabulary: Vocabulary
) -> list[Given]:
    """Return the labels that are filled in. One bad row refuses the whole sheet.

    `shown` has each way in which a row was handed out.
    """
    answers = RightAnswers(name, vocabulary.answers)
    found: dict[tuple[str, str | None], Given] = {}
    for row, cells in rows:
        word = cells.get("label", "").strip()
        typed = cells.get(plain(RIGHT_ANSWER), "").strip()
        queue_id = cells["queueid"].strip().lower()
        if not (word or typed):
            continue
        where = f"{name}: row {row}"
        if queue_id not in shown:
            raise InputError(
                f"{where}: this gate handed out no row {queue_id[:40]!r}. Check the gate, and its queue_id."
            )
        label = label_of(word, vocabulary, where) if word and not vocabulary.read else None
        offer = _matching(shown[queue_id], cells, where)
        right_answer = answers.named(typed, offer, label, where) if typed else None
        if right_answer is not None:
            label = RIGHT if right_answer == offer["served_answer"] else WRONG
        if vocabulary.read:
            label, right_answer = _read(vocabulary.read, word, offer, where)
        reason, _, person = cells.get(plain(SHEET_MARK), "").partition(_FOR)
        revision = _REVISION.search(reason.lower())
        given = Given(
            row=row,
            queue_id=queue_id,
            label=str(label),
            annotator=cells.get("annotator", "").strip() or None,
            handed_to=person.strip() or None,
            revision=int(revision[1]) if revision else None,
            shown=offer,
            right_answer=right_answer,
        )
        if found.setdefault((queue_id, given.annotator or given.handed_to), given).label != label:
            raise InputError(f"{where}: {queue_id} has two different labels. Keep the right one.")
    answers.warn_of_unknown_ones()
    return list(found.values())


def label_of(word: str, vocabulary: Vocabulary, where: str) -> str:
    words = _WORDS | {label_key(own): label for own, label in vocabulary.labels.items()}
    if label_key(word) not in words:
        raise InputError(f"{where}: {word[:40]!r} is no label. Write 1 if accepting is right, 0 if not, or skip.")
    return words[label_key(word)]


def _read(read: Callable[[str, Json], Opinion], word: str, offer: Json, where: str) -> Opinion:
    try:
        return read(word, offer)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def is_handed_out_reason(reason: str) -> bool:
    return reason.lower().startswith((_OF_AN_AUDIT, _OF_A_QUEUE))


def _named_answer(row: RowLabels) -> str:
    return "" if row.right_answer is None else row.right_answer or NO_ANSWER


def _reason(entry: Entry) -> str:
    return _OF_AN_AUDIT if entry.use == "audit" else _OF_A_QUEUE


def _frame(entries: Sequence[Entry], own: Json) -> pd.DataFrame:
    shown = pd.DataFrame([entry.shown for entry in entries], dtype=object).fillna("")
    shown = shown.rename(columns={name: f"input_{name}" for name in ("queue_id", *own)})
    return shown.assign(queue_id=[entry.queue_id for entry in entries], **own)[["queue_id", *shown, *own]]


def _rows(spec: TableSpec) -> Iterator[tuple[int, Json]]:
    for frame, _ in read_batches(spec):
        carried = {name: name.removeprefix(CARRIED) for name in frame if name.startswith(CARRIED)}
        cells = (
            frame[list(carried)].rename(columns=carried).assign(queue_id=frame["queue_id"], label=frame["label_text"])
        )
        yield from zip(frame["row"].tolist(), cells.to_dict("records"), strict=True)


def _matching(handed_out: list[Json], cells: dict[str, str], where: str) -> Json:
    """Return the cells that the row was handed out with. A row that shows something else is refused."""
    changed = []
    for shown in reversed(handed_out):
        compared = ((name, cells.get(plain(name))) for name in _judged(shown))
        changed = [
            (name, cell) for name, cell in compared if cell is not None and not is_same_cell(cell, str(shown[name]))
        ]
        if not changed:
            return shown
    name, cell = changed[0]
    raise InputError(
        f"{where}: `{name}` is {cell[:60]!r}, but this queue_id was handed out with {str(shown[name])[:60]!r}. "
        "If the cell was corrected, put it back and label the row 0. If the sheet was sorted without its first "
        "column, undo that. Nothing was stored."
    )


def _judged(shown: Json) -> list[str]:
    """Return the columns that a label is about. Without texts, a row is judged by whatever else it shows."""
    texts = [name for name in shown if name in TEXT_ROLES or is_field(name)]
    texts += [f"{PASSAGE}{number + 1}" for number in range(len(passages_of(shown)))]
    if not texts:
        return [name for name in shown if plain(name) not in map(plain, _OWN_COLUMNS)]
    return [*texts, *[name for name in ("served_answer", "nearest", "nearest_id") if shown.get(name)][:1]]
