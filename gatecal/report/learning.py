"""The page of a gate that learns: what it has served, the bound on its errors, and its budget, day by day."""

import time
from collections.abc import Sequence

from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.labels.feedback_ledger import FeedbackLedger, Head
from gatecal.labels.keeping import date_of
from gatecal.learning.budget import DAY, Budget
from gatecal.learning.tally import Tally
from gatecal.learning.terms import Terms
from gatecal.record.learning import Savings
from gatecal.record.schema import Record
from gatecal.report import charts
from gatecal.report.charts import Day
from gatecal.report.periods import Estimate, days_in_words, pooled
from gatecal.report.rendering import Table
from gatecal.store.artifacts import Store
from gatecal.wording.learning import PERIODS, figures_of, tallies_of
from gatecal.wording.numbers import share

_DAYS_LISTED = 31
_HEADER = ["served", "checks", "unchecked", "estimated error", "bound"]
_WIDEST_ALLOWANCE = 2  # A period says something once bad luck adds at most this many times the target to its bound.


def sections(store: Store, record: Record, head: Head | None) -> Json:
    """Without a head, the stored one is shown."""
    memory = store.manifest("memories", record.inputs["memory"])
    learned = memory["meta"]["learned"] if memory else {}
    rows = [[answer, f"{count:,}"] for answer, count in learned.items()]
    tables = {"Answers that it has learned": Table(["answer", "remembered requests"], rows, "The pool lacks these.")}
    head = head or FeedbackLedger(store.storage, record.gate).head()
    if not (head and (head.counts or any(requests for requests, _ in head.days.values()))):
        return {"periods": None, "charts": {}, "tables": tables}
    budget = Budget.resume(head.budget)
    terms = budget.terms
    days = [_day(budget, day, *figures) for day, figures in head.days.items()]
    periods = [[PERIODS[name], *_cells(tally)] for name, tally in tallies_of(budget, time.time()).items()]
    listed = [
        [str(day.date), f"{day.requests:,}", *_cells(day.tally)[:3], f"{day.lowest_balance:.0f}"]
        for day in reversed(days[-_DAYS_LISTED:])
    ]
    errors = errors_by_period(days, terms)
    by_period = [[estimate.days, *_cells(tally)] for estimate, tally in reversed(errors[-_DAYS_LISTED:])]
    note = f"Each bound allows for {terms.slack:.0f} wrong answers by bad luck, so days are pooled until that is few."
    drawn = charts.of_learning(days, [estimate for estimate, _ in errors], terms.error, terms.full) if days else {}
    return {
        "periods": Table(["period", *_HEADER], periods),
        "charts": {name: Markup(svg) for name, svg in drawn.items()},
        "tables": {
            "Its errors, period by period": Table(["days (UTC)", *_HEADER], by_period, note),
            "Day by day": Table(["day (UTC)", "requests", *_HEADER[:3], "lowest budget"], listed),
            "Savings, day by day": _savings_table(head),
            **tables,
        },
    }


def errors_by_period(days: Sequence[Day], terms: Terms) -> list[tuple[Estimate, Tally]]:
    """A period with no bound below 100% gets no bar."""

    def tally_of(period: Sequence[Day]) -> Tally:
        return Tally.of(day.tally for day in period)

    def is_enough(period: Sequence[Day]) -> bool:
        return terms.slack <= _WIDEST_ALLOWANCE * terms.error * tally_of(period).served

    def is_alarming(period: Sequence[Day]) -> bool:
        tally = tally_of(period)
        return tally.wrong - terms.error * tally.served > terms.full / 2

    found = []
    for period in pooled([day for day in days if day.tally.served], is_enough, is_alarming):
        tally = tally_of(period)
        rate = tally.error or 0
        bound = tally.error_bound or 1
        is_telling = tally.error is not None and (is_enough(period) or is_alarming(period))
        span = days_in_words(period[0].date, period[-1].date)
        found.append((Estimate(span, rate, rate, bound if bound < 1 else rate, is_telling), tally))
    return found


def _savings_table(head: Head) -> Table:
    names = ["requests", "answered", "judge_calls", "calls_saved", "tokens_avoided", "judge_tokens", "tokens_saved"]
    rows = [
        [str(date_of(day).date()), *(f"{getattr(Savings.of(counts), name):,}" for name in names)]
        for day, counts in reversed(list(head.counts.items())[-_DAYS_LISTED:])
    ]
    return Table(["day (UTC)", *(name.replace("_", " ") for name in names)], rows)


def _day(budget: Budget, day: str, requests: float, lowest: float) -> Day:
    end = (int(day) + 1) * DAY
    return Day(date_of(day).date(), int(requests), lowest, budget.period(end - DAY, end))


def _cells(tally: Tally) -> list[str]:
    figures = figures_of(tally)
    counts = [f"{figures[name]:,}" for name in ("served", "checks", "unchecked")]
    return [*counts, share(tally.error), "too few to tell" if tally.error_bound == 1 else share(tally.error_bound)]
