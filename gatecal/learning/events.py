"""What moves an error budget. Times are seconds since the epoch, by the clock of whoever made the event."""

from collections.abc import Iterable
from typing import NamedTuple

from gatecal.learning.terms import Terms


class Served(NamedTuple):
    at: float
    answers: int = 1


class Check(NamedTuple):
    """A request that would have been accepted, and was escalated with this chance."""

    at: float
    id: str
    chance: float


class Checked(NamedTuple):
    """The feedback on a check, which says whether accepting would have been right."""

    at: float
    check: Check
    right: bool


class Tick(NamedTuple):
    """The time, as the keeper of a budget reads it. Only this makes a check overdue."""

    at: float


Event = Served | Check | Checked | Tick | Terms


def in_order(events: Iterable[Served | Check | Checked]) -> list[Served | Check | Checked]:
    """What several processes have logged since the last look, with feedback after its check whatever the clocks say.

    Answers and costs must stay interleaved: a full budget earns nothing, so all answers first would lose their worth.
    """
    return sorted(events, key=lambda one: (max(one.at, one.check.at), 1) if isinstance(one, Checked) else (one.at, 0))
