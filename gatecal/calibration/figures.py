"""Every figure of a record, from its scored rows and its settings alone."""

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.calibration import breakdown
from gatecal.calibration.certify import Certificate, certify, needs_guards
from gatecal.calibration.plan import Plan, make_plan, prevalence_of
from gatecal.calibration.scored_rows import ScoredRows, score_column
from gatecal.calibration.shortfall import labels_needed
from gatecal.errors import FindingError
from gatecal.record import schema
from gatecal.record.learned import Learned
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.settings import LEARNED, Settings
from gatecal.stats.floor import permuted_auc
from gatecal.stats.rounding import decimals_for

_HISTOGRAM_BINS = 48
_ROC_POINTS = 40


def calibrate(everything: ScoredRows, settings: Settings) -> schema.Figures:
    plan, everything = make_plan(everything, settings)
    scored, meta = everything.where(~everything.mask("design")) if plan.selection else everything, everything.meta
    if not scored.classes.has_both:
        raise _no_rows_left("negative" if len(scored.classes.positives) else "positive", meta, settings)
    certificate, separability = certify(scored, plan, settings.per_slice), breakdown.separability(scored)
    policy, outcome, informative = certificate.policy, certificate.outcome, separability.auc_interval[0] > 0.5
    slices = breakdown.slices(scored, plan, policy, settings.target.rates)
    fitted = [entry for entry in slices.values() if isinstance(entry, schema.FittedSlice)]
    first_stage = scored.without("second_score").outcome(policy) if policy.cuts.second else outcome
    second_stage = schema.SecondStage(
        used=plan.band is not None, share_sent=float(plan.sends(scored).mean()), ambiguity_fraction=outcome.undecided
    )
    return schema.Figures(
        **vars(separability),
        rules_version=VERSIONS["record"],
        verdict=("certified" if certificate.meets_goal else "provisional") if informative else "uninformative",
        statistic=scored.statistic,
        lower_is_better=scored.is_distance,
        positive_set=schema.PositiveSet(**distribution(scored, scored.classes.positives), n=outcome.positives),
        negative_set=schema.NegativeSet(**distribution(scored, scored.classes.negatives), n=outcome.negatives),
        operating_point=_operating_point(scored, plan, certificate, settings),
        decimals=_decimals(everything, policy.cuts, fitted),
        ambiguity_fraction=first_stage.undecided,
        coverage=outcome.accepted / outcome.rows,
        error_rate=outcome.rate("error"),
        top1_accuracy=_top1_accuracy(scored, policy),
        labels_needed=labels_needed(scored, plan, certificate),
        excluded=schema.Excluded(**meta["excluded"]),
        tallies=tallies(everything, plan.guards),
        effective_share=meta.get("effective_share", 1.0),
        selection=plan.selection,
        attention=schema.Attention(**meta["attention"]) if "attention" in meta else None,
        floor=floor(scored, settings.seed),
        load_curve=breakdown.load_curve(scored, policy),
        slices=slices,
        threshold_spread=float(np.ptp([entry.eer.threshold for entry in fitted])) if fitted else None,
        negative_types=breakdown.negative_types(scored, policy, plan.goal.confidence),
        negatives_hardness=breakdown.negatives_hardness(scored),
        second_stage=second_stage if settings.second_stage else None,
        histogram=histogram(scored),
        roc=roc(scored),
        neighbours=meta.get("neighbours"),
        learned=_learned(scored, plan) if settings.statistic == LEARNED else None,
        per_answer=scored.per_answer,
    )


def held_back(scored: ScoredRows, guards: Guards) -> dict[str, Mask]:
    """The rows that each guard applies to."""
    flags = {name: scored.mask(name) for name in ("truncated", "unreadable")}
    return {**flags, "out_of_range": guards.is_impossible(scored.own_scores)}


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


def _learned(scored: ScoredRows, plan: Plan) -> Learned:
    if not (plan.selection and LEARNED in plan.selection.candidates):
        return Learned(used=False, rows=0, shares={}, model=None)
    fitted, used = scored.meta[LEARNED], scored.statistic == LEARNED
    return Learned(
        used=used, rows=fitted["rows"], shares=dict(fitted["shares"]), model=fitted["model"] if used else None
    )


def distribution(scored: ScoredRows, side: Floats) -> Json:
    return {"mean": scored.turned(float(side.mean())), "sd": float(side.std(ddof=int(len(side) > 1)))}


def _operating_point(
    scored: ScoredRows, plan: Plan, certificate: Certificate, settings: Settings
) -> schema.OperatingPoint:
    outcome = certificate.outcome
    rejected_negatives = outcome.rejected - outcome.false_rejects
    accepted_positives = outcome.accepted - outcome.false_accepts
    return schema.OperatingPoint(
        **vars(certificate.cuts_and_rates),
        target=settings.target,
        far_calibrated_at=plan.goal.far,
        prevalence=prevalence_of(scored, settings),
        needs_guards=needs_guards(scored, plan, certificate),
        far_if_escalations_accepted=(outcome.negatives - rejected_negatives) / outcome.negatives,
        frr_if_escalations_rejected=(outcome.positives - accepted_positives) / outcome.positives,
    )


def _decimals(everything: ScoredRows, cuts: Cuts, slices: list[schema.FittedSlice]) -> int | None:
    """How many it takes for every cut that is printed to decide each labelled row as the exact one does."""
    first, second = [*cuts[:2], *(cut for entry in slices for cut in (entry.t_low, entry.t_high))], cuts.second
    if everything.per_answer or (second and second.first_weight):  # these cuts are for sums
        return None
    if second is None:
        return decimals_for((first, everything.every_score()))
    return decimals_for(
        ([*first, second.band_low, second.band_high], everything.every_score()),
        ([cut for cut in (second.t_low, second.t_high) if cut is not None], everything.every_score("second_score")),
    )


def _top1_accuracy(scored: ScoredRows, policy: Policy) -> float | None:
    """Among the accepted positives whose answer is known, the share whose nearest item has it."""
    if "has_answer" not in scored.rows:
        return None
    judged = scored.decisions(policy)[0] & scored.is_positive & scored.mask("has_answer")
    return float(1 - scored.mask("wrong_answer")[judged].mean()) if judged.any() else None


def tallies(scored: ScoredRows, guards: Guards) -> schema.Tallies:
    unjudged = scored.is_positive & ~scored.mask("has_answer") & ("nearest" in scored.rows)
    flags = {**held_back(scored, guards), "unscored": np.isnan(scored.scores), "unjudged": unjudged}
    return schema.Tallies(
        **{name: int(np.count_nonzero(rows)) for name, rows in flags.items()},
        **{name: scored.meta.get(name, 0) for name in ("relabelled", "masked", "rechecked", "closest_first")},
    )


def floor(scored: ScoredRows, seed: int) -> schema.Floor:
    has_score = ~np.isnan(scored.scores)
    mean, high = permuted_auc(scored.scores[has_score], scored.is_positive[has_score], seed)
    directions = scored.meta["random_directions"].get(score_column(scored.statistic))
    return schema.Floor(auc=mean, auc_high=high, random_directions=directions)


def histogram(scored: ScoredRows) -> schema.Histogram:
    positives, negatives = scored.turned(scored.classes.positives), scored.turned(scored.classes.negatives)
    ends = [end for side in (positives, negatives) if len(side) for end in (side[0], side[-1])] or [0, 1]
    low, high = float(min(ends)), float(max(ends))
    high = max(high, low + 1e-9 * max(abs(low), 1))  # scores that differ only by rounding leave no room for bins
    counts = [np.histogram(side, _HISTOGRAM_BINS, (low, high))[0].tolist() for side in (positives, negatives)]
    return schema.Histogram(low=low, high=high, positives=counts[0], negatives=counts[1])


def roc(scored: ScoredRows) -> schema.Roc:
    thresholds, far, frr = scored.classes.roc(_ROC_POINTS)
    return schema.Roc(threshold=scored.turned(thresholds).tolist(), far=far.tolist(), frr=frr.tolist())
