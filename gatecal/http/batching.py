"""Requests that arrive while a gate is busy are asked together. None waits for company."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from gatecal.errors import InputError
from gatecal.http.bodies import MOST_INPUTS
from gatecal.http.door import Refusal
from gatecal.serving.gate import Gate
from gatecal.serving.outcomes import Outcome

MOST_WAITING = 2048  # inputs, for each gate


class Input(NamedTuple):
    question: Any
    slice: object
    second: float | None
    scope: str | None = None


class _Request(NamedTuple):
    inputs: list[Input]
    answer: asyncio.Future[list[Outcome]]


class Batcher:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._waiting = deque[_Request]()
        self._count = 0
        self._thread = ThreadPoolExecutor(1)
        self._task: asyncio.Task[None] | None = None

    async def ask(self, inputs: list[Input]) -> list[Outcome]:
        if self._count + len(inputs) > MOST_WAITING:
            raise Refusal(503, f"{self._count:,} inputs are waiting for this gate. Try again, or add a server.")
        request = _Request(inputs, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._count += len(inputs)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        return await request.answer

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            size = len(batch[0].inputs)
            while self._waiting and size + len(self._waiting[0].inputs) <= MOST_INPUTS:
                batch.append(self._waiting.popleft())
                size += len(batch[-1].inputs)
            answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._answers, batch)
            self._count -= size
            for request, found in zip(batch, answers, strict=True):
                if request.answer.cancelled():
                    continue
                if isinstance(found, Exception):
                    request.answer.set_exception(found)
                else:
                    request.answer.set_result(found)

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


def _unless_empty(values: list[Any]) -> list[Any] | None:
    return values if any(value is not None for value in values) else None
