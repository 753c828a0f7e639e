"""From a log's new lines to the budget's events and the pieces of feedback. Services and the daemon read alike."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, Self

from gatecal.base.digests import Json
from gatecal.learning.budget import DAY
from gatecal.learning.events import Check, Checked, Served, in_order
from gatecal.learning.lines import CHECK, begun_at, is_right, piece_of, place_of
from gatecal.record.policy import ACCEPT

_MOST_WAITING = 200
_LONGEST_OPEN = 2 * DAY  # A file is written to for a day, and clocks differ.


class Batch(NamedTuple):
    requests: list[Json]
    events: list[Served | Check | Checked]
    pieces: list[Json]
    forgotten: list[str | None]  # These scopes lose all that earlier batches have taught.
    counts: Sequence[Json] = ()


@dataclass
class Cursor:
    """How far a log has been read, and which of its lines have had their effect."""

    sizes: dict[str, int] = field(default_factory=dict)  # These bytes of each file have been read.
    done: dict[str, int] = field(default_factory=dict)  # Each file has a bit for each line.
    forgettings: dict[str, Json] = field(default_factory=dict)  # Each scope has its latest.
    waiting: list[Json] = field(default_factory=list)  # This feedback has come before its request's line.

    def to_json(self) -> Json:
        return vars(self) | {"done": {name: f"{bits:x}" for name, bits in self.done.items()}}

    @classmethod
    def of(cls, stored: Json) -> Self:
        done = {name: int(bits, 16) for name, bits in stored.get("done", {}).items()}
        return cls(dict(stored.get("sizes", {})), done, dict(stored.get("forgettings", {})), stored.get("waiting", []))

    def covers(self, id: str) -> bool:
        name, offset = place_of(id)
        return offset < self.sizes.get(name, 0)

    def take(self, lines: Sequence[Json], find: Callable[[str], Json | None]) -> Batch:
        """`sizes` covers these lines already. `find` gives any request of the log by its id."""
        requests = {line["id"]: line for line in lines if "action" in line}
        events: list[Served | Check | Checked] = [
            Served(line["at"]) if line["action"] == ACCEPT else _check_of(line)
            for line in requests.values()
            if line["action"] == ACCEPT or (line["action"] == CHECK and not self._is_done(line))
        ]
        forgotten = [line["forget"] for line in lines if "forget" in line and self.forget(line)]
        pieces = []
        given = sorted([*self.waiting, *(line for line in lines if "about" in line)], key=itemgetter("at"))
        self.waiting = []
        for feedback in given:
            if request := requests.get(feedback["about"]) or find(feedback["about"]):
                settled, piece = self.answer(request, feedback, self)
                events += settled
                pieces += [piece] if piece else []
            elif not self.covers(feedback["about"]):
                self.waiting = [*self.waiting, feedback][-_MOST_WAITING:]
        counts = [line for line in lines if "counts" in line]
        return Batch(list(requests.values()), in_order(events), pieces, forgotten, counts)

    def answer(self, request: Json, feedback: Json, read: "Cursor") -> tuple[list[Check | Checked], Json | None]:
        """Return what the feedback does to a budget that has `read` so far, and what it teaches.

        Only the first on a request counts.
        """
        if not self._mark(request):
            return [], None
        piece = piece_of(request, feedback)
        events: list[Check | Checked] = []
        if request["action"] == CHECK:
            check = _check_of(request)
            events = [*[check] * (not read.covers(check.id)), Checked(feedback["at"], check, is_right(piece))]
        return events, None if self.is_forgotten(request) else piece

    def forget(self, line: Json) -> bool:
        """Note that a scope is forgotten, and return whether that is news."""
        if is_new := self._mark(line):
            self.forgettings[line["forget"] or ""] = {"at": line["at"], "sizes": line["sizes"]}
        return is_new

    def release(self, names: Collection[str]) -> None:
        """Drop what is known of files that have been deleted."""
        self.sizes = {name: size for name, size in self.sizes.items() if name not in names}
        self.done = {name: bits for name, bits in self.done.items() if name not in names}
        oldest = min(map(begun_at, self.sizes), default=0) - _LONGEST_OPEN
        self.forgettings = {scope: found for scope, found in self.forgettings.items() if found["at"] >= oldest}

    def _is_done(self, line: Json) -> bool:
        return bool(self.done.get(place_of(line["id"])[0], 0) >> line["number"] & 1)

    def _mark(self, line: Json) -> bool:
        is_new = not self._is_done(line)
        name, _ = place_of(line["id"])
        self.done[name] = self.done.get(name, 0) | 1 << line["number"]
        return is_new

    def is_forgotten(self, request: Json) -> bool:
        """The files' sizes at the time say which requests came before, so no two clocks need agree."""
        if not (forgetting := self.forgettings.get(request.get("scope") or "")):
            return False
        name, offset = place_of(request["id"])
        return bool(offset < forgetting["sizes"].get(name, 0) or begun_at(name) < forgetting["at"] - _LONGEST_OPEN)


def forgetting(scope: str | None, now: float, sizes: dict[str, int]) -> Json:
    """Return the line that forgets a scope. `sizes` are those of the log's files now."""
    recent = {name: size for name, size in sizes.items() if begun_at(name) >= now - _LONGEST_OPEN}
    return {"at": now, "forget": scope, "sizes": recent}


def _check_of(request: Json) -> Check:
    return Check(request["at"], request["id"], request["chance"])
