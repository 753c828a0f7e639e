"""A loaded project: its file checked as a whole, and each name resolved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gatecal.base.digests import Json, digest
from gatecal.base.roles import EMBEDDED_AS, SIGNAL, TEXT_ROLES, TRIPLET_ROLES, field_role, required_and_optional
from gatecal.base.sections import explain_invalid, suggest
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.base import EmbeddingModel, ModelSettings
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.errors import GatecalError, InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.queues import Labelling
from gatecal.project.kind_settings import ProjectTables, TableGate
from gatecal.project.settings import GateTable, PoolTable, ProjectOptions
from gatecal.record.matches import MATCH
from gatecal.record.settings import LEARNED, STORE, Settings
from gatecal.sources.joins import with_beir_layout
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import TableSpec
from gatecal.store.artifacts import Store
from gatecal.store.layout import check_name, default_project, place_named, read_project_file


@dataclass(frozen=True)
class ProjectFile:
    path: Path
    options: ProjectOptions
    models: dict[str, ModelSettings]
    pools: dict[str, PoolTable]
    gates: dict[str, GateTable]

    @classmethod
    def load(cls, path: Path | str) -> "ProjectFile":
        path, document = read_project_file(Path(path))
        return cls.parse(document, path)

    @classmethod
    def nearby(cls, path: Path | None = None) -> "ProjectFile | None":
        """Return the project that a command would use here, if there is one. Its files need guarding all the same."""
        try:
            return cls.load(path or default_project())
        except GatecalError:
            return None

    @classmethod
    def parse(cls, document: Mapping[str, Any], path: Path) -> "ProjectFile":
        try:
            if isinstance(gates := document.get("gates"), dict):
                laid_out = {
                    name: with_beir_layout(gate, path.parent) if isinstance(gate, dict) else gate
                    for name, gate in gates.items()
                }
                document = {**document, "gates": laid_out}
            parsed = ProjectTables.model_validate(document)
            models = parsed.models or {"default": OnnxSettings(name=DEFAULT_MODEL)}
            project = cls(path, parsed.project, models, parsed.pools, parsed.gates)
            project._check_references()
        except ValidationError as error:
            raise InputError(f"{path.name}: {explain_invalid(error)}") from None
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
        return project

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def store_place(self) -> Path | str:
        """Return a folder, or a URL."""
        return place_named(self.options.store, self.folder)

    def published_at(self, gate: str) -> str | None:
        if self.options.publish is None:
            return None
        return f"{place_named(self.options.publish, self.folder)}/{gate}"

    def select(self, names: Iterable[str] | None) -> list[str]:
        """Return the named gates, or all of them."""
        chosen = list(dict.fromkeys(names or self.gates))
        for name in chosen:
            self.gate(name)
        return chosen

    def gate(self, name: str) -> GateTable:
        if name not in self.gates:
            raise InputError(f"{self.path.name} has no gate '{name}'. {suggest(name, list(self.gates))}")
        return self.gates[name]

    def pool_of(self, gate: str) -> PoolTable | None:
        name = self.gates[gate].pool_name
        return self.pools[name] if name else None

    def pool_model(self, pool: str) -> str:
        return self._model_named(self.pools[pool].model, f"pools.{pool}")

    def gate_model(self, gate: str) -> str | None:
        config = self.gates[gate]
        if not KINDS[config.kind].texts:
            return None
        own = getattr(config, "model", None)
        return (
            self.pool_model(config.pool_name)
            if config.pool_name and not own
            else self._model_named(own, f"gates.{gate}")
        )

    def located_models(self, gate: str) -> dict[str, EmbeddingModel]:
        """Return the gate's `model` and `second_model`, where it has them, their revisions still unknown."""
        name = self.gate_model(gate)
        second = self.gates[gate].second_stage
        found = {
            "model": self.models[name].locate(self.folder) if name else None,
            "second_model": second.locate(self.folder) if second else None,
        }
        return {role: model for role, model in found.items() if model}

    def settings(self, gate: str) -> Settings:
        return self.gate(gate).settings(self.pool_of(gate))

    def pool_table(self, pool: str) -> TableSpec:
        required, optional = required_and_optional(("text",), self._has_vectors(self.pool_model(pool)))
        beside = _vectors_beside(required, self.pools[pool])
        required += beside
        optional += (EMBEDDED_AS,) if beside and self.pools[pool].data.is_live else ()
        spec = TableSpec(
            self.folder, self.pools[pool], required, (*optional, "id", "answer"), limits=self.options.limits
        )
        users = [gate.starts_with_nothing for gate in self.gates.values() if gate.pool_name == pool]
        return replace(spec, may_be_empty=bool(users) and all(users))

    def labels_table(self, gate: str) -> TableSpec:
        """Return the labelled rows; or the rows of a queue or a table, whose labels are kept apart."""
        if isinstance(self.gates[gate], TableGate):
            return self.own_tables(gate)[0]
        if self.gates[gate].data is not None:
            return self._gate_table(gate, self.gates[gate], labelled=True, secondary=False)
        settings = self.settings(gate)
        columns = self._own_names(gate) | {SIGNAL + name: SIGNAL + name for name in settings.signals}
        labelling = self.labelling(gate)
        folder = labelling.queue_folder()
        source = TableSettings.model_validate({"data": str(folder), "columns": columns})
        table = self._gate_table(gate, source, labelled=False, secondary=True)
        # A record names a bucket's files by their place in the store, not by this machine's copies.
        base = folder.parents[len(Path(labelling.folder).parts)] if self.store.storage.is_remote else table.base
        return replace(
            table,
            base=base,
            required=(*table.required, "row_id", "place"),
            optional=(*table.optional, *[MATCH] * settings.turnover),
        )

    def own_tables(self, gate: str) -> list[TableSpec]:
        """Return the tables that the gate is calibrated on. A table's fields are known only once it is read."""
        config = self.gates[gate]
        if not isinstance(config, TableGate):
            return [] if config.labels_from else [self.labels_table(gate)]
        reading = config.model_dump(include={"columns", "header", "encoding", "table"})
        sources = [TableSettings.model_construct(**reading, data=config.rows)]
        if other := config.other_table:
            named = config.against_columns
            identifier = {"id": named["id"]} if isinstance(named, dict) and "id" in named else other.columns
            sources.append(other.model_copy(update={"columns": identifier}))
        return [TableSpec(self.folder, source, (), ("id",), limits=self.options.limits) for source in sources]

    def table_model(self, gate: str) -> EmbeddingModel:
        """Return the model that embeds a table gate's rows."""
        name = self._model_named(getattr(self.gates[gate], "model", None), f"gates.{gate}")
        return self.models[name].locate(self.folder)

    def sheet_table(self, gate: str, source: TableSettings) -> TableSpec:
        """Return the rows of a sheet that gatecal has written."""
        source = source.model_copy(update={"columns": self._own_names(gate)})
        return replace(self._gate_table(gate, source, labelled=False, secondary=True), base=Path())

    def _own_names(self, gate: str) -> Json:
        """In gatecal's own files, each column has the name of its role. Only a learned score reads a text's fields."""
        config = self.gates[gate]
        named = (config.traffic if isinstance(config.traffic, TableSettings) else config).columns
        count = max((len(column) for column in named.values() if isinstance(column, list)), default=0)
        found: Json = {"second_score": "second_score"} if self.settings(gate).second_stage == "column" else {}
        if count and self.settings(gate).statistic == LEARNED:
            found |= {role: [field_role(role, i + 1) for i in range(count)] for role in KINDS[config.kind].texts}
        return found

    @cached_property
    def store(self) -> Store:
        return Store(self.store_place)

    def labelling(self, gate: str) -> Labelling:
        model = self.gate_model(gate)
        given = self.models[model].model_dump() if model and self._has_vectors(model) else None
        config = self.gate(gate)
        space = digest(config.kind, given, self.settings(gate).declared_space, *filter(None, [config.labels_from]))
        return Labelling(self.store.storage, gate, space[:8])

    def log_table(self, gate: str, of_items: bool = False) -> TableSpec:
        """Return the gate's traffic with all its columns; or with `of_items`, a table whose rows are paired up."""
        if not (traffic := self.gate(gate).traffic):
            raise InputError(f"Gate '{gate}' has no log to draw rows from. Set traffic = FILE for it.")
        table = replace(self.extra_table(gate, traffic), carry=True).as_log()
        required, optional = required_and_optional(("text",), self._has_vectors(self.gate_model(gate)))
        return replace(table, required=required, optional=(*optional, "slice")) if of_items else table

    def extra_table(self, gate: str, source: TableSettings | str, labelled: bool = False) -> TableSpec:
        """Return further rows for a gate. A bare path is read like the gate's own data, or by the plain role names."""
        read = self._like(gate, source, {}) if isinstance(source, str) else source
        return self._gate_table(gate, read, labelled, secondary=True)

    def table_to_decide(self, gate: str, data: str | Json, reading: Json, of_items: bool) -> TableSpec:
        """Return rows like the gate's own; or with `of_items`, single texts or vectors for a pair gate to pair up."""
        if not of_items:
            return self._gate_table(gate, self._like(gate, data, reading), labelled=False, secondary=True)
        source = self._like(gate, data, {"columns": {}, "header": None, "encoding": None} | reading)
        required, optional = required_and_optional(("text",), self._has_vectors(self.gate_model(gate)))
        return TableSpec(self.folder, source, required, (*optional, "id", "slice"), (), (), self.options.limits, True)

    def _like(self, gate: str, data: str | Json, reading: Json) -> TableSettings:
        own = self.gates[gate].model_dump(include={"columns", "header", "encoding"})
        if self.gates[gate].join:  # its columns hold ids, and new rows have texts
            own = {}
        try:
            return TableSettings.model_validate(own | reading | {"data": data})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    def _gate_table(self, gate: str, source: TableSettings, labelled: bool, secondary: bool) -> TableSpec:
        config = self.gates[gate]
        required, optional = config.roles(self._has_vectors(self.gate_model(gate)), labelled)
        if not secondary:
            required += _vectors_beside(required, source)
        if signals := self.settings(gate).signals:
            required = (*(SIGNAL + name for name in signals), *required[1:])
            optional = (*optional, "score")
        if config.second_stage and config.second_stage.column:
            optional += ("second_score",)
            columns = {"second_score": config.second_stage.column, **source.columns}
            source = source.model_copy(update={"columns": columns})
        labels = (tuple(config.positive), tuple(config.negative))
        return TableSpec(self.folder, source, required, optional, *labels, self.options.limits, secondary)

    def _has_vectors(self, model: str | None) -> bool:
        return model is not None and not self.models[model].embeds_texts

    def _model_named(self, name: str | None, where: str) -> str:
        if name is None and len(self.models) > 1:
            raise InputError(f"{where} needs 'model': one of {', '.join(self.models)}.")
        return _require(name or next(iter(self.models)), self.models, "model")

    def _check_fallback(self, gate: str) -> None:
        if not self.gates[gate].labels_from:
            return
        if self._has_vectors(self.gate_model(gate)):
            raise InputError(f"gates.{gate}: labels_from needs a model that embeds texts, since it learns from them.")

    def _check_references(self) -> None:
        if not self.gates:
            raise InputError("there is no gate. Add a [gates.NAME] table; `gatecal init DIR` writes an example.")
        for names in (self.models, self.pools, self.gates):
            for name in names:
                check_name(name)
            if len({name.lower() for name in names}) < len(names):
                raise InputError(f"two of {', '.join(names)} differ only in letter case. Rename one.")
        tables = {f"pools.{name}": self.pool_table(name) for name in self.pools}
        for name, gate in self.gates.items():
            if gate.pool_name:
                _require(gate.pool_name, self.pools, "pool")
            tables[f"gates.{name}"] = self.labels_table(name)
            self._check_fallback(name)
        for name, pool in self.pools.items():
            if pool.index == STORE and not (pool.data.is_live and self.pool_table(name).has_vectors):
                raise InputError(
                    f'pools.{name}: index = "store" needs a database as `data`, and its vectors: '
                    'columns = {{ vector = "NAME" }}.'
                )
        for where, table in tables.items():
            for role in sorted(set(table.source.join) - set(table.texts)):
                raise InputError(f"{where}.join: '{role}' is no text of these rows. {suggest(role, table.texts)}")
            triplets = TRIPLET_ROLES if "text_b" in table.required else ()
            for role in sorted(set(table.source.columns) - {*table.roles, *triplets}):
                raise InputError(f"{where}.columns: unknown role '{role}'. {suggest(role, list(table.roles))}")


def _vectors_beside(required: tuple[str, ...], table: TableSettings) -> tuple[str, ...]:
    """A table whose `columns` name its own vectors is not embedded, though the model could do that."""
    roles = tuple(role.replace("text", "vector") for role in required if role in TEXT_ROLES)
    return roles if set(roles) & set(table.columns) else ()


def _require(name: str, known: Mapping[str, object], what: str) -> str:
    if name not in known:
        raise InputError(f"there is no {what} '{name}'. {suggest(name, list(known))}")
    return name
