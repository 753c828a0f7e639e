"""A project joined to its store for one run, tick or command. Each input is looked at once, and then stays put."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gatecal.base.digests import Json, digest, render
from gatecal.encoders.base import EmbeddingModel
from gatecal.errors import GatecalError
from gatecal.project.file import ProjectFile
from gatecal.record.schema import Record
from gatecal.scoring.kinds import KINDS
from gatecal.sources.spec import TableSpec
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.store.artifacts import Artifact, Store
from gatecal.store.queues import JUDGEMENTS_FILE
from gatecal.store.records import GateRecords

if TYPE_CHECKING:
    from gatecal.stages.engine import Engine

T = TypeVar("T")

_TRAFFIC_SAMPLE = 10_000


class Workspace:
    def __init__(self, project: ProjectFile, reuse_recent_answers: bool = False, quiet_for: float = 0) -> None:
        """`reuse_recent_answers` spares hubs and endpoints; `quiet_for` waits for files that are being written."""
        self.project, self.store = project, Store(project.store_path)
        self._reuses_answers, self._quiet_for = reuse_recent_answers, quiet_for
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

    def identified(self, model: EmbeddingModel) -> EmbeddingModel:
        """The model at today's revision."""
        max_age = model.settings.ticks_between_looks * self.project.options.sensor_interval * self._reuses_answers
        return self._once([model.settings.model_dump(), model.output], lambda: model.today(self.store, max_age))

    def gate_model(self, gate: str, role: str = "model") -> EmbeddingModel | None:
        model = self.project.located_models(gate).get(role)
        return self.identified(model) if model else None

    def table(self, spec: TableSpec) -> LiveTable:
        question = [spec.source.data.model_dump(), spec.reading(), bool(spec.log)]
        return self._once(question, lambda: LiveTable(self.store, spec, self._cleanup, self._quiet_for))

    def labels(self, gate: str) -> LiveTable:
        if self.project.gates[gate].has_queue and not self.project.labelling(gate).parts():
            from gatecal.project.intake import take_in

            take_in(self, gate)
        return self.table(self.project.labels_table(gate))

    def forget_tables(self) -> None:
        """After this process has itself added rows to one."""
        self._seen = {key: value for key, value in self._seen.items() if not isinstance(value, LiveTable)}

    def labels_key(self, gate: str) -> str:
        """A digest of the gate's labels. A queue's log is not read for it."""
        has_queue = self.project.gates[gate].has_queue
        return self.project.labelling(gate).key() if has_queue else str(self.labels(gate).summary["key"])

    def judgements(self, gate: str) -> Artifact:
        """A queue's labels as they stand."""
        labelling = self.project.labelling(gate)
        entries, found = self._once(["judgements", gate], lambda: (labelling.labels.entries(), labelling.judgements()))

        def save(folder: Path) -> Json:
            (folder / JUDGEMENTS_FILE).write_bytes(render(found))
            people, last = sorted({entry["by"] for entry in entries}), entries[-1] if entries else {}
            return {
                "gate": gate,
                "rows": len(found),
                "by": people,
                "until": last.get("at"),
                "last_entry": last.get("checksum"),
            }

        return self.store.put("judgements", labelling.key(found), save)

    def pool(self, name: str) -> LiveTable:
        return self.table(self.project.pool_table(name))

    def gate_pool(self, gate: str) -> LiveTable | None:
        name = self.project.gates[gate].pool_name
        return self.pool(name) if name else None

    def traffic(self, gate: str) -> LiveTable | None:
        source = self.project.gates[gate].traffic
        return (
            self.table(replace(self.project.extra_table(gate, source), sample=_TRAFFIC_SAMPLE).as_log())
            if source
            else None
        )

    def inputs(self, gate: str) -> GateInputs:
        """The gate as it is today. Files are validated and snapshotted when a stage first needs them."""
        models, pool = self.project.located_models(gate), self.project.gates[gate].pool_name
        given: dict[str, Callable[[], Any]] = {
            "engine": lambda: self.engine,
            "labels": lambda: self.labels(gate).snapshot().rows,
            **({"judgements": lambda: self.judgements(gate)} if self.project.gates[gate].has_queue else {}),
            **({"pool": lambda: self.pool(pool).snapshot().rows} if pool else {}),
            **{role: partial(self.identified, model) for role, model in models.items()},
        }
        return GateInputs(
            self.project.settings(gate), given, "model" in models and models["model"].settings.shows_tokens
        )

    def as_calibrated(self, gate: str, record: Record) -> GateInputs:
        """A record's own rows, pool and settings, with its models as they are reached today."""
        models = {role: self.gate_model(gate, role) for role in ("model", "second_model") if role in record.inputs}
        return GateInputs.of_record(self.engine, record).using(None, **models)

    def preflight(self, gate: str, with_suite: bool = True) -> None:
        """Raise for any bad input of the gate, before anything is embedded or stored."""
        dimensions = [table.validate(with_suite) for table in (self.labels(gate), self.gate_pool(gate)) if table]
        models, settings = map(self.identified, self.project.located_models(gate).values()), self.project.settings(gate)
        described = list(map(self.engine.describe, models))
        if KINDS[settings.kind].searches_pool:
            from gatecal.search.base import check_dimensions
            from gatecal.search.searchers import searcher_for

            check_dimensions(*dimensions)
            searcher_for(settings.index).check(settings, dimensions[0] or described[0]["dimensions"])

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
