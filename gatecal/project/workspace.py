"""A project joined to its store for one run, tick or command. Each input is looked at once, and then stays put."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from gatecal.kinds.context.population import LoggedQuestions
from gatecal.kinds.registry import KINDS
from gatecal.kinds.table.population import TableRows
from gatecal.labels.populations.base import Population
from gatecal.labels.populations.fallback import FallbackAnswers
from gatecal.labels.populations.labelled_file import LabelledFile
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.project.file import ProjectFile
from gatecal.project.models import Models
from gatecal.project.tables import Tables
from gatecal.record.sampling import FALLBACK, FIXED_SAMPLE, QUESTION_QUEUE, QUESTIONS, QUEUE, TABLE
from gatecal.record.schema import Record
from gatecal.record.settings import STORE
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import Patience
from gatecal.store.artifacts import Store
from gatecal.store.records import GateRecords

if TYPE_CHECKING:
    from gatecal.stages.engine import Engine

POPULATIONS: dict[str | None, type[Population]] = {
    FIXED_SAMPLE: LabelledFile,
    QUEUE: LoggedRequests,
    FALLBACK: FallbackAnswers,
    TABLE: TableRows,
    QUESTIONS: LabelledFile,
    QUESTION_QUEUE: LoggedQuestions,
}


class Workspace:
    def __init__(
        self, project: ProjectFile, is_a_tick: bool = False, quiet_for: float = 0, store: Store | None = None
    ) -> None:
        """`quiet_for` waits for files that are being written.

        A tick reuses recent answers of hubs and endpoints, and raises TooMuchForATick where it would have to work.
        """
        self.is_a_tick = is_a_tick
        self.project = project
        self.store = store or project.store
        self._cleanup = ExitStack()
        patience = Patience(quiet_for, project.options.sensor_interval / 2 if is_a_tick else 0)
        self.tables = Tables(project, self.store, self._cleanup, patience)
        self.models = Models(project, self.store, self._cleanup, is_a_tick)
        self._populations: dict[str, Population] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def engine(self) -> "Engine":
        return self.models.engine

    def records(self, gate: str) -> GateRecords:
        """Return the records of a gate that is in the project file, or once was."""
        if gate not in self.store.gate_names():
            self.project.gate(gate)
        return self.store.gate(gate)

    def population(self, gate: str) -> Population:
        if gate not in self._populations:
            kind = POPULATIONS[self.project.gate(gate).sampling]
            self._populations[gate] = kind(gate, self.project, self.store, self.tables, self.models)
        return self._populations[gate]

    def inputs(self, gate: str) -> GateInputs:
        """Return the gate as it is today. Files are validated and snapshotted when a stage first needs them."""
        settings = self.project.settings(gate)
        models = self.project.located_models(gate)
        population = self.population(gate)
        given: dict[str, Callable[[], Any]] = {
            "engine": lambda: self.engine,
            **population.row_inputs(),
            **population.label_inputs(),
            **{role: partial(self.models.identified, model) for role, model in models.items()},
        }
        if pool := self.project.gates[gate].pool_name:
            given["pool"] = lambda: self.tables.pool(pool).snapshot().rows
            given["pool_table"] = lambda: self.tables.pool(pool).spec
        if past_pool := population.past_pool():
            given |= {"pool": past_pool, "pool_is_past": lambda: True}
        if settings.index == STORE:
            given["store_index"] = partial(self.tables.store_index, gate)
        return GateInputs(settings, given, "model" in models and models["model"].settings.shows_tokens)

    def as_calibrated(self, gate: str, record: Record) -> GateInputs:
        """Return a record's own rows, pool and settings, with its models as they are reached today."""
        models = {role: self.models.of_gate(gate, role) for role in ("model", "second_model") if role in record.inputs}
        index = self.tables.store_index(gate) if record.store_index else None
        return GateInputs.of_record(self.engine, record).using(
            None, **models, **({"store_index": index} if index else {})
        )

    def preflight(self, gate: str) -> None:
        """Raise for any bad input of the gate, before anything is embedded or stored."""
        settings = self.project.settings(gate)
        self.population(gate).refresh()
        dimensions = [
            table.validate() for table in (*self.population(gate).live_tables(), self.tables.pool_of(gate)) if table
        ]
        models = map(self.models.identified, self.project.located_models(gate).values())
        described = list(map(self.engine.describe, models))
        if KINDS[settings.kind].searches_pool and settings.has_pool and not settings.budget:
            from gatecal.search.base import check_dimensions
            from gatecal.search.searchers import index_for

            if not described[0]["dimensions"]:  # a model's own are held against the vectors with a sample of rows
                check_dimensions(*dimensions)
            if not self.tables.store_index(gate):
                index_for(settings.index).check(settings, dimensions[1] or described[0]["dimensions"])

    def starting(self) -> AbstractContextManager[None]:
        """Do as `Store.working` does, for what may yet refuse its input: that must not create the store."""
        return self.store.working() if self.store.exists else nullcontext()
