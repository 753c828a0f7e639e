"""An error rate depends on the share of positives, and a gate's traffic may have fewer than its labels."""

import math

from gatecal.errors import GatecalError
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.release.traffic import Traffic
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stages.inputs import GateInputs
from gatecal.stats.mix import Interval, share_of_positives

_LEAST_PREVALENCE = 1e-4


def rarer_in_traffic(
    workspace: Workspace, gate: str, record: Record, served: GateInputs, labelled: ScoredRows
) -> Interval | None:
    """Return the traffic's share of positives, if that is clearly below the one at which the record bounds its errors.

    A larger share is never used. It could as well be a sign of harder negatives.
    """
    if not labelled.classes.has_both:
        return None
    scores = labelled.turned(labelled.scores)
    try:
        traffic = Traffic(workspace, gate, record, served)
    except GatecalError:  # the traffic check reports it; it is no reason not to calibrate
        return None
    seen = labelled.turned(traffic.sample()["scores"])
    positive = labelled.is_positive
    found = share_of_positives(scores[positive], scores[~positive], seen, record.settings.target.confidence)
    return found if found.high < record.bounded_at else None


def as_prevalence(share: Interval) -> float:
    """Return the low end, to two digits, so that a little more traffic makes no new record."""
    low = max(share.low, _LEAST_PREVALENCE)
    digits = 1 - math.floor(math.log10(low))
    return float(f"{math.floor(low * 10**digits + 1e-9)}e-{digits}")
