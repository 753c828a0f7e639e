"""Which labels of a sheet are new. No old copy undoes a correction, and nobody's label silently replaces another's."""

from collections.abc import Iterable
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.labelling.exchange import Given
from gatecal.store.labels import Labels, RowLabels


class Taken(NamedTuple):
    entries: list[Json]
    outdated_rows: list[int]  # whose labels have been changed since the sheet had them


def new_entries(labels: Labels, sheet: Iterable[Given], named: str | None, user: str) -> Taken:
    """`named` is the labeller that the command names. `labels` is brought up to date on the way."""
    taken = Taken([], [])
    for given in sheet:
        row = labels.standing_row(given.queue_id)
        person = given.annotator or named or given.handed_to
        if row and _has_been_seen(row, given, person):
            if given.label not in row.opinions.values():
                taken.outdated_rows.append(given.row)
            continue
        entry: Json = {"queue_id": given.queue_id, "shown": given.shown, "label": given.label, "by": person or user}
        if given.right_answer is not None:
            entry["right_answer"] = given.right_answer
        if given.revision is None:
            entry |= {"beside_others": True, "corrects": row and row.opinions.get(entry["by"])}
        else:  # an edited export settles the row
            entry["corrects"] = row and row.label
        labels.add(entry)
        taken.entries.append(entry)
    return taken


def _has_been_seen(row: RowLabels, given: Given, person: str | None) -> bool:
    if given.revision is not None:
        return given.revision != row.revision or (given.label, given.right_answer) == (row.label, row.right_answer)
    # A sheet that names nobody may be a copy of anyone's.
    earlier = [(label, answer) for author, label, answer in row.ever_given if person in (None, author)]
    return any(label == given.label and given.right_answer in (None, answer) for label, answer in earlier)
