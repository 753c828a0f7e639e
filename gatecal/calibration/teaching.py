"""Which labels of a queue teach, and which of the scout's rows are still to be asked about. They never certify."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.calibration.taught_scores import TaughtScore
from gatecal.record.policy import Guards
from gatecal.record.settings import LEARNED, Settings
from gatecal.stats import scout
from gatecal.stats.labelled import OUTDATED, UNSURE, WRONG, LabelledRows

_MOST_OUTDATED = 0.25  # of the labels that found a plain score's range
_TO_ADJUST_A_LESSON = 30
_IN_DOUBT = 0.8  # rows with about this chance decide where a cut can lie, so the fit must be sure of them
_ROUND = 20
_ROUNDS_TO_LEARN = 3
_ROUNDS_FOR_MORE = 2  # for cuts for each answer or slice, or a second stage


class Teaching:
    """`scouts` has the rows that were labelled for some other purpose, which number `picked`, and then the scout's."""

    def __init__(self, scouts: ScoredRows, picked: int, settings: Settings) -> None:
        self._scouts = scouts
        self._picked = picked
        self._settings = settings
        self._is_done: bool = scouts.meta["scout_is_done"]
        self._known = scouts.rows["known"].to_numpy()
        self._rows = LabelledRows(self._known, len(scouts), 0, scouts.rows["queue_id"].factorize()[0])
        # A text may stand in the scout and in the queue. Its label must not teach just because the queue has asked.
        self._certifies = scouts.mask("after_the_scout")

    @cached_property
    def score(self) -> TaughtScore:
        return TaughtScore(self._scouts, self.labelled, self._settings)

    @cached_property
    def labelled(self) -> Ints:
        """The rows that teach."""
        if self._settings.statistic == LEARNED or self._scouts.meta["epoch"]:
            return self._rows.distinct(np.flatnonzero((self._known <= WRONG) & ~self._certifies))
        picked = np.flatnonzero(self._known[: self._picked] <= WRONG)
        return self._rows.distinct(np.concatenate([picked[~self._certifies[picked]], *self._in_each_stretch]))

    @property
    def wanted(self) -> Ints:
        """The rows to label next. They are in their shuffled order, which does not give their scores away."""
        return np.sort(self._asking[0]) - self._picked

    @property
    def labels_left(self) -> int:
        return self._asking[1]

    def best_rows(self, rows: ScoredRows) -> Mask:
        """Those as good as the scout's best tenth, by what is known so far."""
        score = self.score if self._scouts.meta.get("lesson") else None
        scouts, others = (self._acceptable(score.of(some) if score else some) for some in (self._scouts, rows))
        ranked = scout.best_first(scouts)
        return np.asarray(others >= (scouts[ranked[len(ranked) // 10]] if len(ranked) else np.inf))

    @cached_property
    def _asking(self) -> tuple[Ints, int]:
        """Each round's rows follow from the labels of the rounds before, so they stay put while people label them."""
        settings = self._settings
        rounds = _ROUNDS_FOR_MORE * bool(settings.per_answer or settings.per_slice or settings.second_stage)
        none = np.empty(0, dtype=int)
        if settings.statistic != LEARNED:
            asked = np.concatenate([none, *(rows[:1] for rows in self._stretches[1:])])
            if len(wanted := self._stretches_wanted):
                return wanted, len(wanted) + rounds * _ROUND
        elif self._scouts.meta.get("lesson"):
            asked = self._in_doubt(none, _TO_ADJUST_A_LESSON)
        else:
            spread = self._picked + scout.evenly_spread(self._acceptable(self._scouts)[self._picked :], _ROUND)
            asked = self._rows.distinct(spread)
            rounds += _ROUNDS_TO_LEARN
        if self._is_done or (self.labelled < self._picked).sum() >= len(asked) + rounds * _ROUND:
            return none, 0
        wanted = self._rows.unlabelled(asked) if settings.statistic == LEARNED else none
        while rounds and not len(wanted):
            asked = np.append(asked, new := self._in_doubt(asked, _ROUND))
            wanted = self._rows.unlabelled(new)
            rounds -= 1
        return wanted, len(wanted) + rounds * _ROUND

    def _in_doubt(self, asked: Ints, count: int) -> Ints:
        """The rows that a fit on those asked so far leaves most in doubt."""
        seen = np.append(np.arange(self._picked), asked)
        teaching = seen[(self._known[seen] <= WRONG) & ~self._certifies[seen]]
        score = TaughtScore(self._scouts, self._rows.distinct(teaching), replace(self._settings, per_answer=False))
        distance = np.abs(score.log_odds(score.of(self._scouts)) - logit(_IN_DOUBT))
        names = self._scouts.rows["queue_id"]
        is_free = np.isfinite(self._acceptable(self._scouts)) & ~self._certifies & ~names.isin(names.iloc[seen])
        order = np.argsort(distance, kind="stable")
        return self._rows.distinct(order[is_free.to_numpy()[order]])[:count]

    def _acceptable(self, rows: ScoredRows) -> Floats:
        """The scores, higher being better, and minus infinity for a row that is never accepted."""
        fitting = rows.for_fitting(Guards.of(self._settings), two_stages=False)
        return np.where(fitting.never_accepted | np.isnan(fitting.scores), -np.inf, fitting.scores)

    @cached_property
    def _stretches(self) -> list[Ints]:
        plain = TaughtScore(self._scouts, np.empty(0, dtype=int), self._settings).of(self._scouts)
        found = scout.stretches(self._acceptable(plain)[self._picked :], self._settings.target.rates["error"])
        return [self._picked + rows for rows in found]

    @cached_property
    def _keeps_its_labels(self) -> bool:
        """On another pool or model, a few outdated labels count as wrong, as most of them were."""
        outdated = self._rows.distinct(np.flatnonzero((self._known == OUTDATED) & ~self._certifies))
        return self._is_done and len(outdated) <= _MOST_OUTDATED * len(self._stretches)

    @cached_property
    def _in_each_stretch(self) -> list[Ints]:
        """The first row of a stretch teaches whoever asked about it, since the scout would have done so anyway."""
        is_labelled = self._known <= (OUTDATED if self._keeps_its_labels else UNSURE)
        found = [rows[is_labelled[rows] & ~self._certifies[rows]] for rows in self._stretches]
        firsts = [rows[:1][is_labelled[rows[:1]]] for rows in self._stretches]
        return [found[0], *(rows if len(rows) else first for rows, first in zip(found[1:], firsts[1:], strict=True))]

    @cached_property
    def _stretches_wanted(self) -> Ints:
        """One row of each stretch that has no label yet."""
        if self._keeps_its_labels and any(map(len, self._in_each_stretch)):
            return np.empty(0, dtype=int)
        pairs = zip(self._stretches[1:], self._in_each_stretch[1:], strict=True)
        return self._rows.distinct(np.array([rows[0] for rows, found in pairs if len(rows) and not len(found)], int))
