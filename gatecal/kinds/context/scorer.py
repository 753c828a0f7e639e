"""The score of a context gate: how much a candidate is worth keeping.

    model = fit(training, relevant, groups)
    scores = score(model, candidates)

With a cross-encoder, run it on the candidates that are `in_doubt`, both in training and afterwards:

    asked = in_doubt(model, training)
    model = fit(training.with_cross(asked, cross_scores), relevant, groups)

The second fit leaves `in_doubt` as it was. The cut is the FRR cut on the `question_scores` of other questions.
"""

from dataclasses import replace

import numpy as np

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.context.bm25 import SIGNALS
from gatecal.kinds.context.choice import Signals, choose, fit_choice, summary
from gatecal.kinds.context.signals import Candidates, gap
from gatecal.record.context_model import ContextModel
from gatecal.record.parts import not_none

_FEWEST = 15  # questions with a relevant candidate, from which a score is fitted
_FEWEST_IN_DOUBT = 5
_TRAINING = (20, 1000)
_TIE_BREAK = 0.001
_NEAR_CERTAIN = 1e-7  # as near as a float32 probability comes to 1


def training_count(questions: int, needed: int) -> int:
    """Return how many of the answerable questions should train. The others certify.

    `needed` is how many certify the target with no miss: `binomial.rows_needed(0, frr, confidence)`.
    Unanswerable questions are split in the same proportion. The score has few weights, so a seventh is enough.
    """
    fewest, most = _TRAINING
    spare = questions - round(1.2 * needed)  # Some questions have no relevant candidate, and certify nothing.
    return min(max(questions // 7, fewest), most, spare) if spare >= fewest else 0


def fit(candidates: Candidates, relevant: Mask, groups: Ints | None = None) -> ContextModel:
    """Fit the score on training questions, of which there may be none. With too few, it is the gap to the best.

    `relevant` has the shape of `candidates.cosine`. `groups` has a number for each question; a group of n
    questions weighs as much as the root of n lone ones.
    """
    present = candidates.present
    questions = int((relevant & present).any(axis=1).sum())
    if questions < _FEWEST:
        return ContextModel(questions=0, first=None)
    weights: Floats = np.ones(len(present))
    if groups is not None:
        _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        weights = sizes[members] ** -0.5
    retrieved = candidates.retriever[present & np.isfinite(candidates.retriever)]
    is_informative = len(retrieved) and np.ptp(retrieved) > 0
    model = ContextModel(
        questions=questions, first=None, retriever_mean=float(retrieved.mean()) if is_informative else None
    )
    model = replace(model, first=fit_choice(_signals(model, candidates), present, relevant, weights))
    read = in_doubt(model, candidates) & ~np.isnan(candidates.cross)
    if (relevant & read).any(axis=1).sum() < _FEWEST_IN_DOUBT:
        return model
    cross = candidates.cross[read]
    model = replace(model, cross_is_probability=bool(cross.min() >= 0 and cross.max() <= 1))
    return replace(model, second=fit_choice(_with_cross(model, candidates), read, relevant, weights))


def score(model: ContextModel, candidates: Candidates) -> Floats:
    """Return a score between 0 and 1 for each candidate, and NaN for the padding.

    It is the probability that the candidate is the first to answer the question, and less where perhaps none does.
    Where `model.reads_retriever`, each candidate needs the retriever's score. Where `model.second` is set, each
    that is `in_doubt` needs the cross-encoder's.
    """
    if model.first is None:
        return np.exp(gap(candidates.cosine))
    present = candidates.present
    answerable, shares = choose(model.first, _signals(model, candidates), present)
    if model.second is not None:
        read = _in_doubt(model, answerable, shares) & ~np.isnan(candidates.cross)
        if read.any():
            again, new_shares = choose(model.second, _with_cross(model, candidates), read)
            answerable = np.where(read.any(axis=1, keepdims=True), again, answerable)
            shares = np.where(read, new_shares * (shares * read).sum(axis=1, keepdims=True), shares)
    probabilities = answerable * shares
    # The best m candidates are worth keeping at a cut c if their probabilities add up to c * (m + expected cost).
    gains = np.sort(probabilities, axis=1)[:, ::-1].cumsum(axis=1)
    costs = np.arange(1, present.shape[1] + 1) + model.opening_cost * (1 - answerable)
    worth = np.minimum(probabilities, (gains / costs).max(axis=1, keepdims=True))
    return np.where(present, (1 - _TIE_BREAK) * worth + _TIE_BREAK * probabilities, np.nan)


def in_doubt(model: ContextModel, candidates: Candidates) -> Mask:
    """Return which candidates go to a cross-encoder. None does where the score is the gap."""
    if model.first is None:
        return np.zeros(candidates.cosine.shape, dtype=bool)
    return _in_doubt(model, *choose(model.first, _signals(model, candidates), candidates.present))


def question_scores(scores: Floats, relevant: Mask) -> Floats:
    """Return the score of each question's best relevant candidate, and NaN where it has none."""
    best: Floats = np.fmax.reduce(np.where(relevant, scores, np.nan), axis=1)
    return best


def _in_doubt(model: ContextModel, answerable: Floats, shares: Floats) -> Mask:
    least_share, sure = model.doubt
    best = shares.max(axis=1, keepdims=True)
    doubtful: Mask = (shares >= np.minimum(least_share, best)) & (shares > 0) & (answerable * best < sure)
    return doubtful


def _signals(model: ContextModel, candidates: Candidates) -> Signals:
    signals = {"cosine": candidates.cosine} | {name: candidates.words[..., at] for at, name in enumerate(SIGNALS)}
    if model.reads_retriever:
        given = candidates.retriever
        signals["retriever"] = np.where(np.isfinite(given), given, not_none(model.retriever_mean))
    return signals


def _with_cross(model: ContextModel, candidates: Candidates) -> Signals:
    cross = candidates.cross
    if model.cross_is_probability:
        cross = cross.clip(_NEAR_CERTAIN, 1 - _NEAR_CERTAIN)
        cross = np.log(cross / (1 - cross))
    return summary(not_none(model.first), _signals(model, candidates)) | {"cross": cross}
