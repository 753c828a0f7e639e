"""The thread that looks after a cache's folder, as `gatecal serve` would, and keeps this process's gate up to date."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Collection
from concurrent.futures import process, thread  # noqa: F401 - they cannot load at exit, and must clean up after a step
from contextlib import suppress
from functools import cached_property

import filelock  # noqa: F401 - its hooks for a fork must be registered first, so as to run after the wait for a step

from gatecal.base.faults import tolerating
from gatecal.base.forks import only_in_this_process
from gatecal.caching.counts import Counts
from gatecal.caching.folder import GATE, CacheFolder
from gatecal.caching.gate import CacheGate
from gatecal.caching.replies import Replies
from gatecal.errors import SourceError
from gatecal.learning.intake import forgetting
from gatecal.learning.lines import scope_mark
from gatecal.record.learning import MAX_MEMORY
from gatecal.release.building import Run
from gatecal.release.upkeep import look_after
from gatecal.serving.request_log import RequestLog

_SECONDS_BETWEEN_STEPS = 1
_SECONDS_BETWEEN_LOOKS = 10
_SECONDS_WHEN_IDLE = 600
_REQUESTS_BETWEEN_LOOKS = 1000
_SECONDS_FOR_A_STEP = 30  # when the process ends
_CLAIM = "upkeep"

# A child that was forked during a step would inherit the locks of the libraries that it loads.
_NO_FORK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_NO_FORK.acquire, after_in_parent=_NO_FORK.release, after_in_child=_NO_FORK.release)


class Keeper:
    """`after_a_step` is called whenever the gate is open."""

    def __init__(self, folder: CacheFolder, replies: Replies, counts: Counts, after_a_step: Callable[[], None]) -> None:
        self.gate: CacheGate | None = None
        self.has_tried = threading.Event()  # It is set once the gate is open, or has failed to open.
        self._folder = folder
        self._replies = replies
        self._counts = counts
        self._after_a_step = after_a_step
        self._stepping = threading.Lock()
        self._stopped = threading.Event()
        self._looked_at = -float("inf")
        self._requests_then = 0
        self._others_bytes = 0
        self._thread = threading.Thread(target=self._keep, name="gatecal-keeper", daemon=True)

    def start(self) -> None:
        self._thread.start()
        # Python closes its thread pools before it runs `atexit`, and a download needs them.
        finish = weakref.WeakMethod(self.finish_its_step)  # The hook cannot be taken back.
        with suppress(RuntimeError):  # It is ending already.
            threading._register_atexit(only_in_this_process(lambda: (alive := finish()) and alive()))  # type: ignore[attr-defined]

    def finish_its_step(self) -> None:
        """Without this, a program that ends within a second would never get its first record."""
        has_begun = self.has_tried.wait(_SECONDS_FOR_A_STEP)
        if has_begun and self._stepping.acquire(timeout=_SECONDS_FOR_A_STEP):
            self._stepping.release()

    def stop(self, timeout: float) -> None:
        self._stopped.set()
        self._thread.join(timeout)
        self.write_counts()

    @cached_property
    def log(self) -> RequestLog:
        return RequestLog(self._folder.log(), GATE)

    def write_counts(self) -> None:
        with tolerating("The cache's counts cannot be logged"):
            self._counts.write(self.log)

    def catch_up(self) -> None:
        """Do now what is due, and learn what other processes have logged."""
        self._step()
        if gate := self.gate:
            with self._stepping, tolerating("The cache cannot read its log"):
                own = sum(writer.size for writer in (gate.process.writer, self._counts.writer) if writer)
                if (others := sum(self.log.sizes().values()) - own) != self._others_bytes:
                    self._others_bytes = others
                    gate.follow(rereading=True)

    def forget(self, scopes: Collection[str]) -> None:
        if self.gate:
            self.gate.flush()
        writer = self._counts.write(self.log)
        sizes = self.log.sizes()
        for scope in scopes:
            writer.add(forgetting(scope_mark(scope), time.time(), sizes))
        writer.write()
        if writer.problem:
            raise SourceError(f"The cache could not log that, so call it again: {writer.problem}")
        self._replies.remove(scopes)
        self._step(must_look=True)

    def _keep(self) -> None:
        while True:
            self._step()
            if self._stopped.wait(_SECONDS_BETWEEN_STEPS):
                return

    def _step(self, must_look: bool = False) -> None:
        with self._stepping:
            self.write_counts()
            is_due = must_look or self._is_due()
            if is_due and self.gate is None and not self._may_have_a_new_model:
                with tolerating("The cache's gate cannot be opened"), _NO_FORK:
                    self._open_if_it_has_a_record()
            if is_due and not self._stopped.is_set():
                with tolerating("The cache's folder cannot be looked after"), _NO_FORK:
                    self._look(must_look)
                self._looked_at = time.monotonic()
            if is_due or self.gate:
                with tolerating("The cache's gate cannot be opened"), _NO_FORK:
                    if self.gate:
                        self.gate.follow()
                    else:
                        self._open_if_it_has_a_record()
            self.has_tried.set()
            if self.gate:
                with tolerating("The cache cannot learn"):
                    self._after_a_step()

    @property
    def _may_have_a_new_model(self) -> bool:
        """The program's own `embed` can have changed since its last start, and kept its name."""
        return self.gate is None and self._folder.embed is not None

    def _is_due(self) -> bool:
        requests = self._counts.total["requests"] - self._requests_then
        pause = _SECONDS_BETWEEN_LOOKS if requests or not self.gate else _SECONDS_WHEN_IDLE
        has_much = self.gate and requests >= _REQUESTS_BETWEEN_LOOKS
        return bool(has_much or time.monotonic() > self._looked_at + pause)

    def _look(self, must_look: bool) -> None:
        """One process looks at a time. The daemon does it, if it runs and can call the model."""
        self._requests_then = self._counts.total["requests"]
        if not self._folder.file.exists():  # The disk may have been out of reach at the start.
            self._folder.create()
        project = self._folder.load()
        store = project.store
        is_left_to_another = store.claimed(_CLAIM) or (self._folder.is_importable and store.claimed("serve"))
        if must_look or self.gate is None or not is_left_to_another:
            with store.claim(_CLAIM):
                look_after(project, GATE, Run(None, "cache"), is_a_tick=not self._may_have_a_new_model)
        self._replies.trim(project.settings(GATE).max_memory or MAX_MEMORY)

    def _open_if_it_has_a_record(self) -> None:
        if self._stopped.is_set() or not self._folder.load().store.gate(GATE).facts().record:
            return
        log = self._folder.log()
        gate = CacheGate.open(self._folder.file, GATE, encoder=self._folder.embed, log=log)
        gate.follow()
        self.gate = gate
        self.has_tried.set()
