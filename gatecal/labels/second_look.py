"""Which labels are asked for again, of whom, and when. `RowLabels.label` says which of the answers stands."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gatecal.base.digests import digest
from gatecal.labels.entries import RIGHT, WRONG, Entry, Labels, RowLabels
from gatecal.labels.leases import Leases

_LATER = 5  # So many labels lie between two looks of one person, unless nothing else is left to label.
_LEFT_TO_OTHERS = 60  # For so many labels, a look waits for somebody else who is at work.
_MARK = 8  # digits at the end of a queue_id


class Surprise(NamedTuple):
    """A "yes" surprises below one chance of being right, and a "no" from another up."""

    yes_below: float
    no_from: float


# A labeller who has never slipped is asked again only where the score is sure. After a slip, far more is worth asking.
_WITHOUT_SLIPS = Surprise(0.1, 0.8)
_AFTER_A_SLIP = Surprise(0.5, 0.5)


def surprise_for(trains: bool, has_slipped: bool) -> Surprise:
    """No label that certifies has a say in which training labels are looked at again, and so in the score."""
    return _AFTER_A_SLIP if has_slipped and not trains else _WITHOUT_SLIPS


def surprising(labels: Labels, chances: Mapping[str, float]) -> set[str]:
    """Return the rows whose label goes against their chance of being right."""
    has_slipped = bool(labels.slips.found)
    found = set()
    for name in chances.keys() & labels.rows.keys():
        row = labels.rows[name]
        bar = surprise_for(row.first.use == "train", has_slipped)
        if (row.label == RIGHT and chances[name] < bar.yes_below) or (
            row.label == WRONG and chances[name] >= bar.no_from
        ):
            found.add(name)
    return found


def due(labels: Labels, surprises: Collection[str], queue: str | None) -> list[Entry]:
    """Return an offer for each look that is due, the oldest first. `queue` is None for the audit's."""
    rows = [
        row
        for name, row in labels.standing().items()
        if (row.first.use == "audit") == (queue is None) and row.wants_a_look(name in surprises)
    ]
    return [_offer(row) for row in sorted(rows, key=lambda row: row.number)]


def woven(
    fresh: list[Entry], looks: list[Entry], count: int, labels: Labels, person: str, leases: Leases
) -> list[Entry]:
    """Return so many offers, with this person's looks spread among the fresh ones."""
    at_work = leases.people | {entry.by for entry in labels.given[-_LEFT_TO_OTHERS:]}
    places = []
    for look in looks:
        row = labels.rows[look.about]
        wait = 0
        if person in row.people:
            age = labels.count - row.number
            is_left_to_others = at_work - row.people and age < _LEFT_TO_OTHERS
            wait = count if is_left_to_others else _LATER - age
        if leases.is_free(look.queue_id, person) and (wait < count or not fresh):
            places.append((max(wait, 0), look))
    offers = list(fresh)
    place = -2
    gap = 2 if 2 * len(places) <= count else 1
    for wait, look in sorted(places, key=lambda one: one[0]):
        place = max(wait, place + gap)
        offers.insert(place, look)
    return offers[:count]


def _offer(row: RowLabels) -> Entry:
    first = row.first
    given = {look.first.queue_id for look in row.given_looks}
    names = (first.queue_id[:-_MARK] + digest(first.queue_id, number)[:_MARK] for number in range(len(given) + 1))
    name = next(name for name in names if name not in given)
    return Entry(name, first.use, row.latest.shown, first.queue, first.use != "audit", repeats=first.queue_id)
