"""The figures of a record whose labels come from a queue."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gatecal.base.arrays import Ints, Mask
from gatecal.base.versions import VERSIONS
from gatecal.calibration import breakdown, figures
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.record import schema
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.settings import Settings
from gatecal.stats import queue
from gatecal.stats.rounding import decimals_for
from gatecal.store.queues import Judgements


@dataclass(frozen=True)
class QueueRows:
    """The scout's and the queue's rows in their order, each with its `place`, `row_id` and `queue_id`."""

    scored: ScoredRows
    settings: Settings
    judgements: Judgements
    in_pool: int  # rows that were left out for being in the pool

    @cached_property
    def queue(self) -> queue.Queue:
        rows, target = self.scored.rows, self.settings.target
        fitting, right = (
            self.scored.for_fitting(Guards.of(self.settings), False),
            rows["queue_id"].map(self.judgements.right),
        )
        judged_before = rows["row_id"].isin({name[1:].partition("-")[0] for name in self.judgements.right})
        known = np.select(
            [right.eq(True), right.eq(False), judged_before],
            [queue.RIGHT, queue.WRONG, queue.OUTDATED],
            queue.UNLABELLED,
        )
        scores = np.where(fitting.never_accepted | np.isnan(fitting.scores), -np.inf, fitting.scores)
        scouts, first = (int(end) for end in rows["place"].searchsorted(["0001", "0002"]))
        found = queue.Queue(scores, known, scouts, max(first - scouts, 1), target.error or 1, target.confidence)
        if (later := self.judgements.after_the_scout) is None:
            return found
        names = rows["queue_id"]
        return replace(found, shares_label=names.factorize()[0], after_the_scout=names.isin(later).to_numpy())

    def first_accepted(self, policy: Policy, count: int) -> Ints:
        """The first rows after the scout that a policy accepts."""
        scouts = self.queue.scouts
        return scouts + np.flatnonzero(self.scored.decisions(policy)[0][scouts:])[:count]

    def known_errors(self, policy: Policy, count: int) -> int:
        return int((self.queue.known[self.first_accepted(policy, count)] == queue.WRONG).sum())

    def policy(self, cut: float | None) -> Policy:
        """It rejects nothing, and without a cut accepts nothing."""
        low, high = sorted(map(self.scored.turned, (-schema.NEVER, schema.NEVER if cut is None else cut)))
        return Policy(Cuts(low, high, self.scored.is_distance), Guards.of(self.settings))

    def accepted(self, cut: float | None) -> Mask:
        return self.scored.decisions(self.policy(cut))[0]

    @cached_property
    def coverage(self) -> float:
        return float(self.accepted(self.queue.progress.cut).mean()) if len(self.scored) else 0.0

    @cached_property
    def progress(self) -> schema.QueueProgress:
        (cut, needed, next_cut), known = self.queue.progress, self.queue.known
        return schema.QueueProgress(
            rows=len(known),
            labelled=len(self.queue.distinct(np.flatnonzero(known <= queue.WRONG))),
            outdated=len(self.queue.distinct(np.flatnonzero(known == queue.OUTDATED))),
            read=0 if cut is None else len(self.queue.read(cut)),
            next_coverage=None
            if next_cut is None or len(self.queue.scouts_wanted)
            else float(self.accepted(next_cut).mean()),
            next_needs=needed,
        )


def queue_figures(rows: QueueRows) -> schema.Figures:
    everything, settings, known, cut = rows.scored, rows.settings, rows.queue.known, rows.queue.progress.cut
    labelled = replace(everything, rows=everything.rows.assign(label=known == queue.RIGHT)).where(known <= queue.WRONG)
    policy, classes = rows.policy(cut), labelled.classes
    outcome, read = labelled.outcome(policy), known[[] if cut is None else rows.queue.read(cut)]
    unknown = schema.Separability(auc=0.5, auc_interval=[0, 1], eer=schema.EqualError(rate=0.5, threshold=0), gap=None)
    sides = [
        figures.distribution(labelled, side) if len(side) else {"mean": 0, "sd": 0}
        for side in (classes.positives, classes.negatives)
    ]
    needed = 0 if cut is not None else rows.progress.next_needs
    return schema.Figures(
        **vars(breakdown.separability(labelled) if classes.has_both else unknown),
        rules_version=VERSIONS["record"],
        verdict="provisional" if cut is None else "certified",
        statistic=everything.statistic,
        lower_is_better=everything.is_distance,
        positive_set=schema.PositiveSet(**sides[0], n=outcome.positives),
        negative_set=schema.NegativeSet(**sides[1], n=outcome.negatives),
        operating_point=schema.OperatingPoint(
            t_low=policy.cuts.t_low,
            t_high=policy.cuts.t_high,
            second_cuts=None,
            far=outcome.rate("far"),
            far_bound=1,
            frr=0,
            frr_bound=0,
            error_bound=1 if cut is None else rows.queue.rate,
            target=settings.target,
            far_calibrated_at=None,
            far_if_escalations_accepted=1,
            frr_if_escalations_rejected=(outcome.positives - outcome.accepted + outcome.false_accepts)
            / max(outcome.positives, 1),
            needs_guards=bool(
                (everything.without("truncated", "unreadable").decisions(policy)[0] != rows.accepted(cut)).any()
            ),
        ),
        decimals=None if cut is None else decimals_for(([everything.turned(cut)], everything.scores)),
        ambiguity_fraction=1 - rows.coverage,
        coverage=rows.coverage,
        error_rate=float((read != queue.RIGHT).mean()) if len(read) else 0.0,
        top1_accuracy=None,
        labels_needed=schema.LabelsNeeded(positives=needed or 0, negatives=0, positives_advised=needed),
        excluded=schema.Excluded(in_pool=rows.in_pool),
        tallies=replace(figures.tallies(everything, policy.guards), unjudged=0),
        selection=None,
        attention=schema.Attention(**everything.meta["attention"]) if "attention" in everything.meta else None,
        floor=figures.floor(labelled, settings.seed)
        if classes.has_both
        else schema.Floor(auc=0.5, auc_high=1, random_directions=None),
        load_curve=[],
        slices={},
        threshold_spread=None,
        negative_types={},
        negatives_hardness=None,
        second_stage=None,
        histogram=figures.histogram(labelled),
        roc=figures.roc(labelled) if classes.has_both else schema.Roc(threshold=[], far=[], frr=[]),
        sampling="queue",
        queue=rows.progress,
    )
