"""Where labels join scored rows, wherever they came from."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import digest
from gatecal.calibration.exclusions import find_in_pool
from gatecal.kinds.registry import KINDS
from gatecal.kinds.steps import own_steps
from gatecal.labels.entries import QUEUE, row_id_of
from gatecal.labels.judgements import Judgements
from gatecal.labels.queues import uses_at
from gatecal.record.matches import MATCH, Match, keeps_its_matches, scorer_mark
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, Settings
from gatecal.record.staleness import is_like_sized
from gatecal.scoring.row_scorer import served_as
from gatecal.scoring.scored_rows import ScoredRows, score_column
from gatecal.stages.graph import stored_inputs
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import load_scored_rows
from gatecal.stages.second_stage import has_a_second_score
from gatecal.stages.segments import Items
from gatecal.stages.snapshots import load_rows
from gatecal.stats.labelled import OUTDATED, RIGHT, UNLABELLED, UNSURE, WRONG
from gatecal.store.artifacts import Artifact, Store

_SERVED = {"answer": "served_answer", "text": "nearest", "id": "nearest_id"}


def labelled_rows(settings: Settings, found: Mapping[str, Artifact]) -> ScoredRows:
    """Return the rows of a record's inputs. A file's came with their labels, and the ledger's are in `judgements`."""
    if "judgements" not in found:
        return load_scored_rows(settings, found)
    judgements = Judgements.load(found["judgements"])
    if own := own_steps(KINDS[settings.kind]).labelled_rows:
        return own(found["scores"], settings, judgements)
    return with_judgements(queued_rows(settings, found), judgements)


def labelled_rows_of(gate: GateInputs) -> ScoredRows:
    return labelled_rows(gate.settings, gate.record_artifacts())


def rows_of_record(store: Store, record: Record) -> ScoredRows:
    """Return the rows that a record was made from, scored as it serves them."""
    found = stored_inputs(store, record)
    rows = labelled_rows(record.settings, found)
    return served_as(rows, record) if "judgements" in found else rows.as_served(record)


def queued_rows(settings: Settings, found: Mapping[str, Artifact]) -> ScoredRows:
    """Return the rows in the queue's order, with `place`, `use`, `row_id`, `queue_id` and what each is served."""
    scored = load_scored_rows(settings, found)
    logged = load_rows(found["labels"], "place", "row_id", "text", "vector", MATCH)
    logged = logged.take(scored.rows["position"]).reset_index(drop=True)
    rows = scored.rows.join(logged[["place", "row_id"]].assign(**uses_at(logged["place"])))
    in_pool = np.zeros(len(scored), dtype=bool)
    if "nearest" in rows:
        items = Items.of(found["pool"])
        served = served_by(items, rows.get(f"serving:{LEARNED}", rows["nearest"]))
        rows = rows.join(served.rename(columns={"nearest": "nearest_text"}))
        in_pool |= (find_in_pool(logged, items).query_groups >= 0) & (settings.in_pool == "drop")
    if MATCH in logged and keeps_its_matches(settings):
        rows = _with_logged_matches(replace(scored, rows=rows), logged[MATCH], settings, found)
        in_pool &= ~rows["has_its_match"].to_numpy()
    rows["queue_id"] = queue_ids(QUEUE, rows["row_id"], rows.get("judged"))
    meta = {**scored.meta, "excluded": {"in_pool": int(in_pool.sum())}}
    is_kept = ~in_pool & (has_a_second_score(rows["place"]) if settings.second_stage == "model" else True)
    return replace(scored, rows=rows[is_kept].sort_values("place"), meta=meta)


def _with_logged_matches(
    scored: ScoredRows, logged: pd.Series, settings: Settings, found: Mapping[str, Artifact]
) -> pd.DataFrame:
    """A request keeps the score and the item that it was logged with, if this scorer gave them in a pool this large."""
    mark = scorer_mark(found["model"].meta["version"], settings, scored.meta["attention"]["beta"])
    size = found["pool"].meta["rows"]
    matches = {row: Match.parse(cell) for row, cell in logged.items() if cell}
    usable = {
        row: match
        for row, match in matches.items()
        if match.scorer == mark and is_like_sized(match.pool_size, size, settings.growth_factor)
    }
    rows = scored.rows.assign(has_its_match=scored.rows.index.isin(usable))
    cells = pd.DataFrame([match.columns for match in usable.values()], index=list(usable))
    cells = cells.rename(columns={"score": score_column(scored.statistic), "nearest": "nearest_text"})
    for name in cells.filter(list(rows)):
        rows.loc[cells.index, name] = cells[name].astype(rows[name].dtype)
    return rows


def with_judgements(queued: ScoredRows, judgements: Judgements) -> ScoredRows:
    """Return the rows with each one's `label_state`, and whether its label `trains`."""
    frame = queued.rows
    names = frame["queue_id"].astype(object)  # for which `isin` is many times faster
    right = names.map(judgements.right)
    is_sure = ~names.isin(judgements.unsure)
    if "served_answer" in frame:  # a label that names the right answer holds whatever is served
        answers = frame["row_id"].map(judgements.answers)
        is_named = answers.notna() & (frame["served_answer"] != "") & is_sure
        right = right.astype(object).mask(is_named, answers == frame["served_answer"])
    judged_before = _labelled_once(queued, judgements.right) & ~queued.mask("has_its_match")
    known = np.select(
        [~is_sure, right.eq(True), right.eq(False), judged_before], [UNSURE, RIGHT, WRONG, OUTDATED], UNLABELLED
    )
    later = judgements.certifying
    was_tested = _labelled_once(queued, later) & ~names.isin(judgements.right) & judgements.training_is_done
    # A picked row may be one of the log's own. It must not train if it is to certify.
    row_ids = frame["row_id"].astype(object)
    is_to_certify = frame["is_picked"] & row_ids.isin(row_ids[frame["part"] == 1])
    if judgements.epoch:  # An earlier release counted a drawn request with no feedback as wrong.
        known = np.where(known > UNSURE, UNSURE, known)
    trains = (frame["use"] == "train") & ~(names.isin(later) | was_tested | is_to_certify)
    rows = frame.assign(label_state=known, trains=trains)
    meta = {**queued.meta, "training_is_done": judgements.training_is_done, "slips": judgements.slips}
    return replace(queued, rows=rows, meta=meta)


def _labelled_once(queued: ScoredRows, labelled: Iterable[str]) -> Mask:
    """Return which rows are among these queue_ids, with today's answer or another."""
    return np.asarray(queued.rows["row_id"].astype(object).isin(set(map(row_id_of, labelled))))


def served_by(items: Items, serving: Ints) -> pd.DataFrame:
    """Return what these items serve. `judged` is what a label is about: the answer, or else the item itself."""
    served = items.described(serving, "text", "id", "answer", "vector").fillna("")
    judged = np.full(len(served), "", dtype=object)
    for role in served.filter(["answer", "text", "id", "vector"]):
        judged = np.where(judged == "", served[role], judged)
    return served.filter(_SERVED).rename(columns=_SERVED).assign(judged=judged)


def queue_ids(purpose: str, row_ids: Any, judged: Any) -> Any:
    """A label holds for one row with one served answer, so its id names both."""
    codes, distinct = pd.factorize(np.full(len(row_ids), "") if judged is None else judged)
    return purpose + row_ids + np.array([f"-{digest(str(text))[:8]}" for text in distinct], dtype=object)[codes]
