"""A nested logit: whether any candidate answers a question, and if so which is the first that does."""

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.learning.logistic import sigmoid
from gatecal.record.context_model import Choice

Signals = dict[str, Floats]  # each has the shape (questions, candidates)

# A ridge draws each weight toward its prior. Weights are per standard deviation, so no model's scale matters.
# Each signal has one for the utility, and one for the odds of an answer.
_PRIORS = {"cosine": (1, 0.5), "retriever": (0, 0), "utility": (0.7, 0), "odds": (0, 0.8), "cross": (1.5, 1)}
_WORD_PRIOR = (0.4, 0.3)
_RIDGE = 3.0
_ANSWERABLE_RIDGE = 10.0
_ANSWERABLE_ODDS = 3.0  # The odds before any signal is seen, whatever share of the labelled questions has an answer.
_STEPS = 50


def choose(choice: Choice, signals: Signals, present: Mask) -> tuple[Floats, Floats]:
    """Return a column with each question's probability of an answer, and each candidate's share, or 0 if absent."""
    values = _stacked(signals, present)
    utility = values @ [choice.utility[name] for name in signals]
    shares = _softmax(utility - choice.rank_weight * _log_ranks(utility, present), present)
    log_odds = _expected(values, shares) @ [choice.answerable[name] for name in signals] + choice.intercept
    return sigmoid(log_odds)[:, None], shares


def summary(choice: Choice, signals: Signals) -> Signals:
    """Return the two sums that a choice makes of each candidate's signals, as signals for a further choice."""
    values = np.stack(list(signals.values()), axis=2)
    return {
        "utility": values @ [choice.utility[name] for name in signals],
        "odds": values @ [choice.answerable[name] for name in signals],
    }


def fit_choice(signals: Signals, present: Mask, relevant: Mask, weights: Floats) -> Choice:
    """Fit it on questions with these weights. At least one has a relevant candidate."""
    relevant = relevant & present
    values = _stacked(signals, present)
    answered = relevant.any(axis=1)
    share_prior, answerable_prior = np.array([_PRIORS.get(name, _WORD_PRIOR) for name in signals]).T
    utility, rank_weight = _fit_shares(
        share_prior, values[answered], present[answered], relevant[answered], weights[answered]
    )

    # A question without its relevant candidates is one that has no answer, so no label needs to say so.
    others = present & ~relevant
    has_others = others.any(axis=1)
    values = np.concatenate([values[answered], values[has_others]])
    shown = np.concatenate([present[answered], others[has_others]])
    utilities = values @ utility
    means = _expected(values, _softmax(utilities - rank_weight * _log_ranks(utilities, shown), shown))
    has_answer = np.arange(len(means)) < answered.sum()
    answerable, intercept = _fit_answerable(
        answerable_prior, means, has_answer, np.append(weights[answered], weights[has_others])
    )
    return Choice(
        utility=dict(zip(signals, utility.tolist(), strict=True)),
        rank_weight=rank_weight,
        answerable=dict(zip(signals, answerable.tolist(), strict=True)),
        intercept=intercept,
    )


def _fit_shares(prior: Floats, values: Floats, present: Mask, relevant: Mask, weights: Floats) -> tuple[Floats, float]:
    """Return the weights of the signals, and that of the rank."""
    centred = values - _expected(values, present / present.sum(axis=1, keepdims=True))[:, None]
    spread = _spread(centred[present], _spread(values[present], 1.0))
    slopes = _conditional_logit(centred / spread, present, relevant, weights, prior, np.full(len(prior), _RIDGE))
    slopes = slopes / spread
    # One relevant passage is enough. Where questions have several, the rank makes the later ones count for less.
    utility = centred @ slopes
    first = relevant & (utility == np.where(relevant, utility, -np.inf).max(axis=1, keepdims=True))
    design = np.dstack([utility, -_log_ranks(utility, present)])
    sharpness, rank_weight = _conditional_logit(design, present, first, weights, np.array([1.0, 0]), np.array([10, 2]))
    return slopes * max(sharpness, 0.1), max(float(rank_weight), 0.0)


def _fit_answerable(prior: Floats, means: Floats, has_answer: Mask, weights: Floats) -> tuple[Floats, float]:
    """Fit a logistic regression, which is a choice between a question's signals and nothing."""
    if has_answer.all():
        return np.zeros(means.shape[1]), float(np.log(_ANSWERABLE_ODDS))
    centre = means.mean(axis=0)
    spread = _spread(means, 1.0)
    rows = np.column_stack([(means - centre) / spread, np.ones(len(means))])
    design = np.stack([rows, np.zeros_like(rows)], axis=1)
    chosen = np.column_stack([has_answer, ~has_answer])
    ridges = np.append(np.full(len(centre), _ANSWERABLE_RIDGE), 0.01)
    fitted = _conditional_logit(design, np.ones_like(chosen), chosen, weights, np.append(prior, 0), ridges)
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
