"""Rows that come with their labels, from files or a database."""

from gatecal.populations.base import Population
from gatecal.stages.snapshots import LiveTable


class LabelledFile(Population):
    def rows(self) -> LiveTable:
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        return str(self.rows().summary["key"])

    @property
    def takes_its_mix_from_traffic(self) -> bool:
        config = self.config
        return bool(config.traffic and config.target.error and not (config.prevalence or config.certify_on))
