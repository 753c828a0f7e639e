"""Rows that come with their labels, from files or a database."""

from contextlib import suppress

from gatecal.errors import DamagedError
from gatecal.labels.populations.base import Population
from gatecal.record.schema import Record
from gatecal.stages.snapshots import LiveTable


class LabelledFile(Population):
    def rows(self) -> LiveTable:
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        return str(self.rows().summary["key"])

    def labels_changed_since(self, record: Record) -> str | None:
        earlier = self.store.manifest("snapshots", record.inputs["labels"]) if "labels" in record.inputs else None
        if not earlier or record.sampling != self.config.sampling:
            return None
        with suppress(DamagedError):  # that is a finding of its own
            before = earlier["meta"]["rows"]
            gone = self.rows().rows_lost_since(record.inputs["labels"])
            if (new := self.rows().summary["rows"] - before + gone) or gone:
                return f"the labelled rows changed: {new:,} new or edited, and {gone:,} of {before:,} edited or removed"
        return None
