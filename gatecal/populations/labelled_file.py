"""Rows that come with their labels, from files or a database."""

from gatecal.populations.base import Population
from gatecal.stages.snapshots import LiveTable


class LabelledFile(Population):
    def rows(self) -> LiveTable:
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        return str(self.rows().summary["key"])

    @property
    def has_traffic_to_show_its_mix(self) -> bool:
        config = self.config
        return bool(config.traffic and config.target.error and not config.certify_on)
