"""A score for each labelled row, with all else that a record is computed from."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints, Mask, seeded
from gatecal.base.digests import Json, digest
from gatecal.base.roles import SIGNAL
from gatecal.base.versions import versioned
from gatecal.calibration import exclusions
from gatecal.errors import InputError
from gatecal.kinds.base import ScorerInput
from gatecal.kinds.registry import KINDS
from gatecal.record.learned import LearnedModel
from gatecal.record.policy import is_score
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, PER_QUERY, STORE, Settings
from gatecal.scoring.pool import Pool
from gatecal.scoring.prior import Prior
from gatecal.scoring.scored_rows import ScoredRows, score_column
from gatecal.scoring.scorer import SCORE, Scorer
from gatecal.scoring.statistics import STATISTICS, available
from gatecal.search.neighbours import MISSING, ExcludedItems, Neighbours
from gatecal.stages.embeddings import open_embeddings, usable_rows
from gatecal.stages.graph import STAGES, stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.segments import Items, text_codes
from gatecal.stages.snapshots import load_rows, save_rows
from gatecal.stats.attention import QUERY_GRID, own_betas
from gatecal.stats.similarity import unit
from gatecal.store.artifacts import Artifact, Store

if TYPE_CHECKING:  # only a pool gate loads FAISS
    from gatecal.search.base import Searcher

EXCLUDED_FILE = "excluded.parquet"
MODEL_FILE = "model.json"
WORDS_FILE = "word_weights.json"

_STORED_AS = {"design": "trains"}
_RANDOM_DIRECTIONS = 100
_PAIRS_AT_ONCE = 4096


def score_rows(gate: GateInputs, folder: Path) -> Json:
    settings = gate.settings
    labels = gate.artifact("labels")
    scorer = Scorer(KINDS[settings.kind], str(settings.metric))
    rows = usable_rows(labels)
    pool = None
    in_pool = None
    if scorer.kind.searches_pool:
        from gatecal.stages.pools import open_pool

        pool, searcher = open_pool(gate)
        in_pool = exclusions.find_in_pool(rows, pool.items)
    selection = exclusions.select(rows, settings, in_pool)
    relabelled = np.zeros(len(rows), dtype=bool)
    scored = selection.rows.filter(["label", "slice", "negative_type"])
    scored = scored.assign(position=rows.index, design=selection.trains, truncated=False, wrong_answer=False)
    meta: Json = {"statistics": [None], "random_directions": {}, "masked": 0}
    if pool:
        meta |= _score_queries(gate, scorer, pool, searcher, scored, in_pool if settings.in_pool == "mask" else None)
        relabelled = _judge_answers(pool.items, selection.rows, scored, settings.per_answer)
    elif scorer.kind.has_pairs:
        meta |= _score_pairs(gate, scorer, scored)
    elif settings.signals:
        meta["statistics"] = [SIGNAL + name for name in settings.signals]
        scored[meta["statistics"]] = rows[meta["statistics"]].where(is_score)
    else:
        scored[score_column(None)] = scorer.score(ScorerInput(given=rows["score"].to_numpy()))
    if gate.checks_readability:
        scored["unreadable"] = load_rows(gate.artifact("readability"))["unreadable"].to_numpy()
    is_positive = scored["label"].to_numpy() == 1 if "label" in scored else relabelled
    reasons, meta["prevalence"] = exclusions.one_for_each_group(selection, is_positive, settings.seed)
    if settings.statistic == LEARNED and "label" in rows:
        scored["fold"] = exclusions.training_folds(selection, reasons, settings, in_pool)
    kept = reasons == exclusions.KEPT
    other = labels.meta.get("other", 0)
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


def load_scored_rows(settings: Settings, found: Mapping[str, Artifact]) -> ScoredRows:
    """Load the rows of `scores`, with whatever the later stages among the artifacts add."""
    scores = found["scores"]
    meta = found["scores"].meta
    rows = load_rows(scores)
    left_out = load_rows(scores, file=EXCLUDED_FILE)
    for frame in (rows, left_out):  # `rename` would copy them.
        frame.columns = pd.Index([_STORED_AS.get(name, name) for name in frame.columns.tolist()], dtype="str")
    if (learned := found.get(LEARNED)) and "shares" in learned.meta:
        rows = rows.join(load_rows(learned))
        left_out = left_out.join(load_rows(learned, file=EXCLUDED_FILE))
        fitted = {**learned.meta, "model": model_in(learned)}
        meta = {**meta, "statistics": [*meta["statistics"], LEARNED], LEARNED: fitted}
    if (prior := found.get("lesson")) and prior.meta["rows"]:
        meta = {**meta, "prior": Prior(model_in(prior), prior.meta["coverages"])}
    if (signals := found.get("signals")) and signals.meta["rows"]:
        rows = rows.join(load_rows(signals))
        weights = json.loads((signals.folder / WORDS_FILE).read_bytes())
        meta = {**meta, "word_weights": weights, "fields": signals.meta["fields"]}
        meta["reads_values"] = signals.meta.get("reads_values", False)
    rows = rows.join(load_rows(found["second_scores"])) if "second_scores" in found else rows
    return ScoredRows(rows, meta, meta["statistics"][0], settings.is_distance, left_out)


def model_in(artifact: Artifact) -> LearnedModel:
    return LearnedModel.of(json.loads((artifact.folder / MODEL_FILE).read_bytes()))


def first_scores(gate: GateInputs) -> ScoredRows:
    """Return the gate's rows with every score but a second stage's."""
    return load_scored_rows(
        gate.settings, {name: gate.artifact(name) for name in ("scores", LEARNED) if STAGES[name].applies(gate)}
    )


def record_rows(store: Store, record: Record) -> ScoredRows:
    """Return the scored rows that a record was computed from."""
    names = {"scores", LEARNED, "second_scores"} & set(record.inputs)
    return load_scored_rows(
        record.settings, {name: stored(store, name, record.inputs[name]) for name in names}
    ).as_served(record)


def rows_behind(gate: GateInputs, scored: ScoredRows) -> pd.DataFrame:
    """Return the snapshot's row for each scored row, with the text of a query's nearest item."""
    rows = load_rows(gate.artifact("labels")).take(scored.rows["position"]).reset_index(drop=True)
    if "nearest" in scored.rows and "text" in (pool := gate.artifact("pool")).meta["roles"]:
        nearest = scored.rows["nearest"].to_numpy()
        rows["nearest"] = np.where(nearest == MISSING, "", gate.engine.items(pool)["text"].take(nearest))
    return rows


def _score_pairs(gate: GateInputs, scorer: Scorer, scored: pd.DataFrame) -> Json:
    (left, right), scored["truncated"] = open_embeddings(gate)
    parts = np.array_split(np.arange(len(left)), len(left) // _PAIRS_AT_ONCE + 1)
    order = seeded(gate.settings.seed, "re-pairing").permutation(len(left))
    strangers = np.roll(order, 1)[np.argsort(order)]  # another row for each row
    for column, partners in ((score_column(None), np.arange(len(left))), ("re_paired", strangers)):
        scored[column] = np.concatenate([scorer.compare([left[i], right[partners[i]]]).columns[SCORE] for i in parts])
    if gate.settings.statistic == LEARNED:
        scored[f"{SIGNAL}cosine"] = scored[score_column(None)]
    if not len(left):
        return {}
    directions = _random_directions(left[order[:_RANDOM_DIRECTIONS]], gate.settings.seed)
    floor = scorer.score(ScorerInput([directions, right[np.resize(order, _RANDOM_DIRECTIONS)]]))
    return {"random_directions": {score_column(None): _summary(floor)}}


def _score_queries(
    gate: GateInputs,
    scorer: Scorer,
    pool: Pool,
    searcher: "Searcher",
    scored: pd.DataFrame,
    masked: ExcludedItems | None,
) -> Json:
    settings = gate.settings
    size = len(pool.vectors)
    (vectors,), scored["truncated"] = open_embeddings(gate)
    query_of, _ = pd.factorize(vectors.slots)  # A log repeats its texts, and each is scored once.
    _, first_rows = np.unique(query_of, return_index=True)
    count = len(first_rows)
    queries = np.vstack([vectors[first_rows], _random_directions(vectors[:_RANDOM_DIRECTIONS], settings.seed)])
    masked_rows = int((masked.query_groups >= 0).sum()) if masked else 0
    if masked:
        groups = np.pad(masked.query_groups[first_rows], (0, _RANDOM_DIRECTIONS), constant_values=-1)
        masked = masked._replace(query_groups=groups)
    is_top1 = settings.statistic == "top1" and settings.beta != PER_QUERY
    k = scorer.neighbours_read(settings) if is_top1 else settings.k
    how = versioned("scores", {**settings.only({"metric", "seed", "in_pool"}), "k": k, "queries": count})
    search = digest([gate.artifact("label_embeddings").key, how, gate.artifact("pool").meta["roles"]])
    memory = gate.engine.store.cache("neighbours", search)
    hashes = pool.items.hashes
    by_size = searcher.nearest_by_fraction(queries, k, masked, hashes, settings.seed, memory)
    near = by_size[size]
    learns = settings.statistic == LEARNED
    # For these, each fraction would need a fit or an index of its own.
    has_curve = not (learns or settings.beta == PER_QUERY or settings.index == STORE)
    by_size = by_size if has_curve else {size: near}
    temperature = _temperature(gate, pool, queries[:count], near.take(slice(count)), query_of)
    scorer = scorer._replace(beta=None if settings.beta == PER_QUERY else temperature["beta"] or 0.0)
    names = _statistics(settings, pool.answers is not None or not size)
    floors = {}
    signals: dict[str, Floats] = {}
    if learns:
        signals, served = scorer.with_statistic(LEARNED).compare([queries], (pool, near))
        assert served is not None
        for name, column in signals.items():
            scored[name] = column[query_of]
        scored[f"serving:{LEARNED}"] = served[query_of]
    for name in names:
        plain = scorer.with_statistic(name)
        if SIGNAL + name in signals:
            values = {size: signals[SIGNAL + name]}
        else:
            values = {items: plain.compare([queries], (pool, found)).columns[SCORE] for items, found in by_size.items()}
        for items in values:
            scored[score_column(name, None if items == size else items)] = values[items][query_of]
        floors[score_column(name)] = _summary(values[size][count:])
    scored["nearest"] = near.ids[query_of, 0]
    return {
        "statistics": names,
        "random_directions": floors,
        "pool_sizes": list(by_size) if has_curve else [],
        "attention": {**temperature, "k": min(settings.k, size), "has_answers": pool.answers is not None},
        "masked": masked_rows,
    }


def _temperature(gate: GateInputs, pool: Pool, queries: Floats, near: Neighbours, query_of: Ints) -> Json:
    beta = gate.settings.beta
    if gate.settings.derives_a_temperature:
        return gate.artifact("temperature").meta
    given: Json = {"beta": None if beta == "auto" else beta, "description_length": None, "items": 0, "at_edge": False}
    if beta != PER_QUERY:
        return given
    betas = np.concatenate([own_betas(part) for _, part in pool.neighbourhoods(queries, near, with_vectors=True)])
    betas = betas[query_of]
    return given | {
        "beta": float(np.median(betas)),
        "queries_at_edge": float(np.isin(betas, QUERY_GRID[[0, -1]]).mean()),
    }


def _statistics(settings: Settings, has_answers: bool) -> list[str]:
    """Return the plain statistics to compute."""
    wanted = settings.statistic
    if settings.per_answer and not has_answers:
        raise InputError("per_answer needs an `answer` column in the pool. Add one, or remove per_answer.")
    if wanted in ("auto", LEARNED):
        return [name for name in available(has_answers) if STATISTICS[name].automatic]
    if wanted not in available(has_answers):
        raise InputError(f"The {wanted} statistic needs an `answer` column in the pool. Add one, or choose another.")
    return [wanted]


def _judge_answers(items: Items, rows: pd.DataFrame, scored: pd.DataFrame, name_served: bool) -> Mask:
    """Mark wrong answers, and turn the negatives that the pool can now answer into positives. Returns those."""
    serving = {"": scored["nearest"]} | {
        name.removeprefix("serving"): scored[name] for name in scored.filter(like="serving:")
    }
    served = {
        end: np.where(ids == MISSING, "", items["answer"].take(ids))
        for end, ids in serving.items()
        if "answer" in items
    }
    for end in served if name_served else ():
        scored[f"served{end}"] = served[end]
    if not {"answer", "label"} <= set(rows) or "answer" not in items:
        return np.zeros(len(rows), dtype=bool)
    scored["has_answer"] = has_answer = (rows["answer"] != "").to_numpy()
    answerable = (
        has_answer & (rows["label"] == 0).to_numpy() & np.isin(text_codes(rows["answer"]), items["answer"].codes())
    )
    scored.loc[answerable, "label"] = 1
    for end, answers in served.items():
        scored[f"wrong_answer{end}"] = (scored["label"] == 1) & has_answer & (answers != rows["answer"].to_numpy())
    return np.asarray(answerable)


def _random_directions(like: Floats, seed: int) -> Floats:
    """Return vectors with no meaning, as long as the real ones."""
    directions = unit(seeded(seed, "directions").standard_normal((_RANDOM_DIRECTIONS, like.shape[1])))
    length = np.linalg.norm(like.astype(np.float64), axis=1).mean() if len(like) else 1
    return np.asarray(directions * length, dtype=np.float32)


def _summary(values: Floats) -> Json | None:
    values = values[np.isfinite(values)]
    return {"mean": float(values.mean()), "sd": float(values.std())} if len(values) else None
