"""What `run` says about a gate that escalates much."""

from dataclasses import replace

from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.scoring.kinds import KINDS
from gatecal.workspace import Workspace

_MUCH = 1 / 3
_LEAST_ROWS_TO_TRY = 70
_MOST_ROWS_TO_TRY = 50_000


def advice(workspace: Workspace, gate: str, record: Record) -> str | None:
    """What a learned score would decide in its place."""
    settings = record.settings
    escalated = record.escalated
    could_learn = KINDS[record.kind].texts and settings.metric == "cosine" and settings.has_random_sample
    if escalated <= _MUCH or settings.statistic == LEARNED or not could_learn:
        return None
    start = f"This gate escalates {escalated:.0%} of its rows."
    if max(record.pool_size or 0, record.positive_set.n + record.negative_set.n) > _MOST_ROWS_TO_TRY:
        return f"{start} `gatecal compare {gate} --statistics learned` says what a learned score would decide."

    def tried() -> Json:
        from gatecal.calibration.figures import calibrate
        from gatecal.stages.scores import first_scores

        with workspace.store.working():
            inputs = workspace.as_calibrated(gate, record)
            variant = inputs.using(replace(settings, statistic=LEARNED, second_stage=None, headroom=False))
            figures = calibrate(first_scores(variant), variant.settings)
        assert figures.learned
        return {"escalated": figures.ambiguity_fraction, "rows": figures.learned.rows, "used": figures.learned.used}

    is_small = min(record.positive_set.n, record.negative_set.n) < _LEAST_ROWS_TO_TRY
    if is_small or not (found := workspace.store.memo(["advice", record.id, VERSIONS], tried))["rows"]:
        return f'{start} There are too few labelled rows for statistic = "learned" to decide more.'
    remedy = "so try that" if found["used"] and found["escalated"] < escalated else "so that is no remedy"
    left = found["escalated"]
    return f'{start} statistic = "learned" would decide {1 - left:.0%} and escalate {left:.0%}, {remedy}.'
