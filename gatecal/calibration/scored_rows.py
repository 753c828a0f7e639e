"""Scored rows, as the scores stage stores them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.record.policy import Guards, Policy
from gatecal.stats.cuts import Rows
from gatecal.stats.outcome import Outcome
from gatecal.stats.separation import Separation

DESIGN_SHARE = 1 / 3  # of the rows, for whatever is chosen from labels


def score_column(statistic: str | None, pool_size: int | None = None) -> str:
    return (statistic or "score") + (f"@{pool_size}" if pool_size else "")


@dataclass(frozen=True)
class ScoredRows:
    rows: Any
    meta: Json
    left_out: Any = None  # the rows that were scored and do not count

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, rows: Any) -> "ScoredRows":
        return ScoredRows(self.rows.iloc[rows], self.meta)

    def mask(self, column: str) -> Mask:
        """A column of flags. One that was never stored flags nothing."""
        return np.asarray(self.rows[column].to_numpy() if column in self.rows else np.zeros(len(self), bool), bool)

    @property
    def is_positive(self) -> Mask:
        return self.mask("label")

    @property
    def second_scores(self) -> Floats | None:
        return self.rows["second_score"].to_numpy() if "second_score" in self.rows else None

    def scores(self, statistic: str | None, pool_size: int | None = None) -> Floats:
        return np.asarray(self.rows[score_column(statistic, pool_size)].to_numpy())

    def every_score(self, column: str) -> Floats:
        """A column's values on all labelled rows, also on those that are left out."""
        frames = [rows for rows in (self.rows, self.left_out) if rows is not None and column in rows]
        return np.concatenate([rows[column].to_numpy() for rows in frames])

    def classes(self, statistic: str | None, lower_is_better: bool, pool_size: int | None = None) -> Separation:
        """The two classes without their unreadable rows, a distance turned round so that higher is better."""
        scores, unreadable = self.scores(statistic, pool_size), self.mask("unreadable")
        scores = np.where(unreadable, np.nan, scores) if unreadable.any() else scores
        return Separation.of(-scores if lower_is_better else scores, self.is_positive)

    def for_fitting(self, statistic: str | None, lower_is_better: bool, guards: Guards, two_stages: bool) -> Rows:
        scores, unreadable = self.scores(statistic), self.mask("unreadable")
        held_back = guards.hold_back(scores, self._truncated(two_stages), unreadable)
        return Rows(
            -scores if lower_is_better else scores, self.is_positive, self.mask("wrong_answer"), held_back, unreadable
        )

    def groups(self, column: str) -> dict[str, "ScoredRows"]:
        found = self.rows.groupby(column).indices if column in self.rows else {}
        return {name: self.where(rows) for name, rows in sorted(found.items()) if name}

    def decisions(self, policy: Policy, statistic: str | None) -> tuple[Mask, Mask]:
        """Which rows the policy accepts, and which it rejects."""
        slices = self.rows["slice"].to_numpy() if policy.slices and "slice" in self.rows else None
        truncated = self._truncated(policy.cuts.second is not None)
        return policy.decide(self.scores(statistic), self.second_scores, slices, truncated, self.mask("unreadable"))

    def outcome(self, policy: Policy, statistic: str | None) -> Outcome:
        return Outcome.of(*self.decisions(policy, statistic), self.is_positive, self.mask("wrong_answer"))

    def certified_by(self, record: Json) -> "ScoredRows":
        """The rows that a record's figures count: all but those that its choices were made on."""
        return self.where(~self.mask("design")) if record["selection"] else self

    def _truncated(self, two_stages: bool) -> Mask:
        return self.mask("truncated") | self.mask("second_truncated") if two_stages else self.mask("truncated")
