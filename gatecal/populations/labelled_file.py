"""Rows that come with their labels, from files or a database."""

from contextlib import suppress

from gatecal.errors import GatecalError
from gatecal.populations.base import Population
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact


class LabelledFile(Population):
    def rows(self) -> LiveTable:
        return self.tables.table(self.project.labels_table(self.gate))

    def labels_key(self) -> str:
        return str(self.rows().summary["key"])

    def traffic_for_the_mix(self) -> Artifact | None:
        if not self.config.target.error or self.config.prevalence or self.config.certify_on:
            return None
        with suppress(GatecalError):  # the traffic check reports it; it is no reason not to calibrate
            table = self.tables.traffic(self.gate)
            return table.snapshot().rows if table else None
        return None
