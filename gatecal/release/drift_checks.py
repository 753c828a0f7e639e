"""The drift checks that need scores: promise, movement, traffic, audit and label age."""

from dataclasses import replace
from functools import cached_property

import pandas as pd

from gatecal.base.digests import Json
from gatecal.calibration.certifiers import certifier_for
from gatecal.errors import Check, GatecalError
from gatecal.kinds.registry import KINDS
from gatecal.labels.populations.log_rows import is_bare_table
from gatecal.project.outputs import claim
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.record.policy import Cuts, Policy
from gatecal.record.sampling import WITH_THEIR_LABELS
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.record.staleness import stale_reasons
from gatecal.release.audits import Audit, AuditFile, error_streams
from gatecal.release.changes import live_state
from gatecal.release.evidence import BROKEN, DrawnAudit, audit_of
from gatecal.release.mix import rarer_in_traffic
from gatecal.release.served_inputs import on_its_own_pool, on_todays_pool
from gatecal.release.traffic import traffic_check
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.sources.writing.review_sheet import review_sheet
from gatecal.sources.writing.tables import write_table
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import labelled_rows_of
from gatecal.stages.learned import scored_as
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stages.second_stage import second_columns
from gatecal.stages.snapshots import load_rows
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight
from gatecal.wording.numbers import above_their_targets, rates_in_words

_ROWS_TO_REVIEW = 100


class Drift:
    def __init__(
        self, workspace: Workspace, gate: str, record: Record, may_score: bool, is_holding: bool = False
    ) -> None:
        """With `is_holding`, the record is served on its own pool and model."""
        self.is_holding = is_holding
        self.workspace = workspace
        self.gate = gate
        self.record = record
        self.may_score = may_score
        self.store = workspace.store
        self.complete = True
        self.targets = record.settings.target.rates
        self.reviews_negatives = KINDS[record.kind].searches_pool and not KINDS[record.kind].selects_passages

    def run(self, names: list[str]) -> list[Check]:
        checks = []
        for name in names:
            try:
                if self.may_score or name in ("movement", "label_age") or (name == "audit" and self._audited.requests):
                    with self.workspace.store.working():
                        checks.append(getattr(self, name)())
            except GatecalError as error:
                self.complete = False
                checks.append(
                    Check(name, False, f"It could not be checked. {error}", blocking=name in ("promise", "audit"))
                )
        return checks

    @property
    def can_grade(self) -> bool:
        """Return whether the record's labelled rows can grade it on another pool or model."""
        return self.record.sampling in WITH_THEIR_LABELS

    def promise(self) -> Check:
        """Check the record's own labelled rows, scored against today's pool."""
        scored = self._labelled_today.certified_by(self.record)
        outcome = self._outcome(scored)
        classes = scored.classes
        auc = classes.auc().value if classes.has_both else None
        figures = self._figures(outcome, self.record.operating_point.prevalence)
        broken = [name for name, rate in self.targets.items() if figures[name] > rate]
        measured = {name: rate for name, rate in figures.items() if classes.has_both or name in self.targets}
        message = f"Today: {rates_in_words(measured)}" + (f", AUC {auc:.3f}." if auc is not None else ".")
        if broken:
            message += f" The promise is broken: {above_their_targets(broken, self.targets)}."
        remedy = f" Run `gatecal run {self.gate}`."
        watches_the_mix = "error" in self.targets and self.workspace.project.gate(self.gate).traffic_shows_its_mix
        if watches_the_mix and (share := rarer_in_traffic(self.workspace, self.gate, self.record, self._today, scored)):
            broken = sorted({*broken, "error"})
            message += (
                f" The error rate is bounded where {self.record.bounded_at:.1%} of the rows are positives, and the "
                f"traffic has at most {share.high:.1%}."
            )
            if self.record.settings.prevalence:
                remedy = f" Correct `prevalence`, or remove it to use the traffic's share.{remedy}"
        if broken:
            message += remedy
            figures[BROKEN] = broken
        return Check("promise", not broken, message, True, {**figures, "auc": auc})

    def is_refuted(self, successor: Record) -> bool:
        """Return whether the labels that a newer record was made from show this one to miss its own targets."""
        record = self.record
        if (record.sampling, record.settings.signals) != (successor.sampling, successor.settings.signals):
            return False
        newer = {
            name: stored(self.store, name, key)
            for name, key in successor.inputs.items()
            if name in ("judgements", "labels") and name in KINDS[record.kind].lasting_inputs
        }
        inputs = (self._then if self._then.has("pool_is_past") else self._today).using(None, **newer)
        # Labels that are kept apart from their rows are about what each row is served, and so are joined anew.
        scored = labelled_rows_of(inputs) if "judgements" in newer else self._score(inputs)
        return certifier_for(scored, record.settings).refutes(record, successor)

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
        message = f"The cuts moved from {was} to {now}. On the new scores the old cuts give {rates_in_words(figures)}."
        moved = {
            "t_low_moved": new.t_low - old.t_low,
            "t_high_moved": new.t_high - old.t_high,
            "previous": before.id,
        }
        advice = " Update any copy of the old cuts." if broken else ""
        return Check("movement", not broken, message + advice, figures={**moved, **figures})

    def traffic(self) -> Check:
        if self.record.queue and not self.record.queue.rows:
            return Check.open("traffic", "Not measured: the record was made before any traffic.", "not measured")
        if is_bare_table(self.workspace.project, self.gate):
            return Check.open("traffic", "The traffic is a table, whose pairs are not watched.", "not measured")
        return traffic_check(self.workspace, self.gate, self.record, self._then, self._today)

    def audit(self) -> Check:
        """Check the rows of the `audit` file, and the accepted requests that `label --audit` drew."""
        audit = Audit(self.gate, self.record, self._audited)
        if not ((source := self.workspace.project.gates[self.gate].audit) and self.may_score):
            return audit.check()
        spec = self.workspace.project.extra_table(self.gate, source, labelled=True).as_log()
        snapshot = self.workspace.tables.table(spec).snapshot()
        if not snapshot.rows.meta["positives"] + snapshot.rows.meta["negatives"]:
            return Check("audit", False, "No audit row has a positive or a negative label yet.")
        every_request = replace(self._today.settings, repeats="keep")
        scored = self._score(self._today.using(every_request, labels=snapshot.rows))
        if not (outcome := self._outcome(scored)).rows:
            return Check("audit", False, "No audit row counts: none was drawn like the rows that certified the gate.")
        streams = error_streams(scored, load_rows(snapshot.source), Policy.of(self.record))
        return audit.check(AuditFile(snapshot.rows.key, outcome.rows, self._figures(outcome), streams))

    @cached_property
    def _audited(self) -> DrawnAudit:
        return audit_of(self.workspace, self.gate, self.record)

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
        sheet = self._review(first) if self.may_score and self.reviews_negatives else None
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
        if not self.store.storage.is_remote:
            return str(path)
        self.store.storage.write_once(key := f"review/{path.name}", path.read_bytes())
        return self.store.storage.name(key)

    @cached_property
    def _then(self) -> GateInputs:
        """Return the record's rows and pool, scored as it is served."""
        if self.is_holding:
            return not_none(on_its_own_pool(self.workspace, self.gate, self.record))
        return self.workspace.as_calibrated(self.gate, self.record).as_served(self.record)

    @cached_property
    def _today(self) -> GateInputs:
        return self._then if self.is_holding else on_todays_pool(self.workspace, self.gate, self.record)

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

    def _outcome(self, scored: ScoredRows) -> DecisionCounts:
        return scored.outcome(Policy.of(self.record))

    def _figures(self, outcome: DecisionCounts, prevalence: float | None = None) -> Json:
        figures = {name: outcome.rate(name) for name in ("far", "frr")}
        if "error" in self.targets:
            figures["error"] = outcome.among_accepted(negative_weight(*outcome[:2], prevalence)).rate
        return figures
