"""A table gate's merged table."""

from gatecal.assets.keys import gate_key
from gatecal.assets.node import Built, Node
from gatecal.assets.session import GATE_LOADER, Session

from gatecal.base.digests import digest
from gatecal.record.parts import not_none

MERGED = "merged"


def merged_table(gate: str) -> Node:
    def build(session: Session) -> Built:
        """The table itself is put together when an asset takes it."""
        workspace = session.workspace
        population = workspace.population(gate)
        record = workspace.store.gate(gate).find()
        rows = population.rows().summary["rows"]
        figures = {"record": record.id, **not_none(record.table).to_json(), "rows": rows, "dagster/row_count": rows}
        return Built(digest(record.id, population.data_keys(), population.labels_key()), figures)

    return Node(
        gate_key(gate, MERGED),
        "The table as it came, with each row's survivor. An asset that takes this one gets it as a DataFrame.",
        build,
        gates=[],
        deps=[gate_key(gate, "record")],
        checks={},
        kind="pandas",
        io_manager=GATE_LOADER,
    )
