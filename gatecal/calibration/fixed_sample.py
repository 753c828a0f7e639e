"""The certifier for rows that were drawn at random and labelled in one go."""

import numpy as np

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.calibration import breakdown
from gatecal.calibration.certifier import Certification, Certifier
from gatecal.calibration.certify import Certificate, certify, needs_guards
from gatecal.calibration.plan import Plan, prevalence_of
from gatecal.calibration.shortfall import labels_needed
from gatecal.errors import FindingError
from gatecal.record.learned import Learned
from gatecal.record.policy import Policy
from gatecal.record.schema import OperatingPoint, Record, SecondStage
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.stats import binomial
from gatecal.stats.error_rate import negative_weight, sample_rate


class FixedSample(Certifier):
    labels_stand_for_all_rows = True

    def certify(self) -> Certification:
        plan, everything = make_plan(self.scored, self.settings)
        sample = everything.certifying(plan.selection)
        if not sample.classes.has_both:
            lacking = "negative" if len(sample.classes.positives) else "positive"
            raise _no_rows_left(lacking, sample.meta, self.settings)
        certificate = certify(sample, plan, self.settings.per_slice)
        is_informative = sample.classes.auc().low > 0.5
        return Certification(
            verdict=("certified" if certificate.meets_goal else "provisional") if is_informative else "uninformative",
            policy=certificate.policy,
            operating_point=self._operating_point(sample, plan, certificate),
            error_rate=certificate.outcome.rate("error"),
            labels_needed=labels_needed(sample, plan, certificate),
            everything=everything,
            counted=sample,
            labelled=sample,
            own_figures=self._breakdowns(sample, plan, certificate.policy),
        )

    def refutes(self, record: Record, successor: Record) -> bool:
        target = record.settings.target
        outcome = self.scored.outcome(Policy.of(record))
        weight = negative_weight(outcome.positives, outcome.negatives, successor.operating_point.prevalence)
        rates = {name: sample_rate(rate, weight) if name == "error" else rate for name, rate in target.rates.items()}
        risk = 1 - target.confidence
        return any(binomial.excess_p_value(*outcome.counts(name), rate) < risk for name, rate in rates.items())

    def accepted_errors(self, record: Record) -> tuple[Ints, Mask]:
        accepted, _ = self.scored.decisions(Policy.of(record))
        rows = np.flatnonzero(accepted & ~self.scored.set_aside(record.selection))
        return rows, ~self.scored.is_right[rows]

    def _operating_point(self, sample: ScoredRows, plan: Plan, certificate: Certificate) -> OperatingPoint:
        outcome = certificate.outcome
        rejected_negatives = outcome.rejected - outcome.false_rejects
        accepted_positives = outcome.accepted - outcome.false_accepts
        return OperatingPoint(
            **vars(certificate.cuts_and_rates),
            target=self.settings.target,
            far_calibrated_at=plan.goal.far,
            far_if_escalations_accepted=(outcome.negatives - rejected_negatives) / outcome.negatives,
            frr_if_escalations_rejected=(outcome.positives - accepted_positives) / outcome.positives,
            prevalence=prevalence_of(sample, self.settings),
            needs_guards=needs_guards(sample, plan, certificate),
        )

    def _breakdowns(self, sample: ScoredRows, plan: Plan, policy: Policy) -> Json:
        """Only a random sample gives these figures. Rows that were picked by their scores would bias them."""
        settings = self.settings
        second_stage = SecondStage(
            used=plan.band is not None,
            share_sent=float(plan.sends(sample).mean()),
            ambiguity_fraction=sample.undecided(policy),
        )
        return {
            "selection": plan.selection,
            "slices": breakdown.slices(sample, plan, policy, settings.target.rates),
            "load_curve": breakdown.load_curve(sample, policy),
            "negative_types": breakdown.negative_types(sample, policy, plan.goal.confidence),
            "negatives_hardness": breakdown.negatives_hardness(sample),
            "second_stage": second_stage if settings.second_stage else None,
            "learned": _learned(sample, plan) if settings.statistic == LEARNED else None,
        }


def _learned(scored: ScoredRows, plan: Plan) -> Learned:
    used = scored.statistic == LEARNED
    if not (used or (plan.selection and LEARNED in plan.selection.candidates)):
        return Learned(used=False, rows=0, shares={}, model=None)
    fitted = scored.meta[LEARNED]
    return Learned(
        used=used,
        rows=fitted["rows"],
        shares=dict(fitted["shares"]),
        model=fitted["model"] if used else None,
        from_the_pool=fitted.get("from_the_pool", False),
    )


def _no_rows_left(lacking: str, meta: Json, settings: Settings) -> FindingError:
    if settings.certify_on:
        cause = f"only {' and '.join(settings.certify_on)} rows count. Label more of those, or remove `certify_on`."
    elif meta["excluded"].get("not_random"):
        cause = (
            "rows of a review sheet were picked by their score, and certify nothing about traffic. Label rows drawn at "
            'random, or certify for such rows alone with certify_on = ["mined"] or ["escalated"] (--certify-on).'
        )
    else:
        cause = (
            "each was left out, was unreadable to the model, had no neighbour, or has an answer that is in the pool by "
            f"now. Label more {lacking} rows."
        )
    return FindingError(f"No {lacking} row is left to calibrate on: {cause}")
