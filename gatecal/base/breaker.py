"""A circuit breaker around a model or a store that is not on this machine, for a service whose requests are waiting."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

from gatecal.base.daemons import in_the_background
from gatecal.base.forks import PerProcess
from gatecal.errors import UnavailableError

T = TypeVar("T")

_LOG = logging.getLogger("gatecal")
_SECONDS_BETWEEN_TRIES = 1
_LONGEST_PAUSE = 300


class Remote(NamedTuple):
    """This is what a breaker stands before."""

    name: str  # as a sentence has it, such as "the model 'm'"
    error: type[UnavailableError]
    symptom_of: Callable[[Exception], str | None] = lambda _: None


class Breaker:
    """Once a call has failed or has taken `seconds`, none is made until a try succeeds."""

    def __init__(self, remote: Remote, seconds: float) -> None:
        self.seconds = seconds
        self._remote = remote
        self._symptom: str | None = None

    @property
    def outage(self) -> str | None:
        return (symptom := self._symptom) and f"{self._remote.name} {symptom}"

    def call(self, function: Callable[[], T]) -> T:
        """Return what the function gives. Whatever it raises counts as an outage."""
        raise NotImplementedError

    def _unavailable(self) -> UnavailableError:
        outage = self.outage or f"{self._remote.name} has failed"
        return self._remote.error(f"The gate cannot score, since {outage}. Try again.")

    def _note(self, error: Exception) -> None:
        """An error's own words may quote a request, so only the process's log gets them."""
        if self._symptom is None:
            _LOG.warning("The gate escalates, since %s is unavailable: %s", self._remote.name, str(error))
        symptom = error.symptom if isinstance(error, _LateError) else self._remote.symptom_of(error)
        self._symptom = symptom or f"has failed with {type(error).__name__}"

    def _recover(self) -> None:
        if self._symptom is not None:
            _LOG.warning("The gate scores again, since %s answers.", self._remote.name)
        self._symptom = None


class BackgroundBreaker(Breaker):
    """It calls on another thread, so that a request can leave a call that hangs. The tries are calls of `ping`."""

    def __init__(self, remote: Remote, seconds: float, ping: Callable[[], object], hang_up: Callable[[], None]) -> None:
        super().__init__(remote, seconds)
        self._ping = ping
        self._hang_up = hang_up
        self._watching = PerProcess(threading.Lock)  # The thread that makes the tries holds it.

    @property
    def outage(self) -> str | None:
        """A forked process has none of its parent's threads, so whoever asks sees to it that one is trying."""
        outage = super().outage
        if outage and (watching := self._watching.get()).acquire(blocking=False):
            threading.Thread(
                target=_watch, args=[weakref.ref(self), watching], name="gatecal-breaker", daemon=True
            ).start()
        return outage

    def call(self, function: Callable[[], T], at_least: float = 0) -> T:
        """`at_least` extends the deadline of this one call."""
        if self._symptom is None:
            try:
                return self._result(self._started(function), max(self.seconds, at_least))
            except Exception as error:
                self._note(error)
        raise self._unavailable()

    def _started(self, function: Callable[[], T]) -> Future[T]:
        if self.seconds < math.inf:
            return in_the_background(function)
        future = Future[T]()
        future.set_result(function())
        return future

    def _result(self, future: Future[T], seconds: float) -> T:
        if not (future.done() or wait([future], seconds).done):
            self._hang_up()
            raise _LateError(seconds)
        return future.result()

    def _try_again(self, tries: list[Future[object]]) -> None:
        """The try is added to `tries`."""
        try:
            tries.append(self._started(self._ping))
            self._result(tries[-1], self.seconds)
        except Exception as error:
            self._note(error)
        else:
            self._recover()


class InlineBreaker(Breaker):
    """It calls on the caller's thread alone, so the tries are requests.

    A call that hangs keeps its own request waiting. Once it is late, the others are spared.
    """

    def __init__(self, remote: Remote, seconds: float) -> None:
        super().__init__(remote, seconds)
        self._lock = PerProcess(threading.Lock)
        self._starts = PerProcess(dict[object, float])  # for each call under way; infinite once it is noted as late
        self._tried_at = 0.0

    @property
    def outage(self) -> str | None:
        with self._lock.get():
            self._note_late_calls()
        return super().outage

    def call(self, function: Callable[[], T]) -> T:
        if not self._admits(call := object()):
            raise self._unavailable()
        try:
            found = function()
        except Exception as error:
            self._note(error)
            raise self._unavailable() from error
        finally:
            with self._lock.get():
                del self._starts.get()[call]
        self._recover()
        return found

    def _admits(self, call: object) -> bool:
        with self._lock.get():
            self._note_late_calls()
            starts = self._starts.get()
            now = time.monotonic()
            if self._symptom is not None:
                is_waiting = any(start < math.inf for start in starts.values())
                if is_waiting or now - self._tried_at < _pause(len(starts)):
                    return False
            starts[call] = now
            return True

    def _note_late_calls(self) -> None:
        starts = self._starts.get()
        for call, start in starts.items():
            if time.monotonic() - start > self.seconds:
                starts[call] = math.inf
                self._note(_LateError(self.seconds))

    def _note(self, error: Exception) -> None:
        self._tried_at = time.monotonic()
        super()._note(error)


class _LateError(TimeoutError):
    def __init__(self, seconds: float) -> None:
        self.symptom = f"has not answered within {seconds:g} s"
        super().__init__(f"It {self.symptom}.")


def _pause(hanging: int) -> float:
    """A user's own function cannot be interrupted. So each try that still hangs doubles the pause before the next."""
    return min(_SECONDS_BETWEEN_TRIES * float(1 << min(hanging, 30)), _LONGEST_PAUSE)


def _watch(reference: "weakref.ref[BackgroundBreaker]", watching: threading.Lock) -> None:
    """Make tries until one succeeds, or the gate is gone."""
    tries: list[Future[object]] = []
    tried_at = time.monotonic()
    while True:
        time.sleep(_SECONDS_BETWEEN_TRIES)
        if (breaker := reference()) is None:
            return
        if breaker._symptom is None:
            watching.release()
            _ = breaker.outage  # It may have failed again just now.
            return
        if time.monotonic() - tried_at >= _pause(len(tries)):
            breaker._try_again(tries)
            tried_at = time.monotonic()
        tries = [one for one in tries if not one.done()]
        del breaker
