"""The score of a context gate: how probable it is that a candidate answers its question.

    model = fit(training, relevant, groups)
    scores = score(model, candidates)

With a cross-encoder, run it on the candidates that are `in_doubt`, both in training and afterwards:

    asked = in_doubt(model, training)
    model = fit(training.with_cross(asked, cross_scores), relevant, groups)

The second fit leaves `in_doubt` as it was. The cut is the FRR cut on the `question_scores` of other questions.
"""

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.context.signals import Candidates, gap
from gatecal.learning.logistic import fit_logistic, sigmoid
from gatecal.record.context_model import ContextModel, Line

_FEWEST = 20  # questions with a relevant candidate, from which a score is fitted


def training_count(questions: int, needed: int) -> int:
    """Return how many of the answerable questions should train. The others certify.

    `needed` is how many certify the target with no miss: `binomial.rows_needed(0, frr, confidence)`.
    Unanswerable questions are split in the same proportion.
    """
    count = min(questions // 3, questions - round(1.25 * needed))
    return count if count >= _FEWEST else 0


def fit(candidates: Candidates, relevant: Mask, groups: Ints | None = None) -> ContextModel:
    """Fit the score on training questions, of which there may be none. With too few, it is the gap to the best.

    `relevant` has the shape of `candidates.cosine`. `groups` has a number for each question.
    """
    present = candidates.present
    questions = int((relevant & present).any(axis=1).sum())
    if questions < _FEWEST:
        return ContextModel(questions=0, first=None)
    signals = _signals(candidates)
    design = np.column_stack([*(values[present] for values in signals.values()), np.ones(present.sum())])
    *weights, intercept = fit_logistic(design, relevant[present], np.full(design.shape[1], 0.01)).tolist()
    line = Line(intercept=intercept, weights=dict(zip(signals, weights, strict=True)))
    return ContextModel(questions=questions, first=line)


def score(model: ContextModel, candidates: Candidates) -> Floats:
    """Return a score between 0 and 1 for each candidate, and NaN for the padding.

    Where `model.reads_retriever`, each candidate needs the retriever's score. Where `model.second` is set, each
    that is `in_doubt` needs the cross-encoder's.
    """
    if model.first is None:
        return np.exp(gap(candidates.cosine))
    signals = _signals(candidates)
    return sigmoid(model.first.intercept + sum(weight * signals[name] for name, weight in model.first.weights.items()))


def in_doubt(model: ContextModel, candidates: Candidates) -> Mask:
    """Return which candidates go to a cross-encoder. None does where the score is the gap."""
    return (score(model, candidates) >= model.doubt[0]) & (model.first is not None)


def question_scores(scores: Floats, relevant: Mask) -> Floats:
    """Return the score of each question's best relevant candidate, and NaN where it has none."""
    best: Floats = np.fmax.reduce(np.where(relevant, scores, np.nan), axis=1)
    return best


def _signals(candidates: Candidates) -> dict[str, Floats]:
    words = candidates.words[..., 0]
    return {"cosine": candidates.cosine, "cosine_gap": gap(candidates.cosine), "bm25": words, "bm25_gap": gap(words)}
