"""Hashing everything that a record depends on again, and computing the record again."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.digests import Json, file_digest, render, unseal
from gatecal.encoders.base import EmbeddingModel
from gatecal.errors import DamagedError
from gatecal.kinds.registry import KINDS
from gatecal.labels.queues import Labelling
from gatecal.old_formats import records as old_records
from gatecal.record.schema import Record, record_id
from gatecal.record.settings import LEARNED
from gatecal.release.lineage.replaying import can_be_fitted_again, ledger_problems, memory_repeats
from gatecal.release.lineage.trace import depends_on
from gatecal.stages.engine import Engine
from gatecal.stages.graph import FOLDERS, stored, stored_inputs
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import rows_of_record
from gatecal.stages.learned import scored_as
from gatecal.stages.record import figures_from
from gatecal.stages.scores import load_scored_rows, record_rows
from gatecal.store.artifacts import MANIFEST, SEGMENTS, Artifact, Store
from gatecal.store.layout import FORMAT, FORMAT_KEY, artifact_key
from gatecal.store.records import GateRecords, parse_record

_MARKERS = [render({"format": version}) for version in range(1, FORMAT + 1)]
_SCORE_TOLERANCE = 1e-4  # another processor, or another batch in PyTorch, gives other last digits
_ITEM_COLUMNS = ("nearest", f"serving:{LEARNED}")  # near ties may fall either way


class Verifier:
    def __init__(self, store: Store, cleanup: ExitStack, deep: bool) -> None:
        self.store = store
        self.storage = store.storage
        self.cleanup = cleanup
        self.deep = deep
        self.problems: dict[str, str] = {}  # by key
        self.notes: list[str] = []
        self.records = 0
        self.files = 0
        self._whole: dict[str, bool] = {}

    def everything(self) -> None:
        for gate in self.store.gate_names():
            self.gate(gate)
        for key in self.storage.list("artifacts/*/*"):
            self._artifact(key)
        for path in sorted(self.store.local.glob("cache/*/*/*.npz")):
            if file_digest(path) != path.stem:
                self.notes.append(f"The cache file {path} is damaged. No record needs it, and it is rebuilt on demand.")

    def gate(self, gate: str) -> None:
        records = self.store.gate(gate)
        if gate in self.store.gate_names() and self.storage.read(FORMAT_KEY) not in _MARKERS:
            self.problems[FORMAT_KEY] = "missing or altered"
        for note in self.storage.list(records.note_key("*")):
            self._sealed(note)
        labelling = Labelling(self.storage, gate)
        label_entries = self._labelling(labelling)
        self.problems |= ledger_problems(self.store, gate)
        prunable = records.prunable()
        for identifier in dict.fromkeys([*self._promoted(records), *records.ids()]):
            if document := self._sealed(key := records.key(identifier)):
                self.records += 1
                record = parse_record(render(document), self.storage.name(key))
                self._record(key, identifier, record, identifier in prunable)
                self._labels_are_kept(record, labelling, label_entries)

    def _labelling(self, labelling: Labelling) -> set[str | None]:
        """Return the checksums of the labels' entries."""
        for key, start in labelling.checked_files():
            self.files += 1
            if not file_digest(self.storage.fetch(key)).startswith(start):
                self.problems[key] = "altered"
        self.files += bool(labelling.ledger.version)
        try:
            return {None, *(entry.checksum for entry in labelling.ledger.read().entries)}
        except DamagedError as error:
            self.problems[labelling.ledger.journal.key] = str(error)
            return {None}

    def _labels_are_kept(self, record: Record, labelling: Labelling, entries: set[str | None]) -> None:
        used = "judgements" in record.inputs and self.store.find("judgements", record.inputs["judgements"])
        if used and used.meta["gate"] == record.gate and used.meta["last_entry"] not in entries:
            self.problems.setdefault(
                labelling.ledger.journal.key, f"missing labels that record {record.id} was made from"
            )

    def _promoted(self, records: GateRecords) -> list[str]:
        _, history, damage = records.read()
        if damage:
            self.problems.setdefault(damage.key, damage.problem.removeprefix("is "))
        elif not records.promotions.is_as_written():
            self.problems[records.promotions.key] = "altered"
        return [entry["record"] for entry in history]

    def _record(self, key: str, identifier: str, record: Record, prunable: bool) -> None:
        if not record_id(record.json) == record.id == identifier:
            self.problems[key] = "its id is not that of its content"
            return
        needed = [artifact_key(FOLDERS[name], digest) for name, digest in depends_on(record).items()]
        if prunable and not all(map(self.storage.list, needed)):
            self.notes.append(f"The artifacts of record {record.id} were pruned, so only the record was checked.")
        elif all([self._artifact(folder) for folder in needed]):  # noqa: C419 - name every damaged file
            if differing := self._recompute(record):
                self.problems[key] = f"its stored scores give another {', '.join(differing[:5])}"
            elif record.learning:
                self._fit_again(record)
            elif self.deep and not self._scores_repeat(record):
                self.problems[artifact_key("scores", record.inputs["scores"])] = "its snapshots give other scores"

    def _fit_again(self, record: Record) -> None:
        if not can_be_fitted_again(self.store, record):
            self.notes.append(
                f"Feedback of record {record.id} was forgotten or has expired, so it was not fitted again."
            )
        elif not memory_repeats(self.store, record, self.cleanup):
            self.problems[artifact_key("memories", record.inputs["memory"])] = "its feedback gives another memory"

    def _recompute(self, record: Record) -> list[str]:
        """Return the fields for which the record's stored scores give another value."""
        found = stored_inputs(self.store, record)

        def differing(figures: Json) -> list[str]:
            return list(_differences(record.json, figures, ""))

        if not (earlier := old_records.before_recomputing(self.store, record)):
            fields = differing(_figures(found, record))
            if not (fields and (earlier := old_records.after_recomputing(self.store, record))):
                return fields
        self.notes.append(f"Record {record.id} {earlier.note}")
        return differing(earlier.figures)

    def _artifact(self, folder: str) -> bool:
        if folder not in self._whole:
            before = len(self.problems)
            manifest = self._sealed(f"{folder}/{MANIFEST}") or {"files": {}}
            for name, expected in manifest["files"].items():
                self.files += 1
                if not (path := self.storage.fetch(key := f"{folder}/{name}")).is_file():
                    self.problems[key] = "missing"
                elif file_digest(path) != expected:
                    self.problems[key] = "altered"
            is_whole = len(self.problems) == before
            shared = [self._artifact(artifact_key(SEGMENTS, key)) for key in manifest.get(SEGMENTS, ())]
            self._whole[folder] = is_whole and all(shared)
        return self._whole[folder]

    def _sealed(self, key: str) -> Json | None:
        self.files += 1
        content = self.storage.read(key)
        document = unseal(content or b"")
        if document is None or render(document) != content:
            self.problems[key] = "missing" if content is None else "altered"
            return None
        return document

    @cached_property
    def _fresh_engine(self) -> Engine:
        return Engine(Store.temporary(), self.cleanup)

    def _scores_repeat(self, record: Record) -> bool:
        """Build the scores again from the snapshots, in an empty store."""
        inputs = self._inputs_of(record).using(engine=self._fresh_engine)
        if inputs.has("model") and self._is_gone(inputs.model, record):
            self._use_stored(record, ("model", "label_embeddings", "pool_embeddings", "readability"))
        if record.store_index:
            self.notes.append(
                f"A store's index cannot be asked as it was, so record {record.id} keeps its stored scores."
            )
            self._use_stored(record, ("index", "scores"))
        # A fit need not repeat on another processor or release of scikit-learn, so the stored ones are applied.
        self._use_stored(record, ("answer_space", "learned", *old_records.stages_that_differ(self.store, record)))
        has_a_model = record.statistic == LEARNED and not KINDS[record.kind].trains_its_own_score
        if has_a_model and not self._model_gives_its_scores(record):
            return False
        repeatable = "second_scores" in record.inputs and not self._is_gone(inputs.second_model, record)
        second = {"second_scores": inputs.artifact("second_scores")} if repeatable else {}
        old = record_rows(self.store, record).rows.set_index("position")
        new = load_scored_rows(record.settings, {"scores": inputs.artifact("scores"), **second})
        rows = old_records.as_its_rules_kept(record, old, new, bool(second))
        numbers = [name for name in old if old[name].dtype.kind in "fib" and name not in _ITEM_COLUMNS and name in rows]
        return old.index.equals(rows.index) and all(
            np.allclose(old[name], rows[name].astype(float), _SCORE_TOLERANCE, _SCORE_TOLERANCE, equal_nan=True)
            for name in numbers
        )

    def _inputs_of(self, record: Record) -> GateInputs:
        return old_records.with_its_readability(GateInputs.of_record(Engine(self.store, self.cleanup), record), record)

    def _model_gives_its_scores(self, record: Record) -> bool:
        inputs = self._inputs_of(record)
        kept = rows_of_record(self.store, record).certified_by(record)
        again = scored_as(inputs, record)
        scores = pd.Series(again.scores, again.rows["position"])[kept.rows["position"]]
        return bool(np.allclose(kept.scores, scores, atol=_SCORE_TOLERANCE, equal_nan=True))

    def _is_gone(self, model: EmbeddingModel | None, record: Record) -> bool:
        """Return whether the model is one that gatecal does not hold, or was in a folder that has been replaced."""
        if model is None or not model.settings.embeds_texts:
            return False
        replaced = model.folder and not (
            model.folder.is_dir() and model.settings.digest(model, self.store) == model.revision
        )
        if gone := bool(replaced or not model.settings.has_files):
            self.notes.append(
                f"{model.version} cannot be run again, so record {record.id} was rebuilt from its stored output."
            )
        return gone

    def _use_stored(self, record: Record, names: tuple[str, ...]) -> None:
        """These stages are not built again."""
        for name in set(names) & set(record.inputs):
            self._fresh_engine.adopt(stored(self.store, name, record.inputs[name]))


def _figures(found: dict[str, Artifact], record: Record) -> Json:
    """Return the record's figures computed again, without the fields that name where its inputs came from."""
    figures = figures_from(record.settings, found).to_json()
    del figures["positive_set"]["source"], figures["negative_set"]["descriptor"]
    for name in ("model", "model_version") if figures["second_stage"] else ():
        del figures["second_stage"][name]
    return figures


def _differences(stored: Any, computed: Any, where: str) -> Iterator[str]:
    """Fields that only one side has are passed over: a later release may compute more."""
    if isinstance(stored, dict) and isinstance(computed, dict):
        for name in stored:
            yield from _differences(stored[name], computed.get(name, stored[name]), f"{where}.{name}".lstrip("."))
    elif isinstance(stored, list) and isinstance(computed, list) and len(stored) == len(computed):
        yield from dict.fromkeys(
            found for pair in zip(stored, computed, strict=True) for found in _differences(*pair, where)
        )
    elif isinstance(stored, float) and isinstance(computed, float):
        yield from [where] * (not math.isclose(stored, computed, rel_tol=1e-9, abs_tol=1e-12))
    elif stored != computed:
        yield where
