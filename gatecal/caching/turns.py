"""A request's way through the cache: a hit, a share in an identical call that is in flight, or a call of its own."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from gatecal.caching.cache import Cache, Found
from gatecal.caching.flights import Flight, land
from gatecal.caching.judging import Judge
from gatecal.caching.requests import Reply, Request


class Turn:
    """If it has a `body`, that is served. Otherwise the caller makes the call, and hands its reply to `keep`."""

    def __init__(self, cache: Cache, request: Request, judge: Judge | None) -> None:
        self.body: str | None = None
        self.found: Found | None = None
        self.led: Flight | None = None
        self._cache = cache
        self._request = request
        self._judge = judge

    def look_up(self) -> None:
        if self.found is None and self.body is None:
            self.found = self._cache.lookup(self._request)
            self.body = self.found.shown.body if self.found.kind == "hit" and self.found.shown else None

    def share(self, reply: Reply | None) -> None:
        if reply:
            self.body = reply.body
            self._cache.share(self._request, self.found, reply, self._judge)

    def keep(self, reply: Reply | None) -> None:
        """None stands for a reply that no other request can be given."""
        self._cache.keep(self._request, self.found or Found("miss"), reply, self._judge)
        if self.led:
            land(self.led, reply)


@contextmanager
def taking_a_turn(cache: Cache, request: Request) -> Iterator[Turn]:
    turn = Turn(cache, request, None)
    if not cache.flights.under_way(request.key):
        turn.look_up()
    if turn.body is not None:
        yield turn
        return
    with cache.flights.joining(request.key) as (flight, leads):
        turn.led = flight if leads else None
        turn.share(None if leads else flight.reply())
        turn.look_up()
        yield turn


@asynccontextmanager
async def awaiting_a_turn(cache: Cache, request: Request, judge: Judge | None = None) -> AsyncIterator[Turn]:
    turn = Turn(cache, request, judge)
    if not cache.flights.under_way(request.key):
        await asyncio.to_thread(turn.look_up)
    if turn.body is not None:
        yield turn
        return
    with cache.flights.joining(request.key) as (flight, leads):
        turn.led = flight if leads else None
        turn.share(None if leads else await flight.awaited_reply())
        if turn.found is None and turn.body is None:
            await asyncio.to_thread(turn.look_up)
        yield turn
