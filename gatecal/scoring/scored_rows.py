"""Labelled rows with their scores, as the scores stage stores them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.record.learned import AnswerOffsets
from gatecal.record.policy import Guards, Policy
from gatecal.record.schema import Record, Selection
from gatecal.record.settings import LEARNED
from gatecal.stats.cuts import Rows
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.separation import Separation


def score_column(statistic: str | None, pool_size: int | None = None) -> str:
    return (statistic or "score") + (f"@{pool_size}" if pool_size else "")


@dataclass(frozen=True)
class ScoredRows:
    """The rows may hold several statistics. Every method here is about the one that `statistic` names."""

    rows: pd.DataFrame
    meta: Json
    statistic: str | None = None
    in_distances: bool = False  # This says whether the gate's plain scores are distances.
    left_out: pd.DataFrame | None = None  # These rows were scored, and do not count.
    per_answer: AnswerOffsets | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_distance(self) -> bool:
        return self.in_distances and self.statistic != LEARNED

    def as_served(self, record: Record) -> "ScoredRows":
        return replace(self, statistic=record.statistic, per_answer=record.per_answer)

    def in_sample(self) -> "ScoredRows":
        """Return every row, also those left out, with the served score, even where it was fitted on that row."""
        rows = pd.concat([self.rows, self.left_out], ignore_index=True).infer_objects()
        served = {score_column(self.statistic): rows[name] for name in [f"as_served:{self.statistic}"] if name in rows}
        return replace(self, rows=rows.assign(**served), left_out=None)

    def where(self, rows: Any) -> "ScoredRows":
        return replace(self, rows=self.rows.iloc[rows], left_out=None)

    def without(self, *columns: str) -> "ScoredRows":
        present = [name for name in columns if name in self.rows]
        return replace(self, rows=self.rows.drop(columns=present)) if present else self

    def groups(self, column: str) -> dict[str, "ScoredRows"]:
        found = self.rows.groupby(column).indices if column in self.rows else {}
        names = sorted(filter(None, found))
        if not names:
            return {}
        # Picking rows costs far more than slicing them, so they are picked once.
        ordered = self.where(np.concatenate([found[name] for name in names]))
        ends = pairwise(accumulate((len(found[name]) for name in names), initial=0))
        return {name: ordered.where(slice(*rows)) for name, rows in zip(names, ends, strict=True)}

    def certified_by(self, record: Record) -> "ScoredRows":
        """Return the rows that a record's figures count: all but those that its choices were made on."""
        return self.certifying(record.selection)

    @property
    def trains(self) -> Mask:
        """These rows' labels may train the score, whether they come from a file, a queue or the fallback."""
        return np.asarray(self.rows["trains"], bool)

    def set_aside(self, selection: Selection | None) -> Mask:
        """Return the rows that a fixed sample has trained on. Where nothing was chosen from labels, there are none."""
        return self.trains if selection else np.zeros(len(self), bool)

    def certifying(self, selection: Selection | None) -> "ScoredRows":
        return self.where(~self.trains) if selection else self

    def mask(self, column: str) -> Mask:
        """Return a column of flags. One that was never stored flags nothing."""
        values = self.column(column)
        return np.zeros(len(self), bool) if values is None else np.asarray(values, bool)

    def column(self, name: str) -> Any:
        """A learned score may serve another answer, so it has some columns of its own."""
        if name not in self._columns:
            found = [column for column in (f"{name}:{self.statistic}", name) if column in self._names]
            self._columns[name] = self.rows[found[0]].to_numpy() if found else None
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, Any]:
        """pandas takes longer to hand out a column than most work on it takes."""
        return {}

    @cached_property
    def _names(self) -> set[str]:
        return set(self.rows.columns.tolist())

    @cached_property
    def is_positive(self) -> Mask:
        return self.mask("label")

    @cached_property
    def own_scores(self) -> Floats:
        """These are the scores in the user's own units."""
        return np.asarray(self.rows[score_column(self.statistic)].to_numpy())

    @cached_property
    def scores(self) -> Floats:
        """The cuts are applied to these: the user's scores, less the served answer's offset if it has one."""
        if self.per_answer is None:
            return self.own_scores
        return np.asarray(self.per_answer.shifted(self.own_scores, self.per_answer.of_answers(self.column("served"))))

    @cached_property
    def is_right(self) -> Mask:
        """Return whether accepting the row is right."""
        return self.is_positive & ~self.mask("wrong_answer")

    @cached_property
    def second_scores(self) -> Floats | None:
        return self.rows["second_score"].to_numpy() if "second_score" in self.rows else None

    def within(self, band: tuple[float, float]) -> Mask:
        """Return which rows have a first score in a second stage's band, whose ends rise with better scores."""
        scores = self.turned(self.scores)
        return np.asarray((scores >= band[0]) & (scores < band[1]))

    def acceptable_scores(self, guards: Guards) -> Floats:
        """Higher is better, and a row that is never accepted has minus infinity."""
        fitting = self.for_fitting(guards, two_stages=False)
        return np.where(fitting.never_accepted | np.isnan(fitting.scores), -np.inf, fitting.scores)

    def every_score(self, column: str | None = None) -> Floats:
        """Return the scores of all labelled rows, also of those that are left out."""
        in_sample = f"as_served:{self.statistic}"
        column = column or (in_sample if in_sample in self.rows else score_column(self.statistic))
        frames = [rows for rows in (self.rows, self.left_out) if rows is not None and column in rows]
        return np.concatenate([rows[column].to_numpy() for rows in frames])

    def turned(self, values: Any) -> Any:
        """Turn the user's units into ones where higher is better, or turn those back."""
        return -values if self.is_distance else values

    @cached_property
    def classes(self) -> Separation:
        """Return the two classes without their unreadable rows, higher being better."""
        unreadable = self.mask("unreadable")
        scores = np.where(unreadable, np.nan, self.scores) if unreadable.any() else self.scores
        return Separation.of(self.turned(scores), self.is_positive)

    def for_fitting(self, guards: Guards, two_stages: bool) -> Rows:
        unreadable = self.mask("unreadable")
        held_back = guards.hold_back(self.own_scores, self._truncated(two_stages), unreadable)
        return Rows(self.turned(self.scores), self.is_positive, self.mask("wrong_answer"), held_back, unreadable)

    def decisions(self, policy: Policy) -> tuple[Mask, Mask]:
        """Return which rows the policy accepts, and which it rejects."""
        slices = self.rows["slice"].to_numpy() if policy.slices and "slice" in self.rows else None
        truncated = self._truncated(policy.cuts.second is not None)
        return policy.decide(
            self.own_scores, self.second_scores, slices, truncated, self.mask("unreadable"), self.column("served")
        )

    def outcome(self, policy: Policy) -> DecisionCounts:
        return DecisionCounts.of(*self.decisions(policy), self.is_positive, self.mask("wrong_answer"))

    def undecided(self, policy: Policy) -> float:
        """Return the share of the rows that the policy escalates."""
        return self.outcome(policy).undecided if len(self) else 1.0

    def _truncated(self, two_stages: bool) -> Mask:
        return self.mask("truncated") | self.mask("second_truncated") if two_stages else self.mask("truncated")
