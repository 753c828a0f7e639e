"""A project's tables as they stood when first looked at."""

from contextlib import ExitStack
from dataclasses import replace
from typing import cast

from gatecal.base.once import Once
from gatecal.project.file import ProjectFile
from gatecal.record.settings import STORE
from gatecal.sources.spec import TableSpec
from gatecal.sources.stores.database import StoreIndex, open_index
from gatecal.stages.pool_snapshots import LivePool
from gatecal.stages.snapshots import LiveTable, Patience
from gatecal.store.artifacts import Store

_TRAFFIC_SAMPLE = 10_000


class Tables:
    def __init__(self, project: ProjectFile, store: Store, cleanup: ExitStack, patience: Patience) -> None:
        self._project = project
        self._store = store
        self._cleanup = cleanup
        self._patience = patience
        self._once = Once()

    def table(self, spec: TableSpec, kind: type[LiveTable] = LiveTable) -> LiveTable:
        question = [spec.identity(), bool(spec.log)]
        return self._once(question, lambda: kind(self._store, spec, self._cleanup, self._patience))

    def forget(self) -> None:
        """Look at the tables anew, after this process or an asset of this run has written to one."""
        self._once.forget(LiveTable)

    def pool(self, name: str) -> LivePool:
        return cast(LivePool, self.table(self._project.pool_table(name), LivePool))

    def pool_of(self, gate: str) -> LivePool | None:
        name = self._project.gates[gate].pool_name
        return self.pool(name) if name else None

    def traffic(self, gate: str) -> LiveTable | None:
        """Return a sample of the gate's log."""
        if not (source := self._project.gates[gate].traffic):
            return None
        return self.table(replace(self._project.extra_table(gate, source), sample=_TRAFFIC_SAMPLE).as_log())

    def store_index(self, gate: str) -> StoreIndex | None:
        settings = self._project.settings(gate)
        pool = self._project.gates[gate].pool_name
        if not pool or settings.index != STORE:
            return None
        spec = self._project.pool_table(pool)
        question = ["store index", pool, settings.metric]
        return self._once(question, lambda: open_index(spec, str(settings.metric), settings.search))
