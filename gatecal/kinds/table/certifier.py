"""The certifier for a table. It is a queue's, on the rows that have a survivor, and about just those rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import logit

from gatecal.base.digests import Json
from gatecal.calibration.queue_parts import QueuePart
from gatecal.calibration.ranking import Ranking
from gatecal.calibration.sequential import SequentialTest
from gatecal.kinds.table.remainder import remainder, sample_below_the_cut
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, Settled, settle
from gatecal.record.learned import Learned
from gatecal.record.parts import not_none
from gatecal.record.policy import Guards
from gatecal.record.schema import MergedTable
from gatecal.record.settings import LEARNED
from gatecal.stats.labelled import LabelledRows
from gatecal.stats.queue import TableQueue

_LABELS_FOR_EACH_SAMPLED = 50  # While labels can still merge rows, one in so many goes to the estimate of what remains.


class TableTest(SequentialTest):
    @property
    def training_labels_left(self) -> int:
        return int(self.scored.meta["labels_left"])

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.scored, logit(self.scored.scores.clip(1e-9, 1 - 1e-9)), Guards.of(self.settings, LEARNED))

    @cached_property
    def parts(self) -> list[QueuePart]:
        if not len(self.scored):
            return []
        target = self.settings.target
        ranking = self.ranking
        queue = TableQueue(
            self.labelled, ranking.to_accept, ranking.log_odds, not_none(target.error), 1 - target.confidence
        )
        return [QueuePart(None, np.ones(len(self.scored), dtype=bool), queue, None)]

    @property
    def proposals(self) -> Proposals:
        proposals: Proposals = self.scored.meta["proposals"]
        return proposals

    @cached_property
    def settled(self) -> Settled:
        judgements = self.scored.meta["judgements"]
        return settle(self.proposals, self.policy.cuts.t_high, judgements.right, judgements.own)

    @property
    def rows_to_review(self) -> int:
        return len(self.settled.review)

    def pairs_to_label(self, for_slack: bool = True) -> Iterator[str]:
        """Yield the pairs that train, that certify, and that settle a row. Further ones leave room for new rows."""
        if self.is_training:
            yield from self.scored.meta["wanted"]
            return
        names = self.scored.rows["queue_id"].to_numpy()
        if self.coverage:
            due = (self._labels_given - self._training_labels) // _LABELS_FOR_EACH_SAMPLED
            yield from self._without_a_label(self._sample[:due])
        for _, step in self.steps():
            yield from names[step.rows]
        if not self.coverage:
            yield from names[list(self.offers())]
        yield from self.pairs_to_review()
        yield from self._without_a_label(self._sample)
        if for_slack:
            yield from names[self.labelled.is_open]

    def pairs_to_review(self) -> list[str]:
        keys = self.proposals.rows["key"].to_numpy()
        return pair_ids(keys[self.settled.review["a"]], keys[self.settled.review["b"]])

    @cached_property
    def _sample(self) -> list[str]:
        return sample_below_the_cut(self.proposals, self.settings.seed) if self.proposals.knows_faint_pairs else []

    def _without_a_label(self, names: list[str]) -> list[str]:
        return [name for name in names if name not in self.scored.meta["right"]]

    def _remainder(self) -> Json:
        """An earlier release kept too few pairs for more than the sum of the score's own chances."""
        if self.is_training or not self.proposals.knows_faint_pairs:
            return {"remaining": round(self.settled.remaining, 1)}
        judgements = self.scored.meta["judgements"]
        names = (set(judgements.certifying) & set(judgements.right)) - set(judgements.unsure)
        right = {name: judgements.right[name] for name in sorted(names)}
        likely, *ends = remainder(self.proposals, self.settled, self.policy.cuts.t_high, right)
        return {"remaining": likely, "remaining_range": ends, "remaining_labels": len(names.intersection(self._sample))}

    @cached_property
    def _every_row(self) -> LabelledRows:
        """The copies of a merged row are wrong if it is. So each counts in the test, and they share its label."""
        rows = self.scored.rows
        return LabelledRows(rows["label_state"].to_numpy(), 0, len(rows), rows["queue_id"].factorize()[0])

    @property
    def _labels_given(self) -> int:
        return len(self.scored.meta["right"])

    @property
    def _training_labels(self) -> int:
        return int(self.scored.meta["teaching"])

    def _next_cut(self) -> tuple[float | None, int | None]:
        return super()._next_cut() if self.parts or self.is_training else (None, 0)

    def _choices(self) -> Json:
        meta = self.scored.meta
        settled = self.settled
        is_merged = settled.is_merged
        table = MergedTable(
            fields=meta["fields"],
            rows=int((self.proposals.rows["side"] == 0).sum()),
            is_linked=meta["is_linked"],
            merged=int(is_merged.sum()),
            survivors=len(np.unique(settled.survivors[is_merged])),
            settled=int(settled.is_labelled.sum()),
            to_review=len(settled.review),
            copies=int(settled.is_copy.sum()),
            contested=len(settled.contested),
            **self._remainder(),
        )
        learned = Learned(used=True, rows=meta["teaching"], shares=meta["shares"], model=meta["model"])
        return {"table": table, "learned": learned}
