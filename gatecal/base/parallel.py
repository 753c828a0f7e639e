"""Mapping over a stream with few items in flight, on threads or on a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
