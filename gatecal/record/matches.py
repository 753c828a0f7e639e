"""What a request was matched with when it was logged. In a pool with turnover, that item may be long gone."""

import json
from typing import NamedTuple

from gatecal.base.digests import Json, digest
from gatecal.record.schema import Record
from gatecal.record.settings import PER_QUERY, Settings

MATCH = "match"  # the column of a queue that holds it


class Match(NamedTuple):
    scorer: str  # its mark
    pool_size: int  # that the deciding record was made for
    score: float
    action: str
    answer: str
    nearest: str
    nearest_id: str

    @classmethod
    def parse(cls, cell: str) -> "Match":
        return cls(*json.loads(cell))

    @property
    def cell(self) -> str:
        return json.dumps(self)

    @property
    def columns(self) -> Json:
        """`judged` is what a label is about: the answer, or else the item itself."""
        served = {"served_answer": self.answer, "nearest": self.nearest, "nearest_id": self.nearest_id}
        return {"score": self.score, **served, "judged": self.answer or self.nearest or self.nearest_id}


def scorer_mark(space_version: str | None, settings: Settings, beta: float | None) -> str:
    """Return a digest that is equal for two records whose scores mean the same."""
    weighting = [settings.k, PER_QUERY if settings.beta == PER_QUERY else beta] if settings.statistic != "top1" else []
    return digest(space_version, settings.metric, settings.statistic, weighting)[:16]


def mark_of(record: Record) -> str:
    return scorer_mark(record.space_version, record.settings, record.attention.beta if record.attention else 0)


def keeps_its_matches(settings: Settings) -> bool:
    """A score that labels train is another one by the time that a logged request is labelled."""
    return settings.turnover and not settings.is_trained
