"""Requests that arrive while a gate is busy are asked together. None waits for company."""

import asyncio
import math
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from gatecal.base.parallel import cores
from gatecal.errors import InputError
from gatecal.http.bodies import MOST_INPUTS
from gatecal.http.door import Refusal
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome

MOST_WAITING = 2048  # inputs, for each gate
_MOST_THREADS = 8  # More would mostly wait for the interpreter's lock.


class Input(NamedTuple):
    question: Any
    slice: object
    second: float | None
    scope: str | None = None


class _Request(NamedTuple):
    inputs: list[Input]
    answer: asyncio.Future[list[Outcome]]


class Batcher:
    """A thread for each core takes batches by itself, so that no core waits for another or for the event loop."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._most_working = min(cores(), _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self._most_working)
        self._lock = threading.Lock()
        self._waiting = deque[_Request]()
        self._count = 0  # inputs, with those that are being asked
        self._working = 0

    async def ask(self, inputs: list[Input]) -> list[Outcome]:
        loop = asyncio.get_running_loop()
        request = _Request(inputs, loop.create_future())
        with self._lock:
            if self._count + len(inputs) > MOST_WAITING:
                raise Refusal(503, f"{self._count:,} inputs are waiting for this gate. Try again, or add a server.")
            self._waiting.append(request)
            self._count += len(inputs)
            if self._working < self._most_working:
                self._threads.submit(self._work, loop)
                self._working += 1
        return await request.answer

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        while batch := self._next_batch():
            answers = self._answers(batch)
            with self._lock:
                self._count -= sum(len(request.inputs) for request in batch)
            loop.call_soon_threadsafe(_deliver, batch, answers)

    def _next_batch(self) -> list[_Request]:
        """Take one thread's share of the work. A thread that finds none no longer counts as working."""
        with self._lock:
            room = min(math.ceil(self._count / self._most_working), MOST_INPUTS)
            batch: list[_Request] = []
            while self._waiting and (not batch or len(self._waiting[0].inputs) <= room):
                batch.append(self._waiting.popleft())
                room -= len(batch[-1].inputs)
            if not batch:
                self._working -= 1
            return batch

    def _answers(self, batch: list[_Request]) -> list[list[Outcome] | Exception]:
        inputs = [one for request in batch for one in request.inputs]
        try:
            outcomes = iter(
                self._gate.ask_many(
                    [one.question for one in inputs],
                    slices=_unless_empty([one.slice for one in inputs]),
                    second=_unless_empty([one.second for one in inputs]),
                    scope=_unless_empty([one.scope for one in inputs]),
                )
            )
        except Exception as error:  # whatever it is, those who wait must hear of it
            if len(batch) > 1 and isinstance(error, InputError):  # one request's mistake fails no other
                return [self._answers([request])[0] for request in batch]
            return [error] * len(batch)
        return [list(islice(outcomes, len(request.inputs))) for request in batch]


def _deliver(batch: list[_Request], answers: list[list[Outcome] | Exception]) -> None:
    for request, found in zip(batch, answers, strict=True):
        if request.answer.cancelled():
            continue
        if isinstance(found, Exception):
            request.answer.set_exception(found)
        else:
            request.answer.set_result(found)


def _unless_empty(values: list[Any]) -> list[Any] | None:
    return values if any(value is not None for value in values) else None
