"""What `run` says about a gate that escalates much."""

from dataclasses import replace

from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.kinds.registry import KINDS
from gatecal.project.workspace import Workspace
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED, Settings

_MUCH = 1 / 3
_LEAST_GAIN = 0.02
_LEAST_ROWS_TO_TRY = 70
_MOST_ROWS_TO_FIT = 50_000
_MOST_ITEMS_TO_TRY = 50_000


def advice(workspace: Workspace, gate: str, record: Record) -> str | None:
    """Return what a learned score would decide in its place."""
    settings = record.settings
    escalated = record.escalated
    if record.learning:
        return None
    if record.queue:
        return what_learning_would_gain(workspace, gate)
    if escalated <= _MUCH or not _could_learn(settings):
        return None
    start = f"This gate escalates {escalated:.0%} of its rows."
    if max(record.pool_size or 0, record.positive_set.n + record.negative_set.n) > _MOST_ROWS_TO_FIT:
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
    # A pool that grows changes the figures too little to pay for another fit.
    question = ["advice", record.inputs["labels"], record.space_version, settings.to_json(), VERSIONS]
    if is_small or not (found := workspace.store.memo(question, tried))["rows"]:
        return f'{start} There are too few labelled rows for statistic = "learned" to decide more.'
    remedy = "so try that" if found["used"] and found["escalated"] < escalated else "so that is no remedy"
    left = found["escalated"]
    return f'{start} statistic = "learned" would decide {1 - left:.0%} and escalate {left:.0%}, {remedy}.'


def what_learning_would_gain(workspace: Workspace, gate: str) -> str | None:
    """Advise a queue. Its labels were picked by one score and cannot grade another, but the pool's own items can."""
    from gatecal.scoring.prior import Prior
    from gatecal.stages.scores import model_in

    inputs = workspace.inputs(gate)
    settings = inputs.settings
    pool = workspace.tables.pool_of(gate)
    if not _could_learn(settings) or settings.turnover:
        return None
    if not (pool and KINDS[settings.kind].searches_pool and "answer" in pool.summary["roles"]):
        return 'statistic = "learned" would read the words too, which often accepts far more.'
    if pool.summary["rows"] > _MOST_ITEMS_TO_TRY:
        return 'With statistic = "learned", the pool would teach the score, which as a rule accepts more.'
    if pool.summary["rows"] < _LEAST_ROWS_TO_TRY:
        return None
    with workspace.store.working():
        found = inputs.using(replace(settings, statistic=LEARNED)).artifact("lesson")
    if not found.meta["rows"]:
        return None
    prior = Prior(model_in(found), found.meta["coverages"])
    rate = settings.target.rates["error"]
    plain = [name for name in prior.coverages if name != LEARNED]
    own = prior.best_of(plain, rate) if settings.statistic == "auto" else settings.statistic
    if own not in plain or prior.coverage(LEARNED, rate) < prior.coverage(own, rate) + _LEAST_GAIN:
        return None
    return (
        'statistic = "learned" would accept more, and the pool itself teaches it. Of items that are held out from the '
        f"pool, it answers {prior.coverage(LEARNED, rate):.0%} at this target, and {own} answers "
        f"{prior.coverage(own, rate):.0%}."
    )


def _could_learn(settings: Settings) -> bool:
    return bool(
        KINDS[settings.kind].texts
        and not KINDS[settings.kind].trains_its_own_score
        and settings.metric == "cosine"
        and settings.statistic != LEARNED
    )
