"""What a run would give at other targets. Each is certified as a record is, with slices and a second stage."""

from dataclasses import replace
from itertools import product

import numpy as np

from gatecal.base.digests import Json
from gatecal.calibration.certify import certify
from gatecal.calibration.grading import score_name, shares_of
from gatecal.calibration.shortfall import labels_needed
from gatecal.record.schema import Record, printed_cut
from gatecal.record.settings import Settings
from gatecal.report.cuts import readable_decimals
from gatecal.report.rendering import Table
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.scoring.texts import second_opinions
from gatecal.stages.inputs import GateInputs
from gatecal.stages.scores import rows_behind
from gatecal.stats.rounding import decimals_for
from gatecal.wording.fixed_sample import shortfall
from gatecal.wording.numbers import RATE_NAMES, percent, share

_TARGETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_FEWER_TARGETS = (0.01, 0.05, 0.1)
_MANY_ROWS = 200_000
_MANY_SLICES = 50


class WhatIf:
    """`targets` has the values to choose from, for a rate on the accept side and for the FRR."""

    def __init__(self, record: Record, inputs: GateInputs, scored: ScoredRows, is_past: bool) -> None:
        """A record `is_past` where its inputs have changed, or there is evidence against the gate."""
        self.is_past = is_past
        own = record.settings.target.rates
        self.record = record
        is_large = len(scored) > _MANY_ROWS or (record.settings.per_slice and len(record.slices) > _MANY_SLICES)
        names = ("error" if "error" in own else "far", "frr")
        self.targets = {name: sorted({own[name], *(_FEWER_TARGETS if is_large else _TARGETS)}) for name in names}
        self.own = [own[name] for name in names]
        self.scored = scored
        if record.settings.second_stage == "column":  # which costs nothing for the rows outside the record's band
            second, _ = second_opinions(None, rows_behind(inputs, scored), np.ones(len(scored), bool))
            self.scored = replace(scored, rows=scored.rows.assign(second_score=second))
        self.cells = {pair: self._certified(pair) for pair in product(*self.targets.values())}

    def grid(self) -> list[list[Json]]:
        accept_side, reject_side = self.targets.values()
        return [[self.cells[one, other] for other in reject_side] for one in accept_side]

    def table(self) -> Table:
        """Return the record's own targets, and both at each common value."""
        shown = ("t_low", "t_high", "accepted", "escalated", "rejected")
        rows = [
            [
                " / ".join(map(percent, pair)),
                *(cell[name] for name in shown),
                " ".join(filter(None, [cell["verdict"], "These are the record's targets." * (list(pair) == self.own)])),
            ]
            for pair, cell in self.cells.items()
            if pair[0] == pair[1] or list(pair) == self.own
        ]
        heading = " / ".join(RATE_NAMES[name] for name in self.targets)
        return Table([f"target {heading}", *shown, "verdict"], rows)

    def _certified(self, pair: tuple[float, ...]) -> Json:
        settings = self.record.settings
        settings = replace(settings, target=replace(settings.target, **dict(zip(self.targets, pair, strict=True))))
        everything, unasked = self._as_a_run_would_score(settings)
        plan, chosen = make_plan(everything, settings)
        scored = chosen.certifying(plan.selection)
        if not (plan.selection or self.record.selection or settings.second_stage):
            scored = self.scored  # the same rows, whose scores are sorted already
        certificate = certify(scored, plan, settings.per_slice)
        policy, outcome, bounds = certificate[:3]
        notes = []
        if scored.statistic != self.record.statistic:
            notes.append(f"It would use {score_name(self.record, scored.statistic)}.")
        if unasked:
            notes.append(f"A run would escalate less: it would ask the second stage about {unasked:,} more rows.")
        if not certificate.meets_goal and self.record.verdict != "uninformative":
            notes.append(shortfall(labels_needed(scored, plan, certificate), settings.empirical).replace("`", ""))
        decimals = None if scored.per_answer else decimals_for((policy.cuts[:2], chosen.every_score()))
        decimals = readable_decimals(policy.cuts[:2], decimals, scored.statistic)
        cuts = [printed_cut(cut, decimals) for cut in policy.cuts[:2]]
        shares = shares_of(outcome, self.record.operating_point.prevalence)
        rates = {"far": outcome.rate("far"), "frr": outcome.rate("frr"), "error": shares.error_rate}
        return {
            **dict(zip(("t_low", "t_high"), ["by slice"] * 2 if policy.slices else cuts, strict=True)),
            **{name: share(getattr(shares, name)) for name in ("accepted", "escalated", "rejected")},
            **{name: f"{rates[name]:.1%} (bound {bounds[name]:.1%})" for name in self.targets},
            "verdict": " ".join([self._verdict(certificate.meets_goal), *notes]),
        }

    def _verdict(self, meets_goal: bool) -> str:
        if self.record.verdict == "uninformative":
            return "Not certified: the score is uninformative."
        if self.is_past:
            return "Met on the inputs of that time." if meets_goal else "Not met on the inputs of that time."
        return "Certified." if meets_goal else "Not certified."

    def _as_a_run_would_score(self, settings: Settings) -> tuple[ScoredRows, int]:
        """Return the rows with second scores only in these targets' band, and how many rows there lack one."""
        if self.scored.second_scores is None:
            return self.scored, 0
        plan, first = make_plan(self.scored.without("second_score"), settings)
        sent = plan.sends(first)
        known = self.scored.second_scores
        rows = self.scored.rows.assign(second_score=np.where(sent, known, np.nan))
        unasked = 0 if settings.second_stage == "column" or settings == self.record.settings else sent & np.isnan(known)
        return replace(self.scored, rows=rows), int(np.sum(unasked))
