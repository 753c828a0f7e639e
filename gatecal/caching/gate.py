"""A gate as a cache asks it. Requests go by what `follow` has last loaded, so none of them waits for a new record."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.texts import clean
from gatecal.caching.guarding import Guard
from gatecal.encoders.backends import stored_model
from gatecal.errors import SourceError
from gatecal.learning.lines import scope_mark
from gatecal.record.learning import Savings
from gatecal.record.parts import not_none
from gatecal.scoring.features import Features
from gatecal.serving.feedback import LONGEST_TEXT
from gatecal.serving.gate import Gate
from gatecal.serving.learning import Process
from gatecal.serving.memories import StoredMemory
from gatecal.serving.outcomes import Outcome
from gatecal.serving.served import Served

_SECONDS_TO_EMBED = 2


class CacheGate(Gate):
    process: Process
    _serving: Served
    _decider: object = None
    _overdue: Future[Features] | None = None

    def follow(self, rereading: bool = False) -> None:
        """Load the latest record and catch up with the latest look; or with all of the log, when `rereading`."""
        if rereading:
            self.process.fall_behind()
        self._follower.prepare()
        serving, decider = self._follower.as_loaded() if self._follower.has_been_asked else self._follower.for_texts()
        self.process = self._learning_for(serving).process(serving, decider)
        if decider is not self._decider:
            self._has_a_local_model = stored_model(serving.release.parts["model"]).settings.has_files
            self._decider = decider
        self._serving = serving

    @property
    def recent_savings(self) -> Savings:
        budget = self._serving.release.facts.budget
        return (budget and budget.recent_savings) or Savings()

    def ask_unless(self, text: str, scope: str, guard: Guard, held_back: str | None = None) -> Outcome:
        serving = self._serving
        reason = held_back or ("stale" if serving.verdict.stops else None)
        objection_to = partial(guard.objection_to, not_none(serving.record.settings.target.error))
        return self.process.ask(serving, [_request(text, scope)], reason, objection_to, self._features)[0]

    def repeat(self, text: str, scope: str, answer: str) -> Outcome | None:
        """Return None if the gate accepts nothing."""
        return None if self._serving.verdict.stops else self.process.repeat(_request(text, scope), answer)

    def _features(self, memory: StoredMemory, requests: Sequence[Json]) -> Features:
        """A model that is not on this machine may hang. Then one call waits for it, and the others pass it by."""
        if self._has_a_local_model:
            return memory.features(requests)
        if self._overdue and not self._overdue.done():
            raise SourceError("The model has not answered an earlier request.")
        found = _in_a_thread(memory.features, requests)
        try:
            return found.result(_SECONDS_TO_EMBED)
        except TimeoutError:
            self._overdue = found
            raise SourceError(f"The model has not answered within {_SECONDS_TO_EMBED} seconds.") from None


def _request(text: str, scope: str) -> Json:
    return {"texts": [clean(text[:LONGEST_TEXT].encode(errors="replace").decode())], "scope": scope_mark(scope)}


def _in_a_thread(function: Callable[..., Features], *arguments: Any) -> Future[Features]:
    """An executor's threads would keep the process from ending."""
    future = Future[Features]()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
