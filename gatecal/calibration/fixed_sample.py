"""The procedure for rows that were drawn at random and labelled in one go."""

import numpy as np

from gatecal.base.arrays import Ints, Mask
from gatecal.base.digests import Json
from gatecal.calibration.certify import certify, needs_guards
from gatecal.calibration.plan import make_plan
from gatecal.calibration.procedure import Certification, Procedure
from gatecal.calibration.promise import promise_of_a_sample
from gatecal.calibration.shortfall import labels_needed
from gatecal.calibration.wording import (
    choices,
    counts_wrong_answers,
    left_out,
    score_used,
    share,
    shortfall,
)
from gatecal.errors import FindingError
from gatecal.record.parts import known
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.record.settings import Settings
from gatecal.stats import binomial
from gatecal.stats.error_rate import negative_weight, sample_rate


class FixedSample(Procedure):
    def certify(self) -> Certification:
        plan, everything = make_plan(self.scored, self.settings)
        sample = everything.where(~everything.mask("design")) if plan.selection else everything
        if not sample.classes.has_both:
            lacking = "negative" if len(sample.classes.positives) else "positive"
            raise _no_rows_left(lacking, sample.meta, self.settings)
        certificate = certify(sample, plan, self.settings.per_slice)
        is_informative = sample.classes.auc().low > 0.5
        return Certification(
            verdict=("certified" if certificate.meets_goal else "provisional") if is_informative else "uninformative",
            policy=certificate.policy,
            bounds=certificate.bounds,
            error_rate=certificate.outcome.rate("error"),
            labels_needed=labels_needed(sample, plan, certificate),
            needs_guards=needs_guards(sample, plan, certificate),
            everything=everything,
            counted=sample,
            labelled=sample,
            plan=plan,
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
        rows = np.flatnonzero(accepted & ~(self.scored.mask("design") & bool(record.selection)))
        return rows, ~self.scored.is_right[rows]

    @staticmethod
    def promise(record: Record) -> str:
        return promise_of_a_sample(record)

    @staticmethod
    def facts(record: Record) -> dict[str, str]:
        point = record.operating_point
        low, high = known(record.auc_interval)
        equal_error = known(record.eer)
        accuracy = record.top1_accuracy
        in_traffic = record.in_traffic
        mix = f" where {point.prevalence:.1%} are positives" if point.prevalence else ""
        found = {
            "observed": f"FAR {share(point.far)} (bound {share(point.far_bound)}), FRR {point.frr:.1%} "
            f"(bound {point.frr_bound:.1%}); {in_traffic.escalated:.1%} escalated",
            "accepted": f"{in_traffic.accepted:.1%} of rows{mix}, of which {in_traffic.error_rate:.1%} are "
            + ("wrong" if counts_wrong_answers(record) else "known to be wrong (wrong answers go uncounted)")
            + (f"; top-1 accuracy of the positives among them {accuracy:.1%}" if accuracy is not None else ""),
            "AUC": f"{record.auc:.3f} (95% interval {low:.3f} to {high:.3f}; "
            f"shuffled labels reach {known(record.floor).auc_high:.3f}); "
            f"equal-error rate {equal_error.rate:.1%} at {record.printed(equal_error.threshold)}",
            "gap": record.gap and f"the classes do not overlap between {' and '.join(map(record.printed, record.gap))}",
            "score": score_used(record),
            **choices(record),
            "rows": "; ".join(left_out(record)),
        }
        return {heading: text for heading, text in found.items() if text}

    @staticmethod
    def why_provisional(record: Record) -> str:
        needed = shortfall(record.labels_needed, record.settings.empirical, with_advice=True)
        return f"The targets are not certified, so the cuts carry no guarantee. {needed}"

    @staticmethod
    def how_to_label_afresh(gate: str) -> str:
        return "Recalibrate on fresh labels"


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
