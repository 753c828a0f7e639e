"""The cache behind `GateCache("folder")`."""

import asyncio
import operator
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from langchain_core.outputs import Generation

from gatecal.adapters.langchain.entries import (
    NO_TEXT,
    Entry,
    as_text,
    body_of,
    calls_a_tool,
    generations_of,
    is_cut_off,
)
from gatecal.base.faults import tolerating
from gatecal.caching.cache import Found, Stats, caches
from gatecal.caching.folder import CacheFolder, seconds_of
from gatecal.caching.judging import Verdicts
from gatecal.caching.pairwise import PairwiseJudge, Same
from gatecal.caching.requests import Reply, Request
from gatecal.errors import InputError


class FolderCache:
    """Without `same`, only equal replies say the same. They are still free text, so the number guard never lapses."""

    def __init__(
        self, path: str | Path, same: Same | None, ttl: str | float | timedelta | None, **settings: Any
    ) -> None:
        if not (same is None or callable(same)):
            raise InputError("same= is a function that says whether two replies say the same.")
        self._has_named_answers = same in (operator.eq, str.__eq__)
        self._judge = PairwiseJudge(same, _text_of) if same and not self._has_named_answers else None
        folder = CacheFolder(path, **settings)
        self._caches = caches(folder, seconds_of(ttl), None if self._has_named_answers else self._judge or _by_equality)
        with tolerating("The cache's folder cannot be used"):
            folder.create()

    def lookup(self, entry: Entry, waiting: list[Found]) -> str | None:
        if entry.text == NO_TEXT:
            return None
        found = self._caches.get().lookup(self._request(entry))
        waiting.append(found)
        return found.shown.body if found.kind == "hit" and found.shown else None

    def keep(self, entry: Entry, waiting: list[Found], generations: Sequence[Generation]) -> None:
        if entry.text != NO_TEXT:
            found = waiting.pop() if waiting else Found("miss")
            with tolerating("The cache cannot store a reply"):
                self._caches.get().keep(self._request(entry), found, _reply(generations))

    def judge_on_this_loop(self) -> None:
        if self._judge:
            self._judge.loop = asyncio.get_running_loop()

    def stats(self) -> Stats:
        return self._caches.get().stats()

    def flush(self) -> None:
        if self._judge:
            self._judge.loop = None
        self._caches.get().flush()

    def forget(self, marks: Iterable[str]) -> None:
        self._caches.get().forget(dict.fromkeys(marks))

    def clear(self) -> None:
        self.forget(())

    def _request(self, entry: Entry) -> Request:
        return Request(entry.text, {"context": entry.context} | dict.fromkeys(entry.marks), self._has_named_answers)


def _reply(generations: Sequence[Generation]) -> Reply | None:
    if is_cut_off(generations) or calls_a_tool(generations) or not (text := as_text(generations)).strip():
        return None
    usage = getattr(getattr(generations[0], "message", None), "usage_metadata", None) or {}
    return Reply(body_of(generations), text, usage.get("total_tokens", 0))


def _text_of(body: str) -> str:
    return as_text(generations_of(body))


def _by_equality(text: str, new: str, earlier: Sequence[str], wants_all: bool) -> Verdicts:
    return Verdicts([_text_of(body) == _text_of(new) for body in earlier], calls=0)
