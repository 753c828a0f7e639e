"""Telling Dagster of a record that was made current by hand."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg
from gatecal.assets import drift, history
from gatecal.assets.factory import evaluations
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.assets.node import Node
from gatecal.assets.record import PROMOTION, current_checks
from gatecal.assets.session import Session

from gatecal.errors import GatecalError, TooMuchForATick
from gatecal.project.workspace import Workspace
from gatecal.release.drift import drift_checks, with_the_verdict
from gatecal.release.facts_store import note_upkeep
from gatecal.release.looking import look_at, stored_look
from gatecal.release.promotion import BY_HAND

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

_LATER = "It has not been measured since this record was promoted by hand. The hourly drift check does that."


def report_promotion(instance: dg.DagsterInstance, workspace: Workspace, graph: AssetGraph, gate: str) -> None:
    """If Dagster does not show such a record yet, report its asset and those that follow.

    The command and a sensor may both try, so one at a time looks and writes.
    """
    node = graph.nodes.get(gate_key(gate, "record"))
    with suppress(GatecalError):  # a damaged gate gets a run
        if node and _is_unreported(instance, workspace, gate):
            with workspace.store.claim(f"showing-{gate}"):
                if _is_unreported(instance, workspace, gate):
                    for event in _events(instance, Session(workspace, BY_HAND), graph, gate, node):
                        instance.report_runless_asset_event(event)


def _is_unreported(instance: dg.DagsterInstance, workspace: Workspace, gate: str) -> bool:
    promotions = workspace.store.gate(gate).history()
    if not promotions or promotions[-1]["trigger"] != BY_HAND.trigger:
        return False
    key = gate_key(gate, "record")
    if history.latest_versions(instance, [key]).get(key) != promotions[-1]["record"]:
        return True
    return history.latest_entry(instance, key, PROMOTION) not in (None, len(promotions))


def _events(
    instance: dg.DagsterInstance, session: Session, graph: AssetGraph, gate: str, node: Node
) -> Iterator[Event]:
    workspace = session.workspace
    if not (node.standing and (built := node.standing(session))):
        return
    yield history.materialization(instance, node.key, built, built.inputs)
    yield from evaluations(node, current_checks(workspace, gate, workspace.store.gate(gate).find()), _LATER)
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
    built = drift.shown(workspace, look, with_the_verdict(look, measured))
    # Whoever promotes a record publishes it, and is told if that fails.
    without_publishing = node._replace(checks={name: "" for name in node.checks if name != "published"})
    yield from evaluations(without_publishing, built.checks, _LATER)
    yield history.materialization(instance, node.key, built, inputs)
    note_upkeep(workspace.store, gate, shown=look.verdict.mark)
