"""Who has which rows to label, so that two people, or two tabs of one person, are not given the same ones."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from gatecal.base.digests import render, seal, unseal
from gatecal.labels.queues import Labelling


class Lease(NamedTuple):
    person: str
    until: float
    tab: str = ""  # It is empty for a sheet and for the terminal.


class Leases:
    """These are the leases that have not run out, as one tab sees them. Whoever changes them holds the claim."""

    def __init__(self, labelling: Labelling, tab: str = "") -> None:
        self._storage = labelling.storage
        self._key = f"{labelling.folder}/leases.json"
        self._tab = tab
        stored = unseal(self._storage.read(self._key) or b"") or {"rows": {}}
        leases = {queue_id: Lease(*lease) for queue_id, lease in stored["rows"].items()}
        now = time.time()
        self._rows = {queue_id: lease for queue_id, lease in leases.items() if lease.until > now}

    def is_held_by(self, queue_id: str, person: str) -> bool:
        lease = self._rows.get(queue_id)
        return lease is not None and (lease.person, lease.tab) == (person, self._tab)

    def is_free(self, queue_id: str, person: str) -> bool:
        return queue_id not in self._rows or self.is_held_by(queue_id, person)

    @property
    def people(self) -> set[str]:
        return {lease.person for lease in self._rows.values()}

    def taken_from(self, person: str) -> dict[str, str]:
        """Return who has each row that is not free for this person."""
        return {name: lease.person for name, lease in self._rows.items() if not self.is_held_by(name, person)}

    def grant(self, queue_ids: Iterable[str], person: str, seconds: float) -> None:
        new = Lease(person, time.time() + seconds, self._tab)
        granted = {name: new._replace(until=max(new.until, self._rows.get(name, new).until)) for name in queue_ids}
        self._keep(self._rows | granted)

    def end(self, queue_ids: Iterable[str], within: float = float("inf")) -> None:
        """End those of these rows' leases that would run out within so many seconds."""
        latest = time.time() + within
        ending = {name for name in queue_ids if name in self._rows and self._rows[name].until <= latest}
        self._keep({name: lease for name, lease in self._rows.items() if name not in ending})

    def of_others(self, person: str | None) -> str | None:
        """Return a sentence on the rows that other people have."""
        others = [lease for lease in self._rows.values() if lease.person != person]
        if not others:
            return None
        people = ", ".join(sorted({lease.person for lease in others}))
        until = datetime.fromtimestamp(max(lease.until for lease in others), UTC)
        return f"{len(others):,} rows are with {people}, at most until {until:%Y-%m-%d %H:%M} UTC."

    def _keep(self, rows: dict[str, Lease]) -> None:
        if rows != self._rows:
            self._rows = rows
            self._storage.replace(self._key, render(seal({"rows": {name: list(one) for name, one in rows.items()}})))
