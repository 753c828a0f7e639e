"""What a score, a pair or a query means under a record."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.errors import InputError, StaleGateWarning
from gatecal.kinds.registry import KINDS
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decider
from gatecal.scoring.learned import LearnedScore, Signals, strongest
from gatecal.scoring.pool import Pool
from gatecal.scoring.scorer import Scorer
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.serving.asking import as_columns
from gatecal.serving.gate import Gate
from gatecal.serving.signals import scored_signals
from gatecal.stages.scores import record_rows
from gatecal.stats.attention import Neighbourhood, own_betas, weights
from gatecal.stats.similarity import in_metric_units
from gatecal.store.artifacts import Store

_SIGNALS_SHOWN = 8


def explain_score(
    store: Store,
    record: Record,
    score: float,
    slice_name: str | None,
    second: float | None,
    **stated: Any,
) -> Json:
    """`stated` holds further arguments of `Gate.decide`."""
    with warnings.catch_warnings(action="ignore", category=StaleGateWarning):  # those are for a service's author
        decision = Gate(record).decide(score, slice=slice_name, second=second, **stated)
    shares: list[float | None] = [None, None]  # a queue's labelled rows are no sample of either class
    if can_grade_other_scores(record.settings):
        scored = replace(record_rows(store, record).certified_by(record), per_answer=None)
        far, frr = scored.classes.rates(scored.turned(score))
        shares = [float(1 - frr), float(far)]
    return {
        "gate": record.gate,
        "record": record.id,
        "score": score if math.isfinite(score) else None,
        "action": decision.action,
        "reason": decision.reason,
        "positives_above": shares[0],
        "negatives_above": shares[1],
    }


def explain_signals(
    store: Store, record: Record, values: Mapping[str, Any], slice_name: str | None, second: float | None
) -> Json:
    scores, signals = scored_signals(record, values)
    return {
        **explain_score(store, record, float(scores[0]), slice_name, second),
        "signals": _carried_by(record, signals),
    }


def explain_texts(
    store: Store, decider: Decider, texts: Sequence[Any], slice_name: str | None, second: float | None
) -> Json:
    record = decider.record
    roles = KINDS[decider.record.kind].texts
    if decider.encoder is None:
        raise InputError(f"Gate '{record.gate}' has no model that embeds texts. Give a score, such as 0.81.")
    if len(texts) != len(roles):
        raise InputError(
            f"A {record.kind} gate explains a score or {len(roles)} text(s), each in quotes; not {len(texts)}."
        )
    found, near, signals, _ = decider.decide(as_columns(decider, [tuple(texts)]), {}, all_neighbours=True)
    row = {name: values.tolist()[0] for name, values in found.items()}
    if second is None and math.isfinite(row.get("second_score", math.nan)):
        second = row["second_score"]
    flags = {name: row[name] for name in ("truncated", "unreadable")}
    answer = row.get("served_answer")
    return {
        **explain_score(store, record, row["score"], slice_name, second, answer=answer, **flags),
        "signals": _carried_by(record, signals),
        "second_score": second,
        "neighbours": _neighbours(decider, *near) if near else [],
        "served_answer": answer,
    }


def _carried_by(record: Record, signals: Signals) -> list[Json]:
    if not (record.learned and record.learned.model):
        return []
    return strongest(signals, LearnedScore(record.learned.model).effects(signals), 0, _SIGNALS_SHOWN)


def _neighbours(decider: Decider, pool: Pool, near: Neighbours) -> list[Json]:
    found = near.ids[0] != MISSING
    scorer = Scorer.of(decider.record)
    items = pd.DataFrame(pool.describe(near.ids[0][found]))
    items["similarity"] = in_metric_units(near.closeness[0][found], scorer.metric)
    beta = (
        own_betas(Neighbourhood(near.closeness, vectors=pool.vectors[near.ids])) if scorer.beta is None else scorer.beta
    )
    is_first = np.arange(near.closeness.shape[1]) == 0
    items["weight"] = (is_first * 1.0 if scorer.beta == 0 else weights(near.closeness, beta)[0])[found]
    return list(items.to_dict("records"))
