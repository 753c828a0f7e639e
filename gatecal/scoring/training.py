"""Training a learned score: a logistic regression, shallow boosted trees or their mean, whichever predicts best."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.parallel import thread_map
from gatecal.record.learned import LearnedModel, Signal, Tree
from gatecal.scoring.adjusting import OUTLIERS, adjusted
from gatecal.scoring.learned import LearnedScore, Signals
from gatecal.stats.logistic import log_loss

_RIDGES = (0.03, 0.2, 1.0)  # These are values of scikit-learn's C.
_TREES = 120
_DEPTH = 3
_RATE = 0.075
_TREE_SHARES = (0.5, 0.0, 1.0)
_CLEAR_GAIN = 0.97  # the mean of the two is the safest, so one alone must have a clearly lower loss


class Fitted(NamedTuple):
    model: LearnedModel
    held_out: Floats  # Each row's score comes from a model that did not see its fold.
    is_from_the_pool: bool = False


def fit_model(signals: Signals, right: Mask, folds: Ints, seed: int, words: Mapping[str, float] | None) -> Fitted:
    raw = np.column_stack(list(signals.values()))
    low, high = np.nanpercentile(raw, [OUTLIERS, 100 - OUTLIERS], axis=0, method="nearest")
    mean = np.nanmean(raw.clip(low, high), axis=0)
    values = np.where(np.isnan(raw), mean, raw.clip(low, high))
    spread = np.where(high > low, values.std(axis=0), 1)
    standard = (values - mean) / spread
    splits = [folds != fold for fold in np.unique(folds)]

    def held_out(fitted: list[Any]) -> Floats:
        log_odds = np.empty(len(right))
        for rows, model in zip(splits, fitted, strict=True):
            log_odds[~rows] = model.decision_function(standard[~rows])
        return log_odds

    def forest_on(rows: Mask) -> Any:
        with _unchecked():  # Each thread has a configuration of its own.
            return _forest(seed).fit(standard[rows], right[rows])

    with _unchecked(), warnings.catch_warnings(action="ignore"):  # a fit that stops early is judged like any other
        lines = {c: held_out([_line(c).fit(standard[rows], right[rows]) for rows in splits]) for c in _RIDGES}
        ridge = min(lines, key=lambda c: log_loss(lines[c], right))
        line = _line(ridge).fit(standard, right)
        every = np.ones(len(right), dtype=bool)
        *parts, forest = thread_map(forest_on, [*splits, every])
    from_trees = held_out(parts)
    blends = {share: (1 - share) * lines[ridge] + share * from_trees for share in _TREE_SHARES}
    share = min(blends, key=lambda share: log_loss(blends[share], right) * (_CLEAR_GAIN if share == 0.5 else 1))
    numbers = zip(low, high, mean, (1 - share) * line.coef_[0] / spread, strict=True)
    model = LearnedModel(
        intercept=float((1 - share) * line.intercept_[0] + share * logit(right.mean())),
        signals=[
            Signal(name=name, **dict(zip(("low", "high", "mean", "weight"), map(float, row), strict=True)))
            for name, row in zip(signals, numbers, strict=True)
        ],
        trees=[_as_data(tree.tree_, share * _RATE, mean, spread) for tree in forest.estimators_[:, 0] if share],
        word_weights=None if words is None else dict(words),
        accepts_equal_texts=False,
        fields=0,
        reads_signs=words is not None,
    )
    return Fitted(model, expit(blends[share]))


def better_of(fitted: Fitted, prior: LearnedModel, signals: Signals, right: Mask, folds: Ints) -> Fitted:
    """Return the better of the fit on these labels alone and the pool's prior as they adjust it."""

    def adjusted_on(rows: Mask) -> LearnedModel:
        return adjusted(prior, signals, {name: values[rows] for name, values in signals.items()}, right[rows])

    held_out = np.empty(len(right))
    for fold in np.unique(folds):
        held_out[folds == fold] = LearnedScore(adjusted_on(folds != fold)).score(signals)[folds == fold]
    own, pools = (log_loss(logit(scores.clip(1e-9, 1 - 1e-9)), right) for scores in (fitted.held_out, held_out))
    return fitted if own < _CLEAR_GAIN * pools else Fitted(adjusted_on(folds >= 0), held_out, is_from_the_pool=True)


def _unchecked() -> Any:
    """The parameters are constants, and scikit-learn would check them again for every tree."""
    from sklearn import config_context

    return config_context(skip_parameter_validation=True)


def _line(ridge: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=ridge, solver="newton-cholesky")


def _forest(seed: int) -> Any:
    from sklearn.ensemble import GradientBoostingClassifier

    shape = {"max_depth": _DEPTH, "min_samples_leaf": 10, "max_features": 0.3, "subsample": 0.7}
    return GradientBoostingClassifier(n_estimators=_TREES, learning_rate=_RATE, random_state=seed, **shape)


def _as_data(tree: Any, scale: float, mean: Floats, spread: Floats) -> Tree:
    """A leaf above the last level becomes a test whose two sides agree."""
    nodes = [0]
    asked = []
    thresholds = []
    for _ in range(_DEPTH):
        for node in nodes:
            asked.append(signal := max(int(tree.feature[node]), 0))
            thresholds.append(float(mean[signal] + spread[signal] * tree.threshold[node]))
        nodes = [max(side[node], node) for node in nodes for side in (tree.children_left, tree.children_right)]
    return Tree(
        signals=asked, thresholds=thresholds, leaves=[round(scale * float(tree.value[node, 0, 0]), 6) for node in nodes]
    )
