"""A gate's records and its promotion log. The runtime reads through this, so it imports nothing heavy."""

import json
from contextlib import suppress
from pathlib import Path

from gatecal.base.digests import Json, render, seal, unseal
from gatecal.errors import DamagedError, FindingError, InputError
from gatecal.record.news import of_promotions
from gatecal.record.schema import SCHEMA_VERSION, Record
from gatecal.store import files
from gatecal.store.layout import check_name, gate_folder


def read_record(path: Path) -> Record:
    try:
        return parse_record(path.read_bytes(), str(path))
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
    """All that the store keeps about one gate. Writers hold the gate's lock."""

    def __init__(self, root: Path, gate: str) -> None:
        self.gate = gate
        self.folder = gate_folder(root, gate)
        self.log = self.folder / "promotions.jsonl"

    def path(self, identifier: str) -> Path:
        return self.folder / "records" / f"{check_name(identifier)}.json"

    def ids(self) -> list[str]:
        return sorted(path.stem for path in (self.folder / "records").glob("*.json"))

    def load(self, identifier: str) -> Record:
        path = self.path(identifier)
        if not path.exists():
            raise DamagedError(f"{path} is missing. Restore it from a backup, or run `gatecal run {self.gate}`.")
        record = read_record(path)
        if record.id != identifier:
            raise DamagedError(f"{path} holds another record, {record.id}. Restore it from a backup.")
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
        if not self.path(record.id).exists():
            files.write(self.path(record.id), render(record.json))
        return self.load(record.id)

    def history(self) -> list[Json]:
        """Promotions, oldest first. Each names the checksum of the one before."""
        entries: list[Json] = []
        for number, line in enumerate(self.log.read_bytes().splitlines() if self.log.exists() else [], 1):
            entry = unseal(line)
            if entry is None or entry["previous"] != (entries[-1]["checksum"] if entries else None):
                raise DamagedError(f"{self.log} is damaged at line {number}. Restore it from a backup.")
            entries.append(entry)
        return entries

    def append(self, promotion: Json) -> None:
        history = self.history()
        entry = seal({**promotion, "at": files.now(), "previous": history[-1]["checksum"] if history else None})
        # Replacing the file whole leaves no torn last line after a crash or on a full disk.
        files.write(self.log, render_log([*history, entry]))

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

    def news(self, history: list[Json]) -> Json:
        """What services are told of the record that is current after these promotions."""
        note = self.note("stale") or {}
        found = note if note.get("record") == history[-1]["record"] else {}
        return {
            "stale": found.get("reasons", {}),
            "withdrawn": found.get("withdrawn", []),
            "looked_at": note.get("looked_at"),
            "overdue_at": note.get("overdue_at"),
            **of_promotions(history),
        }

    def note(self, name: str) -> Json | None:
        """A small piece of working state, such as how the last run ended."""
        path = self.folder / f"{name}.json"
        return unseal(path.read_bytes()) if path.exists() else None

    def keep_note(self, name: str, note: Json) -> None:
        files.write(self.folder / f"{name}.json", render(seal(note)))


def render_log(entries: list[Json]) -> bytes:
    return b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)
