"""A gate's rates by slice, by type of negative and by pool size."""

import numpy as np

from gatecal.base.digests import Json
from gatecal.calibration.certify import certify
from gatecal.calibration.plan import Plan
from gatecal.calibration.rates import cut_and_rate_fields, separation_fields
from gatecal.calibration.scored_rows import ScoredRows, score_column
from gatecal.project.settings import Settings
from gatecal.record.policy import Policy
from gatecal.stats import binomial
from gatecal.stats.outcome import RATES
from gatecal.stats.separation import Separation

_FALSE_ALARMS = 0.05  # over all slices and rates together


def slices(evidence: ScoredRows, plan: Plan, policy: Policy, settings: Settings) -> Json:
    groups, found = evidence.groups("slice"), {}
    targets = {name: rate for name in RATES if (rate := getattr(settings.target, name))}
    for name, rows in groups.items():
        outcome = plan.outcome(rows, policy.cuts)
        p_values = {rate: binomial.excess_p_value(*outcome.counts(rate), targets[rate]) for rate in targets}
        found[name] = {
            "positives": outcome.positives,
            "negatives": outcome.negatives,
            "global_far": outcome.rate("far") if outcome.negatives else None,
            "global_frr": outcome.rate("frr") if outcome.positives else None,
            "breaks": [rate for rate in targets if p_values[rate] < _FALSE_ALARMS / (len(groups) * len(targets))],
            **_own_figures(rows, plan),
            "served": name in policy.slices,
        }
    thresholds = [entry["eer"]["threshold"] for entry in found.values() if "eer" in entry]
    return {"slices": found, "threshold_spread": max(thresholds) - min(thresholds) if thresholds else None}


def _own_figures(rows: ScoredRows, plan: Plan) -> Json:
    classes = plan.classes(rows)
    if not classes.has_both:
        return {}
    own = certify(rows, plan)
    return {
        **separation_fields(classes, plan.lower_is_better),
        **cut_and_rate_fields(own),
        "ambiguity_fraction": own.outcome.undecided,
    }


def negative_types(evidence: ScoredRows, plan: Plan, policy: Policy) -> Json:
    found = {}
    for name, rows in evidence.where(~evidence.is_positive).groups("negative_type").items():
        outcome = rows.outcome(policy, plan.statistic)
        found[name] = {
            "n": outcome.negatives,
            "far": outcome.rate("far"),
            "far_bound": binomial.upper_bound(*outcome.counts("far"), plan.goal.confidence),
            "escalated": outcome.undecided,
        }
    return found


def negatives_hardness(evidence: ScoredRows, plan: Plan) -> Json | None:
    """How often a labelled negative scores better than a randomly re-paired text: 0.5 is no harder at all."""
    if "re_paired" not in evidence.rows:
        return None
    re_paired = evidence.rows["re_paired"].to_numpy() * (-1 if plan.lower_is_better else 1)
    auc = Separation(plan.classes(evidence).negatives, re_paired).auc()
    return {"auc": auc.value, "auc_interval": [auc.low, auc.high]}


def load_curve(evidence: ScoredRows, plan: Plan, policy: Policy) -> list[Json]:
    """What the first stage's accept cut would let through at smaller sizes of the pool."""
    sizes, points = evidence.meta.get("pool_sizes", []), []
    for size in sizes:
        at = None if size == sizes[-1] else size
        classes = evidence.classes(plan.statistic, plan.lower_is_better, at)
        smaller = evidence.rows.drop(columns="second_score", errors="ignore")
        smaller[score_column(plan.statistic)] = evidence.scores(plan.statistic, at)
        accepted, _ = ScoredRows(smaller, evidence.meta).decisions(policy, plan.statistic)
        if classes.has_both:
            far = float(np.mean(accepted[~evidence.is_positive]))
            points.append({"pool_size": size, "far": far, "auc": classes.auc().value})
    return points
