"""New rows from their texts or vectors to a decision, by the steps that calibration took."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.encoders.base import Encoder, ModelSettings
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.scoring.scorer import Scorer, ScorerInput
from gatecal.scoring.texts import second_opinions, unreadable_rows
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.stats.similarity import unit

if TYPE_CHECKING:  # only a pool gate loads FAISS
    from gatecal.scoring.pool import Pool

_NEAREST = {"text": "nearest", "id": "nearest_id", "answer": "nearest_answer"}


class Decided(NamedTuple):
    columns: (
        Json  # `score`, `truncated`, `unreadable` and `action`; the nearest item and `second_score` if there are any
    )
    near: Neighbours | None


@dataclass(frozen=True)
class Decider:
    record: Record
    model: ModelSettings | None = None
    encoder: Encoder | None = None  # None where the user gives vectors or scores
    pool: "Pool | None" = None
    cross_encoder: Encoder | None = None

    def decide(self, rows: Mapping[str, Any], vectors: Mapping[str, Floats]) -> Decided:
        """`rows` has an array for each role, and `vectors` a matrix for each role that is a given vector."""
        scorer, policy, near = Scorer.of(self.record), Policy.of(self.record), None
        if self.model is None:
            flags = np.zeros(len(rows["score"]), dtype=bool)
            found = {"score": scorer.score(ScorerInput(given=rows["score"])), "truncated": flags, "unreadable": flags}
        else:
            sides, usable, found = self._embedded(scorer, rows) if self.encoder else self._given(vectors)
            if self.pool:
                near = self.pool.searcher.nearest(sides[0], self.record.settings.k)
                nearest = self.pool.describe(np.where(usable, near.ids[:, 0], MISSING))
                found |= {_NEAREST[role]: values for role, values in nearest.items()}
            scores = self.pool.score(scorer, sides[0], near) if self.pool and near else scorer.score(ScorerInput(sides))
            found["score"] = np.where(usable, scores, np.nan)
        if policy.cuts.second:
            sent = policy.cuts.sends(found["score"])
            found["second_score"], truncated = second_opinions(self.cross_encoder, {**rows, **found}, sent)
            found["truncated"] = found["truncated"] | truncated
        second = found.get("second_score", rows.get("second_score"))
        found["action"] = policy.actions(
            found["score"], second, rows.get("slice"), found["truncated"], found["unreadable"]
        )
        return Decided(found, near)

    def _embedded(self, scorer: Scorer, rows: Mapping[str, Any]) -> tuple[list[Floats], Mask, Json]:
        """Each side's vectors, which rows are usable, and the guards' flags. The other rows hold a stand-in."""
        assert self.model and self.encoder
        sides, prefix = [rows[role] for role in scorer.kind.texts], self.model.prefix()
        encoded = self.encoder.encode([prefix + (text or "-") for side in sides for text in side])
        usable = np.logical_and.reduce([side != "" for side in sides])
        truncated = encoded.truncated.reshape(len(sides), -1).any(axis=0)
        flags = {"truncated": truncated, "unreadable": unreadable_rows(self.encoder, rows) & usable}
        return np.split(encoded.vectors, len(sides)), usable, flags

    def _given(self, vectors: Mapping[str, Floats]) -> tuple[list[Floats], Mask, Json]:
        sides = [vectors[role] for role in sorted(vectors)]
        usable = np.logical_and.reduce([np.isfinite(side).all(axis=1) & side.any(axis=1) for side in sides])
        sides = [np.where(usable[:, None], side, np.float32(1)) for side in sides]
        if self.model and self.model.normalize:
            sides = [unit(side).astype(np.float32) for side in sides]
        return sides, usable, dict.fromkeys(("truncated", "unreadable"), np.zeros(len(usable), dtype=bool))
