"""What a gate has done in production: its decisions from the log, and its audited errors."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import date
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from gatecal.errors import GatecalError
from gatecal.labels.entries import Audited
from gatecal.project.workspace import Workspace
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.release.evidence import audit_of
from gatecal.report.periods import Estimate, days_in_words, pooled
from gatecal.report.rendering import Table
from gatecal.sources.read import read_batches
from gatecal.sources.spec import CARRIED
from gatecal.stats import binomial

ACTIONS = (ACCEPT, ESCALATE, REJECT)
_MOST_DAYS = 90
_MOST_PERIODS = 100
_LEAST_ROWS = 20  # Fewer have an interval that spans most of the chart, however many of them are wrong.
_CONFIDENCE = 0.975  # on each side
_USUAL_TARGET = 0.05  # Days are pooled for this once the record has no `error` target.


class AuditedPeriod(NamedTuple):
    days: str
    rows: int
    wrong: int
    counts_today: bool

    @classmethod
    def of(cls, days: Sequence[Sequence[Audited]], counts_today: bool) -> "AuditedPeriod":
        span = days_in_words(_day_of(days[0][0]), _day_of(days[-1][0]))
        return cls(span, sum(map(len, days)), sum(one.is_wrong for day in days for one in day), counts_today)

    @property
    def estimate(self) -> Estimate:
        low, high = (
            bound(self.wrong, self.rows, _CONFIDENCE) for bound in (binomial.lower_bound, binomial.upper_bound)
        )
        return Estimate(self.days, self.wrong / self.rows, low, high, self.rows >= _LEAST_ROWS, self.counts_today)

    def cells(self) -> list[str]:
        found = self.estimate
        rate = f"{found.rate:.1%} ({found.low:.1%} to {found.high:.1%})" if found.is_telling else "too few to tell"
        standing = "" if self.counts_today else "outweighed by newer labels"
        return [self.days, f"{self.rows:,}", f"{self.wrong:,}", rate, standing]


class Production(NamedTuple):
    days: dict[date, Counter[str]]  # how often each action was taken
    audits: list[AuditedPeriod]
    by_record: dict[str, str]  # what the audits have found of each record's requests

    @property
    def sentence(self) -> str:
        sentences = []
        if self.days:
            taken = sum(self.days.values(), Counter[str]())
            shares = ", ".join(f"{action} {taken[action] / taken.total():.1%}" for action in ACTIONS)
            span = days_in_words(min(self.days), max(self.days))
            sentences.append(f"Its log has {taken.total():,} decisions: {shares} ({span}).")
        if rows := sum(period.rows for period in self.audits):
            wrong = sum(period.wrong for period in self.audits)
            sentences.append(
                f"Of {rows:,} accepted requests that were audited under any record, {wrong:,} were errors."
            )
        if past := sum(period.rows for period in self.audits if not period.counts_today):
            sentences.append(f"Newer labels have outweighed {past:,} of those requests, which do not count today.")
        return " ".join(sentences)

    def audit_table(self) -> Table:
        header = ["days (UTC)", "audited", "wrong", "error (95% interval)", "today"]
        rows = [period.cells() for period in reversed(self.audits[-_MOST_PERIODS:])]
        return Table(header, rows, "Days are pooled until they have enough requests to tell.").without_empty_columns()


def production(workspace: Workspace, gate: str, record: Record) -> Production:
    """Return what any of the gate's records has done. `record` is the current one.

    A log that holds no decisions, or cannot be read, shows none.
    """
    days: dict[date, Counter[str]] = {}
    with suppress(GatecalError):
        own = workspace.store.gate(gate).ids()
        for frame, _ in read_batches(workspace.project.log_table(gate)):
            rows = frame.reindex(columns=[CARRIED + name for name in ("time", "action", "record")])
            rows = rows.set_axis(["time", "action", "record"], axis=1).astype(str)
            rows = rows[rows["record"].isin(own) & rows["action"].isin(ACTIONS)]
            day = pd.to_datetime(rows["time"], utc=True, errors="coerce", format="ISO8601").dt.date
            for (moment, action), count in rows.groupby([day, "action"]).size().items():
                days.setdefault(moment, Counter())[action] += count
    latest = {day: days[day] for day in sorted(days)[-_MOST_DAYS:]}
    audited = workspace.population(gate).audited()
    counting = set(audit_of(workspace, gate, record).requests)
    rows = Counter(request.record for request in audited)
    wrong = Counter(request.record for request in audited if request.is_wrong)
    return Production(
        latest,
        audits_by_period(audited, counting, record.settings.target.error or _USUAL_TARGET),
        {name: f"{wrong[name]:,} of {rows[name]:,} wrong" for name in rows if name},
    )


def audits_by_period(audited: Sequence[Audited], counting: Container[Audited], target: float) -> list[AuditedPeriod]:
    """A period has enough requests to show that the target is met. Those that count today are pooled by themselves."""
    enough = binomial.rows_needed(0, target, _CONFIDENCE)

    def is_alarming(days: Sequence[Sequence[Audited]]) -> bool:
        return AuditedPeriod.of(days, True).estimate.low > target

    def is_enough(days: Sequence[Sequence[Audited]]) -> bool:
        return sum(map(len, days)) >= max(_LEAST_ROWS, 0 if is_alarming(days) else enough)

    found = []
    for counts_today in (False, True):
        requests = sorted((one for one in audited if (one in counting) == counts_today), key=_day_of)
        days = [list(day) for _, day in groupby(requests, _day_of)]
        found += [AuditedPeriod.of(period, counts_today) for period in pooled(days, is_enough, is_alarming)]
    return found


def _day_of(request: Audited) -> date:
    return date.fromisoformat(request.drawn_at[:10])
