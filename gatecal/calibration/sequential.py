"""The certifier for a queue, whose labelling may stop at any time."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Self

import numpy as np
from scipy.special import expit

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.calibration.certifier import Certification, Certifier
from gatecal.calibration.pilot import PilotSample
from gatecal.calibration.queue_parts import QueuePart, cheapest_first, parts_of
from gatecal.calibration.ranking import Ranking, TwoStageRanking, ranking_by
from gatecal.record.policy import Cuts, Policy
from gatecal.record.schema import LabelsNeeded, OperatingPoint, QueueProgress, Record, SecondStage, SliceCuts
from gatecal.scoring.row_scorer import served_as
from gatecal.stats import binomial
from gatecal.stats.evidence import least_rows
from gatecal.stats.labelled import OUTDATED, RIGHT, UNSURE, WRONG, LabelledRows
from gatecal.stats.queue import OPTIMISTIC, PESSIMISTIC, Step
from gatecal.stats.slips import Slips

_LIKELY_FOR_A_FIRST_CUT = 1.5  # A first cut usually takes this many times the fewest labels.


class SequentialTest(Certifier):
    """Each of its rows has a `use` and a `label_state`. Picked rows come first, and then the others that train."""

    def certify(self) -> Certification:
        rows = self.ranking.rows
        labels = self.labelled.labels
        needed = 0 if self.coverage else self.progress.next_needs
        with_labels = replace(rows, rows=rows.rows.assign(label=labels == RIGHT))
        return Certification(
            verdict="certified" if self.coverage else "provisional",
            policy=self.policy,
            operating_point=self._operating_point(),
            error_rate=self._error_rate,
            labels_needed=LabelsNeeded(positives=needed or 0, negatives=0, positives_advised=needed),
            everything=rows,
            counted=rows,
            labelled=with_labels.where(labels <= UNSURE),
            own_figures={"queue": self.progress, **self._choices()},
        )

    def refutes(self, record: Record, successor: Record) -> bool:
        target = record.settings.target
        labels = self._every_row.labels[self._accepted_by(record, ends_at_a_gap=False)]
        errors = int((labels != RIGHT).sum())  # A skip counts as wrong.
        return binomial.excess_p_value(errors, len(labels), target.rates["error"]) < 1 - target.confidence

    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        rows = self._accepted_by(record, ends_at_a_gap=True)
        return rows, self._every_row.labels[rows] != RIGHT

    @cached_property
    def pilot(self) -> PilotSample:
        return PilotSample(self.scored.where(slice(self._every_row.pilot_size)), self._picked, self.settings)

    @property
    def is_training(self) -> bool:
        return bool(self.training_labels_left)

    @property
    def training_labels_left(self) -> int:
        return self.pilot.labels_left if len(self.pilot.wanted) else 0

    @property
    def rows_to_review(self) -> int | None:
        """Return the number of rows that a label would decide by itself. It is None where labels decide no row."""
        return None

    @property
    def slips(self) -> Slips:
        return self.scored.meta.get("slips") or Slips()

    @property
    def chances(self) -> dict[str, float]:
        """Return each judged row's chance of being right by its score, keyed by queue_id."""
        judged = np.flatnonzero(self.labelled.labels < UNSURE)
        names = self.ranking.rows.rows["queue_id"].take(judged)
        return dict(zip(names, expit(self.ranking.log_odds[judged]).tolist(), strict=True))

    def at_target(self, rate: float) -> Self:
        """Return this test with another error target, on the same rows and score."""
        other = copy(self)
        other.settings = replace(self.settings, target=replace(self.settings.target, error=rate))
        for name in ("parts", "policy", "progress", "_read"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def ranking(self) -> Ranking:
        """It ranks the log's rows, without those that were picked for training."""
        return ranking_by(self.pilot.scorer, self.scored.where(slice(self._picked, None)))

    @cached_property
    def labelled(self) -> LabelledRows:
        """These are the labels of the rows that `ranking` ranks."""
        every = self._every_row
        assert every.shares_label is not None
        start = self._picked
        return LabelledRows(
            every.labels[start:], every.pilot_size - start, every.first_length, every.shares_label[start:]
        )

    @cached_property
    def parts(self) -> list[QueuePart]:
        """There are none until the training is over."""
        if self.is_training or not self.labelled.pilot_size:
            return []
        return parts_of(self.ranking, self.labelled, self.settings)

    @cached_property
    def policy(self) -> Policy:
        cuts = {part.slice: self._cuts_of(part) for part in self.parts}
        own = {name: one for name, one in cuts.items() if name is not None}
        others = cuts.get(None) or self.ranking.cuts(None, None)
        return Policy(others, self.ranking.guards, own, per_answer=self.ranking.rows.per_answer)

    @property
    def coverage(self) -> float:
        return sum(part.accepting.coverage for part in self.parts)

    def steps(self) -> Iterator[tuple[int, Step]]:
        """Yield the likely next steps. Each has the number of its part, or a higher one if it is for a reject cut."""
        rejecting = (part.rejecting.steps() for part in self.parts if part.rejecting)
        return cheapest_first([*(part.accepting.steps_or_a_try() for part in self.parts), *rejecting])

    def offers(self) -> Iterator[int]:
        """Yield the rows to label, the most useful first. A text may come twice."""
        if self.is_training:
            yield from self.pilot.wanted
            return
        for _, step in self.steps():
            yield from step.rows
        long_shots = zip_longest(*(part.accepting.long_shots() for part in self.parts))
        yield from (row for rows in long_shots for row in rows if row is not None)

    def offers_meanwhile(self) -> Ints:
        """While others label the training rows, return the queue's best ones, which nearly any first cut needs."""
        if not self.is_training:
            return np.empty(0, dtype=int)
        is_good = self.pilot.best_rows(self.scored.where(slice(self._every_row.pilot_size, None)))
        return self.labelled.unlabelled(self.labelled.pilot_size + np.flatnonzero(is_good))

    def rows_to_reach(self, coverages: Sequence[float]) -> tuple[float, Ints] | None:
        """Return the first of these shares that is within reach, with the rows to label for it.

        Any but the last must take no more labels than have been given so far.
        """
        for coverage in coverages:
            rows = self._rows_to_reach(coverage)
            given = self.progress.labelled + self.progress.outdated
            if rows is not None and (len(rows) <= given or coverage == coverages[-1]):
                return coverage, rows
        return None

    @cached_property
    def progress(self) -> QueueProgress:
        labelled = self.labelled
        coverage, needs = self._next_cut()
        return QueueProgress(
            rows=len(labelled.labels),
            labelled=self._labels_given,
            outdated=len(labelled.distinct(np.flatnonzero(labelled.labels == OUTDATED))),
            read=len(self._read),
            next_coverage=coverage,
            next_needs=needs,
            teaching=self._training_labels,
            second_looks=self.slips.looked_at or None,
            slips=self.slips.found or None,
        )

    @property
    def _labels_given(self) -> int:
        return len(self._every_row.distinct(np.flatnonzero(self._every_row.labels <= UNSURE)))

    @property
    def _training_labels(self) -> int:
        return len(self.pilot.labelled)

    @cached_property
    def _picked(self) -> int:
        return int(self.scored.mask("is_picked").sum())

    @cached_property
    def _every_row(self) -> LabelledRows:
        rows = self.scored.rows
        pilot_size = int((rows["use"] == "train").sum())
        length = max(int((rows["part"] == 1).sum()), 1)
        return LabelledRows(rows["label_state"].to_numpy(), pilot_size, length, rows["queue_id"].factorize()[0])

    @cached_property
    def _read(self) -> Ints:
        return np.concatenate([np.empty(0, dtype=int), *(part.accepting.read() for part in self.parts)])

    @property
    def _error_rate(self) -> float:
        """Each part counts by its share of the accepted rows."""
        certified = [part.accepting for part in self.parts if part.accepting.cut is not None]
        errors = sum(one.coverage * (self.labelled.labels[one.read()] != RIGHT).mean() for one in certified)
        return float(errors / self.coverage) if certified else 0.0

    @property
    def _likely_frr(self) -> float:
        """Estimate the FRR, which cannot be counted since the rows were not labelled at random."""
        right = np.zeros(len(self.labelled.labels))
        for part in self.parts:
            right[part.rows] = 1 - part.accepting.error_probabilities.mean[part.rows]
        return round(float(right[self.ranking.rows.decisions(self.policy)[1]].sum() / right.sum()), 4)

    def _next_cut(self) -> tuple[float | None, int | None]:
        """Return the next accept cut's coverage, and the labels that it is likely to take."""
        if self.is_training or not self.parts:
            target = self.settings.target
            first_cut = _LIKELY_FOR_A_FIRST_CUT * least_rows(target.rates["error"], 1 - target.confidence)
            return None, self.training_labels_left + round(first_cut)
        for error_factor in (PESSIMISTIC, OPTIMISTIC):
            coverage = self.coverage
            for _, step in cheapest_first(part.accepting.steps(error_factor) for part in self.parts):
                coverage += step.gain
                if len(step.rows):
                    return min(float(coverage), 1), len(step.rows)
        return None, None if any(part.accepting.runs_ahead or not part.accepting.coverage for part in self.parts) else 0

    def _rows_to_reach(self, goal: float) -> Ints | None:
        for error_factor in (PESSIMISTIC, OPTIMISTIC, 0):
            coverage = self.coverage
            rows = [np.empty(0, dtype=int)]
            steps = cheapest_first(part.accepting.steps(error_factor) for part in self.parts)
            while coverage < goal and (found := next(steps, None)):
                coverage += found[1].gain
                rows.append(found[1].rows)
            if self.parts and coverage >= goal:
                return self.labelled.distinct(np.concatenate(rows))
        return None

    def _operating_point(self) -> OperatingPoint:
        """The labelled rows were picked by their scores, so they give no false accept rate."""
        rows = self.ranking.rows
        cuts = self.policy.cuts
        target = self.settings.target
        accepted, _ = rows.decisions(self.policy)
        unguarded, _ = rows.without("truncated", "second_truncated", "unreadable").decisions(self.policy)
        rejects = any(part.reject_cut is not None for part in self.parts)
        return OperatingPoint(
            t_low=cuts.t_low,
            t_high=cuts.t_high,
            second_cuts=cuts.second,
            far=None,
            frr=self._likely_frr if rejects else 0,
            far_bound=None,
            frr_bound=target.frr if rejects else 0,
            error_bound=target.rates["error"] if self.coverage else 1,
            target=target,
            far_calibrated_at=None,
            far_if_escalations_accepted=1,
            frr_if_escalations_rejected=None,
            needs_guards=bool((unguarded != accepted).any()),
        )

    def _cuts_of(self, part: QueuePart) -> Cuts:
        return self.ranking.cuts(part.accepting.cut, part.reject_cut)

    def _choices(self) -> Json:
        """Return the record's figures about what the training labels chose."""
        rows = self.ranking.rows
        slices = {part.slice: self._slice_of(part) for part in self.parts if part.slice is not None}
        found: Json = {"learned": self.pilot.scorer.learned, "slices": slices}
        if self.settings.second_stage:
            is_used = isinstance(self.ranking, TwoStageRanking)
            sent = float(self.policy.cuts.sends(rows.scores).mean()) if is_used else 0.0
            undecided = float(1 - np.logical_or(*rows.decisions(self.policy)).mean()) if len(rows) else 1.0
            found["second_stage"] = SecondStage(used=is_used, share_sent=sent, ambiguity_fraction=undecided)
        return found

    def _slice_of(self, part: QueuePart) -> SliceCuts:
        cuts = self._cuts_of(part)
        labels = self.labelled.labels[self.labelled.distinct(np.flatnonzero(part.rows))]
        return SliceCuts(
            positives=int((labels == RIGHT).sum()),
            negatives=int((labels == WRONG).sum()),
            **dict.fromkeys(("global_far", "global_frr", "far", "far_bound")),
            breaks=[],
            served=True,
            t_low=cuts.t_low,
            t_high=cuts.t_high,
            second_cuts=cuts.second,
            frr=0,
            frr_bound=self.settings.target.frr if part.reject_cut is not None else 0,
            error_bound=1 if part.accepting.cut is None else part.accepting.rate,
        )

    def _accepted_by(self, record: Record, ends_at_a_gap: bool) -> Ints:
        """Return the first certifying rows that the record accepts, in each slice with its own cuts and in the rest."""
        every = self._every_row
        rows = served_as(self.scored, record)
        accepted = every.pilot_size + np.flatnonzero(rows.decisions(Policy.of(record))[0][every.pilot_size :])
        names = list(record.served_slices)
        slices = rows.rows["slice"].to_numpy()[accepted] if names else np.zeros(len(accepted))
        groups = [*(accepted[slices == name] for name in names), accepted[~np.isin(slices, names)]]
        if ends_at_a_gap:
            return np.concatenate(list(map(every.up_to_the_first_gap, groups)))
        first = np.concatenate([group[: record.queue.read if record.queue else 0] for group in groups])
        return np.asarray(first[~every.is_open[first]])
