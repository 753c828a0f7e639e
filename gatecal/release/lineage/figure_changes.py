"""By how much one record's AUC, coverage and escalations differ from another's, with 95% intervals."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.roles import TEXT_ROLES
from gatecal.calibration.certifiers import can_grade_other_scores
from gatecal.errors import DamagedError
from gatecal.record.parts import not_none
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.stages.graph import stored
from gatecal.stages.scores import record_rows
from gatecal.stages.snapshots import load_rows
from gatecal.stats.separation import Z_95, auc_difference
from gatecal.store.artifacts import Store

_NEARLY_ALL = 0.95
# Rank correlations.
_RELATED = 0.3
_SORTED = 0.99


class Change(NamedTuple):
    low: float
    high: float
    paired: bool

    @classmethod
    def around(cls, change: float, variance: float, paired: bool) -> "Change":
        return cls(change - Z_95 * variance**0.5, change + Z_95 * variance**0.5, paired)


def changes(store: Store | None, old: Record, new: Record) -> dict[str, Change]:
    """Return the changes of "auc", "coverage" and "escalated". A queue's labels give no AUC of its log."""
    if old.learning or new.learning:  # Its shares are expected, and not counted on rows.
        return {}
    if not (can_grade_other_scores(old.settings) and can_grade_other_scores(new.settings)):
        return _of_logs(old, new)
    with suppress(DamagedError):  # a record from elsewhere, or one whose scores were pruned
        if store and (rows := _same_rows(store, old, new)) is not None:
            return _paired(rows)
    return _unpaired(old, new)


def _paired(rows: pd.DataFrame) -> dict[str, Change]:
    scored = rows.dropna()
    auc = auc_difference(*(scored[name].to_numpy() for name in ("score_old", "score_new", "label")))
    found = {"auc": Change.around(*auc, paired=True)}
    for name in ("coverage", "escalated"):
        moved = rows[f"{name}_new"].astype(float) - rows[f"{name}_old"]
        found[name] = Change.around(float(moved.mean()), float(moved.var()) / len(moved), paired=True)
    return found


def _same_rows(store: Store, old: Record, new: Record) -> pd.DataFrame:
    """Return both records' scores and decisions on the rows that certify both, or None if their rows differ."""
    is_one_snapshot = old.inputs["labels"] == new.inputs["labels"]
    before, after = (_decided(store, record, is_one_snapshot) for record in (old, new))
    if list(before) != list(after):
        return None
    names = [name for name in before if name not in ("score", "coverage", "escalated", "certifies")]
    rows = before.drop_duplicates(names).merge(after.drop_duplicates(names), on=names, suffixes=("_old", "_new"))
    if len(rows) < _NEARLY_ALL * max(len(before), len(after)) or ("row" in names and not _look_alike(rows)):
        return None
    rows = rows[rows["certifies_old"] & rows["certifies_new"]]
    return rows if rows.dropna()["label"].value_counts().ge(2).sum() == 2 else None


def _decided(store: Store, record: Record, by_position: bool) -> pd.DataFrame:
    """Return each row's score and decision, beside what tells that row in another record: its texts, or its place."""
    scored = record_rows(store, record)
    accepted, rejected = scored.decisions(Policy.of(record))
    names = scored.rows[["position"]]
    if not by_position:
        labels = stored(store, "labels", record.inputs["labels"])
        has_texts = set(TEXT_ROLES) & set(labels.meta["roles"])
        source = labels if has_texts else stored(store, "labels_source", record.provenance.labels_source)
        names = load_rows(source, *TEXT_ROLES, "file", "row").take(names["position"])
    return names.reset_index(drop=True).assign(
        label=scored.is_positive,
        score=np.where(scored.mask("unreadable"), np.nan, scored.turned(scored.scores)),
        coverage=accepted,
        escalated=~(accepted | rejected),
        certifies=~scored.set_aside(record.selection),
    )


def _look_alike(rows: pd.DataFrame) -> bool:
    """Files without texts hold the same rows if their scores go together, and not because both are sorted."""
    ranks = rows.groupby("label")[["score_old", "score_new", "row"]].rank(pct=True).corr().abs()
    return bool(ranks["score_old"]["score_new"] > _RELATED and ranks["score_old"]["row"] < _SORTED)


def _unpaired(old: Record, new: Record) -> dict[str, Change]:
    """Compare both at the new record's share of positives, so that labelling more of one class is no change."""
    mix = np.array([new.positive_set.n, new.negative_set.n]) / (new.positive_set.n + new.negative_set.n)
    variance = sum(
        (max(abs(end - not_none(one.auc)) for end in not_none(one.auc_interval)) / Z_95) ** 2 for one in (old, new)
    )
    found = {"auc": Change.around(not_none(new.auc) - not_none(old.auc), variance, paired=False)}
    before = _shares(old, mix)
    after = _shares(new, mix)
    return found | {
        name: Change.around(after[name][0] - before[name][0], after[name][1] + before[name][1], paired=False)
        for name in after
    }


def _shares(record: Record, mix: Any) -> dict[str, tuple[float, float]]:
    """Return coverage and the share escalated, each with its variance over samples of labels, which move the cuts."""
    point = record.operating_point
    sizes = np.array([record.positive_set.n, record.negative_set.n])
    accepted_negatives = not_none(point.far)
    positives_not_accepted = not_none(point.frr_if_escalations_rejected)
    accepted = np.array([1 - positives_not_accepted, accepted_negatives])
    escalated = np.array([positives_not_accepted - point.frr, point.far_if_escalations_accepted - accepted_negatives])
    far = record.roc.far
    frr = record.roc.frr
    accept_cut = (mix[0] * _swing(far, frr, accepted_negatives, sizes[1])) ** 2
    reject_cut = (mix[1] * _swing(frr[::-1], far[::-1], point.frr, sizes[0])) ** 2
    return {
        name: (float(mix @ shares), float(mix**2 @ (shares * (1 - shares) / sizes).clip(0) + cuts))
        for name, shares, cuts in (
            ("coverage", accepted, accept_cut),
            ("escalated", escalated, accept_cut + reject_cut),
        )
    }


def _swing(bounded: list[float], other: list[float], rate: float, rows: int) -> float:
    """Return how far one rate moves along the ROC curve when the rate that a cut holds moves by its standard error."""
    step = (max(rate, 1 / rows) * (1 - rate) / rows) ** 0.5
    return float(np.ptp(np.interp([max(rate - step, 0), rate + step], bounded, other)) / 2)


def _of_logs(old: Record, new: Record) -> dict[str, Change]:
    shares = pd.DataFrame([{"coverage": one.coverage, "escalated": one.escalated} for one in (old, new)])
    sizes = [one.queue.rows if one.queue else one.positive_set.n + one.negative_set.n for one in (old, new)]
    variances = (shares * (1 - shares)).div(sizes, axis=0).sum()
    return {name: Change.around(float(shares[name].diff()[1]), float(variances[name]), False) for name in shares}
