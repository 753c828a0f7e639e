"""Mapping over a stream with few items in flight, on threads or on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any


@cache
def cores() -> int:
    """Return how many this process may use, by its affinity and its container's CPU quota."""
    import joblib

    return int(joblib.cpu_count())


def in_order(futures: Iterable[Any], window: int) -> Iterator[Any]:
    """Yield the results of lazily submitted work, with at most `window` pieces waiting behind the one that is due."""
    waiting = deque[Any]()
    for future in futures:
        waiting.append(future)
        if len(waiting) > window:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def thread_map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(cores()) as threads:
        yield from in_order((threads.submit(function, item) for item in items), cores())
