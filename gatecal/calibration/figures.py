"""Every figure of a record, from its scored rows and its settings alone."""

import numpy as np

from gatecal.arrays import Floats
from gatecal.calibration.breakdown import load_curve, negative_types, negatives_hardness, slices
from gatecal.calibration.evidence import Evidence, score_column
from gatecal.calibration.plan import Plan, final_plan
from gatecal.calibration.rates import cut_fields, meets, rate_fields, separation_fields
from gatecal.config import Settings
from gatecal.decision import Cuts
from gatecal.digests import Json
from gatecal.errors import FindingError
from gatecal.stats import binomial
from gatecal.stats.cuts import Goal, Outcome
from gatecal.stats.floor import permuted_auc
from gatecal.stats.separation import Separation

_HISTOGRAM_BINS = 48
_ROC_POINTS = 40


def calibrate(everything: Evidence, settings: Settings) -> Json:
    plan, design = final_plan(everything, settings), everything.mask("design")
    evidence = everything.where(~design) if plan.is_split else everything
    classes = plan.classes(evidence)
    if not classes.has_both:
        lacking = "negative" if len(classes.positives) else "positive"
        raise FindingError(
            f"No {lacking} row is left to calibrate on: each was left out, had no neighbour, or has an answer "
            f"that is in the pool by now. Label more {lacking} rows."
        )
    cuts, error_tested = plan.fit(evidence)
    outcome, separation = evidence.outcome(cuts, plan.statistic), separation_fields(classes, plan.lower_is_better)
    certified = error_tested and meets(outcome, plan.goal)
    return {
        "verdict": "uninformative"
        if separation["auc_interval"][0] <= 0.5
        else "certified"
        if certified
        else "provisional",
        "statistic": plan.statistic,
        "lower_is_better": plan.lower_is_better,
        **_distributions(classes, outcome, plan.lower_is_better),
        **separation,
        "operating_point": _operating_point(cuts, outcome, plan.goal, settings),
        "ambiguity_fraction": evidence.outcome(cuts._replace(second=None), plan.statistic).undecided,
        "coverage": outcome.accepted / outcome.rows,
        "error_rate": outcome.rate("error"),
        "top1_accuracy": _top1_accuracy(evidence, cuts, plan),
        "labels_needed": _labels_needed(outcome, plan.goal, error_tested),
        "excluded": everything.meta["excluded"],
        "tallies": _tallies(everything, plan),
        "selection": {"rows": int(design.sum()), "candidates": plan.candidates} if plan.is_split else None,
        "attention": everything.meta.get("attention"),
        "floor": _floor(evidence, plan, settings.seed),
        "load_curve": load_curve(evidence, plan, cuts),
        **slices(evidence, plan, cuts, settings),
        "negative_types": negative_types(evidence, plan, cuts),
        "negatives_hardness": negatives_hardness(evidence, plan),
        "second_stage": _second_stage(evidence, plan, outcome) if settings.second_stage else None,
        **_curves(classes, plan.lower_is_better),
    }


def _distributions(classes: Separation, outcome: Outcome, lower_is_better: bool) -> Json:
    def summary(scores: Floats, rows: int) -> Json:
        mean = float(scores.mean())
        return {
            "n": rows,
            "mean": -mean if lower_is_better else mean,
            "sd": float(scores.std(ddof=int(len(scores) > 1))),
        }

    return {
        "positive_set": summary(classes.positives, outcome.positives),
        "negative_set": summary(classes.negatives, outcome.negatives),
    }


def _operating_point(cuts: Cuts, outcome: Outcome, goal: Goal, settings: Settings) -> Json:
    rejected_negatives = outcome.rejected - outcome.false_rejects
    accepted_positives = outcome.accepted - outcome.false_accepts
    return {
        **cut_fields(cuts),
        "target": settings.target.model_dump(),
        "far_calibrated_at": goal.far,
        **rate_fields(outcome, goal.confidence),
        "far_if_escalations_accepted": (outcome.negatives - rejected_negatives) / outcome.negatives,
        "frr_if_escalations_rejected": (outcome.positives - accepted_positives) / outcome.positives,
    }


def _labels_needed(outcome: Outcome, goal: Goal, error_tested: bool) -> Json:
    """How many more rows would certify each target if none of them were an error."""

    def short_of(name: str, rate: float | None) -> int:
        errors, rows = outcome.counts(name)
        return max(binomial.rows_needed(errors, rate, goal.confidence) - rows, 0) if rate else 0

    for_error = max(short_of("error", goal.error), int(not error_tested))
    return {"positives": max(short_of("frr", goal.frr), for_error), "negatives": short_of("far", goal.far)}


def _top1_accuracy(evidence: Evidence, cuts: Cuts, plan: Plan) -> float | None:
    """Among the accepted positives whose answer is known, the share whose nearest item has it."""
    if "has_answer" not in evidence.rows:
        return None
    accepted, _ = cuts.decide(evidence.scores(plan.statistic), evidence.second_scores)
    judged = accepted & evidence.is_positive & evidence.mask("has_answer")
    return float(1 - evidence.mask("wrong_answer")[judged].mean()) if judged.any() else None


def _tallies(evidence: Evidence, plan: Plan) -> Json:
    return {
        "truncated": int(evidence.mask("truncated").sum()),
        "unscored": int(np.isnan(evidence.scores(plan.statistic)).sum()),
        "relabelled": evidence.meta["relabelled"],
        "masked": evidence.meta["masked"],
    }


def _floor(evidence: Evidence, plan: Plan, seed: int) -> Json:
    scores = evidence.scores(plan.statistic)
    scored = ~np.isnan(scores)
    mean, high = permuted_auc(scores[scored], evidence.is_positive[scored], seed)
    directions = evidence.meta["random_directions"].get(score_column(plan.statistic))
    return {"auc": mean, "auc_high": high, "random_directions": directions}


def _second_stage(evidence: Evidence, plan: Plan, outcome: Outcome) -> Json:
    return {
        "used": plan.band is not None,
        "share_sent": float(plan.sends(evidence).mean()),
        "ambiguity_fraction": outcome.undecided,
    }


def _curves(classes: Separation, lower_is_better: bool) -> Json:
    sign = -1 if lower_is_better else 1
    positives, negatives = sign * classes.positives, sign * classes.negatives
    ends = [positives[0], positives[-1], negatives[0], negatives[-1]]
    low, high = float(min(ends)), float(max(ends))
    high = max(high, low + 1e-9 * max(abs(low), 1))  # scores that differ only by rounding leave no room for bins
    counts = [np.histogram(side, _HISTOGRAM_BINS, (low, high))[0].tolist() for side in (positives, negatives)]
    thresholds, far, frr = classes.roc(_ROC_POINTS)
    return {
        "histogram": {"low": low, "high": high, "positives": counts[0], "negatives": counts[1]},
        "roc": {"threshold": (sign * thresholds).tolist(), "far": far.tolist(), "frr": frr.tolist()},
    }
