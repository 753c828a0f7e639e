"""Which labels are asked for again, of whom, and when. `RowLabels.label` says which of the answers stands."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gatecal.base.digests import digest
from gatecal.labels.entries import RIGHT, WRONG, Entry, Labels, RowLabels
from gatecal.labels.leases import Leases
from gatecal.stats.slips import Slips

_LATER = 5  # So many labels lie between two looks of one person, unless nothing else is left to label.
_LEFT_TO_OTHERS = 60  # For so many labels, a look waits for somebody else who is at work.
_SPREAD = 2
_MARK = 8  # digits at the end of a queue_id


class Surprise(NamedTuple):
    """A "yes" surprises below one chance of being right, and a "no" from another up."""

    yes_below: float
    no_from: float


_AT_FIRST = Surprise(0.1, 0.8)
_AFTER_A_SLIP = Surprise(0.5, 0.5)
_OF_THE_CAREFUL = Surprise(0.1, 0.97)
_LOOKS_TO_TRUST = 3  # Labellers are careful once so many looks have found no slip.


def surprise_for(trains: bool, slips: Slips) -> Surprise:
    """No label that certifies has a say in which training labels are looked at again, and so in the score."""
    if trains:
        return _AT_FIRST
    return _AFTER_A_SLIP if slips.found else _OF_THE_CAREFUL if slips.looked_at >= _LOOKS_TO_TRUST else _AT_FIRST


def surprising(labels: Labels, chances: Mapping[str, float]) -> set[str]:
    """Return the rows whose label goes against their chance of being right."""
    slips = labels.slips
    found = set()
    for name in chances.keys() & labels.rows.keys():
        row = labels.rows[name]
        bar = surprise_for(row.first.use == "train", slips)
        if (row.label == RIGHT and chances[name] < bar.yes_below) or (
            row.label == WRONG and chances[name] >= bar.no_from
        ):
            found.add(name)
    return found


class Look(NamedTuple):
    offer: Entry
    wait: int  # So many other rows should be labelled before it.


def due(labels: Labels, surprises: Collection[str], person: str, leases: Leases, audit: bool = False) -> list[Look]:
    """Return the looks that this person could take, the soonest first."""
    at_work = leases.people | {entry.by for entry in labels.given[-_LEFT_TO_OTHERS:]}
    found = []
    for name, row in labels.standing().items():
        if (row.first.use == "audit") == audit and row.wants_a_look(name in surprises):
            gap = 0 if person not in row.people else _LEFT_TO_OTHERS if at_work - row.people else _LATER
            found.append(Look(_offer(row), max(gap - (labels.count - row.number), 0)))
    return sorted((look for look in found if leases.is_free(look.offer.queue_id, person)), key=lambda look: look.wait)


def woven(fresh: list[Entry], looks: list[Look]) -> list[Entry]:
    """Return the looks spread among the fresh offers. None waits beyond the last of those."""
    offers = list(fresh)
    place = -_SPREAD
    for look in looks:
        place = max(look.wait, place + _SPREAD)
        offers.insert(place, look.offer)
    return offers


def _offer(row: RowLabels) -> Entry:
    first = row.first
    given = {look.first.queue_id for look in row.given_looks}
    names = (first.queue_id[:-_MARK] + digest(first.queue_id, number)[:_MARK] for number in range(len(given) + 1))
    name = next(name for name in names if name not in given)
    return Entry(name, first.use, row.latest.shown, first.queue, first.use != "audit", repeats=first.queue_id)
