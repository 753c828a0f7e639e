"""What a score, a pair or a query means under a record."""

import math

import numpy as np
import pandas as pd

from gatecal.api.scorer import Scorer
from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.runtime.gate import Gate
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.sources.cells import clean
from gatecal.sources.read import Batch
from gatecal.stages.scores import record_rows
from gatecal.stats.attention import weights
from gatecal.stats.similarity import in_metric_units
from gatecal.store.artifacts import Store


def explain_score(
    store: Store,
    record: Record,
    score: float,
    slice_name: str | None,
    second: float | None,
    truncated: bool = False,
    unreadable: bool = False,
) -> Json:
    decision = Gate(record).decide(score, slice=slice_name, second=second, truncated=truncated, unreadable=unreadable)
    scored = record_rows(store, record).certified_by(record)
    far, frr = scored.classes.rates(scored.turned(score))
    return {
        "gate": record.gate,
        "record": record.id,
        "score": score if math.isfinite(score) else None,
        "action": decision.action,
        "reason": decision.reason,
        "positives_above": float(1 - frr),
        "negatives_above": float(far),
    }


def explain_texts(scorer: Scorer, texts: list[str], slice_name: str | None, second: float | None) -> Json:
    record = scorer.record
    if scorer.space is None or scorer.space.model.backend == "vectors":
        raise InputError(f"Gate '{scorer.gate}' has no model that embeds texts. Give a score, such as 0.81.")
    roles = ["text_a", "text_b"] if record.kind == "pair" else ["text"]
    if len(texts) != len(roles):
        raise InputError(
            f"A {record.kind} gate explains a score or {len(roles)} text(s), each in quotes; not {len(texts)}."
        )
    rows, near = scorer.decide(Batch(pd.DataFrame([map(clean, texts)], columns=roles), {}))
    row = rows.iloc[0]
    if second is None and np.isfinite(row.get("second_score", np.nan)):
        second = float(row["second_score"])
    explained = explain_score(
        scorer.engine.store,
        record,
        float(row["score"]),
        slice_name,
        second,
        bool(row["truncated"]),
        bool(row["unreadable"]),
    )
    return {**explained, "second_score": second, "neighbours": _neighbours(scorer, near) if near else []}


def _neighbours(scorer: Scorer, near: Neighbours) -> list[Json]:
    assert scorer.record.attention
    found = near.ids[0] != MISSING
    items = scorer.index.items.take(near.ids[0][found]).filter(["text", "id", "answer"])
    items["similarity"] = in_metric_units(near.closeness[0][found], scorer.index.metric)
    items["weight"] = weights(near.closeness, scorer.record.attention.beta)[0][found]
    return list(items.to_dict("records"))
