"""What each check is about, in words."""

from gatecal.errors import Check
from gatecal.record.facts import NO_REGRESSION

# Each subject reads rightly beside "passed" and beside "failed".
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


def subject_of(check: Check) -> str:
    return _SUBJECTS.get(check.name, check.name.replace("_", " "))
