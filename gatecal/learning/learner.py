"""The learner of a pool gate: it proposes answers, and every piece of feedback first tests it and then trains it."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.learning.calibration import WINDOW, Calibrator, Example
from gatecal.learning.memory import UNSHARED, Memory, Scope, Swapping
from gatecal.learning.misses import Misses

_REPLAY_BATCH = 25


class Unnamed(Enum):
    """Feedback that names no answer, and only says whether the proposed one was right."""

    RIGHT = True
    WRONG = False


class Proposal(NamedTuple):
    answer: str | None  # None where there is none to give; the probability is then 0
    signals: Floats
    probability: float
    is_suspect: bool = False  # the answer was sure and wrong, so it must be checked


class Feedback(NamedTuple):
    """What the fallback said to a request, with what the gate had made of that request when it came."""

    vector: Floats
    answer: str | Unnamed | None
    scope: Scope = None
    proposal: Proposal | None = None  # without one, the request is only remembered
    was_sure: bool = False  # its probability reached the cut
    weight: float = 1.0  # as in `Example`
    tests: bool = True  # False where the probability had no say in what became of the request
    merges: Sequence[str] = ()  # These answers have turned out to be the same as this one.

    @property
    def has_signals(self) -> bool:
        return bool(self.proposal and np.isfinite(self.proposal.signals).all())

    @property
    def named(self) -> str | Unnamed | None:
        """The right answer, or `Unnamed.WRONG` where it is not known."""
        if self.answer is not Unnamed.RIGHT:
            return self.answer
        return self.proposal.answer if self.proposal and self.proposal.answer is not None else Unnamed.WRONG


class Learner:
    """The same calls in the same order give the same learner.

    >>> learner = Learner(width=2)
    >>> learner.train([Feedback(np.array([1, 0]), "refund", scope="acme")])
    >>> [learner.propose(np.array([[1, 0.1]]), scope)[0].answer for scope in ("acme", "other")]
    ['refund', None]
    """

    def __init__(self, width: int, max_memory: int = 100_000) -> None:
        """With a `max_memory` of 0, nothing is remembered."""
        self.memory = Memory(width, max_memory)
        self.calibrator = Calibrator()
        self.misses: dict[tuple[Scope, str | None], Misses] = {}

    def set_pool(self, vectors: Floats, answers: Sequence[str], withdrawn: Sequence[str] = ()) -> None:
        """`withdrawn` names the answers of earlier pools that this learner has not seen."""
        if len(vectors) != len(answers) or not np.isfinite(vectors).all():
            raise ValueError("A pool needs a vector of finite numbers for each answer.")
        self.memory.set_pool(self._unit(vectors), answers, withdrawn)

    def propose(self, vectors: Floats, scope: Scope = None) -> list[Proposal]:
        """A proposal for each row."""
        queries = self._unit(vectors)
        answers, signals = self.memory.search(queries, scope)
        misses = [self.misses.get((scope, answer), Misses()) for answer in answers]
        signals = np.column_stack([signals, [math.log1p(run.evidence) for run in misses]])
        probabilities = self.calibrator.probability(signals).tolist()
        rows = zip(answers, signals, probabilities, misses, map(np.any, queries), strict=True)
        return [
            Proposal(answer, row, probability, run.is_suspect)
            if answer is not None and is_readable
            else Proposal(None, row, 0.0)
            for answer, row, probability, run, is_readable in rows
        ]

    def is_suspect(self, answer: str, scope: Scope) -> bool:
        return self.misses.get((scope, answer), Misses()).is_suspect

    def likeliest(self, vector: Floats, scope: Scope = None, count: int = 3) -> list[str]:
        """The answers that a judge should compare a new reply with, the likeliest first."""
        return self.memory.ranking(self._unit(vector[None])[0], scope)[:count]

    def learn(self, feedback: Feedback) -> None:
        """Act on a piece of feedback at once. This is quick, and leaves the fitting to `refit`."""
        self._remember(feedback)
        self._test(feedback)

    def refit(self, swapping: Swapping = UNSHARED) -> None:
        """Do the fitting that is due. Mostly there is none."""
        self.memory.refit(swapping)
        if not self.memory.unfitted:
            self.misses = {key: run for key, run in self.misses.items() if self.memory.size_of(key[1], key[0])}
        self.calibrator.refit()

    def train(self, feedback: Iterable[Feedback]) -> None:
        """Learn and refit piece by piece, so that the result does not depend on how the feedback is split."""
        for piece in feedback:
            self.learn(piece)
            self.refit()

    def replay(self, feedback: Sequence[Feedback]) -> None:
        """Train on stored feedback, whose vectors are this learner's model's.

        A recent request that lacks the signals of its time is proposed again before it is remembered, so that it tests
        a memory that lacks it. The caller takes away signals that another model gave.
        """
        # The items of a withdrawn answer would outvote the answers that have replaced it. It can still test.
        feedback = [piece for piece in feedback if piece.has_signals or piece.named not in self.memory.withdrawn]
        first = max(len(feedback) - WINDOW, 0)
        for piece in feedback[:first]:
            self._remember_unless_withdrawn(piece)
            if self.memory.size > self.memory.limit:
                self.memory.refit()
        for start in range(first, len(feedback), _REPLAY_BATCH):
            self.memory.refit()
            batch = feedback[start : start + _REPLAY_BATCH]
            untested = [piece for piece in batch if piece.tests and not piece.has_signals]
            for scope in dict.fromkeys(piece.scope for piece in untested):
                self._test_again([piece for piece in untested if piece.scope == scope], scope)
            for piece in batch:
                self._test(piece)
                self._remember_unless_withdrawn(piece)
        self.refit()

    def forget(self, scope: Scope) -> None:
        self.memory.forget(scope)
        self.misses = {key: run for key, run in self.misses.items() if key[0] != scope}

    def _test(self, feedback: Feedback) -> None:
        if feedback.tests and (proposal := feedback.proposal) and proposal.answer is not None:
            self.calibrator.learn(Example(proposal.signals, proposal.answer == feedback.named, feedback.weight))

    def _remember_unless_withdrawn(self, feedback: Feedback) -> None:
        if feedback.named not in self.memory.withdrawn:
            self._remember(feedback)

    def _test_again(self, pieces: Sequence[Feedback], scope: Scope) -> None:
        for piece, now in zip(pieces, self.propose(np.array([one.vector for one in pieces]), scope), strict=True):
            # Feedback that names no answer says nothing about another one than was proposed.
            is_as_before = piece.proposal is not None and piece.proposal.answer == now.answer
            if now.answer is not None and (is_as_before or not isinstance(piece.answer, Unnamed)):
                self.calibrator.learn(Example(now.signals, now.answer == piece.named, piece.weight))

    def _remember(self, feedback: Feedback) -> None:
        answer = feedback.named
        proposal = feedback.proposal
        surprise = 1.0
        (vector,) = self._unit(feedback.vector[None])
        if proposal and proposal.answer is not None:
            if proposal.answer == answer:
                self.misses.pop((feedback.scope, answer), None)
                surprise -= proposal.probability
            else:
                self._miss(proposal, feedback)
        if isinstance(answer, Unnamed):
            return
        if run := self.misses.get((feedback.scope, answer)):
            self.misses[feedback.scope, answer] = run._replace(evidence=0.0)  # the fallback still gives it
        if self.memory.limit and vector.any():
            self.memory.add(vector, answer, feedback.scope, surprise)
        if answer is not None:
            self.memory.merge(feedback.merges, answer, feedback.scope)

    def _miss(self, proposal: Proposal, feedback: Feedback) -> None:
        key = feedback.scope, proposal.answer
        run = self.misses[key] = self.misses.get(key, Misses()).after(proposal.probability, feedback.was_sure)
        if run.is_gone:
            self.memory.drop(proposal.answer, feedback.scope)
            self.misses[key] = run._replace(strikes=1)  # the pool may have it, or the fallback may give it again

    def _unit(self, vectors: Floats) -> Floats:
        """The rows at length 1. One that has no direction becomes zeros."""
        width = len(self.memory.whitening.mean)
        if vectors.shape[1:] != (width,):
            raise ValueError(f"The vectors have the shape {vectors.shape}, but the gate's have {width} numbers each.")
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        is_usable = np.isfinite(lengths) & (lengths > 0)
        units: Floats = np.divide(vectors, lengths, out=np.zeros(vectors.shape, np.float32), where=is_usable)
        return units
