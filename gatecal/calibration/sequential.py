"""The procedure for a queue, whose labelling may stop at any time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gatecal.base.arrays import Ints, Mask
from gatecal.calibration.procedure import Certification, Procedure
from gatecal.calibration.promise import guards_needed, with_turnover
from gatecal.calibration.wording import percent, score_used
from gatecal.record.parts import known
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.schema import NEVER, LabelsNeeded, QueueProgress, Record
from gatecal.scoring.kinds import KINDS
from gatecal.stats import binomial
from gatecal.stats.queue import OUTDATED, RIGHT, WRONG, Queue


class SequentialTest(Procedure):
    """Its rows are the scout's and the queue's in their order, each with its `place` and what is `known` of it."""

    def certify(self) -> Certification:
        cut = self.queue.progress.cut
        policy = self._policy(cut)
        labels = self.queue.known
        read = labels[[] if cut is None else self.queue.read(cut)]
        needed = 0 if cut is not None else self.progress.next_needs
        unguarded, _ = self.scored.without("truncated", "unreadable").decisions(policy)
        with_labels = replace(self.scored, rows=self.scored.rows.assign(label=labels == RIGHT))
        return Certification(
            verdict="provisional" if cut is None else "certified",
            policy=policy,
            bounds={"frr": 0, "error": 1 if cut is None else self.queue.rate},
            error_rate=float((read != RIGHT).mean()) if len(read) else 0.0,
            labels_needed=LabelsNeeded(positives=needed or 0, negatives=0, positives_advised=needed),
            needs_guards=bool((unguarded != self._accepted(cut)).any()),
            everything=self.scored,
            counted=self.scored,
            labelled=with_labels.where(labels <= WRONG),
            progress=self.progress,
        )

    def refutes(self, record: Record, successor: Record) -> bool:
        target = record.settings.target
        errors = int((self.queue.known[self.certifying(record)] == WRONG).sum())
        return binomial.excess_p_value(errors, known(record.queue).read, target.rates["error"]) < 1 - target.confidence

    @cached_property
    def queue(self) -> Queue:
        rows = self.scored.rows
        target = self.settings.target
        fitting = self.scored.for_fitting(Guards.of(self.settings), two_stages=False)
        scores = np.where(fitting.never_accepted | np.isnan(fitting.scores), -np.inf, fitting.scores)
        scouts, first = (int(end) for end in rows["place"].searchsorted(["0001", "0002"]))
        found = Queue(
            scores, rows["known"].to_numpy(), scouts, max(first - scouts, 1), target.error or 1, target.confidence
        )
        if "after_the_scout" not in rows:
            return found
        shares_label, _ = rows["queue_id"].factorize()
        later = rows["after_the_scout"].to_numpy()
        return replace(
            found, shares_label=shares_label, after_the_scout=later, scout_is_done=self.scored.meta["scout_is_done"]
        )

    def certifying(self, record: Record) -> Ints:
        """The rows that the record's cut was tested on: the first after the scout that it accepts."""
        accepted, _ = self.scored.decisions(Policy.of(record))
        scouts = self.queue.scouts
        return scouts + np.flatnonzero(accepted[scouts:])[: known(record.queue).read]

    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        rows = self.certifying(record)
        return rows, self.queue.known[rows] != RIGHT

    def rows_to_reach(self, coverages: Sequence[float]) -> tuple[float, Ints] | None:
        """The first of these shares that is within reach, with the rows to label for it.

        Any but the last must take no more labels than have been given so far.
        """
        for coverage in coverages:
            rows = self.queue.rows_to_reach(coverage)
            given = self.progress.labelled + self.progress.outdated
            if rows is not None and (len(rows) <= given or coverage == coverages[-1]):
                return coverage, rows
        return None

    @cached_property
    def coverage(self) -> float:
        return float(self._accepted(self.queue.progress.cut).mean()) if len(self.scored) else 0.0

    @cached_property
    def progress(self) -> QueueProgress:
        cut, needed, next_cut = self.queue.progress
        labels = self.queue.known
        is_next_cut_known = next_cut is not None and not len(self.queue.scouts_wanted)
        return QueueProgress(
            rows=len(labels),
            labelled=len(self.queue.distinct(np.flatnonzero(labels <= WRONG))),
            outdated=len(self.queue.distinct(np.flatnonzero(labels == OUTDATED))),
            read=0 if cut is None else len(self.queue.read(cut)),
            next_coverage=float(self._accepted(next_cut).mean()) if is_next_cut_known else None,
            next_needs=needed,
        )

    def _policy(self, cut: float | None) -> Policy:
        """It rejects nothing, and without a cut accepts nothing."""
        low, high = sorted(map(self.scored.turned, (-NEVER, NEVER if cut is None else cut)))
        return Policy(Cuts(low, high, self.scored.is_distance), Guards.of(self.settings))

    def _accepted(self, cut: float | None) -> Mask:
        return self.scored.decisions(self._policy(cut))[0]

    @staticmethod
    def promise(record: Record) -> str:
        if record.verdict != "certified":
            return "No cut is certified yet, so every row is escalated."
        target = record.settings.target
        size = f", at a pool size of {record.pool_size:,}" if record.pool_size else ""
        rows = "requests"
        if KINDS[record.kind].texts and record.settings.repeats == "drop":
            rows = "distinct rows"
        return (
            f"At most {percent(target.error or 0)} of accepted rows are wrong, and no row is rejected. That holds at "
            f"{percent(target.confidence)} confidence whenever the labelling stops, for {rows} drawn like those of "
            f"the log{size}. {' '.join(filter(None, [with_turnover(record), guards_needed(record)]))}"
        ).strip()

    @staticmethod
    def facts(record: Record) -> dict[str, str]:
        queue = known(record.queue)
        tested = f"; {record.error_rate:.1%} of the {queue.read:,} labelled ones are wrong" * bool(queue.read)
        in_pool = f", and {record.excluded.in_pool:,} left out for being in the pool" * bool(record.excluded.in_pool)
        return {
            "accepted": f"{record.coverage:.1%} of the log{tested}",
            "labelled": f"{queue.labelled:,} of the log's {queue.rows:,} rows{in_pool}. {next_step(queue)}",
            "score": score_used(record) or "your own",
        }

    @staticmethod
    def why_provisional(record: Record) -> str:
        return f"No cut is certified yet. {next_step(known(record.queue))} Give them with `gatecal label`."

    @staticmethod
    def how_to_label_afresh(gate: str) -> str:
        return f"Run `gatecal label {gate} --restart`, label the new queue, and run the gate: it then accepts again"


def next_step(queue: QueueProgress) -> str:
    """What more labels could do for a queue."""
    again = f" {queue.outdated:,} labelled rows would now get another answer." * bool(queue.outdated)
    if queue.next_needs is None:
        return f"The queue has too few rows left to certify more. Collect more traffic, or loosen the target.{again}"
    if not queue.next_needs:
        return "Every cut has passed."
    goal = "A first cut" if queue.next_coverage is None else f"Accepting {queue.next_coverage:.1%} of the rows"
    return f"{goal} takes at least {queue.next_needs:,} more label{'s' * (queue.next_needs > 1)}.{again}"
