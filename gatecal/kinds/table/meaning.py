"""Whether a table's training labels call for an embedding. Only the labelled rows are embedded to find out."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Mask
from gatecal.kinds.table.conflicts import SUFFIX
from gatecal.kinds.table.layers import Layers
from gatecal.kinds.table.rows import keys_of_pairs, texts_of
from gatecal.kinds.table.signals import PLAIN, with_meaning
from gatecal.scoring.adjusting import FitFromAGuess
from gatecal.scoring.learned import LearnedScore, Signals

_FIRST_LOOK = 15  # labels
_BETWEEN_LOOKS = 20
_LOOKS = 5
_LEAST_DUPLICATES = 3
_LABELS_TO_FIND_THEM = 30
_FOLDS = 10
_LEAST_GAIN = 3.0  # in the log-likelihood of the labels, which is odds of 20 to 1
_SUREST = 0.99  # so that one slip cannot decide


def looks_due(labels: int) -> int:
    """Return how often the question has come up. It does once in each round of training."""
    return min((labels - _FIRST_LOOK) // _BETWEEN_LOOKS + 1, _LOOKS)


def labels_call_for(
    embed: Callable[[list[str]], Floats], layers: Layers, rows: pd.DataFrame, fields: int, right: Mapping[str, bool]
) -> bool:
    """`rows` are today's. A label about any other row is left out."""
    keys = keys_of_pairs(list(right))
    is_there = np.isin(keys, rows["key"]).all(axis=0)
    keys = keys[:, is_there]
    signals, found = layers.signals_of(pd.Index(layers.rows["key"]).get_indexer(keys.ravel()).reshape(2, -1))
    if not len(found):
        return False
    meaning = np.vecdot(*np.split(embed(texts_of(rows.set_index("key").loc[keys[:, found].ravel()], fields)), 2))
    return meaning_helps(signals, meaning, np.array(list(right.values()))[is_there][found])


def meaning_helps(signals: Signals, meaning: Floats, is_same: Mask) -> bool:
    """Return whether it makes held-out labels likelier, or the letters have found too few duplicates to tell."""
    if is_same.sum() < _LEAST_DUPLICATES:
        return len(is_same) >= _LABELS_TO_FIND_THEM
    plain = {name: values for name, values in signals.items() if not name.endswith(SUFFIX)}
    return _likelihood(with_meaning(plain, meaning), is_same) - _likelihood(plain, is_same) >= _LEAST_GAIN


def _likelihood(signals: Signals, is_same: Mask) -> float:
    fit = FitFromAGuess(signals, PLAIN)
    chances = np.empty(len(is_same))
    folds = np.arange(len(is_same)) % _FOLDS
    for is_held in (folds == fold for fold in np.unique(folds)):
        seen = {name: values[~is_held] for name, values in signals.items()}
        model = fit(seen, is_same[~is_held])
        chances[is_held] = LearnedScore(model).score(signals)[is_held]
    return float(np.log(np.where(is_same, chances, 1 - chances).clip(1 - _SUREST, _SUREST)).sum())
