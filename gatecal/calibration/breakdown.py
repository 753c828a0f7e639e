"""A gate's rates by slice, by type of negative and by pool size."""

from dataclasses import replace

from gatecal.calibration.certify import certify
from gatecal.calibration.plan import Plan
from gatecal.record.policy import Policy
from gatecal.record.schema import EqualError, FittedSlice, Hardness, LoadPoint, NegativeType, Separability, Slice
from gatecal.scoring.scored_rows import ScoredRows, score_column
from gatecal.stats import binomial
from gatecal.stats.separation import Separation

_FALSE_ALARMS = 0.05  # This is the probability of any, over all slices and rates.


def separability(scored: ScoredRows) -> Separability:
    classes = scored.classes
    auc = classes.auc()
    rate, threshold = classes.equal_error()
    return Separability(
        auc=auc.value,
        auc_interval=[auc.low, auc.high],
        eer=EqualError(rate=rate, threshold=scored.turned(threshold)),
        gap=sorted(map(scored.turned, classes.gap)) if classes.gap else None,
    )


def slices(scored: ScoredRows, plan: Plan, policy: Policy, targets: dict[str, float]) -> dict[str, FittedSlice | Slice]:
    groups = scored.groups("slice")
    found = dict[str, FittedSlice | Slice]()
    for name, rows in groups.items():
        outcome = plan.outcome(rows, policy.cuts)
        level = _FALSE_ALARMS / (len(groups) * len(targets))
        found[name] = Slice(
            positives=outcome.positives,
            negatives=outcome.negatives,
            global_far=outcome.rate("far") if outcome.negatives else None,
            global_frr=outcome.rate("frr") if outcome.positives else None,
            breaks=[rate for rate in targets if binomial.excess_p_value(*outcome.counts(rate), targets[rate]) < level],
            served=name in policy.slices,
        )
        if rows.classes.has_both:
            own = certify(rows, plan)
            parts = vars(found[name]) | vars(separability(rows)) | vars(own.cuts_and_rates)
            found[name] = FittedSlice(**parts, ambiguity_fraction=own.outcome.undecided)
    return found


def negative_types(scored: ScoredRows, policy: Policy, confidence: float) -> dict[str, NegativeType]:
    found = {}
    for name, rows in (
        scored.where(~scored.is_positive).groups("negative_type").items() if "negative_type" in scored.rows else ()
    ):
        outcome = rows.outcome(policy)
        bound = binomial.upper_bound(*outcome.counts("far"), confidence)
        found[name] = NegativeType(n=len(rows), far=outcome.rate("far"), far_bound=bound, escalated=outcome.undecided)
    return found


def negatives_hardness(scored: ScoredRows) -> Hardness | None:
    """Return how often a labelled negative beats a randomly re-paired text. At 0.5 it is no harder at all."""
    if "re_paired" not in scored.rows:
        return None
    scored = replace(scored, statistic=None)
    auc = Separation(scored.classes.negatives, scored.turned(scored.rows["re_paired"].to_numpy())).auc()
    return Hardness(auc=auc.value, auc_interval=[auc.low, auc.high])


def load_curve(scored: ScoredRows, policy: Policy) -> list[LoadPoint]:
    """Return what the first stage's accept cut would let through at smaller sizes of the pool."""
    sizes = [] if scored.per_answer else scored.meta.get("pool_sizes", [])
    points = []
    for size in sizes:
        column = score_column(scored.statistic, None if size == sizes[-1] else size)
        rows = replace(scored.without("second_score"), statistic=column)
        if rows.classes.has_both:
            points.append(LoadPoint(pool_size=size, far=rows.outcome(policy).rate("far"), auc=rows.classes.auc().value))
    return points
