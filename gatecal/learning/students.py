"""What learns from a gate's feedback: a memory for a pool gate, and a calibration alone for any other.

A request reaches it as a row of features: a query's vector, or the signals of a pair or a score.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.learning import storing
from gatecal.learning.calibration import WINDOW, Calibrator, Example
from gatecal.learning.learner import Feedback, Learner, Proposal, Unnamed
from gatecal.learning.lines import is_right, was_sure, weight_of
from gatecal.learning.memory import Scope, Swapping


class Student(ABC):
    calibrator: Calibrator

    @abstractmethod
    def propose(self, rows: Floats, scope: Scope) -> list[Proposal]: ...

    @abstractmethod
    def learn(self, piece: Json, row: Floats) -> None:
        """Act on one piece of feedback. This is quick."""

    @abstractmethod
    def refit(self, swapping: Swapping) -> None:
        """Do the fitting that is due. Proposals may go on meanwhile, under the same lock as `swapping`."""

    @abstractmethod
    def replay(self, pieces: Sequence[Json], rows: Sequence[Floats]) -> None:
        """Train on stored feedback, oldest first. Each piece is tested before it trains."""

    @abstractmethod
    def forget(self, scope: Scope) -> None: ...

    @abstractmethod
    def arrays(self) -> storing.Arrays: ...


class SignalStudent(Student):
    def __init__(self, calibrator: Calibrator) -> None:
        self.calibrator = calibrator

    def propose(self, rows: Floats, scope: Scope) -> list[Proposal]:
        chances = self.calibrator.probability(rows.astype(float)).tolist()
        return [Proposal(None, row, chance) for row, chance in zip(rows, chances, strict=True)]

    def learn(self, piece: Json, row: Floats) -> None:
        self.calibrator.learn(Example(row.astype(float), is_right(piece), weight_of(piece)))

    def refit(self, swapping: Swapping) -> None:
        self.calibrator.refit()

    def replay(self, pieces: Sequence[Json], rows: Sequence[Floats]) -> None:
        for piece, row in zip(pieces[-WINDOW:], rows[-WINDOW:], strict=True):
            self.learn(piece, row)
        self.calibrator.refit()

    def forget(self, scope: Scope) -> None:
        """It remembers no request."""

    def arrays(self) -> storing.Arrays:
        return storing.calibrator_arrays(self.calibrator)


class PoolStudent(Student):
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.calibrator = learner.calibrator

    def propose(self, rows: Floats, scope: Scope) -> list[Proposal]:
        return self.learner.propose(rows, scope)

    def learn(self, piece: Json, row: Floats) -> None:
        self.learner.learn(_feedback(piece, row))

    def refit(self, swapping: Swapping) -> None:
        self.learner.refit(swapping)

    def replay(self, pieces: Sequence[Json], rows: Sequence[Floats]) -> None:
        self.learner.replay([_feedback(piece, row) for piece, row in zip(pieces, rows, strict=True)])

    def forget(self, scope: Scope) -> None:
        self.learner.forget(scope)

    def arrays(self) -> storing.Arrays:
        return storing.learner_arrays(self.learner)


def restored(arrays: storing.Arrays) -> Student:
    if "vectors" in arrays:
        return PoolStudent(storing.restore_learner(arrays))
    return SignalStudent(storing.restore_calibrator(arrays))


def _feedback(piece: Json, vector: Floats) -> Feedback:
    """A piece without the signals of its time is remembered, and tests nothing."""
    signals = np.array(piece.get("signals") or [np.nan], float)
    proposal = Proposal(piece.get("proposed"), signals, piece.get("probability") or 0.0)
    answer = Unnamed(piece["right"]) if "right" in piece else piece["answer"]
    known = piece.get("tests", True), piece.get("merges", ())
    return Feedback(vector, answer, piece.get("scope"), proposal, was_sure(piece), weight_of(piece), *known)
