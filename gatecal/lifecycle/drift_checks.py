"""The drift checks that need scores: promise, movement, traffic, audit and label age."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.roles import TEXT_ROLES
from gatecal.calibration.procedure import procedure_for
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.calibration.wording import RATE_NAMES, percent
from gatecal.errors import Check, GatecalError
from gatecal.lifecycle.audits import error_streams
from gatecal.lifecycle.findings import BROKEN, drawn_errors
from gatecal.lifecycle.inspection import live_state
from gatecal.lifecycle.mix import rarer_in
from gatecal.populations.log_rows import is_bare_table
from gatecal.project.outputs import claim
from gatecal.record.policy import Cuts, Policy
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.record.staleness import stale_reasons
from gatecal.scoring.kinds import KINDS
from gatecal.sources.writing.review_sheet import review_sheet
from gatecal.sources.writing.tables import write_table
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import labelled_rows_of
from gatecal.stages.learned import scored_as
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stages.second_stage import second_columns
from gatecal.stages.snapshots import load_rows
from gatecal.stats import binomial
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight
from gatecal.workspace import Workspace

_ROWS_TO_REVIEW = 100


class Drift:
    def __init__(self, workspace: Workspace, gate: str, record: Record, may_score: bool) -> None:
        self.workspace = workspace
        self.gate = gate
        self.record = record
        self.may_score = may_score
        self.store = workspace.store
        self.complete = True
        self.targets = record.settings.target.rates
        self.searches_pool = KINDS[record.kind].searches_pool

    def run(self, names: list[str]) -> list[Check]:
        checks = []
        for name in names:
            try:
                if self.may_score or name in ("movement", "label_age") or (name == "audit" and self._drawn):
                    with self.workspace.store.working():
                        checks.append(getattr(self, name)())
            except GatecalError as error:
                self.complete = False
                checks.append(
                    Check(name, False, f"It could not be checked. {error}", blocking=name in ("promise", "audit"))
                )
        return checks

    def promise(self) -> Check:
        """The record's own labelled rows, scored against today's pool."""
        scored = self._labelled_today.certified_by(self.record)
        outcome = self._outcome(scored)
        classes = scored.classes
        auc = classes.auc().value if classes.has_both else None
        figures = self._figures(outcome, self.record.operating_point.prevalence)
        broken = [name for name, rate in self.targets.items() if figures[name] > rate]
        message = f"Today: {self._rates(figures)}" + (f", AUC {auc:.3f}." if auc is not None else ".")
        if broken:
            message += f" The promise is broken: {self._above(broken)}."
        traffic = self.workspace.population(self.gate).traffic_for_the_mix() if "error" in self.targets else None
        if traffic and (share := rarer_in(traffic, self.record, self._today, scored)):
            broken = sorted({*broken, "error"})
            message += (
                f" The error rate is bounded where {self.record.bounded_at:.1%} of the rows are positives, and the "
                f"traffic has at most {share.high:.1%}."
            )
        if broken:
            message += f" Run `gatecal run {self.gate}`."
            figures[BROKEN] = broken
        return Check("promise", not broken, message, True, {**figures, "auc": auc})

    def is_refuted(self, successor: Record) -> bool:
        """Whether the labels that a newer record was made from show this one to miss its own targets."""
        record = self.record
        if (record.sampling, record.settings.signals) != (successor.sampling, successor.settings.signals):
            return False
        newer = {
            name: stored(self.store, name, key)
            for name, key in successor.inputs.items()
            if name in ("labels", "judgements")
        }
        inputs = self._today.using(None, **newer)
        # Labels that are kept apart from their rows are about what each row is served, and so are joined anew.
        scored = labelled_rows_of(inputs) if "judgements" in newer else self._score(inputs)
        return procedure_for(record.settings)(scored, record.settings).refutes(record, successor)

    def movement(self) -> Check:
        history = self.store.gate(self.gate).history()
        if len(history) < 2:
            return Check("movement", True, "This is the first record.")
        before = self.store.gate(self.gate).load(history[-2]["record"])
        scale = ("kind", "metric", "statistic", "lower_is_better", "per_answer")
        if before.statistic == LEARNED or any(getattr(before, name) != getattr(self.record, name) for name in scale):
            return Check("movement", True, f"Record {before.id} cut another kind of score, so the cuts do not compare.")
        old = Cuts.of(before)
        new = Cuts.of(self.record)
        scored = record_rows(self.store, self.record).certified_by(self.record)
        outcome = scored.outcome(Policy.of(before))
        figures = self._figures(outcome, self.record.operating_point.prevalence)
        broken = [name for name, rate in self.targets.items() if figures[name] > rate]
        was, now = (
            " and ".join(record.printed(cut) for cut in Cuts.of(record)[:2]) for record in (before, self.record)
        )
        message = f"The cuts moved from {was} to {now}. On the new scores the old cuts give {self._rates(figures)}."
        moved = {
            "t_low_moved": new.t_low - old.t_low,
            "t_high_moved": new.t_high - old.t_high,
            "previous": before.id,
        }
        advice = " Update any copy of the old cuts." if broken else ""
        return Check("movement", not broken, message + advice, figures={**moved, **figures})

    def traffic(self) -> Check:
        from gatecal.stats.shift import traffic_shifts

        if is_bare_table(self.workspace.project, self.gate):
            return Check("traffic", True, "The traffic is a table, whose pairs are not watched.")
        table = self.workspace.tables.traffic(self.gate)
        seen = self.record.provenance.traffic
        assert table
        then = self._then.using(labels=stored(self.store, "traffic", seen)) if seen else self._then
        before = self._signals(then)
        after = self._signals(self._today.using(labels=table.snapshot().rows))
        shifts = traffic_shifts(before, after)
        moved = [
            f"{name} (mean {np.nanmean(before[name]):.3g}, now {np.nanmean(after[name]):.3g})"
            for name in shifts
            if shifts[name].matters
        ]
        baseline = "the traffic at calibration" if seen else "the labelled rows"
        message = f"Traffic differs from {baseline} in {', '.join(moved)}. Label a fresh sample."
        figures = {name.replace(" ", "_"): found._asdict() for name, found in shifts.items()}
        return Check("traffic", not moved, message if moved else f"Traffic resembles {baseline}.", figures=figures)

    def audit(self) -> Check:
        """The rows of the `audit` file, and the accepted requests that `label --audit` drew."""
        drawn = self._drawn
        streams = [("error", drawn)]
        messages = []
        figures: Json = {}
        if drawn:
            messages.append(
                f"Of {len(drawn):,} accepted rows that were drawn and labelled, {np.mean(drawn):.1%} are wrong."
            )
            figures = {"error": float(np.mean(drawn)), "rows": len(drawn)}
        if (source := self.workspace.project.gates[self.gate].audit) and self.may_score:
            table = self.workspace.tables.table(
                self.workspace.project.extra_table(self.gate, source, labelled=True).as_log()
            )
            if not table.snapshot().rows.meta["positives"] + table.snapshot().rows.meta["negatives"]:
                return Check("audit", False, "No audit row has a positive or a negative label yet.")
            every_request = replace(self._today.settings, repeats="keep")
            scored = self._score(self._today.using(every_request, labels=table.snapshot().rows))
            if not (outcome := self._outcome(scored)).rows:
                return Check(
                    "audit", False, "No audit row counts: none was drawn like the rows that certified the gate."
                )
            streams += error_streams(scored, load_rows(table.snapshot().source), Policy.of(self.record)).items()
            messages.append(f"On {outcome.rows:,} audited rows: {self._rates(self._figures(outcome))}.")
            figures |= {**self._figures(outcome), "rows": outcome.rows + len(drawn)}
            if risen := self._risen(streams[1:]):
                figures[BROKEN] = risen
        if broken := self._risen(streams):
            remedy = procedure_for(self.record.settings).how_to_label_afresh(self.gate)
            messages.append(f"That shows {self._above(broken)}, so services accept nothing. {remedy}.")
        return Check("audit", not broken, " ".join(messages) or "No row has been audited yet.", True, figures or None)

    @cached_property
    def _drawn(self) -> list[bool]:
        return drawn_errors(self.workspace, self.gate, self.record)

    def _risen(self, streams: list[tuple[str, list[bool]]]) -> list[str]:
        confidence = self.record.settings.target.confidence
        watched = ((name, errors) for name, errors in streams if name in self.targets)
        return sorted(
            {name for name, errors in watched if binomial.rate_has_risen(errors, self.targets[name], confidence)}
        )

    def label_age(self) -> Check:
        first = self.store.gate(self.gate).first_use(self.record)
        changes = [
            text
            for why, text in stale_reasons(first, live_state(self.workspace, self.gate, first)).items()
            if why in ("corpus", "growth")
        ]
        if not changes or self.workspace.population(self.gate).rows().summary["key"] != first.inputs["labels"]:
            return Check("label_age", True, "The labels are as recent as the pool.")
        message = (
            f"A fresh labelled sample is due: since these labels were first used, {' and '.join(changes)}. "
            "Old negatives may be answerable now, which makes the gate needlessly strict."
        )
        sheet = self._review(first) if self.may_score and self.searches_pool else None
        advice = f" The negatives whose scores rose most are in {sheet}." if sheet else ""
        return Check("label_age", False, message + advice, figures={"review_sheet": sheet})

    def _review(self, first: Record) -> str | None:
        now = self._labelled_today
        scale = ("space_version", "metric", "statistic", "learned", "per_answer")
        if all(getattr(first, name) == getattr(self.record, name) for name in scale):
            then = record_rows(self.store, first)
        else:
            then = self._score(self._today.using(pool=stored(self.store, "pool", first.inputs["pool"])))
        earlier = pd.Series(then.scores, then.rows["position"]).reindex(now.rows["position"]).to_numpy()
        rise = now.turned(now.scores - earlier)
        rows = rows_behind(self._today, now).assign(score=now.scores, rise=rise)
        rows = rows[~now.is_positive & (rise > 0)].nlargest(_ROWS_TO_REVIEW, "rise")
        if rows.empty:
            return None
        path = self.store.local / "review" / f"{self.gate}-{self.record.id}-{self._today.artifact('pool').key[:8]}.csv"
        if not path.exists():  # someone may be filling it in
            write_table(
                claim([path], None)[0],
                [review_sheet(rows, [f"a negative whose score rose by {value:.3f}" for value in rows["rise"]])],
            )
        return str(path)

    @cached_property
    def _then(self) -> GateInputs:
        """The record's rows and pool, scored as it is served."""
        return self.workspace.as_calibrated(self.gate, self.record).as_served(self.record)

    @cached_property
    def _today(self) -> GateInputs:
        pool = self.workspace.tables.pool_of(self.gate) if self.searches_pool else None
        return self._then.using(pool=pool.snapshot().rows) if pool else self._then

    @cached_property
    def _labelled_today(self) -> ScoredRows:
        if self._today.has("pool") and self._today.artifact("pool").key != self.record.inputs["pool"]:
            return self._score(self._today)
        return record_rows(self.store, self.record)

    def _score(self, inputs: GateInputs) -> ScoredRows:
        scored = scored_as(inputs, self.record)
        cuts = Cuts.of(self.record)
        if cuts.second and "label" in scored.rows:
            return replace(scored, rows=scored.rows.assign(**second_columns(inputs, scored, cuts.sends(scored.scores))))
        return scored

    def _signals(self, inputs: GateInputs) -> dict[str, Any]:
        scored = self._score(inputs)
        scores = scored.scores
        rows = rows_behind(inputs, scored)
        accepted, rejected = Cuts.of(self.record).decide(scores)
        signals = {"scores": scores, "share escalated": (~(accepted | rejected)).astype(float)}
        if lengths := [rows[role].str.len().to_numpy(dtype=float) for role in TEXT_ROLES if role in rows]:
            signals["text length"] = sum(lengths)
        return signals

    def _outcome(self, scored: ScoredRows) -> DecisionCounts:
        return scored.outcome(Policy.of(self.record))

    def _rates(self, figures: Json) -> str:
        return ", ".join(f"{RATE_NAMES[name]} {rate:.1%}" for name, rate in figures.items())

    def _figures(self, outcome: DecisionCounts, prevalence: float | None = None) -> Json:
        figures = {name: outcome.rate(name) for name in ("far", "frr")}
        if "error" in self.targets:
            figures["error"] = outcome.among_accepted(negative_weight(*outcome[:2], prevalence)).rate
        return figures

    def _above(self, names: list[str]) -> str:
        return " and ".join(
            f"{RATE_NAMES[name]} is above its target of {percent(self.targets[name])}" for name in names
        )
