"""A table gate's two tables: every row with its survivor, and one filled row for each cluster."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from gatecal.assets.keys import gate_key
from gatecal.assets.node import Built, Node
from gatecal.assets.session import GATE_LOADER, Session

from gatecal.base.digests import digest
from gatecal.project.workspace import Workspace
from gatecal.record.parts import not_none
from gatecal.record.policy import ACCEPT, ESCALATE

MERGED = "merged"
MERGED_ROWS = "merged_rows"
TABLES: dict[str, Callable[[Any], Any]] = {MERGED: attrgetter("rows"), MERGED_ROWS: attrgetter("merged")}


def merged_table(gate: str) -> Node:
    return _node(gate, MERGED, "The table as it came, with each row's survivor.")


def merged_rows(gate: str) -> Node:
    return _node(gate, MERGED_ROWS, "One row for each cluster, with its empty cells filled from its duplicates.")


def files_not_yet_shown(workspace: Workspace, gate: str) -> str | None:
    """Return a digest of a table gate's files, if its assets were made from others. No record sees every column."""
    shown = workspace.store.recall([MERGED, gate]) if workspace.project.gates[gate].kind == "table" else None
    return files if shown and shown["files"] != (files := _files(workspace, gate)) else None


def _files(workspace: Workspace, gate: str) -> str:
    return digest([table.fingerprints for table in workspace.population(gate).live_tables()])


def _node(gate: str, name: str, description: str) -> Node:
    def build(session: Session) -> Built:
        """The table is stored nowhere, and is put together again when an asset takes it."""
        from pandas.util import hash_pandas_object

        from gatecal.kinds.table.output import merged_table

        workspace = session.workspace
        record = workspace.store.gate(gate).find()
        if (key := (gate, record.id)) not in session.tables:
            workspace.population(gate).rows().check_its_size()
            session.tables[key] = merged_table(workspace, gate, record)
        table = session.tables[key]
        rows = TABLES[name](table)
        figures = {
            "record": record.id,
            "fields": not_none(record.table).fields,
            "rows": len(rows),
            "merged": table.counts[ACCEPT],
            "survivors": table.rows.loc[table.rows["action"] == ACCEPT, "survivor"].nunique(),
            "to_review": table.counts[ESCALATE],
            "dagster/row_count": len(rows),
        }
        workspace.store.remember([MERGED, gate], {"files": _files(workspace, gate)})
        content = hash_pandas_object(rows.astype(str), index=False, categorize=False).to_numpy().tobytes().hex()
        return Built(digest(record.id, list(map(str, rows)), content), figures)

    return Node(
        gate_key(gate, name),
        f"{description} An asset that takes this one gets it as a DataFrame.",
        build,
        gates=[],
        deps=[gate_key(gate, "record")],
        checks={},
        kind="pandas",
        io_manager=GATE_LOADER,
    )
