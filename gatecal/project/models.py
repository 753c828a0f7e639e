"""A project's models at today's revisions, and the engine that runs them."""

from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from gatecal.base.once import Once
from gatecal.encoders.base import EmbeddingModel
from gatecal.project.file import ProjectFile
from gatecal.store.artifacts import Store

if TYPE_CHECKING:
    from gatecal.stages.engine import Engine


class Models:
    def __init__(self, project: ProjectFile, store: Store, cleanup: ExitStack, is_a_tick: bool) -> None:
        self._project = project
        self._store = store
        self._cleanup = cleanup
        self._seconds_a_tick = project.options.sensor_interval if is_a_tick else 0
        self._once = Once()

    @cached_property
    def engine(self) -> "Engine":
        from gatecal.stages.engine import Engine, TickEngine

        kind = TickEngine if self._seconds_a_tick else Engine
        return kind(self._store, self._cleanup, self._project.options.dask)

    @property
    def embedded(self) -> int:
        """Return how many texts have been sent to a model. Asking does not start the engine."""
        return self.engine.embedded if "engine" in vars(self) else 0

    def identified(self, model: EmbeddingModel) -> EmbeddingModel:
        """Return the model at today's revision."""
        max_age = model.settings.ticks_between_looks * self._seconds_a_tick
        question = [model.settings.model_dump(exclude_unset=True), model.key]
        return self._once(question, lambda: model.today(self._store, max_age))

    def of_gate(self, gate: str, role: str = "model") -> EmbeddingModel | None:
        model = self._project.located_models(gate).get(role)
        return self.identified(model) if model else None
