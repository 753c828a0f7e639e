"""Whether a record is certified on labels that are newer than the evidence against an earlier one."""

from datetime import datetime
from typing import NamedTuple

from gatecal.base.digests import Json, code_hash
from gatecal.labels.queues import epoch_of
from gatecal.project.workspace import Workspace
from gatecal.record.schema import QueueProgress, Record
from gatecal.stages.graph import queue_folder_of
from gatecal.stages.snapshots import load_rows
from gatecal.store.artifacts import Store


class NewRows(NamedTuple):
    new: int
    now: int
    before: int


def fresh_since(workspace: Workspace, gate: str, record: Record, refuted: Record, moment: str) -> str | None:
    """Return when the record's labels began, if that is after the moment and enough of them are new.

    A queue must have been started since. Of a labelled file, at least half of the rows must be new.
    """
    if record.verdict != "certified":
        return None

    def began() -> Json:
        if record.queue:
            return {"at": _start_of_the_queue(workspace, gate, record, record.queue)}
        rows = new_rows(workspace.store, record.inputs["labels"], refuted.inputs["labels"])
        return {"at": workspace.store.gate(gate).first_use(record).created_at if 2 * rows.new >= rows.now else None}

    at: str | None = workspace.store.memo(["fresh labels", gate, record.id, refuted.id, code_hash()], began)["at"]
    return at if at and datetime.fromisoformat(at) > datetime.fromisoformat(moment) else None


def new_rows(store: Store, snapshot: str, earlier: str) -> NewRows:
    """Count the rows of a snapshot that an earlier one lacks. Where that one has been pruned, all count as new."""
    now, before = (
        set(load_rows(found, "hash")["hash"]) if key and (found := store.find("snapshots", key)) else set()
        for key in (snapshot, earlier)
    )
    return NewRows(len(now - before), len(now), len(before))


def rows_that_could_certify(record: Record) -> int:
    """Return the fewest labels that could certify the record's loosest target."""
    from gatecal.stats.evidence import least_rows

    target = record.settings.target
    return least_rows(max(target.rates.values()), 1 - target.confidence)


def _start_of_the_queue(workspace: Workspace, gate: str, record: Record, queue: QueueProgress) -> str | None:
    """A queue reuses the label of a text that it meets again, so it must also have enough labels of its own."""
    epoch = epoch_of(queue_folder_of(workspace.store, record))
    given = workspace.population(gate).labelling.ledger.read().given
    own = [entry for entry in given if entry.queue and epoch_of(entry.queue) == epoch and entry.at <= record.created_at]
    certifying = {entry.queue_id for entry in own if entry.use == "certify"}
    enough = min(rows_that_could_certify(record), (queue.labelled - (queue.teaching or 0)) / 2)
    return own[0].at if certifying and len(certifying) >= enough else None
