"""Identical requests that are in flight together share one call."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from gatecal.caching.requests import Reply

Flight = Future[Reply | None]

_leading = ContextVar[frozenset[str]]("leading", default=frozenset())


class Flights:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._flights: dict[str, Flight] = {}

    def under_way(self, key: str) -> Flight | None:
        """A function that calls itself again, to retry, must not wait for itself."""
        return None if key in _leading.get() else self._flights.get(key)

    @contextmanager
    def joining(self, key: str) -> Iterator[tuple[Flight, bool]]:
        """Yield the request's flight, and whether the caller leads it. One that ends without a reply gives None."""
        with self._lock:
            flight = self.under_way(key)
            if leads := flight is None:
                flight = Flight()
                flight.set_running_or_notify_cancel()  # A follower that is cancelled must not cancel it.
                self._flights.setdefault(key, flight)
        assert flight
        before = _leading.get()
        _leading.set(before | {key})
        try:
            yield flight, leads
        finally:
            _leading.set(before)
            if leads:
                with self._lock:
                    if self._flights.get(key) is flight:
                        del self._flights[key]
                land(flight, None)


def land(flight: Flight, reply: Reply | None) -> None:
    """The first word counts. A leader that is cancelled may still be storing its reply on another thread."""
    with suppress(InvalidStateError):
        flight.set_result(reply)
