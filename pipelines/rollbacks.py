"""Telling Dagster of a record that was made current by hand."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import dagster as dg
from gatecal.assets import history
from gatecal.assets.factory import evaluations
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key
from gatecal.assets.session import Session

from gatecal.errors import Check, GatecalError, TooMuchForATick
from gatecal.lifecycle.drift import binding_check, drift_checks
from gatecal.lifecycle.inspection import inspect_gate
from gatecal.lifecycle.promotion import Run
from gatecal.lifecycle.regression import regression_checks
from gatecal.wording.checks import record_checks
from gatecal.workspace import Workspace

_LATER = "It has not been measured since this record was promoted by hand. The hourly drift check does that."


def unreported_promotions(
    instance: dg.DagsterInstance, workspace: Workspace, graph: AssetGraph, gates: Iterable[str]
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """For each such record that Dagster does not show yet, an event and the checks that describe it."""
    for gate in gates:
        node = graph.nodes.get(gate_key(gate, "record"))
        with suppress(GatecalError):  # a damaged gate gets a run
            last = (workspace.store.gate(gate).history() or [{}])[-1]
            if not (node and node.standing and last.get("trigger") == "promote"):
                continue
            is_shown = history.latest_versions(instance, [node.key]).get(node.key) == last["record"]
            if not is_shown and (built := node.standing(Session(workspace, Run(None, "promote")))):
                yield history.materialization(instance, node.key, built, built.inputs)
                yield from evaluations(node, _own_checks(workspace, gate), _LATER)
                drift = graph.nodes[gate_key(gate, "drift")]
                # Whoever promotes a record publishes it, and is told if that fails.
                measured = drift._replace(checks={name: "" for name in drift.checks if name != "published"})
                yield from evaluations(measured, _drift_checks(workspace, gate), _LATER)


def _own_checks(workspace: Workspace, gate: str) -> list[Check]:
    record = workspace.store.gate(gate).find()
    checks = record_checks(record, workspace.project.gates[gate].require_certified)
    with suppress(GatecalError, TooMuchForATick):
        checks += regression_checks(workspace, gate, record)
    return checks


def _drift_checks(workspace: Workspace, gate: str) -> list[Check]:
    """A rollback must be quick, and must work when today's files do not."""
    checks = []
    try:
        inspection = inspect_gate(workspace, gate)
        checks = [binding_check(workspace, gate, inspection)]
        return drift_checks(workspace, gate, inspection, thorough=False)
    except TooMuchForATick:
        return checks
    except GatecalError as error:
        return checks or [Check("binding", False, f"It could not be checked. {error}", blocking=True)]
