"""Connections, locks and threads do not survive a fork, as gunicorn's --preload makes one."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """This is a value that each process makes for itself, when it first needs it.

    A child keeps its parent's value unused. Letting go of it could close a connection that the parent still needs.
    """

    def __init__(self, make: Callable[[], T], once: bool = False) -> None:
        """With `once`, threads that come together do not each make one, of which all but the first are dropped."""
        self._make = make
        self._making = PerProcess(threading.Lock) if once else None
        self._values: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        if process not in self._values:
            with self._making.get() if self._making else nullcontext():
                if process not in self._values:
                    self._values.setdefault(process, self._make())
        return self._values[process]


def only_in_this_process(function: Callable[[], object]) -> Callable[[], None]:
    """Guard a clean-up at exit: a forked worker that ends must leave the files to the others."""
    process = os.getpid()

    def guarded() -> None:
        if os.getpid() == process:
            function()

    return guarded


def keep_torch_off_lost_threads() -> None:
    """Prepare a child whose parent has run a model. PyTorch would wait for ever for the parent's OpenMP threads."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


# A thread holds this while it loads a model. A child that was forked meanwhile would inherit its libraries' locks.
NO_FORK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release)
