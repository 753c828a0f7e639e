"""Teaching a table's score: which pairs to ask about, a round at a time, and the fit on their labels."""

from functools import cached_property

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Ints
from gatecal.matching.signals import PLAIN
from gatecal.record.learned import LearnedModel
from gatecal.scoring.adjusting import fitted_from_a_guess, sharpened
from gatecal.scoring.learned import LearnedScore, Signals
from gatecal.stats.labelled import RIGHT, UNLABELLED, WRONG

_FIRST_ROUND = 20
_ROUND = 20
_ROUNDS = 4
_IN_DOUBT = 0.5
_SHARPENING = 1.5  # a fit on doubtful pairs, under a ridge, is too unsure of all the others
_NO_DOUBT = 4.0  # in log-odds


class PairTeaching:
    """`signals` are those of some pairs, whose first `sampled` may be asked about. `known` says which are right."""

    def __init__(self, signals: Signals, sampled: int, known: Ints, is_done: bool) -> None:
        self._signals = signals
        self._sampled = sampled
        self._known = known
        self._is_done = is_done

    @cached_property
    def labelled(self) -> Ints:
        return np.flatnonzero(self._known <= WRONG)

    @cached_property
    def model(self) -> LearnedModel:
        return sharpened(self._fit(self.labelled), _SHARPENING)

    @property
    def wanted(self) -> Ints:
        return np.sort(self._asking[0])

    @property
    def labels_left(self) -> int:
        return self._asking[1]

    @cached_property
    def _asking(self) -> tuple[Ints, int]:
        """Each round follows from the labels of the rounds before, so it stays put while people label it."""
        if self._is_done or not self._sampled or len(self.labelled) >= _FIRST_ROUND + _ROUNDS * _ROUND:
            return np.empty(0, dtype=int), 0
        asked = new = self._first_round()
        for left in range(_ROUNDS, -1, -1):
            if len(wanted := new[self._known[new] == UNLABELLED]):
                return wanted, len(wanted) + left * _ROUND
            new = self._in_doubt(asked) if left else new
            asked = np.append(asked, new)
        return wanted, 0

    def _first_round(self) -> Ints:
        """Pairs from all ranks of the plain score.

        A misspelt copy means something else to a model. So with a model, the letters alone rank half of them.
        """
        names = (PLAIN, "letters") if "meaning" in self._signals else (PLAIN,)
        ranks = np.unique(np.geomspace(max(self._sampled / 2000, 1), self._sampled, _FIRST_ROUND).astype(int) - 1)
        orders = [np.argsort(-self._signals[name][: self._sampled], kind="stable") for name in names]
        return np.unique(np.concatenate([order[ranks[i :: len(orders)]] for i, order in enumerate(orders)]))

    def _in_doubt(self, asked: Ints) -> Ints:
        chances = LearnedScore(self._fit(asked[self._known[asked] <= WRONG])).score(self._signals)[: self._sampled]
        distance = np.abs(logit(chances.clip(1e-9, 1 - 1e-9)) - logit(_IN_DOUBT))
        distance[asked] = np.inf
        order = np.argsort(distance, kind="stable")
        order = order[distance[order] < _NO_DOUBT]
        # In a large table the very nearest are all of one kind, so they are taken from a wider stretch.
        stretch = order[: max(_ROUND, min(self._sampled // 100, int((distance < 1).sum())))]
        return np.asarray(stretch[np.linspace(0, len(stretch), min(_ROUND, len(stretch)), endpoint=False).astype(int)])

    def _fit(self, pairs: Ints) -> LearnedModel:
        everything = {name: values[: self._sampled] for name, values in self._signals.items()}
        labelled = {name: values[pairs] for name, values in self._signals.items()}
        return fitted_from_a_guess(everything, labelled, self._known[pairs] == RIGHT, PLAIN)
