"""Scoring and deciding new rows by the path that calibration used."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.errors import StaleGateError
from gatecal.lifecycle.inspection import reasons_against
from gatecal.project.workspace import Workspace
from gatecal.record.policy import Cuts
from gatecal.record.schema import Record
from gatecal.runtime.gate import Gate
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.sources.read import Batch
from gatecal.sources.spec import TEXT_ROLES
from gatecal.stages.index import PoolIndex
from gatecal.stages.inputs import served_settings
from gatecal.stages.second_stage import second_opinions
from gatecal.stats.similarity import pair_scores, unit


class Scored(NamedTuple):
    rows: Any  # the batch's frame, with `score`, `truncated`, `unreadable` and `action`
    near: Neighbours | None


def staleness_warning(workspace: Workspace, gate: str, record: Record, allow_stale: bool) -> str | None:
    """Refuse a record whose scores or pool are no longer today's. New labels or settings leave it usable."""
    reasons = reasons_against(workspace, gate, record)
    message = f"Gate '{gate}' is stale: {'; '.join(reasons.values())}. Run `gatecal run {gate}`"
    if record.kind != workspace.project.gates[gate].kind:
        raise StaleGateError(f"{message}.")
    if set(reasons) - {"labels", "settings"} and not allow_stale:
        raise StaleGateError(f"{message}, or go on without the guarantee with --allow-stale.")
    return f"{message}." if reasons else None


class Scorer:
    def __init__(self, workspace: Workspace, gate: str, record: Record) -> None:
        self.workspace, self.gate, self.record, self.engine = workspace, gate, record, workspace.engine
        self.space = workspace.gate_model(gate)

    @cached_property
    def index(self) -> PoolIndex:
        pool = self.workspace.gate_pool(self.gate)
        assert pool and self.space
        return PoolIndex(self.engine, pool.snapshot().rows, self.space, served_settings(self.record))

    def decide(self, batch: Batch) -> Scored:
        rows, near = batch.frame.assign(truncated=False, unreadable=False), None
        if self.space:
            sides, rows["truncated"], usable = self._vectors(batch)
            if self.record.kind == "pair":
                scores = pair_scores(sides[0], sides[1], str(self.record.metric))
            else:
                assert self.record.statistic and self.record.attention
                near = self.index.nearest(sides[0])
                scores = self.index.statistic(self.record.statistic, sides[0], near, self.record.attention.beta)
                rows = rows.assign(**self._nearest_item(np.where(usable, near.ids[:, 0], MISSING)))
            rows["score"] = np.where(usable, scores, np.nan)
            rows["unreadable"] = self.engine.unreadable(self.space, rows.filter(TEXT_ROLES)) & usable
        cuts = Cuts.of(self.record)
        if cuts.second:
            sent = cuts.sends(rows["score"].to_numpy())
            rows["second_score"], cut_short = second_opinions(
                self.engine, self.workspace.second_model(self.gate), rows, sent, cached=False
            )
            rows["truncated"] |= cut_short
        rows["action"] = Gate(self.record).decide_many(
            rows["score"],
            slices=rows.get("slice"),
            second=rows.get("second_score"),
            truncated=rows["truncated"],
            unreadable=rows["unreadable"],
        )
        return Scored(rows, near)

    def _vectors(self, batch: Batch) -> tuple[list[Floats], Mask, Mask]:
        """Each side's vectors, which rows were truncated, and which are usable. The others hold a stand-in."""
        assert self.space
        truncated: Any = np.zeros(len(batch.frame), dtype=bool)
        if batch.vectors:
            sides = [batch.vectors[role] for role in sorted(batch.vectors)]
            usable = np.logical_and.reduce([np.isfinite(side).all(axis=1) & side.any(axis=1) for side in sides])
            sides = [np.where(usable[:, None], side, np.float32(1)) for side in sides]
            return (
                [unit(side).astype(np.float32) for side in sides] if self.space.model.normalize else sides,
                truncated,
                usable,
            )
        texts = batch.frame[[role for role in TEXT_ROLES if role in batch.frame]]
        listed = [self.space.model.query_prefix + (text or "-") for role in texts for text in texts[role]]
        encoded = self.engine.embed_all(self.space, listed, cached=False)
        truncated = encoded.truncated.reshape(texts.shape[1], -1).any(axis=0)
        return np.split(encoded.vectors, texts.shape[1]), truncated, (texts != "").all(axis=1).to_numpy()

    def _nearest_item(self, ids: Any) -> Json:
        names = {"text": "nearest", "id": "nearest_id", "answer": "nearest_answer"}
        items = self.index.items
        return {
            name: np.where(ids == MISSING, "", items[role].take(ids)) for role, name in names.items() if role in items
        }
