"""A gate's records, its promotion log and its facts. The runtime reads through this, so it imports nothing heavy."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gatecal.base.digests import Json, render, seal, unseal
from gatecal.base.paths import local_path
from gatecal.errors import DamagedError, FindingError, InputError
from gatecal.old_formats import facts as old_facts
from gatecal.record.facts import Facts
from gatecal.record.schema import SCHEMA_VERSION, Record
from gatecal.store.journal import Journal
from gatecal.store.layout import check_name, gate_key
from gatecal.store.storage import Storage

_TICK = 0.001  # in seconds, where a clock has not moved on since the last write
CANDIDATES = "candidates"  # the note that names the latest version of a table's pairs
FIRST_POOLS = "first_pools"  # the note with the pools that a queue with turnover stays with


def read_record(path: Path) -> Record:
    try:
        return parse_record(local_path(path, "A record's file").read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"The record {path} cannot be read: {error.strerror}.") from None


def parse_record(content: bytes, name: str) -> Record:
    try:
        version = int(json.loads(content)["schema_version"])
    except (ValueError, KeyError, TypeError):
        version = SCHEMA_VERSION
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{name} has format {version}, newer than this gatecal reads ({SCHEMA_VERSION}). Upgrade gatecal."
        )
    record = unseal(content)
    if record is None or "operating_point" not in record:
        raise DamagedError(
            f"{name} is damaged: it is not a record that matches its checksum. "
            "Restore it from a backup, or move it aside and run `gatecal run`."
        )
    return Record.of(record)


class Damage(NamedTuple):
    key: str
    problem: str
    name: str  # what a message calls the key

    @property
    def message(self) -> str:
        return f"{self.name} {self.problem}"


class Stored(NamedTuple):
    """It holds a gate's facts and its promotions, as far as readable. Each shows when the other has gone backward."""

    facts: Facts
    history: list[Json]
    damage: Damage | None


class GateRecords:
    """It holds all that the store keeps about one gate. Writers hold the gate's claim."""

    def __init__(self, storage: Storage, gate: str) -> None:
        self.gate = gate
        self._storage = storage
        self._folder = gate_key(gate)
        self.promotions = Journal(storage, f"{self._folder}/promotions.jsonl")
        self.facts_key = self.note_key("facts")

    def key(self, identifier: str) -> str:
        return f"{self._folder}/records/{check_name(identifier)}.json"

    def ids(self) -> list[str]:
        return [PurePosixPath(key).stem for key in self._storage.list(f"{self._folder}/records/*.json")]

    def has(self, identifier: str) -> bool:
        return self._storage.version(self.key(identifier)) is not None

    def load(self, identifier: str) -> Record:
        name = self._storage.name(self.key(identifier))
        if (content := self._storage.read(self.key(identifier))) is None:
            raise DamagedError(f"{name} is missing. Restore it from a backup, or run `gatecal run {self.gate}`.")
        record = parse_record(content, name)
        if record.id != identifier:
            raise DamagedError(f"{name} holds another record, {record.id}. Restore it from a backup.")
        return record

    def find(self, prefix: str | None = None) -> Record:
        """Return the record whose id starts so, or the current one."""
        if prefix is None:
            if record := self.current():
                return record
            remedy = f"`gatecal status {self.gate}` says why" if self.ids() else f"Run `gatecal run {self.gate}`"
            raise FindingError(f"Gate '{self.gate}' has no current record. {remedy}.")
        matches = [identifier for identifier in self.ids() if identifier.startswith(prefix)]
        if len(matches) != 1:
            raise InputError(
                f"{len(matches)} records of gate '{self.gate}' start with {prefix!r}. "
                f"`gatecal history {self.gate}` lists them."
            )
        return self.load(matches[0])

    def current(self) -> Record | None:
        history = self.history()
        return self.load(history[-1]["record"]) if history else None

    def save(self, record: Record) -> Record:
        """Store a record unless its id is there already, and return the stored one."""
        self._storage.write_once(self.key(record.id), render(record.json))
        return self.load(record.id)

    def history(self) -> list[Json]:
        """Return the promotions, oldest first. A log that is damaged, or has lost entries, is refused."""
        _, history, damage = self.read()
        if damage and damage.key == self.promotions.key:
            raise DamagedError(f"{damage.message}. Restore it from a backup, or run `gatecal run {self.gate}`.")
        return history

    def facts(self) -> Facts:
        return self.read().facts

    def read(self) -> Stored:
        found = self._stored(self._storage.read(self.facts_key))
        while found.damage:  # A promotion may have been written between the reading of the two files.
            self._storage.forget()
            found = self._stored(content := self._storage.read(self.facts_key))
            self._storage.forget()
            if self._storage.read(self.facts_key) == content:
                break
        return found

    def keep(self, facts: Facts) -> Facts:
        """Store the facts, and return them with the time of this write. The caller holds their claim."""
        kept = replace(facts, written_at=max(time.time(), facts.written_at + _TICK))
        self._storage.replace(self.facts_key, render(seal(kept.to_json())))
        if not facts.written_at:
            old_facts.retire_notes(self._storage, self._folder)
        return kept

    def _stored(self, content: bytes | None) -> Stored:
        history, is_whole = self.promotions.readable()
        last = history[-1] if history else None
        unknown = Facts(record=last["record"] if last else None, promotion=len(history))
        if content is not None:
            facts = Facts.of(document) if (document := unseal(content)) else None
        else:
            facts = old_facts.facts_in(self._storage, self._folder, history) or (None if history else unknown)
        if not is_whole:
            damage = self._damage(self.promotions.key, f"is damaged at line {len(history) + 1}")
        elif facts is None:
            damage = self._damage(self.facts_key, "is missing" if content is None else "is damaged")
        elif history[: facts.promotion][-1:] != list(filter(None, [facts.upkeep.last_promotion])):
            damage = self._damage(self.promotions.key, f"has lost the promotion of record {facts.record}")
        elif [entry["record"] for entry in history[facts.promotion :]] not in ([], [facts.upkeep.promoting]):
            damage = self._damage(self.facts_key, "is older than the last promotion")
        else:
            damage = None
        return Stored(facts or unknown, history, damage)

    def _damage(self, key: str, problem: str) -> Damage:
        return Damage(key, problem, self._storage.name(key))

    def first_use(self, record: Record) -> Record:
        """Return the earliest record on the same labelled rows. Records are never removed, so this needs no note."""
        alike = [record]
        for identifier in self.ids():
            with suppress(DamagedError):
                other = self.load(identifier)
                if (other.inputs.get("labels"), other.kind) == (record.inputs["labels"], record.kind):
                    alike.append(other)
        return min(alike, key=lambda other: other.created_at)

    def prunable(self) -> set[str]:
        """Return the records whose artifacts `prune --keep` was allowed to remove."""
        return set((self.note("released") or {}).get("records", []))

    def note(self, name: str) -> Json | None:
        """Return a small piece of working state, which has no say in whether the gate serves."""
        return unseal(self._storage.read(self.note_key(name)) or b"")

    def keep_note(self, name: str, note: Json) -> None:
        self._storage.replace(self.note_key(name), render(seal(note)))

    def note_key(self, name: str) -> str:
        return f"{self._folder}/{name}.json"
