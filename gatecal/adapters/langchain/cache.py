"""`GateCache`: LangChain's cache, in a folder that looks after itself or in a user's own vector store."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.caches import BaseCache
from langchain_core.outputs import Generation
from langchain_core.vectorstores import VectorStore

from gatecal.adapters.langchain.entries import Entry, generations_of
from gatecal.adapters.langchain.store_cache import StoreCache
from gatecal.adapters.langchain.tenants import Tenant, Tenants, marks_of
from gatecal.base.faults import tolerating
from gatecal.errors import InputError, needs_full_install
from gatecal.serving.gate import Gate

if TYPE_CHECKING:
    from gatecal.caching.langchain import FolderCache

_MOST_WAITING = 1000


class GateCache(BaseCache):  # type: ignore[misc]
    """This is a semantic cache: `GateCache("folder", same=judge)`, or `GateCache(gate, store)` with a gate of your own.

    Only the text of a chat's last message is compared, if a user wrote it. All else must be the same: the earlier
    messages, the LLM's settings and the call's `metadata` and `configurable`. `tenant` says which of those two count.
    `question` picks the part of a text that is compared, and the rest of it must be the same too.

    A folder takes the arguments of `gatecal.cached`. A gate that its fallback labels needs `same_answer`.
    """

    def __init__(
        self,
        gate: Gate | str | Path,
        store: VectorStore | None = None,
        candidates: int = 20,
        question: Callable[[str], str] | None = None,
        same_answer: Callable[[str, str], bool | None] | None = None,
        *,
        tenant: Tenant = None,
        same: Callable[[str, str], Any] | None = None,
        ttl: str | float | timedelta | None = None,
        **settings: Any,
    ) -> None:
        self._tenants = Tenants(tenant)
        self._question = question
        self._waiting: dict[str, list[Any]] = {}  # what the lookups of an entry have left for its reply, oldest first
        self._lock = threading.Lock()
        self._cache: StoreCache | FolderCache
        if isinstance(gate, str | Path) and store is None:
            with needs_full_install("GateCache with a folder"):
                from gatecal.caching import langchain

            self._cache = langchain.FolderCache(gate, same or same_answer, ttl, **settings)
        elif isinstance(gate, str | Path) or store is None:
            raise InputError("GateCache takes either a folder, or a gate and a vector store.")
        elif settings or ttl is not None:
            raise InputError(f'{next(iter(settings), "ttl")}= needs a cache in a folder: GateCache("name").')
        else:
            self._cache = StoreCache(gate, store, candidates, same or same_answer)

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        if not (entry := self._entry(prompt, llm_string)):
            return None
        left: list[Any] = []
        if (body := self._cache.lookup(entry, left)) is not None:
            return generations_of(body)
        self._wait(entry, left)
        return None

    async def alookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        if not isinstance(self._cache, StoreCache):
            self._cache.judge_on_this_loop()
        found: list[Generation] | None = await super().alookup(prompt, llm_string)
        return found

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        if entry := self._entry(prompt, llm_string):
            with self._lock:
                waiting = self._waiting.pop(entry.id, [])
            self._cache.keep(entry, waiting, return_val)
            self._wait(entry, waiting)

    def clear(self, **_: Any) -> None:
        """Remove what any process has cached."""
        self._cache.clear()

    def stats(self) -> Any:
        """Return the calls that it has answered and judged, with its error and the bound on that."""
        return self._in_a_folder("stats").stats()

    def flush(self) -> None:
        """Wait until all calls so far are learned."""
        self._in_a_folder("flush").flush()

    def forget(self, **metadata: object) -> None:
        """Remove for good what was learned from calls with this metadata; with none, from all calls."""
        self._tenants.check_forgettable(metadata)
        self._in_a_folder("forget").forget(marks_of(metadata.items()))

    def _entry(self, prompt: str, llm_string: str) -> Entry | None:
        marks = None
        with tolerating("GateCache cannot tell a call's tenant, and passes it by (see tenant=)"):
            marks = self._tenants.marks(prompt)
        return None if marks is None else Entry.of(prompt, llm_string, marks, self._question)

    def _wait(self, entry: Entry, left: list[Any]) -> None:
        with self._lock:
            if left:
                self._waiting[entry.id] = [*self._waiting.get(entry.id, ()), *left][-_MOST_WAITING:]
            if len(self._waiting) > _MOST_WAITING:  # The oldest one's LLM call has failed.
                del self._waiting[next(iter(self._waiting))]

    def _in_a_folder(self, method: str) -> "FolderCache":
        if isinstance(self._cache, StoreCache):
            raise InputError(f'{method}() needs a cache in a folder: GateCache("name").')
        return self._cache
