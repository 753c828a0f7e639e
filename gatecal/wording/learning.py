"""What is said about a gate that learns from its fallback."""

from gatecal.base.digests import Json
from gatecal.learning.budget import DAY, HOUR, Budget
from gatecal.learning.tally import Tally
from gatecal.learning.terms import Terms
from gatecal.record.learning import FallbackNoise
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.wording.numbers import listed, percent

PERIODS = {"last_day": "In the last day", "last_week": "In the last week", "all_time": "In all"}


def promise(record: Record) -> str:
    terms = Terms.of(record.settings)
    return (
        f"The answers that differ from the fallback's answer are at most {percent(terms.error)} of the requests that "
        f"the gate has answered or checked, plus {terms.allowance():.0f}. That holds at {percent(1 - terms.risk)} "
        "confidence for any one period, whatever the traffic does. The answers that are served while one piece of "
        "feedback is on its way come on top, once."
    )


def rules(record: Record) -> dict[str, str]:
    share = percent(Terms.of(record.settings).check_share)
    return {
        "accept": "where the answer is likely enough to be right; the cut moves with the error budget",
        "reject": "never",
        "escalate": f"otherwise, and for a check of at least {share} of those that it would accept",
    }


def facts(record: Record) -> dict[str, str]:
    fitted = not_none(record.learning)
    found = {
        "expected": f"It is sure of {record.coverage:.1%} of recent requests, with {record.error_rate:.1%} wrong."
        if record.coverage
        else "It is not yet sure of any answer. Pass each of the fallback's answers to `Gate.feedback`.",
        "feedback": f"{fitted.position:,} pieces, of which the probability is fitted on {fitted.tested:,}.",
        "memory": f"{fitted.remembered:,} requests, with {fitted.learned_answers:,} answers that the pool lacks."
        if fitted.remembered
        else "",
        "fallback": noise_in_words(fitted.noise) if fitted.noise else "",
    }
    return {heading: text for heading, text in found.items() if text}


def noise_in_words(noise: FallbackNoise) -> str:
    return (
        f"The fallback disagrees with itself on about {noise.rate:.1%} of the requests "
        f"(95% interval {noise.low:.1%} to {noise.high:.1%})."
    )


def tallies_of(budget: Budget, now: float) -> dict[str, Tally]:
    """Return the tally of each of PERIODS. A period begins with the hour that holds its start."""
    return dict(zip(PERIODS, map(budget.period, (now - DAY - HOUR, now - 7 * DAY - HOUR, 0)), strict=True))


def progress_of(
    budget: Budget, pieces: int, record: Record | None, learned: Json, now: float
) -> tuple[list[str], Json]:
    """Return the notes and the figures of `status`. `learned` has the commonest answers that the pool lacks."""
    terms = budget.terms
    tallies = tallies_of(budget, now)
    fitted = record.learning if record else None
    overdue = len(budget.overdue())
    notes = [_tally_in_words(PERIODS[name], tally) for name, tally in tallies.items() if tallies["all_time"].served]
    notes.append(f"Its budget is {budget.balance:.0f} of {terms.full:.0f}, after {pieces:,} pieces of feedback.")
    if overdue:
        notes.append(
            f"{overdue:,} checks have had no feedback for {terms.feedback_minutes:g} minutes, and count as wrong."
        )
    if fitted and learned:
        notes.append(f"It has learned {fitted.learned_answers:,} answers that no pool has: {listed(list(learned))}.")
    if fitted and fitted.noise:
        notes.append(noise_in_words(fitted.noise))
    figures = {
        **{name: figures_of(tally) for name, tally in tallies.items()},
        "balance": budget.balance,
        "full": terms.full,
        "allowance": terms.allowance(),
        "feedback": pieces,
        "learned_answers": learned,
        "disagreement": fitted.noise.to_json() if fitted and fitted.noise else None,
    }
    return notes, {"budget": figures, "feedback_overdue": overdue}


def figures_of(tally: Tally) -> Json:
    shown = {name: getattr(tally, name) for name in ("served", "checks", "error", "error_bound")}
    return shown | {"unchecked": min(round(tally.unchecked), tally.served)}


def _tally_in_words(period: str, tally: Tally) -> str:
    if not tally.served:
        return f"{period} it has served no answer."
    estimate = "" if tally.error is None else f"about {tally.error:.1%}, and "
    unchecked = figures_of(tally)["unchecked"]
    return (
        f"{period} it has served {tally.served:,} answers: {estimate}at most {tally.error_bound:.1%} differ from the "
        f"fallback's.{f' That counts {unchecked:,} unchecked ones in full.' if unchecked else ''}"
    )
