"""One look of the keeper of a gate's budget: from a batch of the log's lines to the ledger's next head."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from gatecal.base.digests import Json
from gatecal.labels.feedback_ledger import Head
from gatecal.learning.budget import DAY, HOUR, Budget
from gatecal.learning.events import Event, Served, Tick
from gatecal.learning.intake import Batch, Cursor
from gatecal.learning.lines import was_scored, was_sure
from gatecal.learning.terms import Terms
from gatecal.record.policy import ACCEPT

DAYS_SHOWN = 400


def advanced(head: Head, batch: Batch, cursor: Cursor, terms: Terms, now: float) -> tuple[Head, list[Event]]:
    """Return the head with the batch applied, and the events that lead there."""
    budget = Budget.resume(head.budget)
    events = [*[terms] * (terms != budget.terms), Tick(now), *_joined(batch.events), Tick(now)]
    days = {day: list(figures) for day, figures in head.days.items()}

    def figures_at(moment: float) -> list[float]:
        return days.setdefault(str(int(moment // DAY)), [0, budget.balance])

    for event in events:
        budget.apply(event)
        if event is not events[0] and not isinstance(event, Terms):
            figures = figures_at(event.at)
            figures[1] = min(figures[1], budget.balance)
    for request in batch.requests:
        figures_at(request["at"])[0] += 1
    escalated = [] if batch.pieces else [one["at"] for one in batch.requests if one["action"] != ACCEPT]
    since = None if batch.pieces else head.unanswered_since or min(escalated, default=None)
    last_sure = max((one["at"] for one in batch.requests if was_sure(one)), default=None)
    unsure = sum(last_sure is None or one["at"] > last_sure for one in batch.requests if was_scored(one))
    return replace(
        head,
        budget=budget.state(),
        cursor=cursor.to_json(),
        days={day: days[day] for day in sorted(days, key=int)[-DAYS_SHOWN:]},
        unanswered=0 if batch.pieces else head.unanswered + len(escalated),
        unanswered_since=since,
        unsure=unsure + head.unsure * (last_sure is None),
        counts=_counted(head.counts, batch.counts),
    ), events


def date_of(day: str) -> datetime:
    return datetime.fromtimestamp(int(day) * DAY, UTC)


def _counted(before: Json, lines: Iterable[Json]) -> Json:
    days = defaultdict[str, Counter[str]](Counter, {day: Counter(counts) for day, counts in before.items()})
    for line in lines:
        days[str(int(line["at"] // DAY))].update(line["counts"])
    in_order = sorted(days, key=int)
    for day in in_order[:-DAYS_SHOWN]:
        days[in_order[-DAYS_SHOWN]].update(days[day])
    return {day: dict(days[day]) for day in in_order[-DAYS_SHOWN:]}


def _joined(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events, with each run of served answers within an hour as one."""
    run: Served | None = None
    for event in events:
        if isinstance(event, Served) and run and run.at // HOUR == event.at // HOUR:
            run = run._replace(answers=run.answers + event.answers)
            continue
        if run:
            yield run
        run = event if isinstance(event, Served) else None
        if not run:
            yield event
    if run:
        yield run
