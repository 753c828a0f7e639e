"""Where labels are asked for and stored. An offer is a row as its labeller sees it, under its `queue_id`."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow.parquet as pq

from gatecal.base.digests import Json
from gatecal.calibration.scored_rows import ScoredRows
from gatecal.calibration.sequential import SequentialTest
from gatecal.errors import InputError
from gatecal.labelling.exchange import Given
from gatecal.labelling.taking import Taken, new_entries
from gatecal.populations.logged_requests import LoggedRequests
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import queued_rows, with_judgements
from gatecal.store.leases import Leases
from gatecal.workspace import Workspace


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
        return SequentialTest(labelled, self._inputs.settings)

    def lease(self, count: int, person: str, seconds: float, goals: Sequence[float] = ()) -> list[Json]:
        """The queue's next rows that nobody else has. They are this person's for so long, or until labelled.

        While one of the coverages in `goals` is within reach, these are just the rows for that.
        """
        scored = self._scored.rows  # which may take minutes, and so is done before the claim is made
        names = scored["queue_id"].to_numpy()
        with self.claim():
            test = self.rows()
            queue = test.queue
            leases = Leases(self.labelling)
            reach = None if len(queue.scouts_wanted) else test.rows_to_reach(goals)
            wanted = reach[1] if reach and len(reach[1]) else queue.offer(len(scored))
            if not any(leases.is_free(names[row], person) for row in wanted):
                wanted = queue.offer_meanwhile()
            chosen = list(islice((row for row in wanted if leases.is_free(names[row], person)), count))
            rows = (
                scored.iloc[chosen].drop(columns="nearest", errors="ignore").rename(columns={"nearest_text": "nearest"})
            )
            offers = as_offers(rows.assign(shown=self._shown[rows["place"]].to_numpy()))
            for offer, row in zip(offers, chosen, strict=True):
                offer["after_the_scout"] = bool(row >= queue.scouts)
                offer["tested_in"] = None if len(queue.scouts_wanted) else self.labelling.queue()
            # What was shown is kept, so that its label can be stored whatever has changed by then.
            known = self.shown()
            self.labelling.append(
                self.labelling.offers, [one for one in offers if one["shown"] not in known.get(one["queue_id"], ())]
            )
            leases.grant(names[chosen], person, seconds)
        return offers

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

    def take(self, sheet: Sequence[Given], named: str | None, user: str, path: str | None) -> Taken:
        with self.claim():
            taken = new_entries(self.labelling.read(), sheet, named, user)
            offers = self.labelling.offers.entries()
            later = {offer["queue_id"] for offer in offers if offer.get("after_the_scout")}
            tested_in = {offer["queue_id"]: offer.get("tested_in") for offer in offers}
            origins = [
                {
                    "sheet": path,
                    "after_the_scout": one["queue_id"] in later,
                    "tested_in": tested_in.get(one["queue_id"]),
                }
                for one in taken.entries
            ]
            self._append([one | origin for one, origin in zip(taken.entries, origins, strict=True)])
        return taken

    def store(self, offer: Json, label: str, person: str) -> None:
        """One label from someone who has the row before them."""
        entry = {name: offer.get(name) for name in ("queue_id", "shown", "after_the_scout", "tested_in")}
        with self.claim():
            row = self.labelling.read().standing_row(offer["queue_id"])
            entry |= {"label": label, "by": person, "beside_others": True, "corrects": row and row.opinions.get(person)}
            self._append([{**entry, "sheet": None}])

    def _append(self, entries: list[Json]) -> None:
        self.labelling.append(self.labelling.labels, entries)
        Leases(self.labelling).end(entry["queue_id"] for entry in entries)

    @cached_property
    def _scored(self) -> ScoredRows:
        inputs = self._inputs
        with self.workspace.store.working():
            return queued_rows(inputs.settings, inputs.record_artifacts())

    @cached_property
    def _inputs(self) -> GateInputs:
        if not self.has_queue:
            raise InputError(
                f"Gate '{self.gate}' has labelled `data`, and so no queue. `gatecal mine` proposes more rows for it."
            )
        self.workspace.preflight(self.gate)
        return self.workspace.inputs(self.gate)

    @cached_property
    def _shown(self) -> Any:
        table = pq.ParquetDataset(self.labelling.parts()).read(["place", "shown"])
        return table.to_pandas().set_index("place")["shown"]


def as_offers(rows: Any) -> list[Json]:
    served = rows.filter(["served_answer", "nearest", "nearest_id"]).to_dict("list")
    return [
        {"queue_id": name, "shown": json.loads(shown) | {column: values[i] for column, values in served.items()}}
        for i, (name, shown) in enumerate(zip(rows["queue_id"], rows["shown"], strict=True))
    ]
