"""Telling Dagster of a record that was made current by hand."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import dagster as dg
from gatecal.assets import drift, history
from gatecal.assets.factory import evaluations
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.assets.node import Node
from gatecal.assets.session import Session

from gatecal.errors import Check, GatecalError, TooMuchForATick
from gatecal.project.workspace import Workspace
from gatecal.release.drift import drift_checks, with_the_verdict
from gatecal.release.facts_store import note_upkeep
from gatecal.release.looking import look_at, stored_look
from gatecal.release.promotion import BY_HAND
from gatecal.release.regression import regression_checks
from gatecal.wording.checks import record_checks

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

_LATER = "It has not been measured since this record was promoted by hand. The hourly drift check does that."


def unreported_promotions(
    instance: dg.DagsterInstance, workspace: Workspace, graph: AssetGraph, gates: Iterable[str]
) -> Iterator[Event]:
    """For each such record that Dagster does not show yet, yield the events of its asset and of those that follow."""
    session = Session(workspace, BY_HAND)
    for gate in gates:
        node = graph.nodes.get(gate_key(gate, "record"))
        with suppress(GatecalError):  # a damaged gate gets a run
            last = (workspace.store.gate(gate).history() or [{}])[-1]
            if not (node and node.standing and last.get("trigger") == BY_HAND.trigger):
                continue
            is_shown = history.latest_versions(instance, [node.key]).get(node.key) == last["record"]
            if is_shown or not (built := node.standing(session)):
                continue
            yield history.materialization(instance, node.key, built, built.inputs)
            yield from evaluations(node, _own_checks(workspace, gate), _LATER)
            for follower in (graph.nodes[key] for key in node.followers):
                with suppress(GatecalError, TooMuchForATick):  # a rollback must work when today's files do not
                    yield from _following(instance, session, gate, follower, {node.key: built.version})


def _following(
    instance: dg.DagsterInstance, session: Session, gate: str, node: Node, inputs: dict[dg.AssetKey, str]
) -> Iterator[Event]:
    workspace = session.workspace
    if node.key != gate_key(gate, drift.DRIFT):
        yield history.materialization(instance, node.key, node.build(session), inputs)
        return
    try:
        look = look_at(workspace, gate)
    except TooMuchForATick:  # the promotion has stored its own look
        look = stored_look(workspace, gate)
    measured = []
    with suppress(GatecalError, TooMuchForATick):
        measured = [] if look.error else drift_checks(workspace, look, thorough=False)
    checks = with_the_verdict(look, measured)
    # Whoever promotes a record publishes it, and is told if that fails.
    without_publishing = node._replace(checks={name: "" for name in node.checks if name != "published"})
    yield from evaluations(without_publishing, checks, _LATER)
    yield history.materialization(instance, node.key, drift.shown(workspace, look, checks), inputs)
    note_upkeep(workspace.store, gate, shown=look.verdict.mark)


def _own_checks(workspace: Workspace, gate: str) -> list[Check]:
    record = workspace.store.gate(gate).find()
    checks = record_checks(record, workspace.project.gates[gate].require_certified)
    with suppress(GatecalError, TooMuchForATick):
        checks += regression_checks(workspace, gate, record)
    return checks
