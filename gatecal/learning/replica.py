"""One process's view of a gate's budget, and the decision that it makes for each request."""

from typing import Any, Literal, NamedTuple

from gatecal.learning.budget import Budget
from gatecal.learning.events import Check, Checked, Served, Tick


class Decision(NamedTuple):
    action: Literal["accept", "check", "escalate"]
    chance: float  # with which the request was going to be escalated
    event: Served | Check | None  # what the process must log


class Replica:
    """The shared budget as of the last look, with this process's later events on top."""

    def __init__(self, shared: dict[str, Any]) -> None:
        self.budget = Budget.resume(shared)
        self._own: list[Served | Check | Checked] = []
        self._taken = 0

    def decide(self, id: str, at: float, draw: float, *, is_sure: bool, is_suspect: bool = False) -> Decision:
        """`draw` is uniform on [0, 1), and no caller can foresee it. A request is sure if it reaches the cut."""
        self.budget.apply(Tick(at))
        if not is_sure:
            return Decision("escalate", 1.0, None)
        chance = 1.0 if is_suspect else self.budget.chance
        event = Check(at, id, chance) if draw < chance else Served(at)
        self.record(event)
        return Decision("check" if draw < chance else "accept", chance, event)

    def record(self, event: Served | Check | Checked) -> None:
        self._own.append(event)
        self._apply(event)

    def _apply(self, event: Served | Check | Checked) -> None:
        if isinstance(event, Checked) and event.check.chance < 1:
            self.budget.apply(event.check)  # another process may have drawn it since the last look
        self.budget.apply(event)

    def look(self, shared: dict[str, Any], taken: int) -> None:
        """Go on from a newer shared state, which holds the first `taken` of all the events of this process."""
        if taken < self._taken:
            raise ValueError(f"The shared budget has gone backward: it had {self._taken} events, and now has {taken}.")
        del self._own[: taken - self._taken]
        self._taken = taken
        self.budget = Budget.resume(shared)
        for event in self._own:
            self._apply(event)
