"""The page of a gate that learns: what it has served, the bound on its errors, and its budget, day by day."""

import time

from markupsafe import Markup

from gatecal.base.digests import Json
from gatecal.labels.feedback_ledger import FeedbackLedger, Head
from gatecal.labels.keeping import date_of
from gatecal.learning.budget import DAY, Budget
from gatecal.learning.tally import Tally
from gatecal.record.learning import Savings
from gatecal.record.schema import Record
from gatecal.report import charts
from gatecal.report.charts import Day
from gatecal.report.rendering import Table
from gatecal.store.artifacts import Store
from gatecal.wording.learning import PERIODS, figures_of, tallies_of
from gatecal.wording.numbers import share
from gatecal.wording.savings import savings_in_words

_DAYS_LISTED = 31
_HEADER = ["served", "checks", "unchecked", "estimated error", "bound"]


def sections(store: Store, record: Record, head: Head | None) -> Json:
    """Without a head, the stored one is shown."""
    memory = store.manifest("memories", record.inputs["memory"])
    learned = memory["meta"]["learned"] if memory else {}
    rows = [[answer, f"{count:,}"] for answer, count in learned.items()]
    tables = {"Answers that it has learned": Table(["answer", "remembered requests"], rows, "The pool lacks these.")}
    head = head or FeedbackLedger(store.storage, record.gate).head()
    if not (head and (head.counts or any(requests for requests, _ in head.days.values()))):
        return {"savings": None, "periods": None, "charts": {}, "tables": tables}
    budget = Budget.resume(head.budget)
    savings = head.savings()
    days = [_day(budget, day, *figures) for day, figures in head.days.items()]
    periods = [[PERIODS[name], *_cells(tally)] for name, tally in tallies_of(budget, time.time()).items()]
    listed = [
        [str(day.date), f"{day.requests:,}", *_cells(day.tally), f"{day.lowest_balance:.0f}"]
        for day in reversed(days[-_DAYS_LISTED:])
    ]
    note = f"Each bound allows for {budget.terms.slack:.0f} wrong answers by bad luck, so a quiet day's is wide."
    drawn = charts.of_learning(days, budget.terms.error, budget.terms.full) if days else {}
    return {
        "savings": savings and savings_in_words(savings, budget.period()),
        "periods": Table(["period", *_HEADER], periods),
        "charts": {name: Markup(svg) for name, svg in drawn.items()},
        "tables": {
            "Day by day": Table(["day (UTC)", "requests", *_HEADER, "lowest budget"], listed, note),
            "Savings, day by day": _savings_table(head),
            **tables,
        },
    }


def _savings_table(head: Head) -> Table:
    names = ["requests", "answered", "judge_calls", "calls_saved", "tokens_avoided", "judge_tokens", "tokens_saved"]
    rows = [
        [str(date_of(day).date()), *(f"{getattr(Savings.of(counts), name):,}" for name in names)]
        for day, counts in reversed(list(head.counts.items())[-_DAYS_LISTED:])
    ]
    return Table(["day (UTC)", *(name.replace("_", " ") for name in names)], rows)


def _day(budget: Budget, day: str, requests: float, lowest: float) -> Day:
    end = (int(day) + 1) * DAY
    return Day(date_of(day).date(), int(requests), lowest, budget.period(end - DAY, end), budget.period(end=end))


def _cells(tally: Tally) -> list[str]:
    figures = figures_of(tally)
    counts = [f"{figures[name]:,}" for name in ("served", "checks", "unchecked")]
    return [*counts, share(tally.error), share(tally.error_bound)]
