"""Identical requests that are in flight together share one call."""

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from gatecal.caching.requests import Reply

_SECONDS_TO_SHARE = 60  # A call that hangs must not hold up its own retries.

_leading = ContextVar[frozenset[str]]("leading", default=frozenset())


class Flight(Future[Reply | None]):
    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # A follower that is cancelled must not cancel it.
        self._shared_until = time.monotonic() + _SECONDS_TO_SHARE

    @property
    def seconds_left(self) -> float:
        return max(self._shared_until - time.monotonic(), 0)

    def reply(self) -> Reply | None:
        with suppress(TimeoutError):
            return self.result(self.seconds_left)
        return None

    async def awaited_reply(self) -> Reply | None:
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self), self.seconds_left)
        return None


class Flights:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._flights: dict[str, Flight] = {}

    def under_way(self, key: str) -> Flight | None:
        """A function that calls itself again, to retry, must not wait for itself."""
        flight = self._flights.get(key)
        return flight if flight and flight.seconds_left and key not in _leading.get() else None

    @contextmanager
    def joining(self, key: str) -> Iterator[tuple[Flight, bool]]:
        """Yield the request's flight, and whether the caller leads it. One that ends without a reply gives None."""
        with self._lock:
            flight = self.under_way(key)
            if leads := flight is None:
                flight = Flight()
                self._flights[key] = flight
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
