"""The stages of a context gate: what its pool's passages need, and a score for each candidate of each question."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.calibration import exclusions
from gatecal.encoders.base import DOCUMENT
from gatecal.errors import InputError
from gatecal.kinds.context import queue, scorer
from gatecal.kinds.context.bm25 import term_statistics
from gatecal.kinds.context.certifier import WITHOUT_SCORES
from gatecal.kinds.context.questions import (
    Question,
    draw,
    questions_with_documents,
    questions_with_ids,
    same_question,
    split_draws,
    training_share,
)
from gatecal.kinds.context.retrieval import TERMS_FILE, WINDOWS_FILE, Hits, Retriever, windows_of
from gatecal.kinds.context.selecting import DISTANCES, ContextDecider, best_of
from gatecal.kinds.context.signals import padded
from gatecal.labels.judgements import Judgements
from gatecal.record.context_model import ContextModel
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.scoring.decider import Decider
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.search.neighbours import MISSING
from gatecal.stages.embeddings import has_vectors
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.pools import searching
from gatecal.stages.scores import EXCLUDED_FILE, load_scored_rows
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stats.similarity import unit
from gatecal.store.artifacts import Artifact, Store
from gatecal.wording.numbers import listed

_PASSAGES_AT_ONCE = 8192
_IDS_NAMED = 20


def read_passages(gate: GateInputs, folder: Path) -> Json:
    """Count the pool's terms, and embed the windows of the passages that the model has cut short."""
    pool = gate.artifact("pool")
    items = gate.engine.items(pool)
    parts = (
        range(start, min(start + _PASSAGES_AT_ONCE, len(items))) for start in range(0, len(items), _PASSAGES_AT_ONCE)
    )
    _save_terms((text for part in parts for text in items["text"].take(part)), folder)
    embedded = gate.artifact("pool_embeddings")
    if has_vectors(pool) or not embedded.meta["truncated"]:
        return {"long_passages": 0, "windows": 0}
    long = np.flatnonzero(gate.engine.items(embedded)["truncated"].map(np.array))
    prefix = gate.model.prefix(DOCUMENT)
    windows, vectors = windows_of(gate.engine.encoder(gate.model), prefix.__add__, items["text"].take(long).tolist())
    np.savez(folder / WINDOWS_FILE, vectors=unit(vectors).astype(np.float32), passages=long[windows.passages])
    return {"long_passages": len(long), "windows": len(vectors)}


def score_questions(gate: GateInputs, folder: Path) -> Json:
    rows, meta = _of_a_queue(gate) if gate.has("teaching") else _of_a_file(gate, folder, None)
    is_kept = rows["reason"] == exclusions.KEPT
    save_rows(rows[is_kept].drop(columns="reason"), folder)
    save_rows(rows[~is_kept], folder, EXCLUDED_FILE)
    return meta


def scored_as(gate: GateInputs, record: Record) -> ScoredRows:
    """Return the gate's labelled questions with the record's own score and split. Nothing is fitted."""
    rows, meta = _of_a_file(gate, stored(gate.engine.store, "scores", record.inputs["scores"]).folder, record)
    rows = rows.rename(columns={"design": "trains"})
    is_kept = rows["reason"] == exclusions.KEPT
    return ScoredRows(rows[is_kept], meta, left_out=rows[~is_kept])


def labelled_questions(scores: Artifact, settings: Settings, judgements: Judgements) -> ScoredRows:
    return queue.with_labels(load_scored_rows(settings, {"scores": scores}), judgements)


def context_files(store: Store, record: Record, _scratch: Path) -> dict[str, Path]:
    name = "passages" if "passages" in record.inputs else "scores"
    return _files_in(stored(store, name, record.inputs[name]))


def context_decider(served: GateInputs, plain: Decider) -> Decider:
    retriever = replace(_retriever(served, None), encoder=not_none(plain.encoder))
    return ContextDecider(plain.record, plain.encoder, plain.prefix, search=plain.search, retriever=retriever)


def _files_in(artifact: Artifact) -> dict[str, Path]:
    return {name: artifact.file(name) for name in (TERMS_FILE, WINDOWS_FILE) if name in artifact.manifest["files"]}


def _save_terms(passages: Any, folder: Path) -> None:
    (folder / TERMS_FILE).write_text(json.dumps(vars(term_statistics(passages))))


def _retriever(gate: GateInputs, folder: Path | None) -> Retriever:
    """With no pool, the terms of the gate's own documents lie in `folder`."""
    second = gate.second_model
    has_pool = gate.has("pool")
    return Retriever(
        encoder=gate.engine.encoder(gate.model),
        query_prefix=gate.prefix,
        document_prefix=gate.model.prefix(DOCUMENT),
        search=searching(gate) if has_pool else None,
        cross_encoder=gate.engine.encoder(second) if second else None,
        files=_files_in(gate.artifact("passages")) if has_pool else {TERMS_FILE: not_none(folder) / TERMS_FILE},
    )


def _of_a_file(gate: GateInputs, folder: Path, record: Record | None) -> tuple[pd.DataFrame, Json]:
    settings = gate.settings
    snapshot = load_rows(gate.artifact("labels"))
    labelled = snapshot[snapshot["text"] != ""]
    retriever = _retriever(gate, folder)
    read = _with_a_pool if gate.has("pool") else _with_documents
    questions, found, relevant, gone = read(gate, retriever, labelled)
    rows = _counted(questions, relevant, settings)
    draws = split_draws(questions, settings.seed)
    could_certify = draws[rows["question"][(rows["reason"] == exclusions.KEPT) & (rows["label"] == 1)]]
    context = record and not_none(record.context)
    share = context.training_share if context else training_share(could_certify, settings)
    if context:
        models = {"scores": context.model}
    else:
        training = [row for row, one in enumerate(questions) if draws[row] < share and not one.is_conflicting]
        if not gate.has("pool"):
            _save_terms(sorted({text for row in training for text in found[row].texts}), folder)
        taught = ([found[row] for row in training], [relevant[row] for row in training])
        models = {"scores": _fitted(retriever, *taught, with_given=bool(questions[0].scores))}
        if models["scores"].reads_retriever:
            models[WITHOUT_SCORES] = _fitted(retriever, *taught, with_given=False)
        share = share if models["scores"].first else 0.0
    scored, about = _scored(retriever, models, found)
    scored = scored.assign(relevant=relevant, design=draws < share, position=[one.position for one in questions])
    scored["score"] = list(map(queue.question_score, scored["scores"], relevant))
    rows = rows.join(scored, on="question").drop(columns="question")
    excluded = {name: int((rows["reason"] == code).sum()) for code, name in exclusions.EVERY_REASON.items()}
    return rows, {
        **about,
        "rows": int((rows["reason"] == exclusions.KEPT).sum()),
        "excluded": {**excluded, "blank": len(snapshot) - len(labelled)},
        "training_share": share,
        "gone_questions": sum(map(bool, gone)),
        "gone_ids": sorted(set[str]().union(*gone))[:_IDS_NAMED],
    }


Read = tuple[list[Question], list[Hits], list[Mask], list[frozenset[str]]]


def _with_a_pool(gate: GateInputs, retriever: Retriever, rows: pd.DataFrame) -> Read:
    """A question whose passages have all left the pool has no answer any more."""
    items = gate.engine.items(gate.artifact("pool"))
    role = "id" if "id" in items else "text"
    places = {name: place for place, name in enumerate(items[role].take(range(len(items)))) if name}
    questions = questions_with_ids(rows, places)
    gone = [one.relevant.difference(places) for one in questions]
    questions = [one._replace(relevant=one.relevant - ids) for one, ids in zip(questions, gone, strict=True)]
    if not any(one.relevant for one in questions):
        named = listed([repr(name[:30]) for name in sorted(set[str]().union(*gone))], 3)
        theirs = listed([repr(name[:30]) for name in sorted(places)], 3)
        has = f"ids such as {theirs}" if role == "id" else "no `id` column"
        raise InputError(
            f"No question names a passage of the pool: `relevant` has {named or 'no id'}, and the pool has {has}. "
            "Give each question the ids of the passages that answer it."
        )
    found = retriever.from_the_pool([one.text for one in questions], gate.settings.k)
    # A passage that the pool has twice is relevant under either id.
    texts = [set(items["text"].take(np.array([places[name] for name in one.relevant], dtype=int))) for one in questions]
    return questions, found, list(map(_marks, found, texts)), gone


def _with_documents(gate: GateInputs, retriever: Retriever, rows: pd.DataFrame) -> Read:
    """Every row is a candidate, since the user's retriever has chosen how many there are."""
    questions = questions_with_documents(rows)
    sign = -1 if gate.settings.matching.get(DISTANCES) else 1
    # One large batch fills the cache far sooner than each question's few.
    retriever.encoder.encode([retriever.document_prefix + (text or "-") for text in rows["document"].unique()])
    found = [
        retriever.among(one.text, one.documents, sign * np.array(one.scores) if one.scores else None)
        for one in questions
    ]
    return questions, found, [_marks(hits, one.relevant) for hits, one in zip(found, questions, strict=True)], []


def _marks(hits: Hits, relevant: Any) -> Mask:
    return np.array([text in relevant for text in hits.texts], dtype=bool)


def _counted(questions: list[Question], relevant: list[Mask], settings: Settings) -> pd.DataFrame:
    """Return a row for each time that a question counts, or the reason why it does not.

    Of a group, a seeded draw keeps one question of each class. `draw` orders them for figures across the classes.
    """
    rows = pd.DataFrame(
        {
            "question": range(len(questions)),
            "label": [int(bool(one.relevant)) for one in questions],
            "group": [one.group or None for one in questions],
            "is_retrieved": [bool(marks.any()) for marks in relevant],
            "draw": [draw("group", settings.seed, one.group, one.text) for one in questions],
            "reason": [exclusions.CONFLICTING if one.is_conflicting else exclusions.KEPT for one in questions],
        }
    ).sort_values("draw")
    if settings.repeats == "drop":
        is_repeated = rows["question"].map(lambda row: (same_question(questions[row].text), questions[row].relevant))
        rows.loc[is_repeated.duplicated() & (rows["reason"] == exclusions.KEPT), "reason"] = exclusions.REPEATED
    else:
        rows = rows.loc[rows.index.repeat([questions[row].requests for row in rows["question"]])].reset_index(drop=True)
    usable = rows[(rows["reason"] == exclusions.KEPT) & rows["group"].notna()]
    rows.loc[usable.index[usable.duplicated(["group", "label", "is_retrieved"])], "reason"] = exclusions.SAME_GROUP
    is_missed = (rows["label"] == 1) & ~rows["is_retrieved"] & (rows["reason"] == exclusions.KEPT)
    rows.loc[is_missed, "reason"] = exclusions.NOT_RETRIEVED
    return rows.drop(columns="is_retrieved").sort_values("question", kind="stable").reset_index(drop=True)


def _of_a_queue(gate: GateInputs) -> tuple[pd.DataFrame, Json]:
    settings = gate.settings
    requests = queue.queued_questions(gate.artifact("labels"), settings.seed)
    distinct = requests.drop_duplicates("row_id")
    retriever = _retriever(gate, None)
    found = retriever.from_the_pool(distinct["text"].tolist(), settings.k)
    answers = Judgements.load(gate.artifact("teaching")).answers
    training = [(hits, answers[name]) for hits, name in zip(found, distinct["row_id"], strict=True) if name in answers]
    relevant = [_marks(hits, queue.passages_in(answer)) for hits, answer in training]
    model = _fitted(retriever, [hits for hits, _ in training], relevant, with_given=False)
    scored, about = _scored(retriever, {"scores": model}, found)
    scored = scored.assign(passages=[hits.texts for hits in found], score=scored["as_traffic"])
    scored["queue_id"] = list(map(queue.queue_id, distinct["row_id"], scored["passages"]))
    rows = requests[["text", "row_id", "design"]].assign(position=requests.index, reason=exclusions.KEPT)
    rows = rows.join(scored.set_axis(distinct["row_id"]), on="row_id").reset_index(drop=True)
    return rows, {**about, "rows": len(rows), "excluded": dict.fromkeys(exclusions.REASON_NAMES.values(), 0)}


def _fitted(retriever: Retriever, found: list[Hits], relevant: Sequence[Mask], with_given: bool) -> ContextModel:
    if not any(marks.any() for marks in relevant):
        return ContextModel(questions=0, first=None)
    marks = padded([row.astype(float) for row in relevant]) == 1
    candidates = retriever.signals(found, with_given)
    model = scorer.fit(candidates, marks)
    return scorer.fit(retriever.with_cross(model, found, candidates), marks) if retriever.cross_encoder else model


def _scored(retriever: Retriever, models: dict[str, ContextModel], found: list[Hits]) -> tuple[pd.DataFrame, Json]:
    """Return a row for each question, whose cells list its candidates in the order of their retrieval."""
    model = models["scores"]
    scores = retriever.scores(model, found)
    rows = pd.DataFrame(
        {
            "scores": scores,
            "plain": [hits.cosines if hits.given is None else hits.given for hits in found],
            "as_traffic": list(map(best_of, scores)),
            "unreadable": [not hits.is_readable for hits in found],
        }
    )
    if WITHOUT_SCORES in models:
        rows[WITHOUT_SCORES] = retriever.scores(models[WITHOUT_SCORES], found)
    if retriever.search:
        best = [np.nan_to_num(own).argmax() if len(own) else None for own in scores]
        rows["nearest"] = [MISSING if row is None else hits.places[row] for hits, row in zip(found, best, strict=True)]
    sent = 0.0
    if model.second:
        candidates = retriever.signals(found, model.reads_retriever)
        sent = float(scorer.in_doubt(model, candidates).sum() / candidates.present.sum())
    return rows, {
        "statistics": [None],
        "random_directions": {},
        "models": {name: one.to_json() for name, one in models.items()},
        "share_sent": sent,
        "has_given_scores": any(hits.given is not None for hits in found),
    }
