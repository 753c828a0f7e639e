"""A nested logit: whether any candidate answers a question, and if so which is the first that does."""

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.learning.logistic import sigmoid
from gatecal.record.context_model import Choice

Signals = dict[str, Floats]  # each has the shape (questions, candidates)

# A ridge draws each weight toward its prior. Weights are per standard deviation, so no model's scale matters.
_PRIORS = {"cosine": 1.0, "retriever": 0.0, "cross": 2.0}
_WORD_PRIOR = 0.4
_RIDGE = 3.0
_ANSWERABLE_ODDS = 3.0  # The odds before any signal is seen, whatever share of the labelled questions has an answer.
_STEPS = 50


def choose(choice: Choice, signals: Signals, present: Mask) -> tuple[Floats, Floats]:
    """Return a column with each question's probability of an answer, and each candidate's share, or 0 if absent."""
    values = _stacked(signals, present)
    utility = values @ [choice.utility[name] for name in signals]
    shares = _softmax(utility - choice.rank_weight * _log_ranks(utility, present), present)
    log_odds = _expected(values, shares) @ [choice.answerable[name] for name in signals] + choice.intercept
    return sigmoid(log_odds)[:, None], shares


def fit_choice(signals: Signals, present: Mask, relevant: Mask, weights: Floats) -> Choice:
    """Fit it on questions with these weights. At least one has a relevant candidate."""
    relevant = relevant & present
    values = _stacked(signals, present)
    answered = relevant.any(axis=1)
    utility, rank_weight = _fit_shares(
        list(signals), values[answered], present[answered], relevant[answered], weights[answered]
    )

    # A question without its relevant candidates is one that has no answer, so no label needs to say so.
    others = present & ~relevant
    has_others = others.any(axis=1)
    values = np.concatenate([values[answered], values[has_others]])
    shown = np.concatenate([present[answered], others[has_others]])
    utilities = values @ utility
    means = _expected(values, _softmax(utilities - rank_weight * _log_ranks(utilities, shown), shown))
    has_answer = np.arange(len(means)) < answered.sum()
    answerable, intercept = _fit_answerable(means, has_answer, np.append(weights[answered], weights[has_others]))
    return Choice(
        utility=dict(zip(signals, utility.tolist(), strict=True)),
        rank_weight=rank_weight,
        answerable=dict(zip(signals, answerable.tolist(), strict=True)),
        intercept=intercept,
    )


def _fit_shares(
    names: list[str], values: Floats, present: Mask, relevant: Mask, weights: Floats
) -> tuple[Floats, float]:
    """Return the weights of the signals, and that of the rank."""
    centred = values - _expected(values, present / present.sum(axis=1, keepdims=True))[:, None]
    spread = _spread(centred[present], _spread(values[present], 1.0))
    prior = np.array([_PRIORS.get(name, _WORD_PRIOR) for name in names])
    slopes = _conditional_logit(centred / spread, present, relevant, weights, prior, np.full(len(names), _RIDGE))
    slopes = slopes / spread
    # One relevant passage is enough. Where questions have several, the rank makes the later ones count for less.
    utility = centred @ slopes
    first = relevant & (utility == np.where(relevant, utility, -np.inf).max(axis=1, keepdims=True))
    design = np.dstack([utility, -_log_ranks(utility, present)])
    sharpness, rank_weight = _conditional_logit(design, present, first, weights, np.array([1.0, 0]), np.array([10, 2]))
    return slopes * max(sharpness, 0.1), max(float(rank_weight), 0.0)


def _fit_answerable(means: Floats, has_answer: Mask, weights: Floats) -> tuple[Floats, float]:
    """Fit a logistic regression, which is a choice between a question's signals and nothing."""
    if has_answer.all():
        return np.zeros(means.shape[1]), float(np.log(_ANSWERABLE_ODDS))
    centre = means.mean(axis=0)
    spread = _spread(means, 1.0)
    rows = np.column_stack([(means - centre) / spread, np.ones(len(means))])
    design = np.stack([rows, np.zeros_like(rows)], axis=1)
    chosen = np.column_stack([has_answer, ~has_answer])
    ridges = np.append(np.full(len(centre), _RIDGE), 0.01)
    fitted = _conditional_logit(design, np.ones_like(chosen), chosen, weights, np.zeros(len(ridges)), ridges)
    slopes = fitted[:-1] / spread
    seen_odds = weights[has_answer].sum() / weights[~has_answer].sum()
    return slopes, float(fitted[-1] - slopes @ centre + np.log(_ANSWERABLE_ODDS / seen_odds))


def _conditional_logit(
    design: Floats, present: Mask, chosen: Mask, weights: Floats, prior: Floats, ridges: Floats
) -> Floats:
    """Return the slopes under which a draw from the softmax most probably hits a chosen candidate."""
    slopes = prior
    rows = design.reshape(-1, design.shape[2])
    for _ in range(_STEPS):
        shares = _softmax(design @ slopes, present)
        means = _expected(design, shares)
        gradient = weights @ (_expected(design, _softmax(design @ slopes, chosen)) - means) - ridges * (slopes - prior)
        information = rows.T * (shares * weights[:, None]).ravel() @ rows - means.T * weights @ means
        step = np.linalg.solve(information + np.diag(ridges), gradient)
        slopes = slopes + step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break
    return slopes


def _stacked(signals: Signals, present: Mask) -> Floats:
    return np.where(present[..., None], np.stack(list(signals.values()), axis=2), 0.0)


def _spread(rows: Floats, otherwise: Floats | float) -> Floats:
    """Return each column's standard deviation, unless it is constant but for rounding."""
    spread = rows.std(axis=0)
    return np.where(spread > 1e-9, spread, otherwise)


def _expected(values: Floats, shares: Floats) -> Floats:
    means: Floats = (values * shares[..., None]).sum(axis=1)
    return means


def _softmax(utility: Floats, present: Mask) -> Floats:
    best = utility.max(axis=1, keepdims=True, where=present, initial=-np.inf)
    powers = np.exp(np.where(present, utility - best, -np.inf))
    shares: Floats = powers / np.maximum(powers.sum(axis=1, keepdims=True), 1)
    return shares


def _log_ranks(utility: Floats, present: Mask) -> Floats:
    """Equal candidates have the same rank, so their order does not matter."""
    ranks: Floats = np.log1p(((utility[:, None, :] > utility[:, :, None] + 1e-9) & present[:, None, :]).sum(axis=2))
    return ranks
