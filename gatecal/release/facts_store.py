"""Changing a gate's stored facts. One process at a time does so."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gatecal.record.facts import Facts
from gatecal.store.artifacts import Store


@contextmanager
def changing_facts(store: Store, gate: str) -> Iterator[None]:
    with store.claim(f"facts-{gate}"):
        yield


def keep(store: Store, gate: str, facts: Facts, before: Facts) -> Facts:
    """Store the facts if they differ from those before. The caller is `changing_facts`."""
    if facts == before and before.written_at:
        return before
    if not before.written_at:
        store.upgrade()
    return store.gate(gate).keep(facts)


def note_upkeep(store: Store, gate: str, **changes: Any) -> bool:
    """Change fields of the facts' upkeep, and return whether any was different. Damaged facts are left for a run."""
    records = store.gate(gate)
    if (upkeep := records.facts().upkeep) == replace(upkeep, **changes):
        return False
    with changing_facts(store, gate):
        before, _, damage = records.read()
        after = replace(before, upkeep=replace(before.upkeep, **changes))
        if not damage:
            keep(store, gate, after, before)
    return after != before
