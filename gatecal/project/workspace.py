"""A project joined to its store for one run, tick or command. Each input is looked at once, and then stays put."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gatecal.base.digests import digest
from gatecal.encoders.model import EmbeddingModel, declare, resolve
from gatecal.errors import GatecalError
from gatecal.project.file import ProjectFile
from gatecal.project.settings import Model, SecondStage
from gatecal.sources.spec import TableSpec
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Store
from gatecal.store.records import GateRecords

if TYPE_CHECKING:
    from gatecal.stages.engine import Engine

T = TypeVar("T")

_TRAFFIC_SAMPLE = 10_000
_TICKS_BETWEEN_PROBES = 20  # probing an endpoint costs money


class Workspace:
    def __init__(self, project: ProjectFile, reuse_recent_answers: bool = False, quiet_for: float = 0) -> None:
        """`reuse_recent_answers` spares hubs and endpoints; `quiet_for` waits for files that are being written."""
        self.project, self.store = project, Store(project.store_path)
        self._sparing, self._quiet_for = reuse_recent_answers, quiet_for
        self._cleanup, self._seen = ExitStack(), dict[str, Any]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def engine(self) -> "Engine":
        from gatecal.stages.engine import Engine

        return Engine(self.store, self._cleanup, self.project.options.dask)

    def records(self, gate: str) -> GateRecords:
        """The records of a gate that is in the project file, or once was."""
        if gate not in self.store.gate_names():
            self.project.gate(gate)
        return self.store.gate(gate)

    @property
    def embedded(self) -> int:
        """How many texts have been sent to a model. Asking does not start the engine."""
        return self.engine.embedded if "engine" in vars(self) else 0

    def space(self, model: Model | SecondStage) -> EmbeddingModel:
        space = declare(model, self.project.folder)
        ticks = _TICKS_BETWEEN_PROBES if space.model.backend == "openai" else 0.5
        max_age = ticks * self.project.options.sensor_interval if self._sparing else 0
        return self._once(model.model_dump(), lambda: resolve(space, self.store, max_age))

    def gate_model(self, gate: str) -> EmbeddingModel | None:
        name = self.project.gate_model(gate)
        return self.space(self.project.models[name]) if name else None

    def pool_model(self, pool: str) -> EmbeddingModel:
        return self.space(self.project.models[self.project.pool_model(pool)])

    def second_model(self, gate: str) -> EmbeddingModel | None:
        second = self.project.gates[gate].second_stage
        return self.space(second) if second and second.model else None

    def intake(self, spec: TableSpec) -> LiveTable:
        return self._once(
            [spec.source.data, spec.reading()], lambda: LiveTable(self.store, spec, self._cleanup, self._quiet_for)
        )

    def labels(self, gate: str) -> LiveTable:
        return self.intake(self.project.labels_table(gate))

    def pool(self, name: str) -> LiveTable:
        return self.intake(self.project.pool_table(name))

    def gate_pool(self, gate: str) -> LiveTable | None:
        name = self.project.gates[gate].pool
        return self.pool(name) if name else None

    def traffic(self, gate: str) -> LiveTable | None:
        source = self.project.gates[gate].traffic
        return self.intake(replace(self.project.extra_table(gate, source), sample=_TRAFFIC_SAMPLE)) if source else None

    def recipe(self, gate: str) -> GateInputs:
        """The gate as it is today. New files are validated and snapshotted."""
        labels, pool = self.labels(gate).snapshot().rows, self.gate_pool(gate)
        spaces = self.gate_model(gate), self.second_model(gate)
        return GateInputs(self.project.settings(gate), labels, pool.snapshot().rows if pool else None, *spaces)

    def preflight(self, gate: str, with_suite: bool = True) -> None:
        """Raise for any bad input of the gate, before anything is embedded or stored."""
        dimensions = [intake.validate(with_suite) for intake in (self.labels(gate), self.gate_pool(gate)) if intake]
        space, second, settings = self.gate_model(gate), self.second_model(gate), self.project.settings(gate)
        described = [self.engine.describe(model) for model in (space, second) if model]
        if settings.kind == "pool" and settings.metric:
            from gatecal.search import approximate
            from gatecal.stages.index import check_dimensions

            check_dimensions(*dimensions)
            approximate.create(
                settings.index, settings.search, dimensions[0] or described[0]["dimensions"], settings.metric
            )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Mark the store as in use, so that `prune` leaves alone what is being built."""
        with self.store.lock("prune"):
            lock = self.store.lock(f"work-{uuid.uuid4().hex}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
            Path(lock.lock_file).unlink(missing_ok=True)

    def _once(self, question: object, answer: Callable[[], T]) -> T:
        key = digest(question)
        if key not in self._seen:
            try:
                self._seen[key] = answer()
            except GatecalError as error:
                self._seen[key] = error
        if isinstance(self._seen[key], GatecalError):
            raise self._seen[key]
        found: T = self._seen[key]
        return found
