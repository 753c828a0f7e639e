"""The ledger of a gate that learns: each look's events of the budget, and the feedback that it took in.

It is kept in segments, so that a look writes only what is new, and the oldest can go. A head names the segments and
holds the budget. It is written last, so a look that is killed has changed nothing.
"""

import json
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, field, replace
from typing import Any

from gatecal.base.digests import Json, seal, unseal
from gatecal.errors import DamagedError
from gatecal.learning.budget import DAY, Budget
from gatecal.learning.events import Check, Checked, Event, Served, Tick
from gatecal.learning.terms import Terms
from gatecal.record.learning import Savings
from gatecal.record.parts import Part
from gatecal.store.layout import gate_key
from gatecal.store.storage import Storage

_SEGMENT_BYTES = 4 * 2**20
_SEGMENT_LOOKS = 1000  # In a bucket, each is an object.
_NOT_KEPT = ("number", "vector")  # A run embeds the text, with the model of its day.


class Segment(Part):
    name: str
    first: int
    """The position of its first piece of feedback."""
    pieces: int = 0
    size: int = 0
    looks: int = 0
    is_replayed: bool = True
    """Whether its events come after the head's `origin`."""


class Head(Part):
    id: str
    """Two ledgers with one id have the same feedback at each position."""
    budget: Json
    origin: Json
    """The budget before the first event that is still kept."""
    looks: int = 0
    position: int = 0
    """The number of pieces of feedback that it has ever taken in."""
    forgettings: int = 0
    segments: list[Segment] = field(default_factory=list)
    cursor: Json = field(default_factory=dict)
    days: dict[str, list[float]] = field(default_factory=dict)
    """For each UTC day, its requests and its lowest balance."""
    unanswered: int = 0
    """The requests that have been escalated since the last piece of feedback."""
    unanswered_since: float | None = None
    unsure: int = 0
    """The requests since the last one that reached the cut."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each UTC day, a cache's `Savings`. The first has those of all days before it too."""

    @classmethod
    def beginning_with(cls, budget: Json) -> "Head":
        return cls(id=secrets.token_hex(8), budget=budget, origin=budget)

    def savings(self, since: float = 0) -> Savings | None:
        """Return those of the day of this moment and of all later days, or None if the gate is no cache."""
        days = (counts for day, counts in self.counts.items() if int(day) >= since // DAY)
        return Savings.total(days) if self.counts else None

    @property
    def first(self) -> int:
        """The position of the oldest piece that is still kept."""
        return self.segments[0].first if self.segments else self.position


class FeedbackLedger:
    """Whoever writes holds the claim of the gate's labelling."""

    def __init__(self, storage: Storage, gate: str) -> None:
        self._storage = storage
        self._gate = gate
        self._private = f"{gate_key(gate)}/labelling"
        self.head_key = self.key("ledger.json")

    def key(self, name: str) -> str:
        return f"{self._private}/feedback/{name}"

    def head(self, least_looks: int = 0) -> Head | None:
        """`least_looks` is how far the ledger is known to have come."""
        with suppress(DamagedError):
            return self._checked_head(least_looks)
        self._storage.forget()  # What is known may be newer than a head that is remembered.
        return self._checked_head(least_looks)

    def _checked_head(self, least_looks: int) -> Head | None:
        content = self._storage.read(self.head_key)
        head = Head.of(document) if content and (document := unseal(content)) else None
        if (content is not None and head is None) or (head.looks if head else 0) < least_looks:
            raise DamagedError(
                f"{self._storage.name(self.head_key)} is damaged, or has gone backward. Restore it from a backup, or "
                f"run `gatecal run {self._gate}` to go on from the last budget that is known."
            )
        return head

    def rebuilt(self, budget: Json) -> Head:
        """Return a head for all the feedback that can still be read, which goes on from this budget."""
        head = Head.beginning_with(budget)
        for key in self._storage.list(self.key("*.jsonl")):
            segment = Segment(name=key.rpartition("/")[2], first=head.position, size=self._storage.size(key))
            pieces = sum(len(look["feedback"]) for look in self._looks(segment))
            head.segments.append(replace(segment, pieces=pieces, looks=_SEGMENT_LOOKS, is_replayed=False))
            head.position += pieces
        return head

    def commit(self, head: Head, events: Iterable[Event], pieces: Sequence[Json], kept: int) -> Head:
        """Append a look and store the head, which has all else of it already. At least `kept` pieces stay."""
        stored = [{name: value for name, value in piece.items() if name not in _NOT_KEPT} for piece in pieces]
        line = _line({"events": list(map(_as_stored, events)), "feedback": stored})
        segments = list(head.segments)
        last = (
            segments.pop() if segments and self._takes_more(segments[-1]) else _new_segment(head.looks, head.position)
        )
        self._storage.make_private(self._private)
        self._storage.append(self.key(last.name), line, after=last.size)
        segments.append(
            replace(last, pieces=last.pieces + len(pieces), size=last.size + len(line), looks=last.looks + 1)
        )
        head = replace(head, segments=segments, looks=head.looks + 1, position=head.position + len(pieces))
        while len(head.segments) > 1 and head.segments[1].first < head.position - kept:
            head = self._without_the_oldest(head)
        self._storage.replace(self.head_key, _line(head.to_json()))
        if last.looks == 0 or len(head.segments) < len(segments):
            self.remove_others(head)
        return head

    def without(self, head: Head, scopes: Collection[str | None]) -> Head:
        """Return the head of a ledger whose pieces of these scopes are blank. `remove_others` ends the old files."""
        segments = []
        for segment in head.segments:
            looks = list(self._looks(segment))
            if any(piece and piece.get("scope") in scopes for look in looks for piece in look["feedback"]):
                for look in looks:
                    look["feedback"] = [
                        None if not one or one.get("scope") in scopes else one for one in look["feedback"]
                    ]
                content = b"".join(map(_line, looks))
                segment = replace(segment, name=_named(int(segment.name[:10])), size=len(content))
                self._storage.append(self.key(segment.name), content, after=0)
            segments.append(segment)
        return replace(head, segments=segments, forgettings=head.forgettings + 1)

    def remove_others(self, head: Head) -> None:
        for key in set(self._storage.list(self.key("*.jsonl"))) - {self.key(one.name) for one in head.segments}:
            self._storage.remove(key)

    def pieces(self, first: int, end: int) -> list[Json | None]:
        """Return the feedback between two positions. A piece that was forgotten, or is lost, is None."""
        found: list[Json | None] = [None] * (end - first)
        for segment in head.segments if (head := self.head()) else ():
            if segment.first < end and segment.first + segment.pieces > first:
                own = (piece for look in self._looks(segment) for piece in look["feedback"])
                for position, piece in zip(range(segment.first, end), own, strict=False):
                    if position >= first:
                        found[position - first] = piece
        return found

    def replayed(self, head: Head) -> Budget:
        budget = Budget.resume(head.origin)
        for segment in head.segments:
            self._replay(segment, budget)
        return budget

    def is_whole(self, segment: Segment) -> bool:
        return sum(len(_line(look)) for look in self._looks(segment)) == segment.size

    def _replay(self, segment: Segment, budget: Budget) -> None:
        for look in self._looks(segment) if segment.is_replayed else ():
            budget.apply(*map(_event_of, look["events"]))

    def _without_the_oldest(self, head: Head) -> Head:
        oldest, *others = head.segments
        if not self.is_whole(oldest):
            return replace(head, origin=head.budget, segments=[replace(one, is_replayed=False) for one in others])
        self._replay(oldest, origin := Budget.resume(head.origin))
        return replace(head, origin=origin.state(), segments=others)

    def _takes_more(self, segment: Segment) -> bool:
        """One that is longer than the head says has the line of a look that was killed."""
        has_room = segment.is_replayed and segment.size < _SEGMENT_BYTES and segment.looks < _SEGMENT_LOOKS
        return has_room and self._storage.size(self.key(segment.name)) == segment.size

    def _looks(self, segment: Segment) -> Iterator[Json]:
        """Yield the segment's lines, up to one that is damaged."""
        for text in (self._storage.read(self.key(segment.name)) or b"")[: segment.size].splitlines():
            if (look := unseal(text)) is None:
                return
            yield look


def _new_segment(look: int, position: int) -> Segment:
    return Segment(name=_named(look), first=position)


def _named(look: int) -> str:
    return f"{look:010}-{secrets.token_hex(4)}.jsonl"


def _line(document: Json) -> bytes:
    return json.dumps(seal(document), separators=(",", ":")).encode() + b"\n"


def _as_stored(event: Event) -> list[object]:
    return ["Terms", asdict(event)] if isinstance(event, Terms) else [type(event).__name__, *event]


def _event_of(stored: list[Any]) -> Event:
    kind, *values = stored
    if kind == "Terms":
        return Terms(**values[0])
    if kind == "Checked":
        return Checked(values[0], Check(*values[1]), values[2])
    return Served(*values) if kind == "Served" else Check(*values) if kind == "Check" else Tick(*values)
