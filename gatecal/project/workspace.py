"""A project joined to its store for one run, tick or command. Each input is looked at once, and then stays put."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from gatecal.base.digests import Json, digest, render
from gatecal.encoders.base import DOCUMENT, EmbeddingModel
from gatecal.errors import GatecalError
from gatecal.project.file import ProjectFile
from gatecal.record.schema import Record
from gatecal.record.settings import STORE
from gatecal.scoring.kinds import KINDS
from gatecal.sources.database import StoreIndex, open_index
from gatecal.sources.spec import TableSpec
from gatecal.stages.inputs import GateInputs
from gatecal.stages.pool_snapshots import LivePool
from gatecal.stages.snapshots import LiveTable, Looking
from gatecal.store.artifacts import Artifact, Store
from gatecal.store.labels import Labels
from gatecal.store.queues import AFTER_THE_SCOUT_FILE, JUDGEMENTS_FILE, OF_REQUESTS
from gatecal.store.records import GateRecords

if TYPE_CHECKING:
    from gatecal.sources.suite import Suite
    from gatecal.stages.engine import Engine

T = TypeVar("T")

_TRAFFIC_SAMPLE = 10_000


class Workspace:
    def __init__(self, project: ProjectFile, reuse_recent_answers: bool = False, quiet_for: float = 0) -> None:
        """`reuse_recent_answers` spares hubs and endpoints; `quiet_for` waits for files that are being written."""
        self.project, self.store = project, Store(project.store_path)
        self._reuses_answers, self.uses_suite = reuse_recent_answers, True
        self._looking = Looking(quiet_for, project.options.sensor_interval / 2 * reuse_recent_answers)
        self._cleanup, self._seen = ExitStack(), dict[str, Any]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._cleanup:
            if not failure:
                self.confirm()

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
        return self._once(
            [model.settings.model_dump(exclude_unset=True), model.key], lambda: model.today(self.store, max_age)
        )

    def gate_model(self, gate: str, role: str = "model") -> EmbeddingModel | None:
        model = self.project.located_models(gate).get(role)
        return self.identified(model) if model else None

    @cached_property
    def suite(self) -> "Suite":
        from gatecal.sources.suite import Suite

        return self._cleanup.enter_context(closing(Suite()))

    def expect_run(self, gates: list[str]) -> None:
        """If there are new rows, Great Expectations starts loading now, beside Dagster."""
        for gate in gates:
            with suppress(GatecalError):  # the run reports it
                labels = None if self.project.gates[gate].has_queue else self.labels(gate)
                if not all(table.is_stored for table in (labels, self.gate_pool(gate)) if table):
                    return self.suite.start()
        return None

    def confirm(self) -> None:
        """Wait for Great Expectations, if it has been given new rows."""
        if "suite" in vars(self):
            self.suite.confirm()

    def table(self, spec: TableSpec, kind: type[LiveTable] = LiveTable) -> LiveTable:
        found = self._once(
            [spec.identity(), bool(spec.log)], lambda: kind(self.store, spec, self._cleanup, self._looking)
        )
        found.suite = (lambda: self.suite) if self.uses_suite else None
        return found

    def labels(self, gate: str) -> LiveTable:
        if self.project.gates[gate].has_queue:
            labelling = self.project.labelling(gate)
            if not labelling.parts():
                from gatecal.project.intake import take_in

                take_in(self, gate)
            elif KINDS[self.project.gates[gate].kind].texts and not labelling.queue().name.endswith(OF_REQUESTS):
                from gatecal.project.intake import put_repeats_back

                put_repeats_back(self, gate)
        return self.table(self.project.labels_table(gate))

    def forget_tables(self) -> None:
        """After this process, or an asset of this run, has written to one."""
        self._seen = {key: value for key, value in self._seen.items() if not isinstance(value, LiveTable)}

    def labels_key(self, gate: str) -> str:
        """A digest of the gate's labels. A queue's log is not read for it."""
        has_queue = self.project.gates[gate].has_queue
        return self.project.labelling(gate).key() if has_queue else str(self.labels(gate).summary["key"])

    def judgements(self, gate: str) -> Artifact:
        """A queue's labels as they stand."""
        labelling = self.project.labelling(gate)
        entries = self._once(["judgements", gate], labelling.labels.entries)
        found = labelling.judgements(Labels(entries))

        def save(folder: Path) -> Json:
            (folder / JUDGEMENTS_FILE).write_bytes(render(found.right))
            (folder / AFTER_THE_SCOUT_FILE).write_bytes(render({"rows": found.after_the_scout}))
            last = entries[-1] if entries else {}
            return {
                "gate": gate,
                "rows": len(found.right),
                "by": sorted({entry["by"] for entry in entries}),
                "until": last.get("at"),
                "last_entry": last.get("checksum"),
            }

        self.labels(gate)  # which may start the queue that the key names
        return self.store.put("judgements", labelling.key(found), save)

    def pool(self, name: str) -> LivePool:
        return cast(LivePool, self.table(self.project.pool_table(name), LivePool))

    def store_index(self, gate: str) -> StoreIndex | None:
        settings, pool = self.project.settings(gate), self.project.gates[gate].pool_name
        if not pool or settings.index != STORE:
            return None
        question = ["store index", pool, settings.metric]
        return self._once(
            question, lambda: open_index(self.project.pool_table(pool), str(settings.metric), settings.search)
        )

    def vector_check(self, gate: str) -> Json | None:
        """Whether the pool's own vectors come from the gate's model, where it has both."""
        pool, model = self.gate_pool(gate), self.gate_model(gate)
        searches = KINDS[self.project.gates[gate].kind].searches_pool
        if not (searches and pool and model and pool.spec.has_vectors and model.settings.embeds_texts):
            return None
        from gatecal.stages.vector_check import check

        return check(self.engine, model, model.prefix(DOCUMENT), pool.samples, pool.summary["key"])

    def gate_pool(self, gate: str) -> LivePool | None:
        name = self.project.gates[gate].pool_name
        return self.pool(name) if name else None

    def traffic(self, gate: str) -> LiveTable | None:
        source = self.project.gates[gate].traffic
        return (
            self.table(replace(self.project.extra_table(gate, source), sample=_TRAFFIC_SAMPLE).as_log())
            if source
            else None
        )

    def mixed_traffic(self, gate: str) -> Artifact | None:
        """The traffic at whose share of positives the error rate is bounded, unless that share is known otherwise."""
        config = self.project.gates[gate]
        if not (config.traffic and config.target.error) or config.prevalence or config.certify_on or config.has_queue:
            return None
        with suppress(GatecalError):  # the traffic check reports it; it is no reason not to calibrate
            table = self.traffic(gate)
            return table.snapshot().rows if table else None
        return None

    def inputs(self, gate: str) -> GateInputs:
        """The gate as it is today. Files are validated and snapshotted when a stage first needs them."""
        models, pool = self.project.located_models(gate), self.project.gates[gate].pool_name
        given: dict[str, Callable[[], Any]] = {
            "engine": lambda: self.engine,
            "labels": lambda: self.labels(gate).snapshot().rows,
            **({"judgements": lambda: self.judgements(gate)} if self.project.gates[gate].has_queue else {}),
            **({"pool": lambda: self.pool(pool).snapshot().rows} if pool else {}),
            **({"pool_table": lambda: self.pool(pool).spec} if pool else {}),
            **({"store_index": lambda: self.store_index(gate)} if self.project.settings(gate).index == STORE else {}),
            **{role: partial(self.identified, model) for role, model in models.items()},
        }
        return GateInputs(
            self.project.settings(gate), given, "model" in models and models["model"].settings.shows_tokens
        )

    def as_calibrated(self, gate: str, record: Record) -> GateInputs:
        """A record's own rows, pool and settings, with its models as they are reached today."""
        models = {role: self.gate_model(gate, role) for role in ("model", "second_model") if role in record.inputs}
        index = self.store_index(gate) if record.store_index else None
        return GateInputs.of_record(self.engine, record).using(
            None, **models, **({"store_index": index} if index else {})
        )

    def preflight(self, gate: str) -> None:
        """Raise for any bad input of the gate, before anything is embedded or stored."""
        dimensions = [table.validate() for table in (self.labels(gate), self.gate_pool(gate)) if table]
        models, settings = map(self.identified, self.project.located_models(gate).values()), self.project.settings(gate)
        described = list(map(self.engine.describe, models))
        if KINDS[settings.kind].searches_pool:
            from gatecal.search.base import check_dimensions
            from gatecal.search.searchers import searcher_for

            if not described[0]["dimensions"]:  # a model's own are held against the vectors with a sample of rows
                check_dimensions(*dimensions)
            if not self.store_index(gate):
                searcher_for(settings.index).check(settings, dimensions[1] or described[0]["dimensions"])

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

    def starting(self) -> AbstractContextManager[None]:
        """As `working`, for what may yet refuse its input: that must not create the store."""
        return self.working() if self.store.exists else nullcontext()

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
