"""A score for each labelled row, with all else that a record is computed from."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from gatecal.scoring.kinds import KINDS
from gatecal.scoring.pool import Pool
from gatecal.scoring.scorer import Scorer, ScorerInput
from gatecal.scoring.statistics import STATISTICS, available
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.stages.embeddings import open_embeddings, usable_rows
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stats.similarity import unit
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:  # only a pool gate loads FAISS
    from gatecal.search.base import Searcher

EXCLUDED_FILE = "excluded.parquet"

_RANDOM_DIRECTIONS = 100
_PAIRS_AT_ONCE = 4096


def score_rows(gate: GateInputs, folder: Path) -> Json:
    settings, labels = gate.settings, gate.artifact("labels")
    scorer, rows, pool, in_pool = Scorer(KINDS[settings.kind], str(settings.metric)), usable_rows(labels), None, None
    if scorer.kind.searches_pool:
        from gatecal.stages.pools import open_pool

        pool, searcher = open_pool(gate)
        in_pool = exclusions.find_in_pool(rows, pool.items)
    selection, relabelled = exclusions.select(rows, settings, in_pool), np.zeros(len(rows), dtype=bool)
    scored = selection.rows.filter(["label", "slice", "negative_type"])
    scored = scored.assign(position=rows.index, design=selection.design, truncated=False, wrong_answer=False)
    meta: Json = {"statistics": [None], "random_directions": {}, "masked": 0}
    if pool:
        meta |= _score_queries(gate, scorer, pool, searcher, scored, in_pool if settings.in_pool == "mask" else None)
        relabelled = _judge_answers(pool.items, selection.rows, scored)
    elif scorer.kind.has_pairs:
        meta |= _score_pairs(gate, scorer, scored)
    else:
        scored[score_column(None)] = scorer.score(ScorerInput(given=rows["score"].to_numpy()))
    if gate.checks_readability:
        scored["unreadable"] = load_rows(gate.artifact("readability"))["unreadable"].to_numpy()
    is_positive = scored["label"].to_numpy() == 1 if "label" in scored else relabelled
    reasons, meta["prevalence"] = exclusions.one_for_each_group(selection, is_positive, settings.seed)
    kept, other = reasons == exclusions.KEPT, labels.meta.get("other", 0)
    save_rows(scored[kept], folder)
    save_rows(scored[~kept].assign(reason=reasons[~kept]), folder, EXCLUDED_FILE)
    excluded = {name: int((reasons == code).sum()) for code, name in exclusions.REASON_NAMES.items()}
    return {
        **meta,
        **(exclusions.describe(selection.rows[kept], scorer.kind) if "label" in rows else {}),
        "rows": int(kept.sum()),
        "relabelled": int((relabelled & kept).sum()),
        "rechecked": int((selection.rechecked & kept).sum()),
        "excluded": {**excluded, "other_label": other, "blank": labels.meta["rows"] - other - len(rows)},
    }


def load_scored_rows(settings: Settings, scores: Artifact, second_scores: Artifact | None = None) -> ScoredRows:
    rows = load_rows(scores).join(load_rows(second_scores)) if second_scores else load_rows(scores)
    left_out = pd.read_parquet(scores.folder / EXCLUDED_FILE)
    return ScoredRows(rows, scores.meta, scores.meta["statistics"][0], settings.is_distance, left_out)


def record_rows(store: Store, record: Record) -> ScoredRows:
    """The scored rows that a record was computed from."""
    found = [stored(store, name, record.inputs[name]) for name in ("scores", "second_scores") if name in record.inputs]
    return replace(load_scored_rows(record.settings, *found), statistic=record.statistic)


def rows_behind(gate: GateInputs, scored: ScoredRows) -> Any:
    """The snapshot's row for each scored row, with the text of a query's nearest item."""
    rows = load_rows(gate.artifact("labels")).take(scored.rows["position"]).reset_index(drop=True)
    if "nearest" in scored.rows and "text" in (pool := gate.artifact("pool")).meta["roles"]:
        nearest = scored.rows["nearest"].to_numpy()
        rows["nearest"] = np.where(nearest == MISSING, "", load_rows(pool, "text")["text"].take(nearest))
    return rows


def _score_pairs(gate: GateInputs, scorer: Scorer, scored: Any) -> Json:
    (left, right), scored["truncated"] = open_embeddings(gate)
    parts = np.array_split(np.arange(len(left)), len(left) // _PAIRS_AT_ONCE + 1)
    order = seeded(gate.settings.seed, "re-pairing").permutation(len(left))
    strangers = np.roll(order, 1)[np.argsort(order)]  # another row for each row
    for column, partners in ((score_column(None), np.arange(len(left))), ("re_paired", strangers)):
        scored[column] = np.concatenate([scorer.score(ScorerInput([left[i], right[partners[i]]])) for i in parts])
    directions = _random_directions(left[order[:_RANDOM_DIRECTIONS]], gate.settings.seed)
    floor = scorer.score(ScorerInput([directions, right[np.resize(order, _RANDOM_DIRECTIONS)]]))
    return {"random_directions": {score_column(None): _summary(floor)}}


def _score_queries(
    gate: GateInputs, scorer: Scorer, pool: Pool, searcher: "Searcher", scored: Any, masked: ExcludedItems | None
) -> Json:
    settings, count, size = gate.settings, len(scored), len(pool.vectors)
    (vectors,), scored["truncated"] = open_embeddings(gate)
    queries = np.vstack([vectors[:], _random_directions(vectors[:_RANDOM_DIRECTIONS], settings.seed)])
    if masked:
        masked = masked._replace(query_groups=np.pad(masked.query_groups, (0, _RANDOM_DIRECTIONS), constant_values=-1))
    how = versioned("scores", settings.only({"metric", "k", "seed", "in_pool"}))
    search = digest([gate.artifact("label_embeddings").key, how, gate.artifact("pool").meta["roles"]])
    memory, hashes = gate.engine.store.root / "cache" / "neighbours" / search, pool.items["hash"].to_numpy()
    by_size = searcher.nearest_by_fraction(queries, settings.k, masked, hashes, settings.seed, memory)
    given: Json = {"beta": settings.beta, "description_length": None, "items": 0, "at_edge": False}
    temperature = gate.artifact("temperature").meta if settings.beta == "auto" else given
    names, floors = _statistics(settings.statistic, pool.answers is not None), {}
    for name in names:
        scorer = scorer._replace(statistic=STATISTICS[name], beta=temperature["beta"])
        values = {items: pool.score(scorer, queries, near) for items, near in by_size.items()}
        for items in values:
            scored[score_column(name, None if items == size else items)] = values[items][:count]
        floors[score_column(name)] = _summary(values[size][count:])
    scored["nearest"] = by_size[size].ids[:count, 0]
    return {
        "statistics": names,
        "random_directions": floors,
        "pool_sizes": list(by_size),
        "attention": {**temperature, "k": min(settings.k, size), "has_answers": pool.answers is not None},
        "masked": int((masked.query_groups >= 0).sum()) if masked else 0,
    }


def _statistics(wanted: str, has_answers: bool) -> list[str]:
    if wanted == "auto":
        return [name for name in available(has_answers) if STATISTICS[name].automatic]
    if wanted not in available(has_answers):
        raise InputError(f"The {wanted} statistic needs an `answer` column in the pool. Add one, or choose another.")
    return [wanted]


def _judge_answers(items: Any, rows: Any, scored: Any) -> Mask:
    """Mark wrong top answers, and turn the negatives that the pool can now answer into positives. Returns those."""
    if not {"answer", "label"} <= set(rows) or "answer" not in items:
        return np.zeros(len(rows), dtype=bool)
    scored["has_answer"] = has_answer = (rows["answer"] != "").to_numpy()
    answerable = has_answer & ((rows["label"] == 0) & rows["answer"].isin(items["answer"].unique())).to_numpy()
    scored.loc[answerable, "label"] = 1
    top = items["answer"].take(scored["nearest"]).to_numpy()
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
