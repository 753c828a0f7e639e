"""Scored rows, as the scores stage stores them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gatecal.arrays import Floats, Mask
from gatecal.decision import Cuts, decide_rows
from gatecal.digests import Json
from gatecal.stats.cuts import Outcome
from gatecal.stats.separation import Separation

DESIGN_SHARE = 1 / 3  # of the rows, for whatever is chosen from labels


def score_column(statistic: str | None, pool_size: int | None = None) -> str:
    return (statistic or "score") + (f"@{pool_size}" if pool_size else "")


@dataclass(frozen=True)
class Evidence:
    rows: Any
    meta: Json

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, rows: Any) -> "Evidence":
        return Evidence(self.rows.iloc[rows], self.meta)

    def mask(self, column: str) -> Mask:
        return np.asarray(self.rows[column].to_numpy(), dtype=bool)

    @property
    def is_positive(self) -> Mask:
        return self.mask("label")

    @property
    def second_scores(self) -> Floats | None:
        return self.rows["second_score"].to_numpy() if "second_score" in self.rows else None

    def scores(self, statistic: str | None, pool_size: int | None = None) -> Floats:
        return np.asarray(self.rows[score_column(statistic, pool_size)].to_numpy())

    def classes(self, statistic: str | None, lower_is_better: bool, pool_size: int | None = None) -> Separation:
        """The two classes, a distance turned round so that higher is better."""
        scores = self.scores(statistic, pool_size)
        return Separation.of(-scores if lower_is_better else scores, self.is_positive)

    def groups(self, column: str) -> dict[str, "Evidence"]:
        found = self.rows.groupby(column).indices if column in self.rows else {}
        return {name: self.where(rows) for name, rows in sorted(found.items()) if name}

    def outcome(self, cuts: Cuts, statistic: str | None) -> Outcome:
        return self.count(*cuts.decide(self.scores(statistic), self.second_scores))

    def count(self, accepted: Mask, rejected: Mask) -> Outcome:
        return Outcome.of(accepted, rejected, self.is_positive, self.mask("wrong_answer"))

    def decisions(self, record: Json) -> tuple[Mask, Mask]:
        """Which rows the record accepts and rejects, as it is served."""
        slices = self.rows["slice"].to_numpy() if "slice" in self.rows and record["settings"]["per_slice"] else None
        return decide_rows(record, self.scores(record["statistic"]), self.second_scores, slices)

    def certified_by(self, record: Json) -> "Evidence":
        """The rows that a record's figures count: all but those that its choices were made on."""
        return self.where(~self.mask("design")) if record["selection"] else self
