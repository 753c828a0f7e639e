"""The error budget of a gate that learns from its fallback."""

from gatecal.assets.keys import gate_key
from gatecal.assets.node import Built, Node
from gatecal.assets.session import Session

from gatecal.base.digests import digest

BUDGET = "budget"


def budget(gate: str) -> Node:
    def build(session: Session) -> Built:
        workspace = session.workspace
        population = workspace.population(gate)
        population.keep_up(is_a_tick=False)
        figures = population.progress(workspace.inputs(gate), "").figures[BUDGET]
        shown = {name: figures[name] for name in ("balance", "full", "allowance", "feedback", "last_day", "all_time")}
        return Built(digest(shown), shown)

    return Node(
        gate_key(gate, BUDGET),
        "The error budget, and what the gate has served. It belongs to the gate, and no new record fills it.",
        build,
        gates=[],
        deps=[gate_key(gate, "feedback"), gate_key(gate, "record")],
        checks={},
        kind="json",
    )
