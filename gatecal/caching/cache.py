"""The cache behind every front: look a request up, and keep the reply to one that has missed.

Nothing here raises on a request's way. A fault is logged, and the request misses.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from gatecal.base.faults import tolerating
from gatecal.base.forks import PerProcess, keep_torch_off_lost_threads, only_in_this_process
from gatecal.caching.counts import Counts
from gatecal.caching.flights import Flights
from gatecal.caching.folder import GATE, CacheFolder
from gatecal.caching.gate import CacheGate
from gatecal.caching.guarding import Guard
from gatecal.caching.judging import Judge
from gatecal.caching.keeper import Keeper
from gatecal.caching.replies import Replies, Stored
from gatecal.caching.requests import Reply, Request, owners_of
from gatecal.caching.teacher import Teacher
from gatecal.errors import GatecalError
from gatecal.labels.populations.fallback import FallbackAnswers
from gatecal.learning.budget import Budget
from gatecal.learning.lines import CHECK
from gatecal.learning.tally import Tally
from gatecal.project.workspace import Workspace
from gatecal.record.learning import Savings
from gatecal.record.policy import ACCEPT
from gatecal.serving.outcomes import Outcome
from gatecal.wording.savings import figures_of_savings

_SECONDS_TO_OPEN = 5  # After a restart, the first requests wait this long for the gate.
_SECONDS_TO_END = 5


class Found(NamedTuple):
    kind: Literal["hit", "miss", "check"]
    shown: Stored | None = None  # the reply that is served, or that would have been
    logged: str | None = None  # the request's id in the gate's log


class Stats(dict[str, Any]):
    """Its figures are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Cache:
    """It belongs to one process, and begins to work when it is made. `caches` gives each process its own."""

    def __init__(self, folder: CacheFolder, ttl: float | None, judge: Judge | None, has_a_judge: bool) -> None:
        self.folder = folder
        self.flights = Flights()
        self.counts = Counts()
        self._replies = Replies(folder.path, ttl)
        self._teacher = Teacher(self._replies, self.counts, judge)
        self._keeper = Keeper(folder, self._replies, self.counts, self._keep_teaching)
        self._has_a_judge = has_a_judge
        self._opens_by = time.monotonic() + _SECONDS_TO_OPEN
        self._has_a_past = False
        with tolerating("The cache's folder cannot be used"):
            folder.create()
            self._has_a_past = not self._replies.is_empty()
            for reply in self._replies.adopt(with_own=True):
                self._teacher.add(reply)
        self._keeper.start()
        # A thread that is still in a model when Python ends can abort the process.
        self._at_exit = only_in_this_process(self.close)
        atexit.register(self._at_exit)

    @property
    def gate(self) -> CacheGate | None:
        return self._keeper.gate

    def lookup(self, request: Request) -> Found:
        found = Found("miss")
        with tolerating("The cache is passed by"):
            found = self._lookup(request)
        self.counts.add(requests=1, checks=found.kind == "check")
        if found.kind == "hit" and found.shown:
            self.counts.add(answered=1, tokens_avoided=found.shown.tokens)
        return found

    def keep(self, request: Request, found: Found, reply: Reply | None, judge: Judge | None = None) -> None:
        """Store the reply to a request that has missed. None stands for one that no other request can be given."""
        with tolerating("The cache cannot store a reply"):
            self._teacher.add(self._replies.add(request, reply, found.logged, found.shown), judge)

    def share(self, request: Request, found: Found | None, reply: Reply, judge: Judge | None = None) -> None:
        """Note that a request is given the reply to an identical one. `found` is None if it was not looked up."""
        self.counts.add(requests=found is None, answered=1, tokens_avoided=reply.tokens)
        if found and found.kind == "check":
            self.keep(request, found, reply, judge)

    def flush(self) -> None:
        self._keeper.catch_up()
        self._teacher.wait()
        self._keeper.write_counts()

    def forget(self, owners: Mapping[str, object]) -> None:
        """Remove for good each scope that has all these values."""
        self._keeper.has_tried.wait()
        if scopes := self._replies.scopes_of(owners_of(owners)):
            self._keeper.forget(scopes)

    def stats(self) -> Stats:
        """Return the figures of all processes and all time; or this process's own, if the folder cannot be read."""
        self._keeper.write_counts()
        with suppress(GatecalError, OSError), Workspace(self.folder.load()) as workspace:
            population = workspace.population(GATE)
            assert isinstance(population, FallbackAnswers)
            head = population.standing()
            if savings := head.savings():
                return Stats(figures_of_savings(savings, Budget.resume(head.budget).period()))
        return Stats(figures_of_savings(Savings.of(self.counts.total), Tally()))

    def close(self) -> None:
        self._teacher.stop(_SECONDS_TO_END)
        self._keeper.stop(6 * _SECONDS_TO_END)
        self._replies.close()
        atexit.unregister(self._at_exit)

    def close_after_its_step(self) -> None:
        self._keeper.finish_its_step()
        self.close()

    def _lookup(self, request: Request) -> Found:
        exact = self._replies.exact(request.key)
        if exact and self._replies.take_a_free_repeat():
            self.counts.add(unchecked=1)
            return Found("hit", exact)
        if self.gate is None and (exact or self._has_a_past):
            self._keeper.has_tried.wait(max(self._opens_by - time.monotonic(), 0))
        if (gate := self.gate) is None:
            return Found("miss")
        if exact:
            return _found(gate.repeat(request.text, request.scope, exact.answer), exact)
        guard = Guard(self._replies, request.scope, request.prompt, request.has_named_answers)
        return _found(gate.ask_unless(request.text, request.scope, guard), guard.shown)

    def _keep_teaching(self) -> None:
        assert self.gate
        self._teacher.keep_up(self.gate, self._has_a_judge)


def caches(folder: CacheFolder, ttl: float | None, judge: Judge | None) -> PerProcess[Cache]:
    """A forked worker makes its own cache, since it has none of its parent's threads. A dropped one is closed."""
    born_in = os.getpid()
    made: dict[int, Cache] = {}

    def make() -> Cache:
        if os.getpid() != born_in:
            keep_torch_off_lost_threads()
        made[os.getpid()] = Cache(folder, ttl, judge, has_a_judge=judge is not None)
        return made[os.getpid()]

    def close() -> None:
        """The collector may run this on any thread, also on one of the cache's own."""
        if cache := made.get(os.getpid()):
            threading.Thread(target=cache.close_after_its_step, name="gatecal-closer", daemon=True).start()

    each = PerProcess(make, once=True)
    weakref.finalize(each, close).atexit = False
    return each


def _found(outcome: Outcome | None, shown: Stored | None) -> Found:
    if outcome is None:
        return Found("miss")
    return Found(
        "hit" if outcome.action == ACCEPT else "check" if outcome.reason == CHECK else "miss", shown, outcome.id
    )
