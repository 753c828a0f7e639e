"""Which labels of a sheet are new. No old copy undoes a correction, and nobody's label silently replaces another's."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gatecal.labels.entries import SKIPPED, Entry, Labels, RowLabels
from gatecal.labels.exchange import Given


class Taken(NamedTuple):
    entries: list[Entry]
    outdated_rows: list[int]  # Their labels have been changed since the sheet had them.
    passed_over: list[str]  # These rows of an audit were left out, and are stored as skipped.


def take_sheet(labels: Labels, sheet: Iterable[Given], named: str | None, user: str, path: str | None) -> Taken:
    """Add the sheet's new labels. An edited export settles its rows, and any other sheet gives opinions."""
    start = labels.position
    outdated_rows = []
    for given in sheet:
        row = labels.rows.get(given.queue_id)
        person = given.annotator or named or given.handed_to
        if not (row and row.opinions and _has_been_seen(row, given, person)):
            details = {"shown": given.shown, "right_answer": given.right_answer, "sheet": path}
            labels.give(given.queue_id, given.label, person or user, given.revision is not None, **details)
        elif all(opinion.label != given.label for opinion in row.opinions.values()):
            outdated_rows.append(given.row)
    entries = labels.entries[start:]
    passed_over = _passed_over(labels, {entry.queue_id for entry in entries if not entry.settles})
    for queue_id in passed_over:
        labels.give(queue_id, SKIPPED, entries[0].by, sheet=path)
    return Taken(entries, outdated_rows, passed_over)


def _has_been_seen(row: RowLabels, given: Given, person: str | None) -> bool:
    if given.revision is not None:
        return given.revision != row.revision or (given.label, given.right_answer) == (row.label, row.right_answer)
    # A sheet that names nobody may be a copy of anyone's.
    earlier = [opinion for author, opinion in row.ever_given if person in (None, author)]
    return any(label == given.label and given.right_answer in (None, answer) for label, answer in earlier)


def _passed_over(labels: Labels, labelled: set[str]) -> list[str]:
    """Return the rows of an audit's sheet that have no label, although later ones have.

    To leave the hard rows blank, or to delete them, would otherwise flatter the audit.
    """
    draws = [entry for entry in labels.entries if entry.batch is not None]
    found = Counter(draw.batch for draw in reversed(draws) if draw.queue_id in labelled)
    if not found:
        return []
    ((batch, _),) = found.most_common(1)
    names = [draw.queue_id for draw in draws if draw.batch == batch]
    last = max(place for place, name in enumerate(names) if name in labelled)
    return [name for name in names[:last] if not labels.of_audited(name)]
