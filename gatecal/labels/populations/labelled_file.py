"""Rows that come with their labels, from files or a database."""

from gatecal.labels.populations.base import Population
from gatecal.stages.snapshots import LiveTable


class LabelledFile(Population):
    def rows(self) -> LiveTable:
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        return str(self.rows().summary["key"])
