"""What a gate has done in production: its decisions from the log, and its audited errors."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

import pandas as pd

from gatecal.errors import GatecalError
from gatecal.labels.entries import Audited
from gatecal.project.workspace import Workspace
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.release.evidence import audit_of
from gatecal.sources.read import read_batches
from gatecal.sources.spec import CARRIED
from gatecal.stats import binomial

ACTIONS = (ACCEPT, ESCALATE, REJECT)
_MOST_DAYS = 90
_DAYS_SHOWN_SINGLY = 14


class AuditedPeriod(NamedTuple):
    start: date
    rows: int
    wrong: int

    @property
    def interval(self) -> tuple[float, float]:
        return binomial.lower_bound(self.wrong, self.rows, 0.975), binomial.upper_bound(self.wrong, self.rows, 0.975)


class Production(NamedTuple):
    days: dict[date, Counter[str]]  # how often each action was taken
    audits: list[AuditedPeriod]

    @property
    def sentence(self) -> str:
        sentences = []
        if self.days:
            taken = sum(self.days.values(), Counter[str]())
            shares = ", ".join(f"{action} {taken[action] / taken.total():.1%}" for action in ACTIONS)
            sentences.append(f"From {min(self.days)} to {max(self.days)}, {taken.total():,} decisions: {shares}.")
        if rows := sum(period.rows for period in self.audits):
            wrong = sum(period.wrong for period in self.audits)
            sentences.append(f"Of {rows:,} accepted requests that were audited, {wrong:,} were errors.")
        return " ".join(sentences)


def production(workspace: Workspace, gate: str, record: Record) -> Production:
    """Return what any of the gate's records has done. A log that holds no decisions, or cannot be read, shows none."""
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
    return Production(latest, _by_period(audit_of(workspace, gate, record).requests))


def _by_period(requests: Sequence[Audited]) -> list[AuditedPeriod]:
    days = [date.fromisoformat(request.drawn_at[:10]) for request in requests]
    if len(set(days)) > _DAYS_SHOWN_SINGLY:
        days = [day - timedelta(day.weekday()) for day in days]
    rows = Counter(days)
    wrong = Counter(day for day, request in zip(days, requests, strict=True) if request.is_wrong)
    return [AuditedPeriod(day, rows[day], wrong[day]) for day in sorted(rows)]
