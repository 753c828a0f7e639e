"""New rows from their texts or vectors to a decision, by the steps that calibration took."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.encoders.base import Encoder
from gatecal.errors import GatecalWarning, InputError, UnavailableError
from gatecal.kinds.base import ScorerInput
from gatecal.record.facts import WITHDRAWN
from gatecal.record.policy import ACCEPT, ESCALATE, Policy, is_score
from gatecal.record.schema import Record
from gatecal.scoring.learned import Signals, only_where
from gatecal.scoring.pool import Pool
from gatecal.scoring.scorer import Scorer
from gatecal.scoring.texts import second_opinions, unreadable_rows
from gatecal.search.neighbours import MISSING, Neighbours
from gatecal.serving.outcomes import UNAVAILABLE, Passage
from gatecal.stats.similarity import unit

# From queries' vectors and k to their nearest items, with the pool that those are in.
Search = Callable[[Floats, int], tuple[Pool, Neighbours]]

_NEAREST = {"text": "nearest", "id": "nearest_id", "answer": "nearest_answer"}
_REASONS = np.array(
    ["no score", "unreadable", "out of range", "truncated", "between the cuts", "second stage", "past the cut"]
)


class Decided(NamedTuple):
    columns: Json  # `score`, `action`, `reason`, the guards' flags, and any nearest item or `second_score`
    found: tuple[Pool, Neighbours] | None
    signals: Signals  # those of a learned score
    served: Ints | None  # the item of that pool whose answer each query gets


@dataclass(frozen=True)
class Decider:
    record: Record
    encoder: Encoder | None = None  # None where the user gives vectors or scores
    prefix: str = ""
    normalize: bool = False  # for given vectors
    search: Search | None = None
    cross_encoder: Encoder | None = None
    withdrawn: frozenset[str] = frozenset()  # the marks of answers that are not served

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.of(self.record)

    @cached_property
    def policy(self) -> Policy:
        return Policy.of(self.record)

    @property
    def outage(self) -> str | None:
        """Why a model or a store that it calls cannot be called just now."""
        outages = (getattr(part, "outage", None) for part in (self.encoder, self.cross_encoder, self.search))
        return " and ".join(filter(None, outages)) or None

    def first_stage(
        self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool = False
    ) -> Decided:
        """The rows with their scores, and no action yet."""
        columns, found = (
            self._compared(rows, vectors, all_neighbours) if self.scorer.kind.texts else (self._stated(rows), None)
        )
        signals = Signals()
        if self.scorer.learned:
            scores, signals = self.scorer.learned_scores({**rows, **columns})
            columns = {name: values for name, values in columns.items() if not name.startswith(SIGNAL)}
            columns["score"] = scores
        served = columns.pop("served_item", None)
        return Decided(columns, found, signals, served)

    def decide(self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool = False) -> Decided:
        """`rows` has an array for each role, and `vectors` a matrix for each role that is a given vector."""
        scored = self.first_stage(rows, vectors, all_neighbours)
        columns = scored.columns
        unasked = self._ask_the_second_stage(rows, columns) if self.policy.cuts.second else None
        columns |= self._actions(columns, rows.get("slice"))
        if unasked is not None:
            columns["reason"] = np.where(unasked & (columns["action"] == ESCALATE), UNAVAILABLE, columns["reason"])
        if self.withdrawn and scored.found and scored.served is not None:
            is_gone = (columns["action"] == ACCEPT) & scored.found[0].is_among(scored.served, self.withdrawn)
            columns["action"] = np.where(is_gone, ESCALATE, columns["action"])
            columns["reason"] = np.where(is_gone, WITHDRAWN, columns["reason"])
        return scored

    def _ask_the_second_stage(self, rows: Mapping[str, Any], columns: Json) -> Mask | None:
        """Add its scores to the columns. Return the rows that needed one, if its model is unavailable."""
        sent: Mask = self.policy.cuts.sends(self.policy.shifted(columns["score"], columns.get("served_answer")))
        try:
            columns["second_score"], truncated = second_opinions(self.cross_encoder, {**rows, **columns}, sent)
        except UnavailableError as error:
            warnings.warn(f"Rows stay escalated. {error}", GatecalWarning, stacklevel=3)
            columns["second_score"] = np.full(len(sent), np.nan)
            return sent
        columns["truncated"] = columns["truncated"] | truncated
        if self.cross_encoder and self.cross_encoder.problem and np.isnan(columns["second_score"][sent]).any():
            warnings.warn(f"Rows stay escalated. {self.cross_encoder.problem}", GatecalWarning, stacklevel=3)
        return None

    def judge(self, question: Any, documents: Any, scores: Any, withdrawn: Collection[str]) -> list[Passage]:
        """Return every candidate passage of a question with its action, best first."""
        raise InputError(
            f"Gate '{self.record.gate}' is a {self.record.kind} gate, and selects no passages. Use ask or ask_about, "
            'or calibrate with kind = "context".'
        )

    def _stated(self, rows: Mapping[str, Any]) -> Json:
        flags = np.zeros(len(next(iter(rows.values()))), dtype=bool)
        scores = (
            {}
            if self.scorer.learned
            else {"score": self.scorer.score(ScorerInput(given=rows[self.record.statistic or "score"]))}
        )
        return {**scores, "truncated": flags, "unreadable": flags}

    def _compared(
        self, rows: Mapping[str, Any], vectors: Mapping[str, Floats], all_neighbours: bool
    ) -> tuple[Json, tuple[Pool, Neighbours] | None]:
        """The score, or a learned score's signals, as far as vectors give them."""
        sides, usable, columns = self._embedded(self.encoder, rows) if self.encoder else self._given(vectors)
        settings = self.record.settings
        k = settings.k if all_neighbours else self.scorer.neighbours_read(settings)
        found = self.search(sides[0], k) if self.search else None
        values, served = self.scorer.compare(sides, found)
        if found and served is not None:
            pool, near = found
            nearest = pool.describe(np.where(usable, near.ids[:, 0], MISSING))
            columns |= {_NEAREST[role]: texts for role, texts in nearest.items()}
            columns["served_item"] = np.where(usable, served, MISSING)
            if "answer" in nearest:
                columns["served_answer"] = pool.describe(columns["served_item"])["answer"]
        return columns | only_where(usable, values), found

    def _actions(self, columns: Json, slices: Any) -> Json:
        score, second, truncated, unreadable = map(columns.get, ("score", "second_score", "truncated", "unreadable"))
        action = self.policy.actions(score, second, slices, truncated, unreadable, columns.get("served_answer"))
        escalated = action == ESCALATE
        always = np.ones(len(action), dtype=bool)
        asked = ~always if second is None else np.isfinite(second)
        causes: list[Any] = [
            ~is_score(score),
            unreadable,
            self.policy.guards.is_impossible(score),
            escalated & truncated,
        ]
        return {"action": action, "reason": _REASONS[np.argmax([*causes, escalated, asked, always], axis=0)]}

    def _embedded(self, encoder: Encoder, rows: Mapping[str, Any]) -> tuple[list[Floats], Mask, Json]:
        """Each side's vectors, which rows are usable, and the guards' flags. The other rows hold a stand-in."""
        sides = [rows[role] for role in self.scorer.kind.texts]
        vectors, truncated = encoder.encode([self.prefix + (text or "-") for side in sides for text in side])
        vectors = vectors.reshape(len(sides), len(sides[0]), -1)
        truncated = truncated.reshape(len(sides), -1)
        usable = np.logical_and.reduce([side != "" for side in sides])
        flags = {"truncated": truncated.any(axis=0), "unreadable": unreadable_rows(encoder, rows) & usable}
        return list(vectors), usable & vectors.any(axis=2).all(axis=0), flags

    def _given(self, vectors: Mapping[str, Floats]) -> tuple[list[Floats], Mask, Json]:
        sides = [vectors[role] for role in sorted(vectors)]
        usable = np.logical_and.reduce([np.isfinite(side).all(axis=1) & side.any(axis=1) for side in sides])
        sides = [np.where(usable[:, None], side, np.float32(1)) for side in sides]
        if self.normalize:
            sides = [unit(side).astype(np.float32) for side in sides]
        return sides, usable, dict.fromkeys(("truncated", "unreadable"), np.zeros(len(usable), dtype=bool))
