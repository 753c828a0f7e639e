"""The groups of fields that a record and each of its slices share."""

from gatecal.decision import Cuts
from gatecal.digests import Json
from gatecal.stats import binomial
from gatecal.stats.cuts import Goal, Outcome
from gatecal.stats.separation import Separation

RATES = ("far", "frr", "error")


def meets(outcome: Outcome, goal: Goal) -> bool:
    """Whether the bound of every target in force is within it."""
    targets = {name: rate for name in RATES if (rate := getattr(goal, name))}
    return all(binomial.certifies(*outcome.counts(name), rate, goal.confidence) for name, rate in targets.items())


def cut_fields(cuts: Cuts) -> Json:
    return {"t_low": cuts.t_low, "t_high": cuts.t_high, "second_cuts": cuts.second._asdict() if cuts.second else None}


def rate_fields(outcome: Outcome, confidence: float) -> Json:
    bounds = {f"{name}_bound": binomial.upper_bound(*outcome.counts(name), confidence) for name in RATES}
    return {"far": outcome.rate("far"), "frr": outcome.rate("frr"), **bounds}


def separation_fields(classes: Separation, lower_is_better: bool) -> Json:
    sign, auc, (rate, threshold) = -1 if lower_is_better else 1, classes.auc(), classes.equal_error()
    return {
        "auc": auc.value,
        "auc_interval": [auc.low, auc.high],
        "eer": {"rate": rate, "threshold": sign * threshold},
        "gap": sorted(sign * end for end in classes.gap) if classes.gap else None,
    }
