"""Which rows of a queue's pilot sample train its score, and which are still to be labelled. They never certify."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.record.policy import Guards
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.pilot_scorer import PilotScorer
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.labelled import OUTDATED, UNSURE, WRONG, LabelledRows
from gatecal.stats.pilot import best_first, evenly_spread, stretches

_MOST_OUTDATED = 0.25  # At most this share of the labels that found a plain score's range may be outdated.
_TO_ADJUST_A_PRIOR = 30
_IN_DOUBT = 0.8  # Rows with about this probability decide where a cut can lie, so the fit must be sure of them.
_ROUND = 20
_ROUNDS_TO_LEARN = 3
_ROUNDS_FOR_MORE = 2  # Cuts for each answer or slice, or a second stage, take these further rounds.


class PilotSample:
    """`pilot` has `picked` rows that were labelled for some other purpose, and then those of the pilot sample."""

    def __init__(self, pilot: ScoredRows, picked: int, settings: Settings) -> None:
        self._pilot = pilot
        self._picked = picked
        self._settings = settings
        self._is_done: bool = pilot.meta["training_is_done"]
        self._labels = pilot.rows["label_state"].to_numpy()
        self._rows = LabelledRows(self._labels, len(pilot), 0, pilot.rows["queue_id"].factorize()[0])
        # A text may stand in both the pilot sample and the queue. A label that the queue asked for must not train.
        self._certifies = ~pilot.trains

    @cached_property
    def scorer(self) -> PilotScorer:
        return PilotScorer(self._settings, self._pilot).fit(self._pilot.where(self.labelled))

    @cached_property
    def labelled(self) -> Ints:
        """Return the positions of the training rows."""
        if self._settings.statistic == LEARNED:
            return self._rows.distinct(np.flatnonzero((self._labels <= WRONG) & ~self._certifies))
        picked = np.flatnonzero(self._labels[: self._picked] <= WRONG)
        return self._rows.distinct(np.concatenate([picked[~self._certifies[picked]], *self._in_each_stretch]))

    @property
    def wanted(self) -> Ints:
        """Return the rows to label next. They are in their shuffled order, which does not give their scores away."""
        return np.sort(self._asking[0]) - self._picked

    @property
    def labels_left(self) -> int:
        return self._asking[1]

    def best_rows(self, rows: ScoredRows) -> Mask:
        """Return which rows score as well as the pilot sample's best tenth, by the labels so far."""
        scorer = self.scorer if self._pilot.meta.get("prior") else None
        pilot, others = (self._acceptable(scorer.score(some) if scorer else some) for some in (self._pilot, rows))
        ranked = best_first(pilot)
        return np.asarray(others >= (pilot[ranked[len(ranked) // 10]] if len(ranked) else np.inf))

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
        elif self._pilot.meta.get("prior"):
            asked = self._in_doubt(none, _TO_ADJUST_A_PRIOR)
        else:
            spread = self._picked + evenly_spread(self._acceptable(self._pilot)[self._picked :], _ROUND)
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
        """Return the rows that a fit on those asked so far leaves most in doubt."""
        seen = np.append(np.arange(self._picked), asked)
        training = seen[(self._labels[seen] <= WRONG) & ~self._certifies[seen]]
        scorer = self._first_stage(self._rows.distinct(training))
        distance = np.abs(scorer.log_odds(scorer.score(self._pilot)) - logit(_IN_DOUBT))
        names = self._pilot.rows["queue_id"]
        is_free = np.isfinite(self._acceptable(self._pilot)) & ~self._certifies & ~names.isin(names.iloc[seen])
        order = np.argsort(distance, kind="stable")
        return self._rows.distinct(order[is_free.to_numpy()[order]])[:count]

    def _acceptable(self, rows: ScoredRows) -> Floats:
        return rows.acceptable_scores(Guards.of(self._settings))

    def _first_stage(self, training: Ints) -> PilotScorer:
        """Return a scorer that is fitted on these rows, with no offsets and no second stage."""
        settings = replace(self._settings, per_answer=False, second_stage=None)
        return PilotScorer(settings, self._pilot).fit(self._pilot.where(training))

    @cached_property
    def _stretches(self) -> list[Ints]:
        plain = self._first_stage(np.empty(0, dtype=int)).score(self._pilot)
        found = stretches(self._acceptable(plain)[self._picked :], self._settings.target.rates["error"])
        return [self._picked + rows for rows in found]

    @cached_property
    def _keeps_its_labels(self) -> bool:
        """On another pool or model, a few outdated labels count as wrong, as most of them were."""
        outdated = self._rows.distinct(np.flatnonzero((self._labels == OUTDATED) & ~self._certifies))
        return self._is_done and len(outdated) <= _MOST_OUTDATED * len(self._stretches)

    @cached_property
    def _in_each_stretch(self) -> list[Ints]:
        """A stretch's first row trains whoever asked about it, since the pilot sample would have asked anyway."""
        is_labelled = self._labels <= (OUTDATED if self._keeps_its_labels else UNSURE)
        found = [rows[is_labelled[rows] & ~self._certifies[rows]] for rows in self._stretches]
        firsts = [rows[:1][is_labelled[rows[:1]]] for rows in self._stretches]
        return [found[0], *(rows if len(rows) else first for rows, first in zip(found[1:], firsts[1:], strict=True))]

    @cached_property
    def _stretches_wanted(self) -> Ints:
        """Return one row of each stretch that has no label yet."""
        if self._keeps_its_labels and any(map(len, self._in_each_stretch)):
            return np.empty(0, dtype=int)
        pairs = zip(self._stretches[1:], self._in_each_stretch[1:], strict=True)
        return self._rows.distinct(np.array([rows[0] for rows, found in pairs if len(rows) and not len(found)], int))
