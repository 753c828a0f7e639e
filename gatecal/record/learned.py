"""What a record holds of a score that was fitted on labels. It is data, which any language can apply."""

import math
from dataclasses import field
from typing import Any

from gatecal.record.parts import IF_SET, Part, Share, Tally


class Signal(Part):
    """Adds weight * (value - mean) to the log-odds. The value is clipped to low and high; if missing, it is mean."""

    name: str
    low: float
    high: float
    mean: float
    weight: float


class Tree(Part):
    """A complete binary tree. From node i, go to 2i + 2 if its signal is above its threshold, else to 2i + 1."""

    signals: list[Tally]
    thresholds: list[float]
    leaves: list[float]
    """What each leaf adds to the log-odds."""


class LearnedModel(Part):
    intercept: float
    signals: list[Signal]
    trees: list[Tree]
    word_weights: dict[str, float] | None
    """Any other word weighs 1. Null where the model compares no words."""
    accepts_equal_texts: bool
    """Whether texts that differ at most in letter case score 1. It is false if a labelled pair of such was wrong."""
    fields: Tally
    """How many fields each side of a pair has, if the model compares them."""
    reads_signs: bool = field(default=False, metadata=IF_SET)
    """Whether its word signals tell 5 from -5, C++ from C#, and $ from a pound sign."""
    reads_values: bool = field(default=False, metadata=IF_SET)
    """Whether its field signals tell 2.5 mg from 25 mg, and rows that are half empty never count as equal texts."""


class Learned(Part):
    used: bool
    rows: Tally
    """How many rows it was fitted on; 0 if there were too few."""
    shares: dict[str, Share]
    """How much each signal moves the score on those rows."""
    model: LearnedModel | None
    from_the_pool: bool = field(default=False, metadata=IF_SET)
    """Whether the pool's own items taught it, and those rows only adjusted it."""


class AnswerOffsets(Part):
    """A served answer's offset is taken off the score before the cuts are applied. Any other answer's is 0."""

    in_odds: bool
    """Whether it is taken off the score's log-odds, as for a learned score."""
    offsets: dict[str, float]

    def shifted(self, score: Any, offset: Any) -> Any:
        return score / (score + (1 - score) * math.e**offset) if self.in_odds else score - offset

    def of_answers(self, answers: Any) -> Any:
        if isinstance(answers, str):
            return self.offsets.get(answers, 0.0)
        import numpy as np

        return np.array([self.offsets.get(answer, 0.0) for answer in answers])
