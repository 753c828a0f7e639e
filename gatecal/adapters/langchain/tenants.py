"""Whose call it is. A reply is served only to calls that have the same marks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gatecal.adapters.langchain.calls import Named, named_for, watch_calls
from gatecal.base.digests import digest
from gatecal.base.identities import identity_of
from gatecal.errors import InputError

Tenant = str | Sequence[str] | Mapping[str, object] | Callable[[dict[str, Any]], object] | None

# LangChain, LangGraph and LangSmith add these. They say nothing of the caller, and many differ for each run.
_ADDED = re.compile(
    r"(ls_|__pregel_|LANGSMITH_|LANGCHAIN_).*|lc_versions|checkpoint_(id|ns|map)|run_(id|attempt)|revision_id"
    r"|langgraph_(step|node|triggers|path|checkpoint_ns|request_id|auth_user)|message_history"
)


class Tenants:
    def __init__(self, tenant: Tenant) -> None:
        self._function = tenant if callable(tenant) else None
        self._keys = [tenant] if isinstance(tenant, str) else tenant if isinstance(tenant, list | tuple) else []
        fixed = tenant if isinstance(tenant, Mapping) else {}
        if not (tenant is None or self._function or self._keys or fixed) or not all(map(_is_given, fixed.values())):
            raise InputError(
                "tenant= is a key of the metadata, a list of keys, a function of the metadata, or fixed values such as "
                f'{{"tenant": "acme"}}; not {tenant!r}.'
            )
        self._fixed = marks_of(fixed.items())
        watch_calls()

    def marks(self, prompt: str) -> list[str]:
        """Return the marks of the call under way. Raise if they cannot be told."""
        named: Named = []
        for first, *others in named_for(prompt):
            if any(marks_of(self._chosen(other)) != marks_of(self._chosen(first)) for other in others):
                raise InputError("one batch has it for several tenants.")
            named += first
        chosen = self._chosen(named)
        given = {name for name, value in chosen if _is_given(value)}
        if missing := [key for key in (["tenant"] if self._function else self._keys) if key not in given]:
            raise InputError(f"it has no '{missing[0]}'. Name one in its metadata or in configurable.")
        return sorted({*self._fixed, *marks_of(chosen)})

    def check_forgettable(self, names: Iterable[str]) -> None:
        known = ["tenant"] if self._function else self._keys
        if known and (unknown := [name for name in names if name not in known]):
            raise InputError(f"forget takes {', '.join(known)}, and not '{unknown[0]}'.")

    def _chosen(self, named: Named) -> Named:
        if self._function:
            return [("tenant", self._function(dict(named)))]
        if self._keys:
            return [(name, value) for name, value in named if name in self._keys]
        return [(name, value) for name, value in named if not _ADDED.fullmatch(str(name))]


def marks_of(named: Iterable[tuple[str, object]]) -> set[str]:
    return {digest(name, identity_of(name, value)) for name, value in named}


def _is_given(value: object) -> bool:
    return value is not None and value != ""
