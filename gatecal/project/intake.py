"""From the log into the queue. Rows are shuffled once, and later traffic joins the end."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints, seeded
from gatecal.base.digests import file_digest
from gatecal.errors import InputError
from gatecal.project.log_rows import LogRows, read_log
from gatecal.stats.queue import least_labels
from gatecal.store import files
from gatecal.store.queues import AUDIT, OF_REQUESTS, QUEUE, Labelling

if TYPE_CHECKING:
    from gatecal.project.workspace import Workspace

_MOST_ROWS_AT_ONCE, _MOST_SCOUTS = 200_000, 5000


def widen(workspace: "Workspace", gate: str) -> None:
    """A run may have started the queue on a young log. Until anyone has seen a row, a larger one can take its place."""
    labelling = workspace.project.labelling(gate)
    if (parts := labelling.parts()) and not (labelling.offers.entries() or labelling.labels.entries()):
        rows = pq.read_metadata(parts[0]).num_rows
        if rows < _MOST_SCOUTS * 10 and len(read_log(workspace, gate).frame) >= 2 * rows:
            take_in(workspace, gate, restart=True, with_seen=True)


def take_in(workspace: "Workspace", gate: str, restart: bool = False, with_seen: bool = False) -> int:
    """Add the requests that no queue has seen, to today's queue or with `restart` to a new one. Returns how many."""
    config = workspace.project.gates[gate]
    labelling = workspace.project.labelling(gate)
    log = read_log(workspace, gate)
    arrivals = log.frame["arrival"].to_numpy()
    with workspace.store.lock(f"labelling-{gate}"):
        folder = labelling.queue(restart)
        parts = sorted(folder.glob("*.parquet"))
        known = [*([] if with_seen else seen(labelling, QUEUE)), *map(_arrivals_in, parts)]
        is_new = ~np.isin(arrivals, np.concatenate([arrivals[:0], *known]))
        new = log.take(_shuffled(np.flatnonzero(is_new), config.seed, len(parts)))
        count = len(new.frame)
        scouts = 0 if parts else min(count // 10, _MOST_SCOUTS)
        least = least_labels(config.target.error or 1, config.target.confidence)
        if not parts and count - scouts < least:
            raise InputError(
                f"Gate '{gate}' has {count:,} new rows in its log, and its target takes {least:,} labels at the very "
                "least. Collect more: a few thousand rows suit a queue."
            )
        if count:
            files.make_private(labelling.folder)
            _write_part(folder, len(parts) + 1, new, scouts)
        remember(labelling, QUEUE, arrivals[is_new])
    return count


def put_repeats_back(workspace: "Workspace", gate: str) -> None:
    """Turn a queue with one row for each text into one of requests, in which its labels stand where they stood.

    Such a queue is the log's shuffle less the repeats, so the same shuffle gives them their places. Where the log no
    longer has them, a queue starts anew on the log as it is.
    """
    labelling = workspace.project.labelling(gate)
    with workspace.store.lock(f"labelling-{gate}"), workspace.store.scratch() as scratch:
        old = labelling.queue()
        if old.name.endswith(OF_REQUESTS):  # another process was first
            return
        files.make_private(labelling.folder)
        files.make_private(scratch)
        if all(_with_repeats(workspace, gate, path, scratch / "queue") for path in labelling.parts()):
            (scratch / "queue").rename(old.with_name(old.name + OF_REQUESTS))
            return
    take_in(workspace, gate, restart=True, with_seen=True)


def _with_repeats(workspace: "Workspace", gate: str, part: Path, folder: Path) -> bool:
    """Write this part of an old queue into the folder. False if the log has lost some of its requests."""
    rows = pq.read_table(part, columns=["arrival", "place"]).to_pandas()
    looks = [look for look in seen(workspace.project.labelling(gate), QUEUE) if np.isin(rows["arrival"], look).all()]
    if looks and len(looks[-1]) == len(rows):  # it had no repeat
        files.write(folder / part.name, part.read_bytes())
        return True
    log = read_log(workspace, gate)
    positions = np.flatnonzero(np.isin(log.frame["arrival"], looks[-1] if looks else []))
    if not looks or len(positions) < len(looks[-1]):
        return False
    number = int(part.name.partition("-")[0])
    requests = log.take(_shuffled(positions, workspace.project.gates[gate].seed, number - 1))
    tested = np.isin(requests.frame["arrival"], rows["arrival"][rows["place"] >= "0001"])
    _write_part(folder, number, requests, int(tested.argmax()) if number == 1 else 0)
    return True


def _shuffled(positions: Ints, seed: int, parts_before: int) -> Ints:
    return np.asarray(seeded(seed, f"queue {parts_before}").permutation(positions)[:_MOST_ROWS_AT_ONCE])


def _arrivals_in(part: Path) -> Ints:
    return np.asarray(pq.read_table(part, columns=["arrival"])["arrival"].to_numpy())


def _write_part(folder: Path, number: int, rows: LogRows, scouts: int) -> None:
    places = [f"{0 if i < scouts else number:04}-{i:08}" for i in range(len(rows.frame))]
    table = pa.Table.from_pandas(rows.frame.assign(place=places), preserve_index=False)
    for role, matrix in rows.matrices.items():
        table = table.append_column(role, pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]))
    _keep(folder, f"{number:04}", ".parquet", lambda path: pq.write_table(table, path))


def seen(labelling: Labelling, purpose: str = f"[{QUEUE}{AUDIT}]") -> list[Ints]:
    """The rows that were new at each look at the log, oldest first."""
    return [np.load(path) for path in sorted(labelling.folder.glob(f"seen/*-{purpose}-*.npy"))]


def remember(labelling: Labelling, purpose: str, arrivals: Ints) -> None:
    if len(arrivals):
        np.save(content := io.BytesIO(), arrivals)
        name = f"{len(list(labelling.folder.glob('seen/*.npy'))):06}-{purpose}"
        _keep(labelling.folder / "seen", name, ".npy", lambda path: path.write_bytes(content.getvalue()))


def _keep(folder: Path, name: str, suffix: str, write: Callable[[Path], Any]) -> None:
    """The file appears whole, with the start of its checksum in its name."""
    with files.replacing(aside := folder / f".{name}") as temporary:
        write(temporary)
    aside.rename(folder / f"{name}-{file_digest(aside)[:16]}{suffix}")
    files.sync(folder)
