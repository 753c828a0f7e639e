"""A pool's snapshot, which stores only the rows that no earlier version has."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gatecal.base.digests import Json
from gatecal.stages.snapshots import LiveTable, Snapshot

if TYPE_CHECKING:  # an unchanged pool is known without loading pandas
    from gatecal.base.arrays import Ints
    from gatecal.sources.read import Table
    from gatecal.stages.pool_reading import PoolReading
    from gatecal.stages.vector_check import Sample


class LivePool(LiveTable):
    _reading: "PoolReading | None" = None

    def samples(self) -> Iterator["Sample"]:
        """Return texts with their given vectors, from old rows and from new ones."""
        from gatecal.stages.segments import Items
        from gatecal.stages.vector_check import samples_of

        if found := self.store.find("snapshots", self.summary["key"]):
            yield from samples_of(Items.of(found))
        else:
            reading = self._read_pool()
            yield from samples_of(reading.segments.covering(reading.hashes, reading.roles))
            yield reading.unstored_sample()

    def snapshot(self) -> Snapshot:
        is_stored = self.is_stored
        found = super().snapshot()
        if not is_stored:
            self._read_pool().remember()
        return found

    def _read(self, keeping: bool = False) -> None:
        from gatecal.stages.pool_reading import PoolReading

        if self._reading is None or (keeping and not self._reading.keeps):
            reading = PoolReading(self.store, self.spec, self._cleanup, keeping)
            with self._blamed():
                self._at_one_moment(reading.read)
            self._reading = reading
            self._table = None
            if not keeping:
                reading.remember()

    def _read_pool(self) -> "PoolReading":
        self._read()
        assert self._reading
        return self._reading

    def _hashes(self) -> "Ints":
        return self._read_pool().hashes

    def _summarise(self) -> Json:
        reading = self._read_pool()
        return {"key": reading.key, "rows": len(reading.hashes), "roles": reading.roles}

    def _checked_rows(self) -> "Table":
        reading = self._read_pool()
        self._table = self._table or reading.for_rules()
        return self._table

    def _save(self, folder: Path) -> Json:
        return self._read_pool().segments.version(self._read_pool().hashes, folder)

    def _save_places(self, folder: Path) -> None:
        """Nothing traces an item back to its row."""
