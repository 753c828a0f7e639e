"""What a gate does when it is stale, or would serve a withdrawn answer: escalate, warn or raise."""

from typing import Literal, get_args

from gatecal.errors import StaleGateError
from gatecal.record.facts import WITHDRAWN, answer_mark
from gatecal.record.policy import ACCEPT, ESCALATE
from gatecal.serving.following import Follower
from gatecal.serving.outcomes import Outcome
from gatecal.serving.served import Served

OnStale = Literal["escalate", "warn", "raise"]


class StaleRule:
    def __init__(self, on_stale: OnStale, follower: Follower) -> None:
        if on_stale not in get_args(OnStale):
            raise ValueError(f'on_stale must be "escalate", "warn" or "raise", not {on_stale!r}')
        self._on_stale = on_stale
        self._follower = follower

    def accepts_nothing(self, serving: Served) -> bool:
        return bool(serving.verdict.stops) and self._on_stale == "escalate"

    def holds_back(self, serving: Served) -> bool:
        """Return whether everything must be escalated. It may raise or warn."""
        if not (stops := serving.verdict.stops):
            return False
        problem = f"is stale: {'; '.join(stops.values()).rstrip('.')}."
        return self._escalates(serving, tuple(stops), problem, "It escalates everything.")

    def applied_to(self, serving: Served, outcomes: list[Outcome]) -> list[Outcome]:
        if self.holds_back(serving):
            return [one._replace(action=ESCALATE, reason="stale") for one in outcomes]
        if not serving.verdict.withdrawn:
            return outcomes
        return [self._unless_withdrawn(serving, one) for one in outcomes]

    def _unless_withdrawn(self, serving: Served, outcome: Outcome) -> Outcome:
        answer = outcome.answer or outcome.nearest or outcome.nearest_id or ""
        if outcome.action != ACCEPT or answer_mark(answer) not in serving.verdict.withdrawn:
            return outcome
        problem = "has matched an answer that is no longer in the pool."
        escalates = self._escalates(serving, WITHDRAWN, problem, "It escalates such rows.")
        return outcome._replace(action=ESCALATE, reason=WITHDRAWN) if escalates else outcome

    def _escalates(self, serving: Served, about: object, problem: str, effect: str) -> bool:
        """Return whether to escalate, after raising or warning."""
        if self._on_stale == "raise":
            raise StaleGateError(f"Gate '{serving.record.gate}' {problem}")
        escalates = self._on_stale == "escalate"
        self._follower.warn_once((serving.record.id, about), f"{problem} {effect}" if escalates else problem)
        return escalates
