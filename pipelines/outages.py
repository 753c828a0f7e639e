"""Telling Dagster of a database that has gone, or has come back. Neither is a reason for a run."""

from contextlib import suppress

import dagster as dg
from gatecal.assets import drift, history
from gatecal.assets.factory import evaluation
from gatecal.assets.graph import AssetGraph
from gatecal.assets.keys import gate_key, stage_key
from gatecal.assets.node import Node
from gatecal.assets.stages import READABLE, tables_of

from gatecal.errors import Check, GatecalError, SourceError, TooMuchForATick
from gatecal.project.workspace import Workspace
from gatecal.release.drift import with_the_verdict
from gatecal.release.facts_store import note_upkeep
from gatecal.release.looking import look_at
from gatecal.store import files

_SINCE = "unreadable_since"


def report_outages(
    instance: dg.DagsterInstance, workspace: Workspace, graph: AssetGraph, gate: str, is_down: bool
) -> None:
    """A check's last result stays on show, so each is reported when it differs from that one.

    `is_down` says whether this tick's look at the gate has met a database that cannot be read.
    """
    nodes = {stage: graph.nodes.get(stage_key(workspace.project, gate, stage)) for stage in ("labels", "pool")}
    live = {stage: node for stage, node in nodes.items() if node and READABLE in node.checks}
    if not (live and (verdict := graph.nodes.get(gate_key(gate, drift.DRIFT)))):
        return
    shown = {stage: bool(history.failure_on_show(instance, node.key, READABLE)) for stage, node in live.items()}
    binding = history.failure_on_show(instance, verdict.key, "binding")
    since = binding.metadata.get(_SINCE) if binding else None
    if not (is_down or since or any(shown.values())):
        return
    problems = {stage: _problem(workspace, gate, stage) for stage in live}
    for stage, problem in problems.items():
        if bool(problem) != shown[stage]:
            check = Check(READABLE, not problem, problem, blocking=True)
            instance.report_runless_asset_event(evaluation(live[stage], check))
    if any(problems.values()) != bool(since):
        try:
            _report_the_verdict(instance, workspace, gate, verdict)
        except (GatecalError, TooMuchForATick):  # No verdict has this mark, so a run is launched to show today's.
            note_upkeep(workspace.store, gate, shown=f"{_SINCE} {since and since.value}")


def _problem(workspace: Workspace, gate: str, stage: str) -> str:
    try:
        with suppress(TooMuchForATick):  # It has answered, with many rows.
            for table in tables_of(workspace, gate, stage).values():
                table.check_its_size()
    except SourceError as error:
        return str(error)
    except GatecalError:  # A file beside it is at fault, which a run reports.
        pass
    return ""


def _report_the_verdict(instance: dg.DagsterInstance, workspace: Workspace, gate: str, node: Node) -> None:
    look = look_at(workspace, gate)
    built = drift.shown(workspace, look, with_the_verdict(look, []))
    binding = built.checks[0]
    if isinstance(look.error, SourceError):
        binding = binding._replace(figures={**(binding.figures or {}), _SINCE: files.now()})
    instance.report_runless_asset_event(history.materialization(instance, node.key, built, dict.fromkeys(node.deps)))
    instance.report_runless_asset_event(evaluation(node, binding))
