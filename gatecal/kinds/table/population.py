"""The rows of a table that is deduplicated, or linked against another. Its labels are about pairs of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gatecal.base.digests import Json, digest, render
from gatecal.base.texts import plain
from gatecal.base.versions import is_outdated
from gatecal.encoders.backends import stored_model
from gatecal.encoders.base import EmbeddingModel
from gatecal.errors import InputError
from gatecal.labels.entries import Labels
from gatecal.labels.judgements import JUDGEMENTS_FILE, Judgements
from gatecal.labels.populations.base import MOST_MARKS, RowChange
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.project.kind_settings import MOST_FIELDS, TableGate
from gatecal.record.facts import answer_mark
from gatecal.record.schema import Record
from gatecal.sources.spec import CARRIED, TWIN, TableSpec
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable, load_rows
from gatecal.stats.labelled import RIGHT, WRONG
from gatecal.store.artifacts import Artifact
from gatecal.store.records import CANDIDATES

if TYPE_CHECKING:
    from gatecal.kinds.table.layers import TableVersion

_MOST_ROWS = 5_000_000
_MOST_ROWS_TO_EMBED = 200_000  # unless `embed` says so
_OUTGROWN = 4  # times the rows of the first version, whose weights then no longer suit
_LEAST_THAT_TRAIN = 20


class TableRows(LoggedRequests):
    @property
    def _table(self) -> TableGate:
        return cast(TableGate, self.config)

    def rows(self) -> LiveTable:
        return self.live_tables()[0]

    def live_tables(self) -> list[LiveTable]:
        return list(map(self.tables.table, self.specs))

    def data_keys(self) -> dict[str, str]:
        return {
            name: table.summary["key"] for name, table in zip(("labels", "against"), self.live_tables(), strict=False)
        }

    def label_inputs(self) -> dict[str, Callable[[], Artifact]]:
        other = {"against": lambda: self.live_tables()[1].snapshot().rows} if self._table.against else {}
        return {
            **super().label_inputs(),
            **other,
            "candidates": lambda: self._candidates,
            "teaching": self._training_labels,
        }

    @cached_property
    def fields(self) -> list[str]:
        """By default, every column but the id is compared. Of two tables, those that both have are."""
        if self._table.fields:
            return self._table.fields
        own, *others = (self._columns_of(spec) for spec in self.project.own_tables(self.gate))
        named = self._table.against_columns
        if others and not isinstance(named, list):
            own = [name for name in own if plain(named.get(name, name)) in map(plain, others[0])]
        if not 0 < len(own) <= MOST_FIELDS:
            raise InputError(
                f"Gate '{self.gate}' has {len(own):,} columns to compare. Name from 1 to {MOST_FIELDS} in `fields`"
                + ", and the other table's in `against_columns`" * bool(others)
                + "."
            )
        return own

    @cached_property
    def specs(self) -> list[TableSpec]:
        own, *others = self.project.own_tables(self.gate)
        return [_with_fields(own, self.fields), *(self._of_the_other(own, spec) for spec in others)]

    @property
    def version(self) -> "TableVersion":
        from gatecal.kinds.table.layers import TableVersion

        return TableVersion([table.snapshot().rows for table in self.live_tables()], self.fields)

    @cached_property
    def todays_rows(self) -> Any:
        return self.version.rows()

    def judgements(self, labels: Labels | None = None) -> Judgements:
        return super().judgements(labels)._replace(epoch=self.labelling.epoch)

    def change_since(self, record: Record) -> RowChange | None:
        today = self.data_keys()
        if not record.table or today == {name: record.inputs.get(name) for name in today}:
            return None

        def compare() -> Json:
            then = load_rows(stored(self.store, "scores", record.inputs["scores"]))
            keys = self.todays_rows["key"]
            is_kept = then["key"].isin(keys).to_numpy()
            new = len(keys) - int(is_kept.sum())
            gone = then["id"][~is_kept]
            marks = sorted(map(answer_mark, gone)) if len(gone) <= MOST_MARKS else None
            stays = (is_kept & is_kept[then["survivor"]])[then["score"] >= record.operating_point.t_high]
            sentence = f"the table has {new:,} new or edited rows, and {len(gone):,} are no longer as they were"
            return RowChange(sentence, new, len(gone), marks, float(stays.mean()) if len(stays) else 1)._asdict()

        return RowChange(**self.store.memo(["row change", record.id, today], compare))

    def coverage_to_keep(self, record: Record, today: GateInputs) -> float:
        then = load_rows(stored(self.store, "scores", record.inputs["scores"]), "key", "score")
        with self.store.working():
            now = load_rows(today.artifact("scores"), "key", "score").dropna()
        was_merged = now["key"].isin(then["key"][then["score"] >= record.operating_point.t_high])
        if not was_merged.any():
            return 0
        needed = (now["score"] >= now["score"][was_merged].min()).sum()
        return float((needed - 0.5) / len(now))  # half a row less, so that rounding cannot decide

    def forget_the_labels(self) -> None:
        """Look at the ledger again, after more labels have been given."""
        vars(self).pop("_labels", None)
        if "_candidates" in vars(self) and self._may_embed:
            del self._candidates

    def begin_an_epoch(self, scores_anew: bool) -> None:
        """Every label so far trains, and the rows get a new order."""
        with self.claim():
            if not self.labelling.parts():  # A table has no queue, so its first epoch has left no file.
                self.labelling.begin_epoch()
            self.labelling.begin_epoch()
        if scores_anew:
            vars(self)["_candidates"] = self._next_version(keeps_layers=False, embeds=False)
        self.forget_the_labels()

    def _has_begun(self) -> bool:
        return bool(self.labelling.ledger.read().rows)

    def _training(self) -> Json:
        judgements = self.judgements(self._labels)
        certifying = set(judgements.certifying)
        known = {name: label for name, label in judgements.states().items() if name not in certifying}
        return {"known": known, "is_done": judgements.training_is_done and len(known) >= _LEAST_THAT_TRAIN}

    def _training_labels(self) -> Artifact:
        content = self._training()

        def save(folder: Path) -> Json:
            (folder / JUDGEMENTS_FILE).write_bytes(render(content))
            return {"rows": len(content["known"])}

        return self.store.put("judgements", digest("teaching", content), save)

    @cached_property
    def _candidates(self) -> Artifact:
        found = self._next_version(keeps_layers=True)
        if not found.meta["embedding"] and self._labels_call_for_meaning(found):
            return self._next_version(keeps_layers=False, embeds=True)
        return found

    @cached_property
    def _may_embed(self) -> bool:
        """Return whether the training labels are to decide on an embedding."""
        from gatecal.kinds.table.cells import is_prose
        from gatecal.kinds.table.rows import columns_of

        if self._table.embed is not None or self._table.model:
            return False
        rows = self.todays_rows
        return len(rows) <= _MOST_ROWS_TO_EMBED and is_prose(columns_of(rows, len(self.fields)))

    def _labels_call_for_meaning(self, version: Artifact) -> bool:
        """A score that is being tested must not change, so only a training that is under way has a say."""
        from gatecal.kinds.table import meaning
        from gatecal.kinds.table.layers import Layers, vectors_of

        training = self._training()
        right = {name: state == RIGHT for name, state in training["known"].items() if state in (RIGHT, WRONG)}
        if training["is_done"] or not (look := meaning.looks_due(len(right))) or not self._may_embed:
            return False

        def decide() -> Json:
            embed = partial(vectors_of, self.models.engine, self._table_model())
            rows = self.todays_rows
            return {"helps": meaning.labels_call_for(embed, Layers.of(version), rows, len(self.fields), right)}

        return bool(self.store.memo(["meaning", self.gate, version.key, self.labelling.epoch, look], decide)["helps"])

    def _next_version(self, keeps_layers: bool, embeds: bool | None = None) -> Artifact:
        """`embeds` is what the labels have decided. By default it is what they decided for the version before."""
        from gatecal.kinds.table.layers import store_version

        version = self.version
        if (rows := sum(snapshot.meta["rows"] for snapshot in version.snapshots)) > _MOST_ROWS:
            raise InputError(f"Gate '{self.gate}' has {rows:,} rows, and the limit is {_MOST_ROWS:,}. Split the table.")
        records = self.store.gate(self.gate)
        reading = digest(self.fields, len(version.snapshots), self._table.model_dump(include={"model", "embed"}))
        with self.store.claim(f"candidates-{self.gate}"):
            note = records.note(CANDIDATES) or {}
            before = self.store.find("candidates", note["key"]) if note else None
            is_alike = before and note.get("reading") == reading and not is_outdated("candidates", before.manifest)
            keeps_layers = keeps_layers and bool(is_alike)
            if before and keeps_layers and before.manifest["inputs"] == self.data_keys():
                return before
            if not self._has_begun():  # nothing has been merged yet, so there is nothing to keep
                before = None
            keeps_layers = bool(before and keeps_layers and rows <= _OUTGROWN * before.segments[0].meta["rows"])
            model = self._model(before, keeps_layers, embeds)
            found = store_version(self.models.engine, version, self.todays_rows, model, before, keeps_layers)
            with suppress(OSError):  # `status` works on a read-only store
                records.keep_note(CANDIDATES, {"key": found.key, "reading": reading})
        return found

    def _model(self, before: Artifact | None, keeps_layers: bool, embeds: bool | None) -> EmbeddingModel | None:
        """Later rows are embedded as the first ones were."""
        earlier = before.meta["embedding"] if before else None
        if keeps_layers:
            return self._as_before(earlier) if earlier else None
        is_asked_for = bool(self._table.model) if self._table.embed is None else self._table.embed
        is_called_for = bool(earlier) if embeds is None else embeds
        return self._table_model() if is_asked_for or (is_called_for and self._may_embed) else None

    def _table_model(self) -> EmbeddingModel:
        return self.models.identified(self.project.table_model(self.gate))

    def _as_before(self, description: Json) -> EmbeddingModel:
        today = self._table_model()
        if today.version == description["version"]:
            return today
        if (old := stored_model(description)).settings.has_files and not old.folder:
            return old
        raise InputError(
            f"The rows of gate '{self.gate}' were embedded by {description['version']}, and its model is now "
            f"{today.version}. To score them all again, run `gatecal label {self.gate} --restart`."
        )

    def _columns_of(self, spec: TableSpec) -> list[str]:
        def read() -> Json:
            from gatecal.sources.read import read_batches

            batch = next(read_batches(replace(spec, carry=True, verbatim=True)), None)
            if batch is None:
                raise InputError(f"{spec.name} is empty: it has no rows of data. Add rows, or mend the path.")
            return {"columns": [name.removeprefix(CARRIED) for name in batch.frame if name.startswith(CARRIED)]}

        columns = self.store.memo(["columns", spec.identity(), self.tables.table(spec).fingerprints], read)["columns"]
        if twins := [name.rstrip(TWIN) for name in columns if name.endswith(TWIN)]:
            raise InputError(f"{spec.name}: two columns are named {twins[0]!r}. Rename one, or name the `fields`.")
        identifier = spec.source.columns.get("id", "id")
        return [
            name.strip()
            for number, name in enumerate(columns, 1)
            if identifier != number and plain(name) != plain(identifier) and not _is_nameless(name, number)
        ]

    def _of_the_other(self, own: TableSpec, other: TableSpec) -> TableSpec:
        named = self._table.against_columns
        fields = named if isinstance(named, list) else [named.get(name, name) for name in self.fields]
        unknown = [] if isinstance(named, list) else sorted(set(named) - {"id", *self.fields})
        if len(fields) != len(self.fields) or unknown:
            raise InputError(
                f"Gate '{self.gate}': `against_columns` must name the other table's column for each of "
                f"{', '.join(self.fields)}, as a list in that order or as a table."
            )
        identifier = own.source.columns.get("id")
        if identifier and not other.source.columns and plain(identifier) in map(plain, self._columns_of(other)):
            other = replace(other, source=other.source.model_copy(update={"columns": own.source.columns}))
        return _with_fields(other, fields)


def _is_nameless(name: str, number: int) -> bool:
    """Return whether a column has no name of its own, like a frame's index that has been saved."""
    return name == f"column_{number}" or name.startswith(("Unnamed: ", "__index_level_"))


def _with_fields(spec: TableSpec, fields: Sequence[str]) -> TableSpec:
    columns = {**spec.source.columns, "text": list(fields) if len(fields) > 1 else fields[0]}
    return replace(spec, source=spec.source.model_copy(update={"columns": columns}), optional=("id", "text"))
