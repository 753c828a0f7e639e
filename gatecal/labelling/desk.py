"""Where labels are asked for and stored. An offer is a row as its labeller sees it, under its `queue_id`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow.parquet as pq

from gatecal.base.digests import Json
from gatecal.calibration.queue import QueueRows
from gatecal.errors import InputError
from gatecal.project.workspace import Workspace
from gatecal.stages.queue import queue_of
from gatecal.store.queues import UNDONE


class Desk:
    def __init__(self, workspace: Workspace, gate: str) -> None:
        self.workspace, self.gate, self.labelling = workspace, gate, workspace.project.labelling(gate)

    def rows(self) -> QueueRows:
        """The queue on today's model and pool, with the labels as they are now."""
        return replace(self._scored, judgements=self.labelling.judgements())

    def next(self, count: int) -> list[Json]:
        rows = self.rows()
        chosen = rows.scored.rows.iloc[rows.queue.offer(len(rows.scored))].drop_duplicates("queue_id")[:count]
        chosen = chosen.drop(columns="nearest", errors="ignore").rename(columns={"nearest_text": "nearest"})
        return as_offers(chosen.assign(shown=self._shown[chosen["place"]].to_numpy()))

    def hand_out(self, offers: Sequence[Json]) -> None:
        """Keep what a sheet showed, so that its labels can be stored whatever has changed by then."""
        with self._lock():
            known = {(offer["queue_id"], offer.get("basis")) for offer in self.labelling.offers.entries()}
            self.labelling.offers.append([one for one in offers if (one["queue_id"], one.get("basis")) not in known])

    def store(self, labels: Iterable[Json], sheet: str | None = None) -> int:
        """Append those of the labels that change anything. Each has `queue_id`, `shown`, `label` and `by`."""
        with self._lock():
            entries, new = self.labelling.labels.entries(), []
            latest = {entry["queue_id"]: entry["label"] for entry in entries}
            # An old sheet that is taken again must not undo a correction that was made since.
            from_sheet = {entry["queue_id"]: entry["label"] for entry in entries if sheet and entry["sheet"] == sheet}
            for label in labels:
                before = latest.get(label["queue_id"], UNDONE)
                if label["label"] not in (before, from_sheet.get(label["queue_id"])):
                    new.append({**label, "sheet": sheet, "corrects": None if before == UNDONE else before})
            if new:
                self.labelling.labels.append(new)
        return len(new)

    @cached_property
    def _scored(self) -> QueueRows:
        if not self.workspace.project.gate(self.gate).has_queue:
            raise InputError(
                f"Gate '{self.gate}' has labelled `data`, and so no queue. `gatecal mine` proposes more rows for it."
            )
        self.workspace.preflight(self.gate)
        return queue_of(self.workspace.inputs(self.gate))

    @cached_property
    def _shown(self) -> Any:
        table = pq.ParquetDataset(self.labelling.parts()).read(["place", "shown"])
        return table.to_pandas().set_index("place")["shown"]

    def _lock(self) -> Any:
        return self.workspace.store.lock(f"labelling-{self.gate}")


def as_offers(rows: Any) -> list[Json]:
    served = rows.filter(["served_answer", "nearest", "nearest_id"]).to_dict("list")
    return [
        {"queue_id": name, "shown": json.loads(shown) | {column: values[i] for column, values in served.items()}}
        for i, (name, shown) in enumerate(zip(rows["queue_id"], rows["shown"], strict=True))
    ]
