"""The calibration record: its figures, the conditions they hold under, and where they came from."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from gatecal.base.digests import Json, code_hash
from gatecal.base.roles import TEXT_ROLES
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.calibration.error_budget import budget_figures
from gatecal.calibration.exclusions import EVERY_REASON
from gatecal.calibration.figures import calibrate, held_back
from gatecal.errors import Check, FindingError, InputError
from gatecal.kinds.registry import KINDS
from gatecal.learning.storing import restore_calibrator
from gatecal.record.learning import MEMORY_FILE
from gatecal.record.policy import Guards
from gatecal.record.schema import SCHEMA_VERSION, CorpusSnapshot, Figures, Probes, Provenance, Record
from gatecal.record.settings import STORE, Settings
from gatecal.sources.columns.cells import OTHER
from gatecal.sources.places import name_places, rows_by_file
from gatecal.stages.embeddings import is_blank_row
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import labelled_rows
from gatecal.stages.scores import EXCLUDED_FILE, load_scored_rows
from gatecal.stages.segments import text_codes
from gatecal.stages.snapshots import load_rows
from gatecal.store import files
from gatecal.store.artifacts import Artifact
from gatecal.wording.checks import row_checks

_MOST_ROWS = 0.9


def check_rows(gate: GateInputs, source: Artifact) -> list[Check]:
    """Check the left-out rows. A blocking failure raises, so that no later stage can go on without them."""
    scores = gate.artifact("scores")
    if gate.settings.per_slice and "attention" in scores.meta:
        _refuse_answers_as_slices(gate)
    excluded = scores.meta["excluded"]
    rows = excluded_rows(gate, source) if excluded["conflicting"] or excluded["in_pool"] else {}
    places = {reason: name_places(rows[reason], excluded[reason]) for reason in rows}
    checks = row_checks(gate.settings, excluded, scores.meta["rows"], places)
    for check in checks:
        if check.blocking:
            raise FindingError(check.message, checks)
    return checks


def _refuse_answers_as_slices(gate: GateInputs) -> None:
    """A service does not know a query's right answer, so it could never pass that slice."""
    rows = load_rows(gate.artifact("scores"), "label", "slice", "nearest")
    items = gate.engine.items(gate.artifact("pool"))
    if "slice" not in rows or "answer" not in items:
        return
    answers = items["answer"].codes()
    slices = text_codes(rows["slice"])
    is_answer = np.isin(slices, answers) & (slices >= 0)
    is_served = slices == answers[rows["nearest"]]
    if is_answer[rows["label"] == 1].mean() > _MOST_ROWS and not is_served.all():
        raise InputError(
            "`slice` holds each query's labelled answer, which gives its label away and which no service knows. "
            "For a cut for each answer, replace per_slice with per_answer = true."
        )


def excluded_rows(gate: GateInputs, source: Artifact) -> Json:
    scores = gate.artifact("scores")
    labels = gate.artifact("labels")
    if not any(scores.meta["excluded"].values()):
        return {}
    places = load_rows(source)
    left_out = pd.read_parquet(scores.folder / EXCLUDED_FILE)
    found = {name: places.take(left_out["position"][left_out["reason"] == code]) for code, name in EVERY_REASON.items()}
    labelled = load_rows(labels, "label", *TEXT_ROLES)
    other = (labelled["label"] == OTHER).to_numpy() if "label" in labelled else np.zeros(len(labelled), dtype=bool)
    found |= {"other_label": places[other], "blank": places[~other & is_blank_row(labels, labelled)]}
    return _by_file(found, source)


def _by_file(found: Json, source: Artifact) -> Json:
    names = [file["path"] for file in source.meta["files"]]
    return {reason: rows_by_file(rows, names) for reason, rows in found.items() if len(rows)}


def figures_from(settings: Settings, found: Mapping[str, Artifact]) -> Figures:
    if memory := found.get("memory"):
        with np.load(memory.file(MEMORY_FILE)) as arrays:
            return budget_figures(settings, found["feedback"].meta, memory.meta, restore_calibrator(arrays).calibration)
    return calibrate(labelled_rows(settings, found), settings)


def _flagged_rows(settings: Settings, found: Mapping[str, Artifact], figures: Figures, source: Artifact) -> Json:
    """Return where the rows stand that a guard holds back. A queue's own files would mean nothing to their reader."""
    tallies = figures.tallies
    if not (can_grade_other_scores(settings) and (tallies.truncated or tallies.unreadable or tallies.out_of_range)):
        return {}
    scored = replace(load_scored_rows(settings, found), statistic=figures.statistic)
    flags = held_back(scored, Guards.of(settings)).items()
    return {name: load_rows(source).take(scored.rows["position"][rows]) for name, rows in flags if rows.any()}


def make_record(name: str, gate: GateInputs, source: Artifact, provenance: Provenance) -> Record:
    check_rows(gate, source)
    settings = gate.settings
    inputs = gate.record_artifacts()
    second = gate.second_model
    figures = figures_from(settings, inputs)
    origin = stored(gate.engine.store, "log_source", provenance.log_source) if provenance.log_source else source
    figures.positive_set.source = ", ".join(list(dict.fromkeys(file["path"] for file in origin.meta["files"]))[:5])
    figures.negative_set.descriptor = settings.negatives
    if figures.second_stage and second:
        figures.second_stage.model = second.name
        figures.second_stage.model_version = second.version
    flagged = _flagged_rows(settings, inputs, figures, source)
    provenance = replace(provenance, excluded_rows=excluded_rows(gate, source), flagged_rows=_by_file(flagged, source))
    return sealed_record(name, gate, figures, provenance)


def sealed_record(name: str, gate: GateInputs, figures: Figures, provenance: Provenance) -> Record:
    """Return the figures as a record, with the conditions under which they hold."""
    settings = gate.settings
    inputs = gate.record_artifacts()
    corpus = inputs.get("pool") or inputs.get("labels") or inputs["feedback"]
    model = inputs.get("model")
    probes = model.meta["probes"] if model else None
    if model and KINDS[settings.kind].searches_pool:
        probes = model.meta.get("query_probes") or probes
    return Record(
        **vars(figures),
        **settings.only({"kind", "query_type", "metric", "escalation", "seed"}),
        schema_version=SCHEMA_VERSION,
        id="",
        gate=name,
        created_at=files.now(),
        space_version=model.meta["version"] if model else settings.declared_space,
        corpus_snapshot=CorpusSnapshot(
            id=settings.snapshot or corpus.key[:12], date=corpus.manifest["created_at"][:10]
        ),
        pool_size=corpus.meta["rows"] if "pool" in inputs else settings.declared_pool_size,
        store_index=gate.store_index.settings if settings.index == STORE else None,
        settings=settings,
        code_hash=code_hash(),
        inputs={name: artifact.key for name, artifact in inputs.items()},
        provenance=provenance,
        probes=probes and Probes(**probes),
        checksum="",
    ).sealed()
