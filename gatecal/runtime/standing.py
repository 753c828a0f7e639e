"""How a served gate is doing, for whoever watches the service."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple

from gatecal.record.schema import Record
from gatecal.runtime.served import Served


class Standing(NamedTuple):
    state: Literal["fresh", "due", "holding", "stale"]  # only a stale gate escalates everything
    reasons: list[str]
    record: Record
    promise: Callable[[], str | None]
    looked_at: float | None
    dropped_rows: int

    @classmethod
    def of(cls, serving: Served, dropped_rows: int) -> "Standing":
        release = serving.release
        is_holding = not release.news.holds.isdisjoint(serving.due)
        return cls(
            state="stale" if serving.stale else "holding" if is_holding else "due" if serving.due else "fresh",
            reasons=list(serving.stale | serving.due),
            record=release.record,
            promise=release.promise,
            looked_at=release.news.looked_at,
            dropped_rows=dropped_rows,
        )

    @property
    def made_at(self) -> float:
        return datetime.fromisoformat(self.record.created_at).timestamp()
