"""What one plain threshold does to labelled rows: it accepts from there on, and rejects the rest."""

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.record.settings import LEARNED
from gatecal.record.shares import Shares
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.stats.cuts import Goal
from gatecal.stats.decision_counts import RATES, DecisionCounts
from gatecal.stats.error_rate import negative_weight


def _checked_threshold(threshold: object) -> float:
    if not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError(f"A threshold is a finite number, such as 0.8, not {threshold!r}.")
    return float(threshold)


def outcomes_at(scored: ScoredRows, thresholds: Floats) -> list[DecisionCounts]:
    """For thresholds in the user's units. No guard applies, as none does to a bare threshold."""
    plain = replace(scored, per_answer=None)
    scores = plain.turned(plain.scores)
    positive = plain.is_positive
    cuts = plain.turned(thresholds)

    def counts(rows: object) -> tuple[list[int], list[int]]:
        ordered = np.sort(scores[rows & ~np.isnan(scores)])
        below = ordered.searchsorted(cuts)
        return below.tolist(), (len(ordered) - below).tolist()

    missed, found = counts(positive)
    stopped, passed = counts(~positive)
    wrong = counts(plain.mask("wrong_answer"))[1]
    sizes = (int(positive.sum()), int((~positive).sum()))
    return [
        DecisionCounts(*sizes, found[i] + passed[i], missed[i] + stopped[i], passed[i], missed[i], wrong[i])
        for i in range(len(cuts))
    ]


def gradable(record: Record, scored: ScoredRows) -> dict[str, ScoredRows]:
    """The scores that a reader may have a threshold on: first the plain one, then the gate's own if it is another."""
    plain = scored.meta["statistics"][0]
    found = {record.statistic: scored.certified_by(record), plain: scored}  # a chosen score flatters its own split
    return {
        score_name(record, name): replace(found[name], statistic=name, per_answer=None)
        for name in (plain, record.statistic)
    }


def score_name(record: Record, statistic: str | None) -> str:
    if statistic == LEARNED:
        return "the learned score"
    if statistic not in (None, "top1"):
        return str(statistic).removeprefix(SIGNAL)
    return {None: "the score", "dot": "the dot product", "euclidean": "the distance"}.get(record.metric, "the cosine")


def grade(record: Record, scored: ScoredRows, threshold: object) -> Json:
    """A threshold that someone uses today is on the plain score, whichever one the gate has chosen.

    Its coverage and error rate are for the share of positives at which the record bounds its own.
    """
    name, plain = next(iter(gradable(record, scored).items()))
    cut = _checked_threshold(threshold)
    (outcome,) = outcomes_at(plain, np.array([cut]))
    prevalence = record.operating_point.prevalence
    weight = negative_weight(outcome.positives, outcome.negatives, prevalence)
    bounds = outcome.bounds(Goal(None, 1, confidence=record.settings.target.confidence, negative_weight=weight))
    shares = shares_of(outcome, prevalence)
    return {
        "threshold": cut,
        "score": name,
        **{name: outcome.rate(name) for name in ("far", "frr")},
        **{f"{name}_bound": bounds[name] for name in RATES},
        "coverage": shares.accepted,
        "error_rate": shares.error_rate,
        "prevalence": prevalence,
    }


def shares_of(outcome: DecisionCounts, prevalence: float | None) -> Shares:
    """In traffic with this share of positives, or else among the labelled rows."""
    if prevalence is None:
        return Shares(outcome.accepted / outcome.rows, outcome.undecided, outcome.rate("error"))
    positives = outcome.positives
    return Shares.at(
        prevalence,
        accepted=((outcome.accepted - outcome.false_accepts) / positives, outcome.rate("far")),
        rejected=(outcome.rate("frr"), (outcome.rejected - outcome.false_rejects) / outcome.negatives),
        wrong_answers=outcome.wrong_answers / positives,
    )
