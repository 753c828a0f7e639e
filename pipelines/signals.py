"""Dagster takes SIGINT and SIGTERM for itself while it runs. The program that has called gatecal must get them too."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dagster import DagsterExecutionInterruptedError

_ENDING = (signal.SIGINT, signal.SIGTERM)
_MOST_SIGNALS = 4096


@contextmanager
def passing_on_signals() -> Iterator[None]:
    """Either signal stops the block, and then does what it would have done without Dagster.

    Where the program's own handler lets it go on, this raises InterruptedError.
    """
    if threading.current_thread() is not threading.main_thread():  # then Dagster leaves the signals alone
        yield
        return
    received = list[int]()
    try:
        with _noting_signals(received):
            yield
    except (KeyboardInterrupt, DagsterExecutionInterruptedError):
        if not received:
            raise
        raise InterruptedError from None
    finally:
        for number in sorted(set(received), reverse=True):  # SIGTERM first, since a KeyboardInterrupt would lose it
            signal.raise_signal(number)


@contextmanager
def _noting_signals(received: list[int]) -> Iterator[None]:
    """Python writes each signal's number to the wakeup socket, whichever handler Dagster has set."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        owners_socket = signal.set_wakeup_fd(writer.fileno())
        handlers = {number: signal.signal(number, signal.default_int_handler) for number in _ENDING}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)
            signal.set_wakeup_fd(owners_socket)
            with suppress(OSError):  # no signal has come, or no event loop waits for the others
                numbers = reader.recv(_MOST_SIGNALS)
                received += [number for number in numbers if number in _ENDING]
                os.write(owners_socket, bytes(number for number in numbers if number not in _ENDING))
