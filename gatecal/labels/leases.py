"""Who has which rows to label, so that two people are not given the same ones."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime

from gatecal.base.digests import render, seal, unseal
from gatecal.labels.queues import Labelling


class Leases:
    """These are the leases that have not run out. Whoever changes them holds the labelling's claim."""

    def __init__(self, labelling: Labelling) -> None:
        self._storage = labelling.storage
        self._key = f"{labelling.folder}/leases.json"
        stored = unseal(self._storage.read(self._key) or b"") or {"rows": {}}
        now = time.time()
        self._rows: dict[str, tuple[str, float]] = {
            queue_id: (person, until) for queue_id, (person, until) in stored["rows"].items() if until > now
        }

    def is_free(self, queue_id: str, person: str) -> bool:
        return queue_id not in self._rows or self._rows[queue_id][0] == person

    @property
    def people(self) -> set[str]:
        return {person for person, _ in self._rows.values()}

    def grant(self, queue_ids: Iterable[str], person: str, seconds: float) -> None:
        until = time.time() + seconds
        granted = {name: (person, max(until, self._rows.get(name, ("", 0))[1])) for name in queue_ids}
        self._keep(self._rows | granted)

    def end(self, queue_ids: Iterable[str], within: float = float("inf")) -> None:
        """End those of these rows' leases that would run out within so many seconds."""
        latest = time.time() + within
        ending = {name for name in queue_ids if name in self._rows and self._rows[name][1] <= latest}
        self._keep({name: lease for name, lease in self._rows.items() if name not in ending})

    def of_others(self, person: str | None) -> str | None:
        """Return a sentence on the rows that other people have."""
        others = [lease for lease in self._rows.values() if lease[0] != person]
        if not others:
            return None
        people = ", ".join(sorted({name for name, _ in others}))
        until = datetime.fromtimestamp(max(until for _, until in others), UTC)
        return f"{len(others):,} rows are with {people}, at most until {until:%Y-%m-%d %H:%M} UTC."

    def _keep(self, rows: dict[str, tuple[str, float]]) -> None:
        if rows != self._rows:
            self._rows = rows
            self._storage.replace(self._key, render(seal({"rows": rows})))
