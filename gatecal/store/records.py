"""A gate's records and its promotion log. The runtime reads through this, so it imports nothing heavy."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gatecal.base.digests import Json, render, seal, unseal
from gatecal.base.paths import local_path
from gatecal.errors import DamagedError, FindingError, InputError
from gatecal.record.news import of_promotions
from gatecal.record.schema import SCHEMA_VERSION, Record
from gatecal.store.journal import Journal
from gatecal.store.layout import check_name, gate_key
from gatecal.store.storage import Storage

CANDIDATES = "candidates"  # the note that names the latest version of a table's pairs
FAILED_ASSETS = "failed_assets"  # the note that an asset has failed in a run that was not the gate's own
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


class GateRecords:
    """All that the store keeps about one gate. Writers hold the gate's claim."""

    def __init__(self, storage: Storage, gate: str) -> None:
        self.gate = gate
        self._storage = storage
        self._folder = gate_key(gate)
        self.promotions = Journal(storage, f"{self._folder}/promotions.jsonl")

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
        """The record whose id starts so, or the current one."""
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
        """Promotions, oldest first."""
        return self.promotions.entries()

    def first_use(self, record: Record) -> Record:
        """The earliest record on the same labelled rows. Records are never removed, so this needs no other memory."""
        alike = [record]
        for identifier in self.ids():
            with suppress(DamagedError):
                other = self.load(identifier)
                if (other.inputs["labels"], other.kind) == (record.inputs["labels"], record.kind):
                    alike.append(other)
        return min(alike, key=lambda other: other.created_at)

    def released(self) -> set[str]:
        """The records whose artifacts `prune --keep` was allowed to remove."""
        return set((self.note("released") or {}).get("records", []))

    def has_failed_assets(self) -> bool:
        return bool((self.note(FAILED_ASSETS) or {}).get("any"))

    def news(self, history: list[Json]) -> Json:
        """What services are told of the record that is current after these promotions."""
        note = self.note("stale") or {}
        found = note if note.get("record") == history[-1]["record"] else {}
        return {
            "stale": found.get("reasons", {}),
            "withdrawn": found.get("withdrawn", []),
            "holds": found.get("holds", []),
            "pool": found.get("pool"),
            "check_share": note.get("check_share"),
            "looked_at": note.get("looked_at"),
            "overdue_at": note.get("overdue_at"),
            **of_promotions(history),
        }

    def note(self, name: str) -> Json | None:
        """A small piece of working state, such as how the last run ended."""
        return unseal(self._storage.read(self.note_key(name)) or b"")

    def keep_note(self, name: str, note: Json) -> None:
        self._storage.replace(self.note_key(name), render(seal(note)))

    def note_key(self, name: str) -> str:
        return f"{self._folder}/{name}.json"
