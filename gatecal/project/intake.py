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
from gatecal.project.log_rows import read_log
from gatecal.stats.queue import least_labels
from gatecal.store import files
from gatecal.store.queues import AUDIT, QUEUE, Labelling

if TYPE_CHECKING:
    from gatecal.project.workspace import Workspace

_MOST_ROWS_AT_ONCE, _MOST_SCOUTS = 200_000, 5000


def widen(workspace: "Workspace", gate: str) -> None:
    """A run may have started the queue on a young log. Until anyone has seen a row, a larger one can take its place."""
    labelling = workspace.project.labelling(gate)
    if (parts := labelling.parts()) and not (labelling.offers.entries() or labelling.labels.entries()):
        rows = pq.read_metadata(parts[0]).num_rows
        if rows < _MOST_SCOUTS * 10 and read_log(workspace, gate).frame["row_id"].nunique() >= 2 * rows:
            take_in(workspace, gate, restart=True, with_seen=True)


def take_in(workspace: "Workspace", gate: str, restart: bool = False, with_seen: bool = False) -> int:
    """Add the rows that no queue has seen yet, to today's queue or with `restart` to a new one. Returns how many."""
    config, labelling = workspace.project.gates[gate], workspace.project.labelling(gate)
    log = read_log(workspace, gate)
    with workspace.store.lock(f"labelling-{gate}"):
        folder, arrivals = labelling.queue(restart), log.frame["arrival"].to_numpy()
        parts = sorted(folder.glob("*.parquet"))
        queued = [pq.read_table(path, columns=["arrival", "row_id"]).to_pandas() for path in parts]
        known = [*([] if with_seen else seen(labelling, QUEUE)), *(rows["arrival"] for rows in queued)]
        is_new = ~np.isin(arrivals, np.concatenate([arrivals[:0], *known]))
        new = log.take(seeded(config.seed, f"queue {len(parts)}").permutation(np.flatnonzero(is_new)))
        if config.repeats == "drop":
            is_repeat = new.frame["row_id"].duplicated() | new.frame["row_id"].isin(
                {name for rows in queued for name in rows["row_id"]}
            )
            new = new.take(np.flatnonzero(~is_repeat))
        new = new.take(slice(_MOST_ROWS_AT_ONCE))
        count, scouts = len(new.frame), 0 if parts else min(len(new.frame) // 10, _MOST_SCOUTS)
        least = least_labels(config.target.error or 1, config.target.confidence)
        if not parts and count - scouts < least:
            raise InputError(
                f"Gate '{gate}' has {count:,} new distinct rows in its log, and its target takes {least:,} labels at "
                "the very least. Collect more: a few thousand rows suit a queue."
            )
        if count:
            places = [f"{0 if i < scouts else len(parts) + 1:04}-{i:08}" for i in range(count)]
            table = pa.Table.from_pandas(new.frame.assign(place=places), preserve_index=False)
            for role, matrix in new.matrices.items():
                table = table.append_column(role, pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]))
            _keep(folder, f"{len(parts) + 1:04}", ".parquet", lambda path: pq.write_table(table, path))
        remember(labelling, QUEUE, arrivals[is_new])
    return count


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
