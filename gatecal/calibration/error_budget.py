"""The figures of a gate that learns. Its budget keeps the promise while it serves, so no labelled row places a cut."""

from gatecal.base.digests import Json
from gatecal.base.versions import VERSIONS
from gatecal.learning.calibration import Calibration
from gatecal.learning.disagreement import Disagreement
from gatecal.learning.terms import Terms
from gatecal.record import schema
from gatecal.record.learning import FallbackNoise, Learning
from gatecal.record.settings import Settings


def budget_figures(settings: Settings, feedback: Json, memory: Json, calibration: Calibration | None) -> schema.Figures:
    """`feedback` and `memory` describe those stages. The shares are what a full budget expects of recent traffic."""
    terms = Terms.of(settings)
    coverage, error = calibration.expected(terms) if calibration else (0.0, 0.0)
    return schema.Figures(
        **_absent("auc", "auc_interval", "eer", "gap", "statistic", "top1_accuracy", "selection", "attention"),
        **_absent("floor", "threshold_spread", "negatives_hardness", "second_stage"),
        rules_version=VERSIONS["record"],
        verdict="certified",
        lower_is_better=settings.is_distance,
        positive_set=schema.PositiveSet(n=0, mean=None, sd=None),
        negative_set=schema.NegativeSet(n=0, mean=None, sd=None),
        # Whoever applies these cuts without the budget accepts and rejects nothing.
        operating_point=schema.OperatingPoint(
            **_absent("second_cuts", "far", "far_bound", "far_calibrated_at", "frr_if_escalations_rejected"),
            t_low=-schema.NEVER,
            t_high=schema.NEVER,
            frr=0.0,
            frr_bound=0.0,
            error_bound=terms.error,
            target=settings.target,
            far_if_escalations_accepted=1.0,
        ),
        ambiguity_fraction=round(1 - coverage, 6),
        coverage=coverage,
        error_rate=error,
        labels_needed=schema.LabelsNeeded(positives=0, negatives=0),
        excluded=schema.Excluded(),
        tallies=schema.Tallies(truncated=0, unscored=0, relabelled=0, masked=0),
        load_curve=[],
        slices={},
        negative_types={},
        histogram=schema.Histogram(low=0, high=1, positives=[], negatives=[]),
        roc=schema.Roc(threshold=[], far=[], frr=[]),
        sampling=settings.sampling,
        learning=Learning(
            position=feedback["until"],
            forgettings=feedback["forgettings"],
            tested=memory["tested"],
            remembered=memory["items"],
            learned_answers=memory["learned_answers"],
            has_answers=memory["has_answers"],
            noise=_noise(Disagreement(*memory["disagreement"]), terms) if memory["disagreement"] else None,
        ),
    )


def _absent(*names: str) -> Json:
    return dict.fromkeys(names)


def _noise(found: Disagreement, terms: Terms) -> FallbackNoise:
    return FallbackNoise(**found._asdict(), is_too_high=found.is_too_high(terms), workable_error=found.workable_error)
