"""Every figure of a record, from its scored rows and its settings alone."""

import numpy as np

from gatecal.base.arrays import Mask
from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.calibration import breakdown
from gatecal.calibration.certifiers import certifier_for
from gatecal.record import schema
from gatecal.record.policy import Cuts, Guards, Policy
from gatecal.record.settings import Settings
from gatecal.scoring.scored_rows import ScoredRows, score_column
from gatecal.stats.floor import permuted_auc
from gatecal.stats.rounding import decimals_for

_HISTOGRAM_BINS = 48
_ROC_POINTS = 40


def calibrate(scored: ScoredRows, settings: Settings) -> schema.Figures:
    found = certifier_for(scored, settings).certify()
    labelled = found.labelled
    meta = labelled.meta
    policy = found.policy
    accepted, _ = found.counted.decisions(policy)
    details = _absent_figures() | found.own_figures
    slices = details["slices"]
    with_cuts = [entry for entry in slices.values() if isinstance(entry, schema.SliceCuts)]
    fitted = [entry for entry in slices.values() if isinstance(entry, schema.FittedSlice)]
    return schema.Figures(
        **_separation(labelled, settings.seed),
        **details,
        rules_version=VERSIONS["record"],
        verdict=found.verdict,
        statistic=labelled.statistic,
        lower_is_better=labelled.is_distance,
        positive_set=schema.PositiveSet(**_distribution(labelled, positives=True)),
        negative_set=schema.NegativeSet(**_distribution(labelled, positives=False)),
        operating_point=found.operating_point,
        decimals=_decimals(found.everything, policy.cuts, with_cuts),
        ambiguity_fraction=found.counted.without("second_score").undecided(policy),
        coverage=float(accepted.mean()) if len(accepted) else 0.0,
        error_rate=found.error_rate,
        top1_accuracy=_top1_accuracy(labelled, policy),
        labels_needed=found.labels_needed,
        excluded=schema.Excluded(**meta["excluded"]),
        tallies=_tallies(found.everything, policy.guards),
        effective_share=meta.get("effective_share", 1.0),
        attention=schema.Attention(**meta["attention"]) if "attention" in meta else None,
        threshold_spread=float(np.ptp([entry.eer.threshold for entry in fitted])) if fitted else None,
        histogram=_histogram(labelled),
        sampling=settings.sampling,
        neighbours=meta.get("neighbours"),
        per_answer=labelled.per_answer,
    )


def _absent_figures() -> Json:
    """A record has these values wherever its certifier gives none."""
    unknown = dict.fromkeys(("selection", "negatives_hardness", "second_stage"))
    return {**unknown, "load_curve": [], "negative_types": {}, "slices": {}}


def _separation(labelled: ScoredRows, seed: int) -> Json:
    if not labelled.classes.has_both:
        unknown = dict.fromkeys(("auc", "auc_interval", "eer", "gap", "floor"))
        return {**unknown, "roc": schema.Roc(threshold=[], far=[], frr=[])}
    return {**vars(breakdown.separability(labelled)), "floor": _floor(labelled, seed), "roc": _roc(labelled)}


def held_back(scored: ScoredRows, guards: Guards) -> dict[str, Mask]:
    """Return the rows that each guard applies to."""
    flags = {name: scored.mask(name) for name in ("truncated", "unreadable")}
    return {**flags, "out_of_range": guards.is_impossible(scored.own_scores)}


def _distribution(labelled: ScoredRows, positives: bool) -> Json:
    count = int((labelled.is_positive == positives).sum())
    scores = labelled.classes.positives if positives else labelled.classes.negatives
    if not len(scores):
        return {"n": count, "mean": None, "sd": None}
    return {
        "n": count,
        "mean": labelled.turned(float(scores.mean())),
        "sd": float(scores.std(ddof=int(len(scores) > 1))),
    }


def _decimals(everything: ScoredRows, cuts: Cuts, slices: list[schema.SliceCuts]) -> int | None:
    """Return how many decimals a printed cut needs to decide each labelled row as the exact one does."""
    every_cut = [*cuts[:2], *(cut for entry in slices for cut in (entry.t_low, entry.t_high))]
    first = [cut for cut in every_cut if abs(cut) != schema.NEVER]
    second = cuts.second
    if everything.per_answer or (second and second.first_weight):  # these cuts are for sums
        return None
    if not (first and len(everything)):
        return None
    if second is None:
        return decimals_for((first, everything.every_score()))
    return decimals_for(
        ([*first, second.band_low, second.band_high], everything.every_score()),
        ([cut for cut in (second.t_low, second.t_high) if cut is not None], everything.every_score("second_score")),
    )


def _top1_accuracy(scored: ScoredRows, policy: Policy) -> float | None:
    """Return the share of the accepted positives with a known answer whose nearest item has that answer."""
    if "has_answer" not in scored.rows:
        return None
    judged = scored.decisions(policy)[0] & scored.is_positive & scored.mask("has_answer")
    return float(1 - scored.mask("wrong_answer")[judged].mean()) if judged.any() else None


def _tallies(scored: ScoredRows, guards: Guards) -> schema.Tallies:
    unjudged = scored.is_positive & ~scored.mask("has_answer") & ("nearest" in scored.rows)
    flags = {**held_back(scored, guards), "unscored": np.isnan(scored.scores), "unjudged": unjudged}
    return schema.Tallies(
        **{name: int(np.count_nonzero(rows)) for name, rows in flags.items()},
        **{name: scored.meta.get(name, 0) for name in ("relabelled", "masked", "rechecked", "closest_first")},
    )


def _floor(scored: ScoredRows, seed: int) -> schema.Floor:
    has_score = ~np.isnan(scored.scores)
    mean, high = permuted_auc(scored.scores[has_score], scored.is_positive[has_score], seed)
    directions = scored.meta["random_directions"].get(score_column(scored.statistic))
    return schema.Floor(auc=mean, auc_high=high, random_directions=directions)


def _histogram(scored: ScoredRows) -> schema.Histogram:
    positives = scored.turned(scored.classes.positives)
    negatives = scored.turned(scored.classes.negatives)
    ends = [end for side in (positives, negatives) if len(side) for end in (side[0], side[-1])] or [0, 1]
    low = float(min(ends))
    high = float(max(ends))
    high = max(high, low + 1e-9 * max(abs(low), 1))  # scores that differ only by rounding leave no room for bins
    counts = [np.histogram(side, _HISTOGRAM_BINS, (low, high))[0].tolist() for side in (positives, negatives)]
    return schema.Histogram(low=low, high=high, positives=counts[0], negatives=counts[1])


def _roc(scored: ScoredRows) -> schema.Roc:
    thresholds, far, frr = scored.classes.roc(_ROC_POINTS)
    return schema.Roc(threshold=scored.turned(thresholds).tolist(), far=far.tolist(), frr=frr.tolist())
