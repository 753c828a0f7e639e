"""A user's own `same(a, b)` as a cache's judge."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import wait
from typing import Any

from gatecal.base.faults import tolerating
from gatecal.caching.judging import Verdicts

Same = Callable[[Any, Any], Any]

_SECONDS_BETWEEN_LOOKS = 0.05


class PairwiseJudge:
    """`result_of` turns a stored body into what `same` is given."""

    def __init__(self, same: Same, result_of: Callable[[str], Any]) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None  # the app's, for which an async judge's clients are made
        self._same = same
        self._result_of = result_of

    def __call__(self, text: str, new: str, earlier: Sequence[str], wants_all: bool) -> Verdicts:
        verdicts: list[bool | None] = []
        for body in earlier:
            verdicts.append(None)
            with tolerating("The cache's judge has failed"):
                verdicts[-1] = self._verdict(self._result_of(body), self._result_of(new))
            if verdicts[-1] is None or (verdicts[-1] and not wants_all):
                break
        return Verdicts(verdicts, calls=len(verdicts))

    def _verdict(self, cached: Any, new: Any) -> bool | None:
        said = self._same(cached, new)
        if inspect.iscoroutine(said):
            said = self._awaited(said, lambda: self._same(cached, new))
        if said is not None and said not in (True, False):  # "no" would count as true.
            raise TypeError(f"same= must give True, False or None, and not {said!r:.40}")
        return None if said is None else bool(said)

    def _awaited(self, call: Coroutine[Any, Any, Any], again: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Run it on the app's loop, or on one of its own if that has ended or is waiting for `flush`."""
        if not ((loop := self.loop) and loop.is_running()):
            return asyncio.run(call)
        future = asyncio.run_coroutine_threadsafe(call, loop)
        while self.loop is loop and loop.is_running() and not future.done():
            wait([future], _SECONDS_BETWEEN_LOOKS)
        if future.done() and not future.cancelled():
            return future.result()
        if not loop.is_closed():
            future.cancel()
        return asyncio.run(again())
