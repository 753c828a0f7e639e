"""A circuit breaker around a model that is not on this machine, for a service whose requests are waiting."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

import numpy as np

from gatecal.base.daemons import in_the_background
from gatecal.base.forks import PerProcess
from gatecal.encoders.base import Encoded, Encoder, ModelError
from gatecal.errors import UnavailableError

T = TypeVar("T")

_LOG = logging.getLogger("gatecal")
_SECONDS_BETWEEN_TRIES = 1
_LONGEST_PAUSE = 300
# The size of a call, in characters. Each text counts for some more than it has.
_SMALLEST_CALL = 4096
_LARGEST_CALL = 2**18
_SIZE_OF_A_TEXT = 64


class Breaker(Encoder):
    """Each call has `seconds` to answer. Once one has failed, none is made until a try in the background succeeds.

    `recognise` raises unless the model that answers is the certified one.
    """

    def __init__(
        self, encoder: Encoder, name: str, seconds: float, recognise: Callable[[], object] = lambda: None
    ) -> None:
        self._encoder = encoder
        self._name = name
        self._seconds = seconds
        self._recognise = recognise
        self._symptom: str | None = None
        self._call_size = _SMALLEST_CALL
        self._watching = PerProcess(threading.Lock)  # The thread that tries the model holds it.

    @property
    def outage(self) -> str | None:
        """A forked process has none of its parent's threads, so whoever asks sees to it that one is trying."""
        if (symptom := self._symptom) is None:
            return None
        if (watching := self._watching.get()).acquire(blocking=False):
            threading.Thread(
                target=_watch, args=[weakref.ref(self), watching], name="gatecal-breaker", daemon=True
            ).start()
        return f"the model '{self._name}' {symptom}"

    def encode(self, texts: Sequence[str]) -> Encoded:
        found = [self._encoded(part) for part in self._parts(texts)]
        self.problem = self._encoder.problem
        return found[0] if len(found) == 1 else Encoded(*map(np.concatenate, zip(*found, strict=True)))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self._encoder.unreadable(texts)

    def call(self, function: Callable[[], T]) -> T:
        """Return what a call of the model gives. Whatever it raises counts as an outage."""
        if self._symptom is None:
            try:
                return self._result(self._started(function))
            except Exception as error:
                self._note(error)
        raise UnavailableError(f"The gate cannot score, since {self.outage or 'its model has failed'}. Try again.")

    def _parts(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        start = 0
        size = 0
        for end, text in enumerate(texts):
            if size >= self._call_size or end - start == self._encoder.most_at_once:
                yield texts[start:end]
                start = end
                size = 0
            size += _size_of([text])
        yield texts[start:]

    def _encoded(self, texts: Sequence[str]) -> Encoded:
        """Calls grow while the model answers quickly. So a large batch takes few, and none nears the deadline."""
        started = time.monotonic()
        found = self.call(partial(self._encoded_or_refused, texts))
        if isinstance(found, Exception):
            raise found
        share = (time.monotonic() - started) / self._seconds
        if share > 1 / 2:
            self._call_size = max(self._call_size // 2, _SMALLEST_CALL)
        elif share < 1 / 4 and _size_of(texts) >= self._call_size:
            self._call_size = min(self._call_size * 2, _LARGEST_CALL)
        return found

    def _encoded_or_refused(self, texts: Sequence[str]) -> Encoded | Exception:
        try:
            return self._encoder.encode_or_fail(texts)
        except Exception as error:
            if self._encoder.blames_the_texts(error):
                return error
            raise

    def _started(self, function: Callable[[], T]) -> Future[T]:
        if self._seconds < math.inf:
            return in_the_background(function)
        future = Future[T]()
        future.set_result(function())
        return future

    def _result(self, future: Future[T]) -> T:
        if not (future.done() or wait([future], self._seconds).done):
            self._encoder.hang_up()
            symptom = f"has not answered within {self._seconds:g} s"
            raise ModelError(f"It {symptom}.", symptom)
        return future.result()

    def _note(self, error: Exception) -> None:
        """An error's own words may quote a request, so only the process's log gets them."""
        if self._symptom is None:
            _LOG.warning("The model '%s' is unavailable, so the gate escalates: %s", self._name, str(error))
        self._symptom = error.symptom if isinstance(error, ModelError) else f"has failed with {type(error).__name__}"
        self._call_size = _SMALLEST_CALL

    def _try_again(self, tries: list[Future[None]]) -> None:
        """The try is added to `tries`."""

        def answer() -> None:
            self._encoder.ping()
            self._recognise()

        try:
            tries.append(self._started(answer))
            self._result(tries[-1])
        except Exception as error:
            self._note(error)
        else:
            _LOG.warning("The model '%s' answers again.", self._name)
            self._symptom = None


def _size_of(texts: Sequence[str]) -> int:
    return sum(len(text) + _SIZE_OF_A_TEXT for text in texts)


def _watch(reference: "weakref.ref[Breaker]", watching: threading.Lock) -> None:
    """Try the model until it answers, or its gate is gone.

    A user's own function cannot be interrupted. So each try that still hangs doubles the pause before the next.
    """
    tries: list[Future[None]] = []
    tried_at = time.monotonic()
    while True:
        time.sleep(_SECONDS_BETWEEN_TRIES)
        if (breaker := reference()) is None:
            return
        if breaker._symptom is None:
            watching.release()
            _ = breaker.outage  # It may have failed again just now.
            return
        if time.monotonic() - tried_at >= min(_SECONDS_BETWEEN_TRIES * 2 ** len(tries), _LONGEST_PAUSE):
            breaker._try_again(tries)
            tried_at = time.monotonic()
        tries = [one for one in tries if not one.done()]
        del breaker
