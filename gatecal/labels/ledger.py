"""A gate's ledger: one journal of every row that was drawn and every label that was given."""

from collections.abc import Sequence
from contextlib import suppress

from gatecal.base.digests import Json, render, seal, unseal
from gatecal.errors import DamagedError
from gatecal.labels.entries import Entry, Labels
from gatecal.old_formats import labels as old_labels
from gatecal.store.journal import Journal
from gatecal.store.layout import gate_key
from gatecal.store.records import GateRecords
from gatecal.store.storage import Storage


class Ledger:
    """It is only appended to. A note apart from its folder says where it ends, so that no label is lost unnoticed."""

    def __init__(self, storage: Storage, gate: str) -> None:
        self.folder = f"{gate_key(gate)}/labelling"
        self.journal = Journal(storage, f"{self.folder}/labels.jsonl")
        self._end_key = f"{gate_key(gate)}/ledger.json"
        self._storage = storage
        self._gate = gate
        self._last_read: tuple[list[object], list[Entry]] = ([], [])

    @property
    def version(self) -> list[object]:
        """This cheap value changes whenever the ledger does. It is empty until the first row is drawn."""
        end = self._storage.read(self._end_key)
        found = [end.hex() if end else end is not None, self.journal.version]
        return list(filter(None, [*found, old_labels.offers_of(self.journal).version]))

    def read(self, until: int | None = None) -> Labels:
        """Return the labels as they stand, or as they stood at the position `until`.

        Raises DamagedError if an entry has been altered or lost.
        """
        return Labels(self._entries()[:until])

    def append(self, entries: Sequence[Entry]) -> None:
        """Store entries for good. The caller holds the claim of the gate's labelling."""
        if entries:
            self._entries()  # Nothing may be written over the traces of a loss.
            self._storage.make_private(self.folder)
            self.journal.append(list(map(_as_stored, entries)))
            self._note_the_end()

    def guard(self) -> None:
        """Note the end of a ledger that has no such note yet."""
        if self._storage.read(self._end_key) is None and self.version:
            self._note_the_end()

    def _entries(self) -> list[Entry]:
        with suppress(DamagedError):
            return self._checked_entries()
        self._storage.forget()  # The end may be newer than a journal that is remembered.
        return self._checked_entries()

    def _checked_entries(self) -> list[Entry]:
        version, entries = self._last_read
        if (today := self.version) != version:
            end = self._storage.read(self._end_key)  # It is read first, as it is written last.
            lines = old_labels.ledger_lines(self.journal, GateRecords(self._storage, self._gate).history)
            entries = [Entry(**{name: line[name] for name in line if name != "previous"}) for line in lines]
            if end is not None:
                self._check_the_end(unseal(end), entries)
            self._last_read = (today, entries)
        return entries

    def _check_the_end(self, end: Json | None, entries: list[Entry]) -> None:
        """Entries beyond the end are those of a process that was killed before it could note them."""
        note = self._storage.name(self._end_key)
        if end is None:
            raise DamagedError(f"{note} is damaged. Restore it from a backup, or delete it if no label has been lost.")
        if [entry.checksum for entry in entries[end["position"] - 1 : end["position"]]] != [end["last_entry"]]:
            raise DamagedError(
                f"{self.journal.name} has lost labels: it had {end['position']:,} entries, and has been cut short, "
                f"replaced or deleted. Restore its folder from a backup. To go on without them, delete {note}."
            )

    def _note_the_end(self) -> None:
        if entries := self._entries():
            end = {"position": len(entries), "last_entry": entries[-1].checksum}
            self._storage.replace(self._end_key, render(seal(end)))


def _as_stored(entry: Entry) -> Json:
    defaults = Entry._field_defaults
    return {name: value for name, value in entry._asdict().items() if name not in defaults or value != defaults[name]}
