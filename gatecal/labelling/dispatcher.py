"""Where labels are asked for and stored. An offer is a row as its labeller sees it, under its `queue_id`."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints
from gatecal.base.digests import Json
from gatecal.calibration.certifiers import sequential_test
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.calibration.sequential import SequentialTest
from gatecal.errors import InputError
from gatecal.labelling.exchange import Given
from gatecal.labelling.taking import Taken, new_entries
from gatecal.populations.epochs import teach_again
from gatecal.populations.intake import take_in, widen
from gatecal.populations.logged_requests import LoggedRequests
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import queued_rows, with_judgements
from gatecal.stages.segments import Items
from gatecal.store.labels import Labels
from gatecal.store.leases import Leases
from gatecal.store.queues import SCOUT
from gatecal.workspace import Workspace

_FEW_ERRORS = 25  # the first cut then accepts over a fifth of the rows
_ORIGIN = ("after_the_scout", "tested_in", "queue")  # why a row was asked about


class Dispatcher:
    def __init__(self, workspace: Workspace, gate: str) -> None:
        self.workspace = workspace
        self.gate = gate
        self.labelling = workspace.project.labelling(gate)
        self.has_queue = isinstance(workspace.population(gate), LoggedRequests)  # any gate can be audited

    def claim(self) -> AbstractContextManager[object]:
        return self.workspace.store.claim(f"labelling-{self.gate}")

    def rows(self) -> SequentialTest:
        """The queue on today's model and pool, with the labels as they are now."""
        labelled = with_judgements(self._scored, self.labelling.judgements())
        return sequential_test(labelled, self._inputs.settings)

    def lease(self, count: int, person: str, seconds: float, goals: Sequence[float] = ()) -> list[Json]:
        """The queue's next rows that nobody else has. They are this person's for so long, or until labelled.

        While one of the coverages in `goals` is within reach, these are just the rows for that.
        """
        self.prepare()  # which may take minutes, and so is done before the claim is made
        with self.claim():
            leases = Leases(self.labelling)
            offers = self._next_offers(self.rows(), count, goals, lambda name: leases.is_free(name, person))
            self.remember(offers)
            leases.grant((offer["queue_id"] for offer in offers), person, seconds)
        return offers

    def remember(self, offers: Sequence[Json]) -> None:
        """What was shown is kept, so that its label can be stored whatever has changed by then."""
        known = {_purpose(entry) for entry in self.labelling.offers.entries() if "shown" in entry}
        self.labelling.append(self.labelling.offers, [one for one in offers if _purpose(one) not in known])

    def prepare(self) -> None:
        _ = self._scored

    def begin(self) -> str | None:
        """Before the first row is handed out. Returns what the labeller should know."""
        widen(self.workspace.population(self.gate))
        test = self.rows()
        if test.labelled.first_length * test.settings.target.rates["error"] >= _FEW_ERRORS:
            return None
        return (
            f"The queue began with {test.labelled.first_length:,} rows, so its first cut is loose and may never pass. "
            "With a few thousand more in the log, start again with --restart."
        )

    def extend(self) -> bool:
        """Whether the log had new rows for a queue that has run out."""
        with suppress(InputError):  # the log may be gone by now, and the queue goes on without it
            if take_in(self.workspace.population(self.gate)):
                self.forget()
                return True
        return False

    def teach_again(self) -> None:
        teach_again(self.workspace.population(self.gate))
        self.forget()

    def restart(self, too_old: Sequence[Ints]) -> None:
        take_in(self.workspace.population(self.gate), restart=True, too_old=too_old)

    def forget(self) -> None:
        """After the queue has got more rows."""
        self.workspace.tables.forget()
        for name in ("_scored", "_of_the_log", "_shown"):
            vars(self).pop(name, None)

    def _next_offers(
        self, test: SequentialTest, count: int, goals: Sequence[float], is_free: Callable[[str], bool]
    ) -> list[Json]:
        names = self._of_the_log["queue_id"].to_numpy()
        reach = test.rows_to_reach(goals)
        ways = (reach[1] if reach and len(reach[1]) else test.offers(), test.offers_meanwhile())
        free = ((row for row in way if is_free(names[row])) for way in ways)
        chosen = next(filter(None, (_first_texts(rows, names, count) for rows in free)), [])
        return [
            offer | self._origin(certifies=bool(row >= test.labelled.scouts), is_teaching=test.is_teaching)
            for offer, row in zip(self._as_offers(chosen), chosen, strict=True)
        ]

    def _origin(self, certifies: bool, is_teaching: bool) -> Json:
        queue = self.labelling.queue()
        return dict(zip(_ORIGIN, (certifies, None if is_teaching else queue, queue), strict=True))

    def release(self, offers: Sequence[Json], within: float) -> None:
        with self.claim():
            Leases(self.labelling).end((offer["queue_id"] for offer in offers), within)

    def shown(self) -> dict[str, list[Json]]:
        """Each way in which a row has been shown to anyone."""
        found: dict[str, list[Json]] = {}
        for entry in (*self.labelling.offers.entries(), *self.labelling.labels.entries()):
            if "shown" in entry:
                found.setdefault(entry["queue_id"], []).append(entry["shown"])
        return found

    def blank_offer(self) -> Json:
        """What a sheet's columns follow from when no row is left to hand out."""
        offers = self._as_offers([0]) if self.has_queue else self.labelling.offers.entries()
        return next((offer["shown"] for offer in offers if "shown" in offer), {})

    def answers(self) -> set[str]:
        """Those of today's pool."""
        pool = self.workspace.tables.pool_of(self.gate)
        if not (pool and "answer" in pool.summary["roles"]):
            return set()
        items = Items.of(pool.snapshot().rows)
        return set(items["answer"].take(np.unique(items["answer"].codes(), return_index=True)[1])) - {""}

    def take(self, sheet: Sequence[Given], named: str | None, user: str, path: str | None) -> Taken:
        with self.claim():
            taken = new_entries(self.labelling.read(), sheet, named, user)
            offers = {offer["queue_id"]: offer for offer in self.labelling.offers.entries()}
            # A row that was never handed out has been picked. It must not change a score that is being certified.
            picked = {"after_the_scout": self.labelling.judgements().scout_is_done, "queue": self.labelling.queue()}
            origins = (offers.get(entry["queue_id"], picked) for entry in taken.entries)
            self.append(
                [
                    entry | {name: origin[name] for name in _ORIGIN if name in origin} | {"sheet": path}
                    for entry, origin in zip(taken.entries, origins, strict=True)
                ]
            )
        return taken

    def store(self, offer: Json, label: str, person: str) -> None:
        """One label from someone who has the row before them."""
        with self.claim():
            self.append([self.entry(offer, label, person, self.labelling.read())])

    @staticmethod
    def entry(offer: Json, label: str, person: str, labels: Labels) -> Json:
        row = labels.standing_row(offer["queue_id"])
        entry = {name: offer[name] for name in ("queue_id", "shown", *_ORIGIN) if name in offer}
        entry |= {"label": label, "by": person, "beside_others": True, "corrects": row and row.opinions.get(person)}
        return entry | {"sheet": None}

    def append(self, entries: list[Json]) -> None:
        """The caller holds the claim."""
        self.labelling.append(self.labelling.labels, entries)
        Leases(self.labelling).end(entry["queue_id"] for entry in entries)

    def _as_offers(self, rows: list[int]) -> list[Json]:
        frame = self._of_the_log.iloc[rows].drop(columns="nearest", errors="ignore")
        frame = frame.rename(columns={"nearest_text": "nearest"})
        return as_offers(frame.assign(shown=self._shown[frame["place"]].to_numpy()))

    @cached_property
    def _of_the_log(self) -> Any:
        rows = self._scored.rows
        return rows[rows["place"] >= SCOUT]

    @cached_property
    def _scored(self) -> ScoredRows:
        inputs = self._inputs
        with self.workspace.store.working():
            return queued_rows(inputs.settings, inputs.record_artifacts())

    @cached_property
    def _inputs(self) -> GateInputs:
        self.workspace.preflight(self.gate)
        return self.workspace.inputs(self.gate)

    @cached_property
    def _shown(self) -> Any:
        table = pq.ParquetDataset(self.labelling.parts()).read(["place", "shown"])
        return table.to_pandas().set_index("place")["shown"]


def _first_texts(rows: Iterable[int], names: Any, count: int) -> list[int]:
    """One row for each label."""
    found: dict[str, int] = {}
    for row in rows:
        found.setdefault(names[row], row)
        if len(found) == count:
            break
    return list(found.values())


def _purpose(offer: Json) -> str:
    return json.dumps([offer.get(name) for name in ("queue_id", "shown", *_ORIGIN)])


def as_offers(rows: Any) -> list[Json]:
    served = rows.filter(["served_answer", "nearest", "nearest_id"]).to_dict("list")
    return [
        {"queue_id": name, "shown": json.loads(shown) | {column: values[i] for column, values in served.items()}}
        for i, (name, shown) in enumerate(zip(rows["queue_id"], rows["shown"], strict=True))
    ]
