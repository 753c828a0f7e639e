"""Threads for calls that may never return. Those of an executor would keep the process from ending."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from gatecal.base.forks import PerProcess

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_SECONDS_IDLE = 60
_idle = PerProcess(list[_Inbox])


def in_the_background(function: Callable[[], T]) -> Future[T]:
    """Call it with the caller's context variables. A thread is used again, since a model warms up on each new one."""
    try:
        inbox = _idle.get().pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_work, args=[inbox], name="gatecal-call", daemon=True).start()
    future = Future[T]()
    inbox.put((partial(copy_context().run, function), future))
    return future


def _work(inbox: _Inbox) -> None:
    while True:
        try:
            _run(inbox, *inbox.get(timeout=_SECONDS_IDLE))
        except Empty:
            with suppress(ValueError):  # A caller has just taken this thread.
                _idle.get().remove(inbox)
                return


def _run(inbox: _Inbox, function: Callable[[], T], future: Future[T]) -> None:
    try:
        finish = partial(future.set_result, function())
    except BaseException as error:
        finish = partial(future.set_exception, error)
    _idle.get().append(inbox)
    finish()
