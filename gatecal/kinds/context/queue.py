"""A log's questions in the order in which they are labelled, and what their labels say."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.digests import digest
from gatecal.kinds.context.questions import draw, same_question
from gatecal.labels.entries import QUEUE
from gatecal.labels.judgements import Judgements
from gatecal.labels.queues import uses_at
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.snapshots import load_rows
from gatecal.store.artifacts import Artifact

_MOST_TRAINING = 100
_FEWEST_TRAINING = 30
_TRAINING_GROUPS = 0.25
_MOST_CERTIFYING = 2000  # distinct questions


def queued_questions(snapshot: Artifact, seed: int) -> pd.DataFrame:
    """Return the questions that train, and then the requests that certify. No label has a say in which is which.

    One request counts for each group. A question that is among the first to certify does not train.
    """
    rows = load_rows(snapshot, "text", "group", "place", "row_id").sort_values("place")
    rows = rows.assign(**uses_at(rows["place"]), group=rows.get("group", ""), words=rows["text"].map(same_question))
    rows = rows[~rows["is_picked"]]
    is_grouped = rows["group"] != ""
    group_trains = rows["group"][is_grouped].map(lambda group: draw("split", seed, group) < _TRAINING_GROUPS)
    trains = (rows["use"] == "train").mask(is_grouped, group_trains).astype(bool)
    certifying = rows[~trains & ~(is_grouped & rows["group"].duplicated())]
    is_tested = rows["words"].isin(certifying["words"][certifying["part"] <= 1])
    training = rows[trains & (rows["part"] <= 1) & ~is_tested].drop_duplicates("words")[:_MOST_TRAINING]
    certifying = certifying[(~certifying["row_id"].duplicated()).cumsum() <= _MOST_CERTIFYING]
    training = training if len(training) >= _FEWEST_TRAINING else training[:0]
    return pd.concat([training.assign(design=True), certifying.assign(design=False)])


def queue_id(row_id: str, passages: list[str]) -> str:
    """A label is about the passages that were shown, so its id names them."""
    return f"{QUEUE}{row_id}-{digest(sorted(passages))[:8]}"


def as_an_answer(passages: list[str]) -> str:
    """Return the ledger's `right_answer` for these passages. It is empty where none answers the question."""
    return json.dumps(sorted(passages), ensure_ascii=False) if passages else ""


def passages_in(answer: str | None) -> list[str]:
    return list(json.loads(answer)) if answer else []


def with_labels(queued: ScoredRows, judgements: Judgements) -> ScoredRows:
    """Return the rows with `is_labelled` and their labels. Only an unbroken run of labelled ones may certify."""
    relevant = [_relevant(row, judgements) for row in queued.rows.itertuples()]
    rows = queued.rows.assign(is_labelled=[marks is not None for marks in relevant])
    rows["relevant"] = [[] if marks is None else marks for marks in relevant]
    rows["label"] = [int(any(marks)) for marks in rows["relevant"]]
    rows["score"] = list(map(question_score, rows["scores"], rows["relevant"]))
    is_in_the_run = (rows["is_labelled"] | rows["trains"]).cummin()
    meta = {**queued.meta, "queue": rows}
    return replace(queued, rows=rows[rows["is_labelled"] & is_in_the_run], meta=meta)


def _relevant(row: Any, judgements: Judgements) -> Any:
    """A passage that answers a question goes on doing so. That none does holds only for those that were shown.

    A skipped or disputed question is taken at its worst, as if its last candidate alone answered it.
    """
    answer = judgements.answers.get(row.row_id)
    named = np.isin(row.passages, passages_in(answer))
    if row.queue_id not in judgements.right:
        return named if named.any() else None
    if row.queue_id not in judgements.unsure and (named.any() or not judgements.right[row.queue_id]):
        return named
    scores = np.nan_to_num(row.scores, nan=1)
    return np.arange(len(scores)) == (scores.argmin() if len(scores) else -1)


def question_score(scores: Any, relevant: Any) -> float:
    """Return the score of the best relevant candidate; with none, of the best one. One with no score is always kept."""
    scores = np.nan_to_num(np.asarray(scores, dtype=float), nan=1)
    return float((scores[np.asarray(relevant, dtype=bool)] if any(relevant) else scores).max(initial=0))
