"""What must hold, and what should, before a record is served."""

from collections.abc import Callable
from typing import NamedTuple

from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL
from gatecal.errors import Check
from gatecal.kinds.context import wording as context
from gatecal.kinds.registry import KINDS
from gatecal.record.parts import not_none
from gatecal.record.sampling import FIXED_SAMPLE
from gatecal.record.schema import Record, Slice
from gatecal.record.settings import LEARNED, Settings
from gatecal.scoring.statistics import uses_beta
from gatecal.sources.places import name_places
from gatecal.sources.rules.built_in import MOST_LEFT_OUT
from gatecal.wording.fixed_sample import LEAST_EFFECTIVE_SHARE
from gatecal.wording.promise import why_provisional

_LEAST_HARDNESS = 0.6


class RowCheck(NamedTuple):
    name: str
    statement: str
    reason: str  # why such rows are left out
    problem: str


def row_checks_for(settings: Settings) -> list[RowCheck]:
    agree = RowCheck(
        "labels_agree",
        "No query or pair has both labels. More than 5% of the rows blocks the gate.",
        "conflicting",
        "have both labels, and are left out ({}). Decide which label is right.",
    )
    held_out = RowCheck(
        "held_out",
        "No labelled query is in the pool. More than 5% of the rows blocks the gate.",
        "in_pool",
        'are queries that are in the pool, and are left out ({}). Remove them, or set in_pool = "mask".',
    )
    kind = KINDS[settings.kind]
    return [agree] * bool(kind.texts) + [held_out] * (kind.searches_pool and not kind.selects_passages)


def row_checks(settings: Settings, excluded: Json, kept: int, places: Json) -> list[Check]:
    """`places` names the rows that were left out for each reason."""
    total = kept + sum(excluded[why] for why in ("repeated", "conflicting", "in_pool", "same_group"))
    results = []
    for name, _, reason, problem in row_checks_for(settings):
        count = excluded[reason]
        blocking = excluded[reason] > MOST_LEFT_OUT * total
        message = f"{count:,} of {total:,} rows {problem.format(places.get(reason))}" if count else ""
        results.append(Check(name, count == 0, message + " Over 5% blocks the gate." * blocking, blocking))
    return results


class RecordCheck(NamedTuple):
    name: str
    statement: str  # what holds if it passes
    problem: Callable[[Record], str | None]
    applies: object = True


def checks_for(settings: Settings) -> list[RecordCheck]:
    """Return the checks that a record with these settings gets."""
    if settings.budget:  # A gate that learns has no labelled rows, and nothing may keep its new record waiting.
        return []
    kind = KINDS[settings.kind]
    weighs = settings.statistic == "auto" or uses_beta(settings.statistic)
    texts = kind.texts
    pairs = kind.has_pairs
    pool = kind.searches_pool
    weighs = weighs and settings.beta == "auto" and kind.searches_pool
    checks = [
        RecordCheck("informative", "The AUC's 95% interval lies above 0.5.", _uninformative),
        _CERTIFIED,
        RecordCheck("accepts_something", "The accept cut lets some labelled rows through.", _accepts_nothing),
        RecordCheck("texts_fit_the_model", "The model truncated no text.", _truncated, texts),
        RecordCheck("texts_are_readable", "No text is mostly unknown tokens.", _unreadable, texts),
        RecordCheck(
            "scores_fit_the_metric", "The metric can give every score.", _impossible, settings.metric and not texts
        ),
        RecordCheck("rows_are_independent", "Shared texts cost at most a third of the sample.", _shared_texts, pairs),
        RecordCheck("answers_are_judged", "Every positive has a known answer.", _unjudged, pool),
        RecordCheck(
            "negatives_are_hard",
            "The negatives are harder than random pairs.",
            _easy_negatives,
            pairs and settings.sampling is FIXED_SAMPLE,
        ),
        RecordCheck("slices_meet_target", "No slice significantly breaks the target.", _broken_slices),
        RecordCheck("slices_are_distinct", "No two slices differ in letter case alone.", _twin_slices),
        RecordCheck("second_stage_helps", "The second stage decides more rows.", _idle_stage, settings.second_stage),
        RecordCheck(
            "learning_helps", "The learned score beats the plain ones.", _idle_learning, settings.statistic == LEARNED
        ),
        RecordCheck("answers_differ", "Answers need cuts of their own.", _idle_answers, settings.per_answer),
        RecordCheck("temperature_is_settled", "The derived temperature lies inside its grid.", _unsettled, weighs),
    ]
    return [check for check in _OWN_CHECKS.get(settings.kind, checks) if check.applies]


def record_checks(record: Record, require_certified: bool = False) -> list[Check]:
    """A failed blocking check keeps the record from being promoted."""
    problems = {check.name: check.problem(record) for check in checks_for(record.settings)}
    if require_certified and (problem := problems.get("certified")):
        problems["certified"] = f"{problem} require_certified is set."
    blocking = {"informative", *["certified"] * require_certified}
    return [Check(name, problem is None, problem or "", name in blocking) for name, problem in problems.items()]


def _uninformative(record: Record) -> str | None:
    if record.verdict != "uninformative":
        return None
    low, high = not_none(record.auc_interval)
    found = f"The score is uninformative: AUC {record.auc:.3f}, 95% interval {low:.3f} to {high:.3f}."
    if high >= 0.5:
        return f"{found} No threshold on it separates the classes. Try another model or statistic, or label more rows."
    flag = "drop" if record.lower_is_better else "set"
    remedy = f"{flag} lower_is_better (--lower-is-better), or " if not KINDS[record.kind].texts else ""
    other = "" if record.statistic in (None, "top1") else f", or gate on another statistic than {record.statistic}"
    return f"{found} The direction looks reversed: {remedy}check which label is the positive one{other}."


def _provisional(record: Record) -> str | None:
    if record.verdict != "provisional":
        return None if record.verdict == "certified" else "An uninformative score certifies nothing."
    return why_provisional(record)


def _accepts_nothing(record: Record) -> str | None:
    if record.coverage or record.verdict == "uninformative" or record.queue:
        return None
    return (
        "The gate accepts nothing: no labelled row passes its accept cut, since errors score as well as the best "
        "positives. Check the labels of the best-scoring rows, loosen the target, or try another model."
    )


def _flagged(record: Record, flag: str) -> str | None:
    """Name the flagged rows, as in "2 rows (pairs.csv: rows 3, 9)"."""
    count = getattr(record.tallies, flag)
    places = record.provenance.flagged_rows.get(flag)
    return f"{count:,} rows{f' ({name_places(places, count)})' if places else ''}" if count else None


def _unreadable(record: Record) -> str | None:
    rows = _flagged(record, "unreadable")
    return rows and (
        f"{rows} are unreadable: a text is mostly unknown tokens or single letters to the model. "
        "Such rows are always escalated. For other scripts, use a multilingual model."
    )


def _impossible(record: Record) -> str | None:
    rows = _flagged(record, "out_of_range")
    return rows and (
        f"{rows} have a score that the {record.metric} metric cannot give, and are never accepted. "
        "Mend the scores, or `metric`."
    )


def _shared_texts(record: Record) -> str | None:
    share = record.effective_share
    if share >= LEAST_EFFECTIVE_SHARE:
        return None
    return (
        f"Many pairs share a text, which cuts the effective sample to {share:.0%} of the rows, so the bounds are too "
        'tight. Add a `group` column that is equal for related pairs, or name one: columns = { group = "text_a" }.'
    )


def _unjudged(record: Record) -> str | None:
    """A pool without answers, such as a cache, has nothing to judge by, and only its promise says so."""
    if record.counts_wrong_answers or not (
        (record.attention and record.attention.has_answers) or record.settings.target.error
    ):
        return None
    count = record.tallies.unjudged or record.positive_set.n
    return (
        f"The right answer of {count:,} positives is not known, so wrong answers to them go uncounted, and the real "
        "error rate may be higher. Give the labelled queries and the pool an `answer` column."
    )


def _truncated(record: Record) -> str | None:
    rows = _flagged(record, "truncated")
    effect = (
        "They are calibrated on and accepted" if record.settings.allow_truncated else "`apply` never accepts such rows"
    )
    return rows and f"The model truncated a text in {rows}, whose scores ignore its end. {effect}."


def _easy_negatives(record: Record) -> str | None:
    hardness = record.negatives_hardness
    if hardness is None or (hardness.auc >= _LEAST_HARDNESS and hardness.auc_interval[0] > 0.5):
        return None
    return (
        f"The negatives are no harder than randomly re-paired texts (AUC {hardness.auc:.2f} between the two). "
        "If production compares near neighbours, easy negatives flatter the gate: label the pairs that `gatecal mine` "
        'proposes, and set certify_on = ["mined"].'
    )


def _broken_slices(record: Record) -> str | None:
    broken = [
        f"{name} ({', '.join(_rate_there(entry, rate) for rate in entry.breaks)})"
        for name, entry in record.slices.items()
        if entry.breaks and not entry.served
    ]
    remedy = "Label more rows there" if record.settings.per_slice else "Set per_slice = true"
    return f"The global cuts break the target in slice {'; '.join(broken[:5])}. {remedy}." if broken else None


def _twin_slices(record: Record) -> str | None:
    first: dict[str, str] = {}
    twins = [
        f"{other!r} and {name!r}"
        for name in record.slices
        if (other := first.setdefault(name.casefold(), name)) != name
    ]
    return (
        f"The slices {'; '.join(twins[:5])} differ only in letter case, and count apart. Spell them alike."
        if twins
        else None
    )


def _rate_there(entry: Slice, rate: str) -> str:
    return "error rate" if rate == "error" else f"{rate.upper()} {getattr(entry, f'global_{rate}'):.1%}"


def _idle_stage(record: Record) -> str | None:
    if record.second_stage is None or record.second_stage.used:
        return None
    if record.selection is None and not (record.queue and record.queue.teaching):
        return "There are too few labelled rows to fit a second stage, so it is not used. Label more rows."
    return "The second stage does not help: it decides no more than the first alone, so it is not used."


def _idle_learning(record: Record) -> str | None:
    if record.learned is None or record.learned.used:
        return None
    plain = (record.statistic or str(record.metric)).removeprefix(SIGNAL)
    if not record.learned.rows:
        return f"There are too few labelled rows to learn a score from, so {plain} is used. Label more."
    return f"The learned score does not beat {plain} on the rows set aside for it, so {plain} is used."


def _idle_answers(record: Record) -> str | None:
    if record.per_answer:
        return None
    return "These labels do not show that the answers need cuts of their own, so all share the common ones."


def _unsettled(record: Record) -> str | None:
    if not uses_beta(record.statistic) or not (record.attention and record.attention.at_edge):
        return None
    return f"The derived temperature, {record.attention.beta:.3g}, is at the edge of its grid. Try a fixed beta."


_CERTIFIED = RecordCheck("certified", "Every target is met by its confidence bound.", _provisional)
_OWN_CHECKS = {
    "context": [
        _CERTIFIED,
        RecordCheck("texts_are_readable", "The model reads every question.", context.unreadable),
        RecordCheck("relevant_ids_are_in_the_pool", "The pool has every relevant id.", context.gone_ids),
        RecordCheck("second_stage_helps", "A cross-encoder, if there is one, is used.", _idle_stage),
    ]
}
