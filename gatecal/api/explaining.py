"""What a score, a pair or a query means under a record."""

import math

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.texts import clean
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.runtime.gate import Gate
from gatecal.scoring.decider import Decider
from gatecal.scoring.kinds import KINDS
from gatecal.scoring.pool import Pool
from gatecal.scoring.scorer import Scorer
from gatecal.search.neighbours import MISSING, Neighbours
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


def explain_texts(
    store: Store, decider: Decider, texts: list[str], slice_name: str | None, second: float | None
) -> Json:
    record, roles = decider.record, KINDS[decider.record.kind].texts
    if decider.encoder is None:
        raise InputError(f"Gate '{record.gate}' has no model that embeds texts. Give a score, such as 0.81.")
    if len(texts) != len(roles):
        raise InputError(
            f"A {record.kind} gate explains a score or {len(roles)} text(s), each in quotes; not {len(texts)}."
        )
    given = {role: np.array([clean(text)], object) for role, text in zip(roles, texts, strict=True)}
    found, near = decider.decide(given, {}, all_neighbours=True)
    row = {name: values.tolist()[0] for name, values in found.items()}
    if second is None and math.isfinite(row.get("second_score", math.nan)):
        second = row["second_score"]
    explained = explain_score(store, record, row["score"], slice_name, second, row["truncated"], row["unreadable"])
    return {**explained, "second_score": second, "neighbours": _neighbours(decider, *near) if near else []}


def _neighbours(decider: Decider, pool: Pool, near: Neighbours) -> list[Json]:
    found, scorer = near.ids[0] != MISSING, Scorer.of(decider.record)
    items = pd.DataFrame(pool.describe(near.ids[0][found]))
    items["similarity"] = in_metric_units(near.closeness[0][found], scorer.metric)
    items["weight"] = weights(near.closeness, scorer.beta)[0][found]
    return list(items.to_dict("records"))
