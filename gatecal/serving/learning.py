"""Serving a gate that learns: each request spends or earns its budget, and each piece of feedback trains it.

A process goes by the shared budget of the last look, with all that the log holds beyond it and its own events since.
So neither a restart nor a new record fills the budget.
"""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gatecal.base.digests import Json
from gatecal.base.forks import PerProcess
from gatecal.errors import GatecalError
from gatecal.learning.budget import Budget
from gatecal.learning.events import Check, Checked, Served, Tick
from gatecal.learning.intake import Cursor, forgetting
from gatecal.learning.lines import CHECK, UNSCORED, UNTESTED, label_of, mark_of_label
from gatecal.learning.terms import Terms
from gatecal.record.facts import WITHDRAWN
from gatecal.record.learning import NO_LOG
from gatecal.record.policy import ACCEPT, ESCALATE
from gatecal.serving import served
from gatecal.serving.memories import LiveMemory, StoredMemory, logged_vector
from gatecal.serving.outcomes import UNAVAILABLE, Outcome
from gatecal.serving.request_log import RequestLog, Writer

if TYPE_CHECKING:
    from gatecal.scoring.decider import Decider

_SECONDS_BETWEEN_TRIES = 2
_LIKELY = 0.9  # the probability that is logged for an exact repeat

draws = random.SystemRandom()  # No caller can foresee it, and it has no state that forked workers would share.


class Objection(NamedTuple):
    """It says why a caller could not serve an answer, however sure the gate is."""

    reason: str
    line: Json  # This goes into the request's line.


class _Candidate(NamedTuple):
    """What the gate would do with a request, before the budget has had its say."""

    outcome: Outcome
    line: Json
    is_suspect: bool = False


class Learning:
    """`place` is that of the log, if there is one."""

    def __init__(self, place: Path | str | None, gate: str) -> None:
        self.place = place
        self._stored: StoredMemory | None = None
        self._processes = PerProcess(lambda: Process(RequestLog(place, gate) if place else None))

    def process(self, serving: served.Served, decider: "Decider | None") -> "Process":
        """Return this process's view, once it has caught up with the gate's record and its last look.

        One thread does that, while the others go on with what they have.
        """
        process = self.here
        known = process.memory and process.memory.stored.record
        must_wait = not known or known.space_version != serving.record.space_version
        if process.is_behind(serving) and process.looking.acquire(blocking=must_wait):
            try:
                if self._stored is None or self._stored.record.id != serving.record.id:
                    self._stored = StoredMemory.of(serving.release, decider)
                if process.is_behind(serving):
                    process.look(serving, self._stored)
            finally:
                process.looking.release()
        return process

    def seen_from_here(self, serving: served.Served) -> served.Served:
        """Return the verdict with what only this process knows: its log, and what it has spent since the last look."""
        process = self.here
        return serving.given(
            log_problem=process.problem, spending=None if process.is_behind(serving) else process.spending()
        )

    @property
    def here(self) -> "Process":
        return self._processes.get()

    @property
    def has_begun(self) -> bool:
        return self.here.memory is not None

    @property
    def dropped(self) -> int:
        return writer.dropped if (writer := self.here.writer) else 0

    def flush(self) -> None:
        if writer := self.here.writer:
            writer.write()


class Process:
    """One process's budget, memory and end of the log. It is safe to share between threads."""

    def __init__(self, log: RequestLog | None) -> None:
        self.writer = Writer(log) if log else None
        self.memory: LiveMemory | None = None
        self.looking = threading.Lock()
        self._log = log
        self._lock = threading.Lock()
        self._training = threading.Lock()  # Whoever changes the memory holds it, so a fit needs no other lock.
        self._budget: Budget | None = None
        self._read = Cursor()  # The budget has all that this covers.
        self._looked_at: object = None
        self._unreadable: tuple[str, float] | None = None  # It says why, and when to try again.
        self._meanwhile: list[Check | Checked] | None = None  # These came while a look was reading the log.

    @property
    def problem(self) -> str | None:
        if self.writer is None:
            return "it was opened without log=, and its `traffic` cannot be found from here"
        return self.writer.problem or (self._unreadable[0] if self._unreadable else None)

    def spending(self) -> tuple[float, bool] | None:
        """Return the balance, and whether the gate has a cut."""
        with self._lock:
            student = self.memory and self.memory.student
            if not (self._budget and student):
                return None
            self._budget.apply(Tick(time.time()))
            terms = self._budget.terms
            return self._budget.balance, student.calibrator.cut(terms, terms.full) < math.inf

    def is_behind(self, serving: served.Served) -> bool:
        if self._unreadable and time.monotonic() > self._unreadable[1]:
            return True
        return _version(serving) != self._looked_at

    def fall_behind(self) -> None:
        """Make the next call read the log again, although the gate has had no new look."""
        self._looked_at = None

    def look(self, serving: served.Served, stored: StoredMemory) -> None:
        memory = self.memory if self.memory and self.memory.stored is stored else LiveMemory(stored)
        shared = serving.release.facts.budget
        budget = Budget.resume(shared.state) if shared else Budget(Terms.of(serving.record.settings))
        read = Cursor(dict(shared.read if shared else {}))
        with self._lock:
            self._meanwhile = []
        unreadable = None
        try:
            self._read_on(budget, read, memory)
        except (GatecalError, OSError) as error:
            unreadable = str(error), time.monotonic() + _SECONDS_BETWEEN_TRIES
        with self._lock:
            budget.apply(*self._meanwhile)
            self._budget = budget
            self._read = read
            self.memory = memory
            self._meanwhile = None
            self._looked_at = _version(serving)
            self._unreadable = unreadable

    def _read_on(self, budget: Budget, read: Cursor, memory: LiveMemory) -> None:
        if not (self._log and self.writer):
            return
        self.writer.write()
        for lines in self._log.read(read.sizes):
            budget.apply(Tick(time.time()), *read.take(lines, self._log.request).events)
        for lines in self._log.read(memory.cursor.sizes, with_requests=False):
            requests = {line["about"]: self._log.request(line["about"]) for line in lines if "about" in line}
            with self._lock:
                batch = memory.cursor.take(lines, requests.get)
            self._teach(memory, batch.pieces, batch.forgotten)

    def _teach(self, memory: LiveMemory, pieces: Sequence[Json], forgotten: Sequence[str | None] = ()) -> None:
        if student := memory.student:
            for scope in forgotten:
                with self._training, self._lock:
                    student.forget(scope)
            for piece, row in memory.lessons(pieces):
                with self._training:
                    with self._lock:
                        if not memory.cursor.is_forgotten(piece):  # It may have been while the piece was embedded.
                            student.learn(piece, row)
                    student.refit(self._lock)

    def ask(
        self,
        serving: served.Served,
        requests: Sequence[Json],
        held_back: str | None,
        objection_to: Callable[[str, float], Objection | None] | None = None,
    ) -> list[Outcome]:
        """Decide requests by the memory. `held_back` is a reason to escalate all of them.

        An objection is heard before the draw, so that only what can be served earns budget or is checked.
        """
        memory = self.memory
        assert memory
        assert memory.student
        assert self._budget
        record = memory.stored.record
        rows, faults = memory.stored.features(requests)
        outcomes = {}
        for scope in dict.fromkeys(request.get("scope") for request in requests):
            places = [place for place, request in enumerate(requests) if request.get("scope") == scope]
            with self._lock:
                self._budget.apply(Tick(time.time()))
                for place, proposal in zip(places, memory.student.propose(rows[places], scope), strict=True):
                    label = proposal.answer
                    is_gone = label and (memory.has_lost(label) or mark_of_label(label) in serving.verdict.withdrawn)
                    cut = memory.student.calibrator.cut(self._budget.terms, self._budget.balance)
                    doubt = "learning" if cut == math.inf else "unsure" if proposal.probability < cut else None
                    objection = objection_to(label, proposal.probability) if label and objection_to else None
                    objected, more = objection or (None, {})
                    reason = held_back or faults[place] or objected or doubt or (WITHDRAWN if is_gone else None)
                    score = None if faults[place] else proposal.probability
                    shown = memory.shown(proposal, rows[place])
                    outcome = Outcome(
                        ESCALATE if reason else ACCEPT, reason or "past the cut", record.id, score, *shown
                    )
                    line = requests[place] | {"proposed": label, "probability": proposal.probability}
                    line |= memory.for_the_log(proposal, rows[place], is_served=not reason) | more
                    outcomes[place] = self._spend(_Candidate(outcome, line, proposal.is_suspect))
        return self._written([outcomes[place] for place in range(len(requests))])

    def pass_on(self, requests: Sequence[Json]) -> list[Outcome]:
        """Escalate requests that cannot be scored. They leave the budget alone, and are logged for their feedback."""
        assert self.memory
        outcome = Outcome(ESCALATE, UNAVAILABLE, self.memory.stored.record.id, None)
        with self._lock:
            found = [self._spend(_Candidate(outcome, request | UNSCORED)) for request in requests]
        return self._written(found)

    def repeat(self, request: Json, answer: str) -> Outcome:
        """Decide a request that the fallback has given this answer to before. Only a check escalates it."""
        assert self.memory
        assert self._budget
        outcome = Outcome(ACCEPT, "exact repeat", self.memory.stored.record.id, None, answer)
        line = request | {"proposed": answer, "probability": _LIKELY} | UNTESTED
        with self._lock:
            self._budget.apply(Tick(time.time()))
            outcome = self._spend(_Candidate(outcome, line, self.memory.learner.is_suspect(answer, request["scope"])))
        return self._written([outcome])[0]

    def likeliest(self, request: Json) -> dict[str, int]:
        """Return the answers near a logged request, the likeliest first, each with its number of items."""
        assert self.memory
        if not (request.get("vector") and request["space"] == self.memory.stored.record.space_version):
            return {}
        scope = request["scope"]
        with self._training:
            learner = self.memory.learner
            answers = learner.likeliest(logged_vector(request), scope)
            return {answer: learner.memory.size_of(answer, scope) for answer in answers}

    def vouch_for(self, outcomes: Sequence[Outcome], requests: Sequence[Json]) -> list[Outcome]:
        """Put the outcomes of a record that does not learn under the budget, until one that does takes over."""
        assert self._budget
        found = []
        with self._lock:
            self._budget.apply(Tick(time.time()))
            for outcome, request in zip(outcomes, requests, strict=True):
                item = outcome.nearest or outcome.nearest_id
                label = label_of(outcome.answer or "", item or "") if outcome.answer or item else None
                found.append(self._spend(_Candidate(outcome, request | {"proposed": label})))
        return self._written(found)

    def _spend(self, candidate: _Candidate) -> Outcome:
        """Draw whether a request that would be accepted is checked, and log it. The caller holds the lock."""
        outcome, line, is_suspect = candidate
        assert self._budget
        assert self.memory
        if self.writer is None:
            return outcome._replace(action=ESCALATE, reason=NO_LOG)
        if self.problem:
            outcome = outcome._replace(action=ESCALATE, reason=NO_LOG)
        is_sure = outcome.action == ACCEPT
        chance = self._budget.chance if is_sure and not is_suspect else 1.0
        action = ESCALATE if not is_sure else CHECK if draws.random() < chance else ACCEPT
        now = time.time()
        record = self.memory.stored.record
        decided = {"at": now, "action": action, "chance": chance, "kind": record.kind, "space": record.space_version}
        id = self.writer.add(decided | line)["id"]
        if action == ACCEPT:
            self._budget.apply(Served(now))
        elif action == CHECK:
            self._charge([Check(now, id, chance)])
            outcome = outcome._replace(action=ESCALATE, reason=CHECK)
        return outcome._replace(id=id)

    def _charge(self, events: Sequence[Check | Checked]) -> None:
        assert self._budget
        self._budget.apply(*events)
        if self._meanwhile is not None:
            self._meanwhile += events

    def _written(self, outcomes: list[Outcome]) -> list[Outcome]:
        """A check is in the log before its caller hears of it, so that a process which then dies is charged for it."""
        if self.writer and not (self.writer.may_wait and all(one.action == ACCEPT for one in outcomes)):
            self.writer.write()
        if not self.problem:
            return outcomes
        return [one._replace(action=ESCALATE, reason=NO_LOG) if one.action == ACCEPT else one for one in outcomes]

    def feedback(self, said: Json) -> None:
        assert self.writer
        memory = self.memory
        piece = None
        request = self.request(said["about"]) if memory else None
        with self._lock:
            feedback = self.writer.add({"at": time.time(), **said})
            if memory and request:
                events, piece = memory.cursor.answer(request, feedback, self._read)
                self._charge(events)
        self.writer.write()
        if memory and piece:
            self._teach(memory, [piece])

    def request(self, id: str) -> Json | None:
        """Return a request's line. Feedback whose request cannot be read now still counts at the next look."""
        assert self.writer
        try:
            return self.writer.request(id)
        except (GatecalError, OSError):
            return None

    def forget(self, scope: str | None) -> None:
        assert self._log
        assert self.writer
        with self.looking:
            self.writer.write()
            line = self.writer.add(forgetting(scope, time.time(), self._log.sizes()))
            if self.memory:
                with self._lock:
                    self.memory.cursor.forget(line)
                self._teach(self.memory, [], [scope])
            self.writer.write()


def _version(serving: served.Served) -> object:
    shared = serving.release.facts.budget
    return serving.record.id, shared and (shared.looks, shared.state["position"])
