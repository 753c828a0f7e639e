"""Everything that a gate's record is made from, and building any stage from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from gatecal.base.digests import Json, digest
from gatecal.base.roles import TEXT_ROLES
from gatecal.base.scripts import other_scripts
from gatecal.base.versions import versioned
from gatecal.encoders.backends import stored_model
from gatecal.encoders.base import EmbeddingModel
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.record.schema import Record
from gatecal.record.settings import PER_QUERY, STORE, Settings
from gatecal.sources.stores.database import StoreIndex
from gatecal.stages.graph import STAGES, stage_of, stored
from gatecal.stages.snapshots import load_rows
from gatecal.store.artifacts import Artifact

if TYPE_CHECKING:
    from gatecal.stages.resources import Resources


@dataclass(frozen=True)
class GateInputs:
    """`given` fetches the engine, the snapshots and the models on demand, so a stage fails only for what it reads."""

    settings: Settings
    given: Mapping[str, Callable[[], Any]]
    checks_readability: bool

    @classmethod
    def of_record(cls, engine: "Resources", record: Record) -> "GateInputs":
        """Return the inputs that made a record, from the store alone."""
        # A service needs no labelled row, and may not be allowed to read one.
        names = [name for name in record.inputs if not STAGES[name].is_built and STAGES[name].folder != "models"]
        given: Json = {name: cache(partial(stored, engine.store, name, record.inputs[name])) for name in names}
        models = [name for name in ("model", "second_model") if name in record.inputs]
        found: Json = {name: stored_model(stored(engine.store, name, record.inputs[name]).meta) for name in models}
        if record.settings.turnover and "judgements" in record.inputs:
            found["pool_is_past"] = True
        elif record.store_index:
            found["store_index"] = _as_it_was(stored(engine.store, "index", record.inputs["index"]))
        inputs = cls(record.settings, given, False).using(engine=engine, **found)
        return replace(inputs, checks_readability="readability" in record.inputs)

    def using(self, settings: Settings | None = None, **others: object) -> "GateInputs":
        """Return these inputs with some replaced. None takes one away."""
        given = {**self.given, **{name: _constant(value) for name, value in others.items()}}
        given = {name: fetch for name, fetch in given.items() if others.get(name, fetch) is not None}
        reads = model.settings.shows_tokens if isinstance(model := others.get("model"), EmbeddingModel) else None
        return GateInputs(settings or self.settings, given, self.checks_readability if reads is None else reads)

    def as_served(self, record: Record) -> "GateInputs":
        """Fill in what calibration chose, so that these inputs give the score that the record's cuts are for."""
        settings = record.settings
        if not settings.signals:
            settings = replace(settings, statistic=record.statistic or "top1")
        if record.attention and record.attention.beta and settings.beta != PER_QUERY:
            settings = replace(settings, beta=record.attention.beta)
        return self.using(settings)

    def has(self, name: str) -> bool:
        return name in self.given

    @property
    def engine(self) -> "Resources":
        return cast("Resources", self.given["engine"]())

    @property
    def model(self) -> EmbeddingModel:
        return cast(EmbeddingModel, self.given["model"]())

    @property
    def prefix(self) -> str:
        """Return what goes before the texts of the gate's own rows."""
        return self.model.prefix(KINDS[self.settings.kind].task)

    @cached_property
    def has_other_scripts(self) -> bool:
        """Return whether any of the gate's own rows has letters that are not Latin."""
        labels = self.artifact("labels")

        def look() -> Json:
            rows = load_rows(labels, *TEXT_ROLES)
            return {"found": any(other_scripts(text) for role in rows for text in rows[role].dropna())}

        return bool(self.engine.store.memo(["other scripts", labels.key], look)["found"])

    @property
    def second_model(self) -> EmbeddingModel | None:
        return self.given["second_model"]() if self.has("second_model") else None

    @property
    def asks_the_store(self) -> bool:
        """A store's index cannot be asked about a pool of the past, so that one is searched exactly."""
        return self.settings.index == STORE and not self.has("pool_is_past")

    @property
    def store_index(self) -> StoreIndex:
        if not self.has("store_index"):
            raise InputError('The record is for index = "store", which its pool no longer has. Run the gate again.')
        return cast(StoreIndex, self.given["store_index"]())

    def place_in_pool(self, text: str) -> str:
        """Return the file and the row of an item, for a message."""
        from gatecal.sources.read import place_of

        return (place_of(self.given["pool_table"](), text) if self.has("pool_table") else None) or f"{text[:40]!r}"

    def inputs_of(self, stage: str) -> dict[str, str]:
        return {
            name: other
            for name, other in stage_of(self.settings.kind, stage).inputs.items()
            if STAGES[other].applies(self)
        }

    def record_artifacts(self) -> dict[str, Artifact]:
        """Return every artifact that the record comes from, built where it is missing."""
        return {name: self.artifact(name) for name in self.record_stages()}

    def record_stages(self) -> list[str]:
        """Return the stages that a record names.

        A pair gate is bound to its pool, although no score depends on that.
        """
        if self.has("feedback"):
            return list(dict.fromkeys([*self.inputs_of("memory"), "memory", *["pool"] * self.has("pool")]))
        optional = ("against", "judgements", "lesson", "learned", "signals", "second_model", "second_scores")
        later = ["pool"] * self.has("pool") + [name for name in optional if STAGES[name].applies(self)]
        return list(dict.fromkeys([*self.inputs_of("scores"), "scores", *later]))

    def artifact(self, name: str) -> Artifact:
        """Return the stage's result, built with all that it needs unless it is stored."""
        stage = stage_of(self.settings.kind, name)
        engine = self.engine
        if not stage.is_built or self.has(name):
            given = self.given[name]()
            return engine.store_model(given) if isinstance(given, EmbeddingModel) else cast(Artifact, given)
        keys = {label: self.artifact(other).key for label, other in self.inputs_of(name).items()}
        params = versioned(stage.version or name, self.settings.only(stage.settings) | stage.extra(self))

        def build(folder: Path) -> Json:
            # A setting that is not in the key must not reach the result.
            visible = Settings.of(self.settings.only({"kind", "sampling", *self._settings_behind(name)}))
            return engine.builder(name, KINDS[self.settings.kind])(replace(self, settings=visible), folder)

        return engine.put(stage.folder, digest(stage.folder, keys, params), build, {"inputs": keys, "params": params})

    def _settings_behind(self, name: str) -> set[str]:
        return set(stage_of(self.settings.kind, name).settings).union(
            *map(self._settings_behind, self.inputs_of(name).values())
        )


def _as_it_was(index: Artifact) -> StoreIndex:
    def search(*_: object) -> NoReturn:
        raise InputError("The store's index of that time cannot be asked again.")

    settings, answers = index.manifest["params"]["store"]
    return StoreIndex(settings, 0, search, answers=answers)


def _constant(value: object) -> Callable[[], object]:
    return lambda: value
