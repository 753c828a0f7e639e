"""The page of a context gate: passages kept against questions served, beside a fixed k and a floor on the score."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from gatecal.base.arrays import Floats, Mask
from gatecal.base.digests import Json
from gatecal.calibration.certifiers import certifier_for
from gatecal.kinds.context.certifier import QuestionsTest, candidate_scores, relevant_marks
from gatecal.kinds.context.selecting import DISTANCES
from gatecal.kinds.context.signals import padded
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.report.charts import of_keeping
from gatecal.report.rendering import Table
from gatecal.stages.labels import rows_of_record
from gatecal.store.artifacts import Store
from gatecal.wording.numbers import percent, share

_STEPS = np.linspace(0, 1, 101)


class Point(NamedTuple):
    kept: float
    served: float  # of the questions whose candidates hold a relevant passage
    refused: float | None  # of the questions with no answer


class Policies:
    """It grades ways of keeping passages, on the questions that did not train."""

    def __init__(self, store: Store, record: Record) -> None:
        test = certifier_for(rows_of_record(store, record), record.settings)
        assert isinstance(test, QuestionsTest)
        rows = test.questions
        self.scores = candidate_scores(rows)
        self.plain = padded(list(rows["plain"]))
        self.ranks = np.where(np.isnan(self.scores), np.nan, np.arange(self.scores.shape[1]))
        self.relevant = relevant_marks(rows)
        self.has_no_answer = (rows["label"] == 0).to_numpy()
        self.plain_name = "your retriever's score" if test.scored.meta["has_given_scores"] else "the cosine"

    def at(self, is_kept: Mask) -> Point:
        served = (is_kept & self.relevant)[self.relevant.any(axis=1)].sum(axis=1) > 0
        refused = is_kept[self.has_no_answer].sum(axis=1) == 0
        return Point(
            float(is_kept.sum(axis=1).mean()), float(served.mean()), float(refused.mean()) if len(refused) else None
        )

    def curve(self, scores: Floats) -> list[Point]:
        return [self.at(scores >= cut) for cut in np.unique(np.nanquantile(scores, _STEPS, method="lower"))]


def sections(store: Store, record: Record, current: float | None) -> tuple[Json, Json | None]:
    """Return what the page shows, and the grade of the user's own floor."""
    if not record.positive_set.n:
        return {"chart": None, "policies": None, "graded": None}, None
    context = not_none(record.context)
    policies = Policies(store, record)
    points = {"this gate": policies.at(policies.scores >= context.cut)}
    if context.fixed_k:
        points[f"k = {context.fixed_k}, for the same target"] = policies.at(policies.ranks < context.fixed_k)
    grade: Json | None = None
    graded = None
    if current is not None:
        floor = -current if record.settings.matching.get(DISTANCES) else current
        points["your floor"] = own = policies.at(policies.plain >= floor)
        grade = {"threshold": current, "score": policies.plain_name, "frr": 1 - own.served, "mean_kept": own.kept}
        graded = grade["sentence"] = _in_words(record, grade)
    curves: dict[str, Any] = {
        "the gate's score": policies.curve(policies.scores),
        "a fixed k": policies.curve(-policies.ranks),
        "a floor": policies.curve(policies.plain),
    }
    points["every candidate"] = policies.at(policies.ranks >= 0)
    rows = [[name, f"{one.kept:.2f}", share(one.served), share(one.refused)] for name, one in points.items()]
    table = Table(["keeping", "passages", "served", "no answer, none kept"], rows).without_empty_columns()
    del points["every candidate"]
    chart = Markup(of_keeping(curves, points, 1 - record.settings.target.frr))
    return {"chart": chart, "policies": table, "graded": graded, "plain": policies.plain_name}, grade


def _in_words(record: Record, grade: Json) -> str:
    target = record.settings.target.frr
    standing = "misses" if grade["frr"] > target else "on these questions is within"
    return (
        f"Your floor of {grade['threshold']!r} on {grade['score']} keeps {grade['mean_kept']:.2f} passages, and "
        f"{grade['frr']:.1%} of the questions lose their relevant one. That {standing} the target of {percent(target)}."
    )
