"""A score for each labelled row, with all else that a record is computed from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Mask, seeded
from gatecal.base.digests import Json, digest
from gatecal.base.versions import versioned
from gatecal.calibration import exclusions
from gatecal.calibration.scored_rows import ScoredRows, score_column
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.stages.embeddings import build_embeddings, build_readability, open_embeddings, usable_rows
from gatecal.stages.engine import Engine
from gatecal.stages.index import PoolIndex
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stages.temperature import build_temperature
from gatecal.stats.names import STATISTICS
from gatecal.stats.similarity import pair_scores, unit
from gatecal.store.artifacts import Artifact, Store

EXCLUDED_FILE = "excluded.parquet"

_SHAPES_SCORES = {
    "kind",
    "metric",
    "statistic",
    "k",
    "beta",
    "seed",
    "repeats",
    "in_pool",
    "certify_on",
    "second_stage",
}
_RANDOM_DIRECTIONS = 100
_PAIRS_AT_ONCE = 4096


def score_inputs(engine: Engine, recipe: GateInputs) -> dict[str, Artifact]:
    """The artifacts that the scores come from, built where they are missing."""
    inputs = {"labels": recipe.labels}
    if recipe.space:
        inputs["model"] = engine.model(recipe.space)
        inputs["label_embeddings"] = build_embeddings(engine, recipe.labels, recipe.space)
        if recipe.space.has_tokenizer and recipe.checks_readability:
            inputs["readability"] = build_readability(engine, recipe.labels, recipe.space)
    if recipe.settings.kind == "pool":
        index = pool_index(engine, recipe)
        inputs |= {"pool": index.pool, "pool_embeddings": index.embeddings, "index": index.artifact}
        if recipe.settings.beta == "auto":
            inputs["temperature"] = build_temperature(index)
    return inputs


def pool_index(engine: Engine, recipe: GateInputs) -> PoolIndex:
    assert recipe.pool and recipe.space
    return PoolIndex(engine, recipe.pool, recipe.space, recipe.settings)


def build_scores(engine: Engine, recipe: GateInputs) -> Artifact:
    settings, inputs = recipe.settings, score_inputs(engine, recipe)

    def make(folder: Path) -> Json:
        rows, index = usable_rows(recipe.labels), pool_index(engine, recipe) if settings.kind == "pool" else None
        in_pool = exclusions.find_in_pool(rows, index.items) if index else None
        selection = exclusions.select(rows, settings, in_pool)
        scored, relabelled = _carried_over(selection), np.zeros(len(rows), dtype=bool)
        meta: Json = {"statistics": [None], "random_directions": {}, "masked": 0}
        if index:
            meta |= _score_queries(index, inputs, scored, in_pool if settings.in_pool == "mask" else None)
            relabelled = _judge_answers(index, selection.rows, scored)
        elif settings.kind == "pair":
            meta |= _score_pairs(engine, recipe, scored)
        else:
            scored[score_column(None)] = rows["score"]
        if "readability" in inputs:
            scored["unreadable"] = load_rows(inputs["readability"])["unreadable"].to_numpy()
        labels = scored["label"].to_numpy() == 1 if "label" in scored else relabelled
        reasons, meta["prevalence"] = exclusions.one_for_each_group(selection, labels, settings.seed)
        kept = reasons == exclusions.KEPT
        save_rows(scored[kept], folder)
        save_rows(scored[~kept].assign(reason=reasons[~kept]), folder, EXCLUDED_FILE)
        excluded = {name: int((reasons == code).sum()) for code, name in exclusions.REASON_NAMES.items()}
        other = recipe.labels.meta.get("other", 0)
        return {
            **meta,
            **(exclusions.describe(selection.rows[kept], settings) if "label" in rows else {}),
            "rows": int(kept.sum()),
            "relabelled": int((relabelled & kept).sum()),
            "rechecked": int((selection.rechecked & kept).sum()),
            "excluded": {**excluded, "other_label": other, "blank": recipe.labels.meta["rows"] - other - len(rows)},
        }

    return engine.store.derive("scores", inputs, versioned("scores", settings.only(_SHAPES_SCORES)), make)


def load_scored_rows(settings: Settings, scores: Artifact, second_scores: Artifact | None = None) -> ScoredRows:
    rows = load_rows(scores).join(load_rows(second_scores)) if second_scores else load_rows(scores)
    left_out = pd.read_parquet(scores.folder / EXCLUDED_FILE)
    return ScoredRows(rows, scores.meta, scores.meta["statistics"][0], settings.is_distance, left_out)


def record_rows(store: Store, record: Record) -> ScoredRows:
    """The scored rows that a record was computed from."""
    stored = [store.input(name, record.inputs[name]) for name in ("scores", "second_scores") if name in record.inputs]
    return replace(load_scored_rows(record.settings, *stored), statistic=record.statistic)


def _carried_over(selection: exclusions.Selection) -> Any:
    rows = selection.rows.filter(["label", "slice", "negative_type"])
    return rows.assign(position=rows.index, design=selection.design, truncated=False, wrong_answer=False)


def _score_pairs(engine: Engine, recipe: GateInputs, scored: Any) -> Json:
    assert recipe.space and recipe.settings.metric
    (left, right), scored["truncated"] = open_embeddings(engine, recipe.labels, recipe.space)
    metric, random = recipe.settings.metric, seeded(recipe.settings.seed, "re-pairing")
    parts = np.array_split(np.arange(len(left)), len(left) // _PAIRS_AT_ONCE + 1)
    order = random.permutation(len(left))
    stranger = np.roll(order, 1)[np.argsort(order)]  # another row for each row
    scored[score_column(None)] = np.concatenate([pair_scores(left[part], right[part], metric) for part in parts])
    scored["re_paired"] = np.concatenate([pair_scores(left[part], right[stranger[part]], metric) for part in parts])
    directions = _random_directions(left[order[:_RANDOM_DIRECTIONS]], recipe.settings.seed)
    floor = pair_scores(directions, right[np.resize(order, _RANDOM_DIRECTIONS)], metric)
    return {"random_directions": {score_column(None): _summary(floor)}}


def _score_queries(index: PoolIndex, inputs: dict[str, Artifact], scored: Any, excluded: ExcludedItems | None) -> Json:
    settings, count = index.settings, len(scored)
    (vectors,), scored["truncated"] = open_embeddings(index.engine, inputs["labels"], index.space)
    queries = np.vstack([vectors[:], _random_directions(vectors[:_RANDOM_DIRECTIONS], settings.seed)])
    masked = int((excluded.query_groups >= 0).sum()) if excluded else 0
    if excluded:
        excluded = excluded._replace(
            query_groups=np.pad(excluded.query_groups, (0, _RANDOM_DIRECTIONS), constant_values=-1)
        )
    search = [
        inputs["label_embeddings"].key,
        versioned("scores", settings.only({"metric", "k", "seed", "in_pool"})),
        index.pool.meta["roles"],
    ]
    by_size = index.nearest_by_fraction(
        queries, excluded, index.engine.store.root / "cache" / "neighbours" / digest(search)
    )
    size = len(index.vectors)
    given: Json = {"beta": settings.beta, "description_length": None, "items": 0, "at_edge": False}
    temperature = inputs["temperature"].meta if "temperature" in inputs else given
    names, floors = _statistics(settings, index.answers is not None), {}
    for name in names:
        values = {items: index.statistic(name, queries, near, temperature["beta"]) for items, near in by_size.items()}
        for items in values:
            scored[score_column(name, None if items == size else items)] = values[items][:count]
        floors[score_column(name)] = _summary(values[size][count:])
    scored["nearest"] = by_size[size].ids[:count, 0]
    return {
        "statistics": names,
        "random_directions": floors,
        "pool_sizes": list(by_size),
        "attention": {**temperature, "k": min(settings.k, size), "has_answers": index.answers is not None},
        "masked": masked,
    }


def _statistics(settings: Settings, has_answers: bool) -> list[str]:
    if settings.statistic == "support" and not has_answers:
        raise InputError("The support statistic needs an `answer` column in the pool. Add one, or choose another.")
    if settings.statistic != "auto":
        return [settings.statistic]
    return [name for name in STATISTICS if name != "settled" and (name != "support" or has_answers)]


def _judge_answers(index: PoolIndex, rows: Any, scored: Any) -> Mask:
    """Mark wrong top answers, and turn the negatives that the pool can now answer into positives. Returns those."""
    if not {"answer", "label"} <= set(rows) or "answer" not in index.items:
        return np.zeros(len(rows), dtype=bool)
    scored["has_answer"] = has_answer = (rows["answer"] != "").to_numpy()
    answerable = (
        has_answer & (rows["label"] == 0).to_numpy() & rows["answer"].isin(index.items["answer"].unique()).to_numpy()
    )
    scored.loc[answerable, "label"] = 1
    top = index.items["answer"].take(scored["nearest"]).to_numpy()
    differs = (top != rows["answer"].to_numpy()) | (scored["nearest"] == MISSING)
    scored["wrong_answer"] = (scored["label"] == 1) & has_answer & differs
    return np.asarray(answerable)


def _random_directions(like: Floats, seed: int) -> Floats:
    """Vectors with no meaning, as long as the real ones."""
    directions = unit(seeded(seed, "directions").standard_normal((_RANDOM_DIRECTIONS, like.shape[1])))
    return np.asarray(directions * np.linalg.norm(like.astype(np.float64), axis=1).mean(), dtype=np.float32)


def _summary(values: Floats) -> Json | None:
    values = values[np.isfinite(values)]
    return {"mean": float(values.mean()), "sd": float(values.std())} if len(values) else None


def rows_behind(recipe: GateInputs, scored: ScoredRows) -> Any:
    """The snapshot's row for each scored row, with the text of a query's nearest item."""
    rows = load_rows(recipe.labels).take(scored.rows["position"]).reset_index(drop=True)
    if "nearest" in scored.rows and recipe.pool and "text" in recipe.pool.meta["roles"]:
        nearest = scored.rows["nearest"].to_numpy()
        rows["nearest"] = np.where(nearest == MISSING, "", load_rows(recipe.pool, "text")["text"].take(nearest))
    return rows
