"""Training a table's score: which pairs to ask about, a round at a time, and the fit on their labels."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from scipy.special import bdtrc, logit

from gatecal.base.arrays import Floats, Ints, seeded
from gatecal.kinds.table.conflicts import SUFFIX, Conflicts
from gatecal.kinds.table.signals import PLAIN
from gatecal.record.learned import LearnedModel
from gatecal.scoring.adjusting import SLIPS, FitFromAGuess, sharpened
from gatecal.scoring.learned import LearnedScore, Signals
from gatecal.stats.labelled import RIGHT, UNLABELLED, WRONG

_SAMPLED_AT_RANDOM = 40_000
_SAMPLED_BY_RANK = 1000
_FIRST_ROUND = 20
_ROUND = 20
_ROUNDS = 4
MOST_LABELS = _FIRST_ROUND + _ROUNDS * _ROUND
_SPOT_CHECKS = 3  # of a round
_CONFLICTS_ASKED = 6  # of a round
_TRIES = 2  # labels that say "different", after which a conflict is not asked about again
_BY_SLIPS = 0.025  # the chance that slips make a conflict harmless; less than that of a single slip
_MEASURES = (PLAIN, "codes", "words", "letters")
_SHARE_EXPLORED = 0.1  # about one pair for each row
_IN_DOUBT = 0.5
_SHARPENING = 1.5  # a fit on doubtful pairs, under a ridge, is too unsure of all the others
_NO_DOUBT = 4.0  # in log-odds


def ranking_signals(names: Collection[str]) -> list[str]:
    """Return the signals that rank unlabelled pairs. A misspelt copy loses its meaning, but keeps its letters."""
    return [PLAIN, "letters"] if "meaning" in names else [PLAIN]


def sample_of_pairs(rankings: Sequence[Floats], seed: int) -> Ints:
    """Return the pairs that may be asked about. A random sample would miss rare duplicates, so top ranks are added."""
    count = len(rankings[0])
    if count <= _SAMPLED_AT_RANDOM:
        return np.arange(count)
    at_random = seeded(seed, "pairs").permutation(count)[:_SAMPLED_AT_RANDOM]
    return np.union1d(at_random, _from_all_ranks(rankings, _SAMPLED_BY_RANK, seeded(seed, "ranks")))


def _from_all_ranks(rankings: Sequence[Floats], count: int, random: np.random.RandomState, share: float = 1) -> Ints:
    """Draw up to so many pairs: the very best, and ever fewer down to that share of all. The rankings take turns."""
    steps = (np.arange(count) + random.random_sample()) / count
    ranks = np.unique((max(share * len(rankings[0]), 1) ** steps).astype(int) - 1)
    orders = [np.argsort(-scores, kind="stable") for scores in rankings]
    return np.unique(np.concatenate([order[ranks[i :: len(orders)]] for i, order in enumerate(orders)]))


class PairTraining:
    """`signals` are those of some pairs, whose first `sampled` may be asked about. `known` says which are right."""

    def __init__(self, signals: Signals, sampled: int, known: Ints, is_done: bool, seed: int) -> None:
        self._signals = {name: values for name, values in signals.items() if not name.endswith(SUFFIX)}
        self._conflicts = Conflicts(signals)
        self._sampled = sampled
        self._known = known
        self._is_done = is_done
        self._seed = seed

    @cached_property
    def labelled(self) -> Ints:
        return np.flatnonzero(self._known <= WRONG)

    @cached_property
    def model(self) -> LearnedModel:
        return sharpened(self._fit(self.labelled), _SHARPENING)

    @cached_property
    def harmless(self) -> list[str]:
        return self._harmless(self.labelled)

    @property
    def wanted(self) -> Ints:
        return np.sort(self._asking[0])

    @property
    def labels_left(self) -> int:
        return self._asking[1]

    @cached_property
    def _asking(self) -> tuple[Ints, int]:
        """Each round follows from the labels of the rounds before, so it stays put while people label it."""
        if self._is_done or not self._sampled or len(self.labelled) >= MOST_LABELS:
            return np.empty(0, dtype=int), 0
        asked = new = self._first_round()
        for left in range(_ROUNDS, -1, -1):
            if len(wanted := new[self._known[new] == UNLABELLED]):
                return wanted, len(wanted) + np.clip(
                    MOST_LABELS - len(self.labelled) - len(wanted), 0, left * _ROUND
                ).item()
            new = self._next_round(asked) if left else new
            asked = np.append(asked, new)
        return wanted, 0

    def _first_round(self) -> Ints:
        rankings = [self._signals[name][: self._sampled] for name in ranking_signals(self._signals)]
        return _from_all_ranks(rankings, _FIRST_ROUND, seeded(self._seed, "ranks"))

    def _next_round(self, asked: Ints) -> Ints:
        """Return the best-ranked pairs that the fit rejects, those that it is least sure of, and others that fit.

        With few matches to learn from, a fit can be sure and wrong about a kind that it has not seen.
        """
        model = self._fit(asked[self._known[asked] <= WRONG])
        probabilities = LearnedScore(model).score(self._signals)[: self._sampled]
        distance = np.abs(logit(probabilities.clip(1e-9, 1 - 1e-9)) - logit(_IN_DOUBT))
        distance[asked] = np.inf
        doubted = self._in_doubt(distance)
        rejected = np.setdiff1d(np.flatnonzero(probabilities < _IN_DOUBT), np.append(asked, doubted))
        best_first = rejected[np.argsort(-self._signals[PLAIN][rejected], kind="stable")]
        tests = self._with_untested_conflicts(probabilities, asked)
        chosen = np.concatenate([tests, best_first[:_SPOT_CHECKS], doubted[~np.isin(doubted, tests)]])[:_ROUND]
        if (spare := _ROUND - len(chosen)) and len(asked) < _SHARE_EXPLORED * len(rejected):
            return np.union1d(chosen, self._by_other_measures(rejected, spare, len(asked)))
        return chosen

    def _with_untested_conflicts(self, probabilities: Floats, asked: Ints) -> Ints:
        """Return the likeliest pair with each of the conflicts that hold back most pairs."""
        harmless = self._harmless(asked[self._known[asked] <= WRONG])
        likely = np.flatnonzero(probabilities >= _IN_DOUBT)
        likely = likely[np.argsort(-probabilities[likely], kind="stable")]
        is_asked = np.isin(likely, asked)
        has_failed = is_asked & (self._known[likely] != RIGHT)
        untested = [
            has_it & ~is_asked
            for name, has_it in self._conflicts.by_name(likely).items()
            if name not in harmless and has_it[has_failed].sum() < _TRIES
        ]
        chosen: list[int] = []
        for has_it in sorted(untested, key=lambda has_it: -has_it.sum()):
            if has_it.any() and not has_it[chosen].any() and len(chosen) < _CONFLICTS_ASKED:
                chosen.append(int(has_it.argmax()))
        return np.asarray(likely[chosen])

    def _harmless(self, labelled: Ints) -> list[str]:
        """Return the conflicts that more duplicates have shown than slips would explain."""
        is_same = self._known[labelled] == RIGHT
        counts = {
            name: (has_it[is_same].sum(), has_it.sum()) for name, has_it in self._conflicts.by_name(labelled).items()
        }
        return sorted(name for name, (same, asked) in counts.items() if bdtrc(same - 1, asked, SLIPS) < _BY_SLIPS)

    def _by_other_measures(self, pairs: Ints, count: int, asked: int) -> Ints:
        """Look-alikes may outrank every duplicate by one measure, and not by another."""
        rankings = [self._signals[name][pairs] for name in _MEASURES if name in self._signals]
        random = seeded(self._seed, f"ranks after {asked}")
        return np.asarray(pairs[_from_all_ranks(rankings, count, random, _SHARE_EXPLORED)])

    def _in_doubt(self, distance: Floats) -> Ints:
        order = np.argsort(distance, kind="stable")
        order = order[distance[order] < _NO_DOUBT]
        # In a large table the very nearest are all of one kind, so they are taken from a wider stretch.
        stretch = order[: max(_ROUND, min(self._sampled // 100, int((distance < 1).sum())))]
        return np.asarray(stretch[np.linspace(0, len(stretch), min(_ROUND, len(stretch)), endpoint=False).astype(int)])

    def _fit(self, pairs: Ints) -> LearnedModel:
        labelled = {name: values[pairs] for name, values in self._signals.items()}
        return self._fit_on(labelled, self._known[pairs] == RIGHT)

    @cached_property
    def _fit_on(self) -> FitFromAGuess:
        return FitFromAGuess({name: values[: self._sampled] for name, values in self._signals.items()}, PLAIN)
