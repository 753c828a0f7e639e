"""One word for how a record stands. It is green only where nothing speaks against the record."""

from collections.abc import Sequence
from typing import NamedTuple

from gatecal.errors import Check
from gatecal.lifecycle.regression import NO_REGRESSION
from gatecal.record.schema import Record

# What each check is about, so that its name reads rightly beside "passed" and beside "failed".
_SUBJECTS = {
    "binding": "match with the live system",
    "promise": "promise on today's pool",
    "movement": "previous cuts",
    "label_age": "age of the labels",
    "published": "publishing",
    "require": "requirements",
    NO_REGRESSION: "quality against the last record",
    "informative": "separation",
    "certified": "certification",
    "accepts_something": "coverage",
    "texts_fit_the_model": "length of the texts",
    "texts_are_readable": "readability",
    "scores_fit_the_metric": "range of the scores",
    "rows_are_independent": "independence of the rows",
    "answers_are_judged": "known answers",
    "negatives_are_hard": "hardness of the negatives",
    "slices_meet_target": "targets in each slice",
    "slices_are_distinct": "names of the slices",
    "second_stage_helps": "second stage",
    "learning_helps": "learned score",
    "answers_differ": "cuts for each answer",
    "temperature_is_settled": "temperature",
    "unreadable": "inputs",
}


class Health(NamedTuple):
    word: str
    level: str  # passed, warning or failed


def subject_of(check: Check) -> str:
    return _SUBJECTS.get(check.name, check.name.replace("_", " "))


def health_of(state: str, record: Record | None, checks: Sequence[Check]) -> Health:
    levels = {check.name: check.level for check in checks}
    if record is None or state not in ("fresh", "holding"):
        return Health(state, "failed")
    if "failed" in levels.values():
        return Health("failing", "failed")
    doubts = {
        "holding": state == "holding",
        "accepts nothing": not (record.coverage or record.table),
        record.verdict: record.verdict != "certified",
        "regressed": levels.get(NO_REGRESSION) == "warning",
        "has warnings": "warning" in levels.values(),
        "audit inconclusive": levels.get("audit") == "inconclusive",
    }
    return next((Health(word, "warning") for word, applies in doubts.items() if applies), Health("fresh", "passed"))
