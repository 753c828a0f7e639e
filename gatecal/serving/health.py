"""A gate's health, as a service sees it."""

from typing import Self

from gatecal.release.verdict import Verdict


class Health(str):
    """It equals "ok", "attention" or "broken", and says why."""

    summary: str
    next_step: str

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        health = cls(verdict.health)
        health.summary = verdict.summary
        health.next_step = verdict.next_step
        return health
