"""A record's cuts in a vector store's own units, or the reason why no such threshold would be right."""

import math

import numpy as np

from gatecal.adapters.stores import FAISS_SEARCH, NOTES, STORES
from gatecal.base.digests import Json
from gatecal.base.sections import suggest
from gatecal.encoders.onnx import eight_bits
from gatecal.errors import FindingError, InputError
from gatecal.record.policy import Policy, keeps_vectors, slice_named
from gatecal.record.schema import Record
from gatecal.record.settings import STORE
from gatecal.stages.embeddings import open_embeddings, pool_vectors
from gatecal.stages.engine import Engine
from gatecal.stages.inputs import GateInputs

_UNIT_TOLERANCE = 1e-3
_ROWS_AT_ONCE = 32_768


def export(engine: Engine, record: Record, store: str, form_name: str | None, slice_name: str | None) -> Json:
    if store not in STORES:
        raise InputError(f"There is no export to '{store}'. {suggest(store, [*STORES, 'json'])}")
    forms = STORES[store]
    metric = record.metric
    form_name = form_name or next((name for name in forms if forms[name].metric == metric), next(iter(forms)))
    if form_name not in forms:
        raise InputError(f"{store} has no metric '{form_name}'. {suggest(form_name, list(forms))}")
    form = forms[form_name]
    _check_convertible(record, store, slice_name)
    is_compressed = record.settings.index != STORE and not keeps_vectors(record.settings.index)
    if is_compressed and (form.metric == "euclidean") != (metric == "euclidean"):
        raise FindingError(
            f"A compressed index gives the scores that it was calibrated on, and no {form_name}. Drop --metric."
        )
    if form.metric != metric and not _has_unit_vectors(engine, record):
        raise FindingError(
            f"The record's metric is {metric}, and {store}'s {form_name} follows from that only for unit "
            "vectors, which these are not known to be. Use the store's matching --metric, or set normalize = true."
        )
    cuts = Policy.of(record).cuts_for(slice_named(slice_name, record.slices))
    accept, reject = (cuts.t_low, cuts.t_high) if cuts.lower_is_better else (cuts.t_high, cuts.t_low)
    threshold, escalate_until = (
        form.convert(_on_unit_sphere(cut, str(metric), form.metric)) for cut in (accept, reject)
    )
    if store == "redisvl" and not 0 <= threshold <= 2:
        raise FindingError(
            f"RedisVL takes a distance from 0 to 2, and this gate's is {threshold:.3g}. Use gatecal.Gate."
        )
    snippet = FAISS_SEARCH.format(k=record.settings.k, operator=form.operator + "=") if is_compressed else form.snippet
    return {
        "gate": record.gate,
        "record": record.id,
        "store": store,
        "metric": form_name,
        "operator": form.operator,
        "threshold": threshold,
        "reject_threshold": escalate_until,
        "snippet": snippet.replace("<T>", repr(threshold)),
        "note": " ".join(filter(None, [_note_on_precision(engine, record), NOTES.get(store)])) or None,
    }


def _note_on_precision(engine: Engine, record: Record) -> str | None:
    if "model" not in record.inputs or eight_bits.TRAIT not in GateInputs.of_record(engine, record).model.traits:
        return None
    return (
        'The threshold is for this model with precision = "int8". The store must use the same for its items and its '
        "queries. If it embeds in float32, remove `precision` and run the gate again."
    )


def _check_convertible(record: Record, store: str, slice_name: str | None) -> None:
    index = record.settings.index
    served = list(Policy.of(record).slices)
    refusals = {
        f"{store} does not compute the {record.statistic} statistic. Apply the record with gatecal.Gate, or "
        'calibrate with statistic = "top1".': record.statistic not in (None, "top1"),
        f"This gate has a cut for each answer, which {store} cannot apply. Use gatecal.Gate.": record.per_answer,
        "No cut is certified yet. Label more rows with `gatecal label`.": record.operating_point.accepts_nothing,
        "The record does not say what its scores are. If they are cosines, dot products or Euclidean distances, "
        "declare `metric` for the gate.": record.metric is None,
        "The record's scores are distances, but not of its metric.": record.lower_is_better
        and record.metric != "euclidean",
        f"The cuts are for the approximate scores of the index {index}, which {store} does not compute. "
        'Calibrate with index = "Flat".': store != "faiss" and index != STORE and not keeps_vectors(index),
        f"The cuts are for the scores of another store's own index, not for {store}'s.": index == STORE
        and not str(record.store_index).startswith(f"{store}: "),
        f"This gate has cuts for each slice. Export one at a time with --slice: {', '.join(served)}, or any other "
        "name for the global cuts.": served and slice_name is None,
    }
    for message, applies in refusals.items():
        if applies:
            raise FindingError(message)


def _on_unit_sphere(value: float, metric: str, wanted: str) -> float:
    if (metric == "euclidean") == (wanted == "euclidean"):
        return value
    if wanted == "euclidean":
        return math.copysign(math.sqrt(abs(2 - 2 * value)), 1 - value)  # a cosine just above 1 is a distance below 0
    return 1 - value * abs(value) / 2


def _has_unit_vectors(engine: Engine, record: Record) -> bool:
    if "model" not in record.inputs:
        return False
    inputs = GateInputs.of_record(engine, record)
    sides = open_embeddings(inputs).sides
    sides += [pool_vectors(inputs)] if "pool_embeddings" in record.inputs else []
    blocks = (side[start : start + _ROWS_AT_ONCE] for side in sides for start in range(0, len(side), _ROWS_AT_ONCE))
    return all(np.allclose(np.linalg.norm(block, axis=1), 1, rtol=0, atol=_UNIT_TOLERANCE) for block in blocks)
