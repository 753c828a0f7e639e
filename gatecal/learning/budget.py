"""The error budget: a state machine over ordered events, which keeps the promise whatever the traffic does."""

import heapq
import math
from dataclasses import asdict, astuple, dataclass
from typing import Any

from gatecal.learning.events import Check, Checked, Event, Served, Tick
from gatecal.learning.tally import Tally
from gatecal.learning.terms import Terms

HOUR = 3600
DAY = 24 * HOUR
_HOURS_KEPT = 8 * DAY  # older tallies are kept by the day
_OVERDUE_KEPT = 30 * DAY  # an older check stays unchecked for good


@dataclass(slots=True)
class _Open:
    """A check that has no feedback yet."""

    at: float
    due: float
    stands_for: float
    cost: float
    paid: float | None = None  # what it took from the balance when it fell due


class Budget:
    """The same events in the same order give the same state, whether or not it is stored and resumed between them.

    >>> budget = Budget(Terms(error=0.05))
    >>> check = Check(at=0, id="a", chance=budget.chance)
    >>> budget.apply(check, Checked(at=1, check=check, right=False), Served(at=2))
    >>> round(budget.balance, 1)
    93.1
    """

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.balance = terms.full  # below 0, it is a debt
        self.position = 0  # the number of events applied
        self._now: float | None = None
        self._open: dict[str, _Open] = {}
        self._due: list[tuple[float, str]] = []
        # A check with the chance 1 costs nothing, and an outage brings one for each request. So they are only counted.
        self._certain = 0
        self._tallies: dict[int, Tally] = {}

    @property
    def chance(self) -> float:
        """The chance with which the next request that would be accepted is checked."""
        return self.terms.chance(self.balance)

    def apply(self, *events: Event) -> None:
        for event in events:
            self.position += 1
            if isinstance(event, Served):
                self._tally(event.at).served += event.answers
                self._add(self.terms.error * event.answers)
            elif isinstance(event, Tick):
                self._tick(event.at)
            elif isinstance(event, Check):
                self._check(event)
            elif isinstance(event, Checked):
                self._settle(event.check, event.right)
            else:
                self.terms = event
                self._add(0)

    def period(self, start: float = -math.inf, end: float = math.inf) -> Tally:
        """The tally of the hours that begin in this period. After eight days, those of a UTC day count as one."""
        return Tally.of(tally for hour, tally in sorted(self._tallies.items()) if start <= hour < end)

    def overdue(self, since: float = -math.inf) -> list[float]:
        """What each check that fell due since then, and still has no feedback, has taken from the balance."""
        return [one.paid for one in self._open.values() if one.paid is not None and one.due >= since]

    def has_a_check_due(self, now: float) -> bool:
        return any(one.paid is None and one.due <= now for one in self._open.values())

    def _add(self, amount: float) -> None:
        self.balance = min(self.balance + amount, self.terms.full)

    def _tally(self, at: float) -> Tally:
        hour = int(at // HOUR) * HOUR
        if self._now is not None and hour < self._now // DAY * DAY - _HOURS_KEPT:
            hour -= hour % DAY
        tally = self._tallies.get(hour) or self._tallies.setdefault(hour, Tally())
        tally.slack = max(tally.slack, self.terms.slack)
        return tally

    def _check(self, check: Check) -> None:
        if check.id in self._open:
            return
        tally = self._tally(check.at)
        tally.checks += 1
        if check.chance >= 1:
            self._certain += 1
            return
        # A process that has not yet seen a higher `check_share` draws with less than today's terms can price.
        is_current = check.chance >= self.terms.check_share
        terms = self.terms if is_current else Terms(risk=self.terms.risk, check_share=check.chance)
        tally.slack = max(tally.slack, terms.slack)
        # A clock that runs ahead must not put the deadline off.
        due = min(check.at, check.at if self._now is None else self._now) + 60 * self.terms.feedback_minutes
        self._open[check.id] = _Open(check.at, due, (1 - check.chance) / check.chance, terms.cost(check.chance))
        tally.cost += self._open[check.id].cost
        heapq.heappush(self._due, (due, check.id))

    def _settle(self, check: Check, right: bool) -> None:
        if check.chance >= 1 and self._certain:
            self._certain -= 1
        elif waiting := self._open.pop(check.id, None):
            tally = self._tally(waiting.at)
            tally.verdicts += 1
            if waiting.paid is not None:
                tally.unchecked = max(tally.unchecked - waiting.stands_for, 0.0)
            if right:
                tally.cost = max(tally.cost - waiting.cost, 0.0)
            else:
                tally.wrong += waiting.stands_for
            self._add((waiting.paid or 0) - (0 if right else waiting.cost))
        else:
            return
        if right and self.balance < 1:
            self._add(self.terms.error)

    def _tick(self, now: float) -> None:
        is_new_day = self._now is None or now // DAY != self._now // DAY
        self._now = now
        while self._due and self._due[0][0] <= now:
            waiting = self._open.get(heapq.heappop(self._due)[1])
            if waiting and waiting.paid is None:
                waiting.paid = min(waiting.cost, max(self.balance, 0))
                self.balance -= waiting.paid
                self._tally(waiting.at).unchecked += waiting.stands_for
        if is_new_day:
            self._compact(now)

    def _compact(self, now: float) -> None:
        self._open = {id: waiting for id, waiting in self._open.items() if waiting.due > now - _OVERDUE_KEPT}
        for hour in sorted(self._tallies):
            if hour % DAY and hour < now // DAY * DAY - _HOURS_KEPT:
                day = hour - hour % DAY
                self._tallies[day] = Tally.of([self._tallies.get(day, Tally()), self._tallies.pop(hour)])

    def state(self) -> dict[str, Any]:
        """All that `resume` needs, as JSON values."""
        return {
            "terms": asdict(self.terms),
            "balance": self.balance,
            "position": self.position,
            "now": self._now,
            "certain": self._certain,
            "open": {id: list(astuple(waiting)) for id, waiting in self._open.items()},
            "tallies": [[hour, *astuple(tally)] for hour, tally in sorted(self._tallies.items())],
        }

    @classmethod
    def resume(cls, state: dict[str, Any]) -> "Budget":
        budget = cls(Terms(**state["terms"]))
        budget.balance = state["balance"]
        budget.position = state["position"]
        budget._now = state["now"]
        budget._certain = state["certain"]
        budget._open = {id: _Open(*values) for id, values in state["open"].items()}
        budget._due = sorted((waiting.due, id) for id, waiting in budget._open.items() if waiting.paid is None)
        budget._tallies = {hour: Tally(*values) for hour, *values in state["tallies"]}
        return budget
