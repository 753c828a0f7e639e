"""What a project has found out about a record since it was made. Services read this beside the record."""

from collections.abc import Sequence
from typing import NamedTuple

from gatecal.base.digests import Json, digest

WITHDRAWN = "withdrawn"
AUDIT = "audit"
CHECK_SHARE = 0.05  # by default
# These are about the pool, and so about any record that was made on it.
POOL_REASONS = ("corpus", "growth", WITHDRAWN)
SERVED_ROLES = ("answer", "text", "id")  # what a query gets is the first of these that its item has


def answer_mark(answer: str) -> str:
    """Stands for an answer, or for an item that has none, and shows no text."""
    return digest(answer)[:16]


class News(NamedTuple):
    stale: dict[str, str] = {}
    withdrawn: frozenset[str] = frozenset()  # the marks of the answers that the pool no longer has
    promotion: int = 0  # its number in the gate's history
    voided: dict[str, tuple[int, str]] = {}  # for each reason, the last promotion that left a record behind for it
    since_replaced: dict[str, str] = {}  # what has happened after another record took its place
    looked_at: float | None = None  # by the daemon, in seconds since 1970
    overdue_at: float | None = None
    holds: frozenset[str] = frozenset()  # the reasons that leave the record usable on its own pool and model
    pool: str | None = None  # with turnover, the version of the pool that is served
    check_share: float | None = None  # with labels from the fallback, the chance that a request is drawn

    @classmethod
    def of(cls, document: Json) -> "News":
        """Earlier releases wrote `stale` alone."""
        return cls(
            stale=document.get("stale", {}),
            withdrawn=frozenset(document.get("withdrawn", ())),
            promotion=document.get("promotion", 0),
            voided={reason: (number, detail) for reason, (number, detail) in document.get("voided", {}).items()},
            looked_at=document.get("looked_at"),
            overdue_at=document.get("overdue_at"),
            holds=frozenset(document.get("holds", ())),
            pool=document.get("pool"),
            check_share=document.get("check_share"),
        )

    def overtaken_by(self, later: "News") -> "News":
        """The news of a record that a service goes on with, although another has been promoted."""
        voided = {reason: detail for reason, (number, detail) in later.voided.items() if number > self.promotion}
        found = {reason: detail for reason, detail in later.stale.items() if reason in POOL_REASONS}
        return self._replace(
            withdrawn=self.withdrawn | later.withdrawn,
            since_replaced=voided | found,
            check_share=later.check_share,
            looked_at=later.looked_at,
            overdue_at=later.overdue_at,
        )


def of_promotions(history: Sequence[Json]) -> Json:
    """The part of the news that follows from a gate's history."""
    voided = {
        reason: [number, detail]
        for number, entry in enumerate(history, 1)
        for reason, detail in entry.get("voids", {}).items()
    }
    return {"promotion": len(history), "voided": voided}
