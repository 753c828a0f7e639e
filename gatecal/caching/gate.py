"""A gate as a cache asks it. Requests go by what `follow` has last loaded, so none of them waits for a new record."""

from functools import partial

from gatecal.base.digests import Json
from gatecal.base.texts import clean
from gatecal.caching.guarding import Guard
from gatecal.learning.lines import scope_mark
from gatecal.record.learning import Savings
from gatecal.record.parts import not_none
from gatecal.serving.deadlines import Deadlines
from gatecal.serving.feedback import LONGEST_TEXT
from gatecal.serving.gate import Gate
from gatecal.serving.learning import Process
from gatecal.serving.outcomes import Outcome
from gatecal.serving.served import Served


class CacheGate(Gate):
    process: Process
    _serving: Served
    _deadlines = Deadlines(model=2)  # A miss has the app's own call still before it.

    def follow(self, rereading: bool = False) -> None:
        """Load the latest record and catch up with the latest look; or with all of the log, when `rereading`."""
        if rereading:
            self.process.fall_behind()
        self._follower.prepare()
        serving, decider = self._follower.as_loaded() if self._follower.has_been_asked else self._follower.for_texts()
        self.process = self._learning_for(serving).process(serving, decider)
        self._serving = serving

    @property
    def recent_savings(self) -> Savings:
        budget = self._serving.release.facts.budget
        return (budget and budget.recent_savings) or Savings()

    def ask_unless(self, text: str, scope: str, guard: Guard, held_back: str | None = None) -> Outcome:
        serving = self._serving
        reason = held_back or ("stale" if serving.verdict.stops else None)
        objection_to = partial(guard.objection_to, not_none(serving.record.settings.target.error))
        return self.process.ask(serving, [_request(text, scope)], reason, objection_to)[0]

    def repeat(self, text: str, scope: str, answer: str) -> Outcome | None:
        """Return None if the gate accepts nothing."""
        return None if self._serving.verdict.stops else self.process.repeat(_request(text, scope), answer)


def _request(text: str, scope: str) -> Json:
    return {"texts": [clean(text[:LONGEST_TEXT].encode(errors="replace").decode())], "scope": scope_mark(scope)}
