"""What must hold, and what should, before a record is served."""

from gatecal.base.digests import Json
from gatecal.calibration.promise import LEAST_EFFECTIVE_SHARE
from gatecal.calibration.wording import counts_wrong_answers, labels_short
from gatecal.errors import Check
from gatecal.sources.places import name_places
from gatecal.stats.names import USES_BETA

ROW_CHECKS = {"conflicting": "labels_agree", "in_pool": "held_out"}

_MOST_LEFT_OUT = 0.05
_LEAST_HARDNESS = 0.6


def row_checks(kind: str, excluded: Json, kept: int, places: Json) -> list[Check]:
    """Conflicts and queries that are in the pool warn, and block above 5% of the rows. `places` names the rows."""
    total = kept + sum(excluded[reason] for reason in ("repeated", "conflicting", "in_pool", "same_group"))
    problems = {
        "conflicting": "have both labels, and are left out ({}). Decide which label is right.",
        "in_pool": 'are queries that are in the pool, and are left out ({}). Remove them, or set in_pool = "mask".',
    }
    checks = []
    for reason in reasons_checked(kind):
        count, blocking = excluded[reason], excluded[reason] > _MOST_LEFT_OUT * total
        message = f"{count:,} of {total:,} rows {problems[reason].format(places.get(reason))}" if count else ""
        checks.append(Check(ROW_CHECKS[reason], count == 0, message + " Over 5% blocks the gate." * blocking, blocking))
    return checks


def reasons_checked(kind: str) -> list[str]:
    return {"pool": ["conflicting", "in_pool"], "pair": ["conflicting"]}.get(kind, [])


def record_checks(record: Json, require_certified: bool) -> list[Check]:
    """Each check that applies to the record. A failed blocking one keeps it from being promoted."""
    problems = {
        "informative": _uninformative(record),
        "certified": _provisional(record, require_certified),
        "accepts_something": _accepts_nothing(record),
        "texts_fit_the_model": _truncated(record),
        "texts_are_readable": _unreadable(record),
        "scores_fit_the_metric": _out_of_range(record),
        "rows_are_independent": _shared_texts(record),
        "answers_are_judged": _unjudged(record),
        "negatives_are_hard": _easy_negatives(record),
        "slices_meet_target": _broken_slices(record),
        "second_stage_helps": _idle_second_stage(record),
        "temperature_is_settled": _unsettled_temperature(record),
    }
    blocking = {"informative", *(["certified"] if require_certified else [])}
    return [
        Check(name, problems[name] is None, problems[name] or "", name in blocking)
        for name in record_check_names(record["settings"])
    ]


def record_check_names(settings: Json) -> list[str]:
    applies = {
        "informative": True,
        "certified": True,
        "accepts_something": True,
        "texts_fit_the_model": settings["kind"] != "scores",
        "texts_are_readable": settings["kind"] != "scores",
        "scores_fit_the_metric": settings["kind"] == "scores" and settings["metric"] is not None,
        "rows_are_independent": settings["kind"] == "pair",
        "answers_are_judged": settings["kind"] == "pool",
        "negatives_are_hard": settings["kind"] == "pair",
        "slices_meet_target": True,
        "second_stage_helps": settings["second_stage"] is not None,
        "temperature_is_settled": settings["statistic"] in (*USES_BETA, "auto") and settings["beta"] == "auto",
    }
    return [name for name in applies if applies[name]]


def _uninformative(record: Json) -> str | None:
    if record["verdict"] != "uninformative":
        return None
    low, high = record["auc_interval"]
    found = f"The score is uninformative: AUC {record['auc']:.3f}, 95% interval {low:.3f} to {high:.3f}."
    if high >= 0.5:
        return f"{found} No threshold on it separates the classes. Try another model or statistic, or label more rows."
    flag = "drop" if record["lower_is_better"] else "set"
    remedy = f"{flag} lower_is_better (--lower-is-better), or " if record["kind"] == "scores" else ""
    other = (
        "" if record["statistic"] in (None, "top1") else f", or gate on another statistic than {record['statistic']}"
    )
    return f"{found} The direction looks reversed: {remedy}check which label is the positive one{other}."


def _provisional(record: Json, required: bool) -> str | None:
    if record["verdict"] != "provisional":
        return None
    return (
        f"The targets are not certified, so the cuts carry no guarantee. {labels_short(record)}"
        + " require_certified is set." * required
    )


def _accepts_nothing(record: Json) -> str | None:
    if record["coverage"] or record["verdict"] == "uninformative":
        return None
    return (
        "The gate accepts nothing: no labelled row passes its accept cut, since errors score as well as the best "
        "positives. Check the labels of the best-scoring rows, loosen the target, or try another model."
    )


def _flagged(record: Json, flag: str) -> str | None:
    """Such as "2 rows (pairs.csv: rows 3, 9)"."""
    count, places = record["tallies"].get(flag), record["provenance"].get("flagged_rows", {}).get(flag)
    return f"{count:,} rows{f' ({name_places(places, count)})' if places else ''}" if count else None


def _unreadable(record: Json) -> str | None:
    rows = _flagged(record, "unreadable")
    return rows and (
        f"{rows} are unreadable: a text is mostly unknown tokens to the model. Such rows are always escalated. "
        "For other scripts, use a multilingual model."
    )


def _out_of_range(record: Json) -> str | None:
    rows = _flagged(record, "out_of_range")
    return rows and (
        f"{rows} have a score that the {record['metric']} metric cannot give, and are never accepted. "
        "Mend the scores, or `metric`."
    )


def _shared_texts(record: Json) -> str | None:
    share = record.get("effective_share", 1)
    if share >= LEAST_EFFECTIVE_SHARE:
        return None
    return (
        f"Many pairs share a text, which cuts the effective sample to {share:.0%} of the rows, so the bounds are too "
        'tight. Add a `group` column that is equal for related pairs, or name one: columns = { group = "text_a" }.'
    )


def _unjudged(record: Json) -> str | None:
    """A pool without answers, such as a cache, has nothing to judge by, and only its promise says so."""
    if counts_wrong_answers(record) or not (
        record["attention"]["has_answers"] or record["settings"]["target"]["error"]
    ):
        return None
    count = record["tallies"].get("unjudged", record["positive_set"]["n"])
    return (
        f"The right answer of {count:,} positives is not known, so wrong answers to them go uncounted, and the real "
        "error rate may be higher. Give the labelled queries and the pool an `answer` column."
    )


def _truncated(record: Json) -> str | None:
    rows = _flagged(record, "truncated")
    effect = (
        "They are calibrated on and accepted"
        if record["settings"]["allow_truncated"]
        else "`apply` never accepts such rows"
    )
    return rows and f"The model truncated a text in {rows}, whose scores ignore its end. {effect}."


def _easy_negatives(record: Json) -> str | None:
    hardness = record["negatives_hardness"]
    if hardness is None or (hardness["auc"] >= _LEAST_HARDNESS and hardness["auc_interval"][0] > 0.5):
        return None
    return (
        f"The negatives are no harder than randomly re-paired texts (AUC {hardness['auc']:.2f} between the two). "
        "If production compares near neighbours, easy negatives flatter the gate: label the pairs that `gatecal mine` "
        'proposes, and set certify_on = ["mined"].'
    )


def _broken_slices(record: Json) -> str | None:
    broken = [
        f"{name} ({', '.join(_rate_there(entry, rate) for rate in entry['breaks'])})"
        for name, entry in record["slices"].items()
        if entry["breaks"] and not entry["served"]
    ]
    remedy = "Label more rows there" if record["settings"]["per_slice"] else "Set per_slice = true"
    return f"The global cuts break the target in slice {'; '.join(broken[:5])}. {remedy}." if broken else None


def _rate_there(entry: Json, rate: str) -> str:
    return "error rate" if rate == "error" else f"{rate.upper()} {entry[f'global_{rate}']:.1%}"


def _idle_second_stage(record: Json) -> str | None:
    if record["second_stage"] is None or record["second_stage"]["used"]:
        return None
    if record["selection"] is None:
        return "There are too few labelled rows to fit a second stage, so it is not used. Label more rows."
    return "The second stage does not help: it decides no more than the first alone, so it is not used."


def _unsettled_temperature(record: Json) -> str | None:
    if record["statistic"] not in USES_BETA or not record["attention"]["at_edge"]:
        return None
    return f"The derived temperature, {record['attention']['beta']:.3g}, is at the edge of its grid. Try a fixed beta."
