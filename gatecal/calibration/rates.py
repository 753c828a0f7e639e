"""The groups of fields that a record and each of its slices share."""

from gatecal.base.digests import Json
from gatecal.calibration.certify import Certificate
from gatecal.stats.separation import Separation


def cut_and_rate_fields(certificate: Certificate) -> Json:
    cuts, outcome = certificate.policy.cuts, certificate.outcome
    return {
        "t_low": cuts.t_low,
        "t_high": cuts.t_high,
        "second_cuts": cuts.second._asdict() if cuts.second else None,
        "far": outcome.rate("far"),
        "frr": outcome.rate("frr"),
        **{f"{name}_bound": bound for name, bound in certificate.bounds.items()},
    }


def separation_fields(classes: Separation, lower_is_better: bool) -> Json:
    sign, auc, (rate, threshold) = -1 if lower_is_better else 1, classes.auc(), classes.equal_error()
    return {
        "auc": auc.value,
        "auc_interval": [auc.low, auc.high],
        "eer": {"rate": rate, "threshold": sign * threshold},
        "gap": sorted(sign * end for end in classes.gap) if classes.gap else None,
    }
