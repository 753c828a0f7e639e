"""Every figure of a record, from its scored rows and its settings alone."""

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.calibration.breakdown import load_curve, negative_types, negatives_hardness, slices
from gatecal.calibration.certify import Certificate, certify, needs_guards
from gatecal.calibration.plan import Plan, final_plan, prevalence_of
from gatecal.calibration.rates import cut_and_rate_fields, separation_fields
from gatecal.calibration.scored_rows import ScoredRows, score_column
from gatecal.calibration.shortfall import labels_needed
from gatecal.errors import FindingError
from gatecal.project.settings import Settings
from gatecal.record.policy import Cuts, Policy
from gatecal.stats.floor import permuted_auc
from gatecal.stats.outcome import Outcome
from gatecal.stats.rounding import decimals_for
from gatecal.stats.separation import Separation

_HISTOGRAM_BINS = 48
_ROC_POINTS = 40


def calibrate(everything: ScoredRows, settings: Settings) -> Json:
    plan, design = final_plan(everything, settings), everything.mask("design")
    evidence = everything.where(~design) if plan.is_split else everything
    classes = plan.classes(evidence)
    if not classes.has_both:
        raise _no_rows_left("negative" if len(classes.positives) else "positive", everything, settings)
    certificate = certify(evidence, plan, settings.per_slice)
    policy, outcome, separation = (
        certificate.policy,
        certificate.outcome,
        separation_fields(classes, plan.lower_is_better),
    )
    informative, by_slice = separation["auc_interval"][0] > 0.5, slices(evidence, plan, policy, settings)
    return {
        "rules_version": VERSIONS["record"],
        "verdict": ("certified" if certificate.meets_goal else "provisional") if informative else "uninformative",
        "statistic": plan.statistic,
        "lower_is_better": plan.lower_is_better,
        **_distributions(classes, outcome, plan.lower_is_better),
        **separation,
        "operating_point": _operating_point(evidence, plan, certificate, settings),
        "decimals": _decimals(everything, plan, policy.cuts, by_slice["slices"]),
        "ambiguity_fraction": _first_stage_outcome(evidence, plan, certificate).undecided,
        "coverage": outcome.accepted / outcome.rows,
        "error_rate": outcome.rate("error"),
        "top1_accuracy": _top1_accuracy(evidence, policy, plan),
        "labels_needed": labels_needed(evidence, plan, certificate),
        "excluded": everything.meta["excluded"],
        "tallies": _tallies(everything, plan, settings),
        "effective_share": everything.meta.get("effective_share", 1.0),
        "selection": {"rows": int(design.sum()), "candidates": plan.candidates} if plan.is_split else None,
        "attention": everything.meta.get("attention"),
        "floor": _floor(evidence, plan, settings.seed),
        "load_curve": load_curve(evidence, plan, policy),
        **by_slice,
        "negative_types": negative_types(evidence, plan, policy),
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


def _no_rows_left(lacking: str, everything: ScoredRows, settings: Settings) -> FindingError:
    if settings.certify_on:
        cause = f"only {' and '.join(settings.certify_on)} rows count. Label more of those, or remove `certify_on`."
    elif everything.meta["excluded"].get("not_random"):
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


def _operating_point(evidence: ScoredRows, plan: Plan, certificate: Certificate, settings: Settings) -> Json:
    outcome = certificate.outcome
    rejected_negatives = outcome.rejected - outcome.false_rejects
    accepted_positives = outcome.accepted - outcome.false_accepts
    return {
        **cut_and_rate_fields(certificate),
        "target": settings.target.model_dump(),
        "far_calibrated_at": plan.goal.far,
        "prevalence": prevalence_of(evidence, settings),
        "needs_guards": needs_guards(evidence, plan, certificate),
        "far_if_escalations_accepted": (outcome.negatives - rejected_negatives) / outcome.negatives,
        "frr_if_escalations_rejected": (outcome.positives - accepted_positives) / outcome.positives,
    }


def _first_stage_outcome(evidence: ScoredRows, plan: Plan, certificate: Certificate) -> Outcome:
    if evidence.second_scores is None:
        return certificate.outcome
    unasked = ScoredRows(evidence.rows.drop(columns="second_score"), evidence.meta)
    return unasked.outcome(certificate.policy, plan.statistic)


def _decimals(everything: ScoredRows, plan: Plan, cuts: Cuts, by_slice: Json) -> int | None:
    """How many it takes for every cut that is printed to decide each labelled row as the exact one does."""
    own = [entry[cut] for entry in by_slice.values() for cut in ("t_low", "t_high") if cut in entry]
    scales = [([*cuts.numbers, *own], everything.every_score(score_column(plan.statistic)))]
    if cuts.second:
        scales.append(([cut for cut in cuts.second[2:] if cut is not None], everything.every_score("second_score")))
    return decimals_for(*scales)


def _top1_accuracy(evidence: ScoredRows, policy: Policy, plan: Plan) -> float | None:
    """Among the accepted positives whose answer is known, the share whose nearest item has it."""
    if "has_answer" not in evidence.rows:
        return None
    accepted, _ = evidence.decisions(policy, plan.statistic)
    judged = accepted & evidence.is_positive & evidence.mask("has_answer")
    return float(1 - evidence.mask("wrong_answer")[judged].mean()) if judged.any() else None


def _tallies(evidence: ScoredRows, plan: Plan, settings: Settings) -> Json:
    scores = evidence.scores(plan.statistic)
    flags = {
        "truncated": evidence.mask("truncated"),
        "unreadable": evidence.mask("unreadable"),
        "out_of_range": plan.guards.is_impossible(scores),
        "unscored": np.isnan(scores),
        "unjudged": evidence.is_positive & ~evidence.mask("has_answer") & (settings.kind == "pool"),
    }
    return {
        **{name: int(np.count_nonzero(rows)) for name, rows in flags.items()},
        **{name: evidence.meta.get(name, 0) for name in ("relabelled", "masked", "rechecked", "closest_first")},
    }


def _floor(evidence: ScoredRows, plan: Plan, seed: int) -> Json:
    scores = evidence.scores(plan.statistic)
    scored = ~np.isnan(scores)
    mean, high = permuted_auc(scores[scored], evidence.is_positive[scored], seed)
    directions = evidence.meta["random_directions"].get(score_column(plan.statistic))
    return {"auc": mean, "auc_high": high, "random_directions": directions}


def _second_stage(evidence: ScoredRows, plan: Plan, outcome: Outcome) -> Json:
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
