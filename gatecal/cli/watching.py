"""Commands that keep gates valid: status, history, promote, serve."""

from typing import Annotated

import typer

from gatecal.base.digests import Json
from gatecal.cli import terminal
from gatecal.cli.app import AsJson, GateName, GateNames, ProjectPath, command, find_record, open_workspace, print_json
from gatecal.errors import Check

_STATE_COLOURS = {"fresh": "green", "stale": "red", "missing": "yellow"}


@command
def status(gates: GateNames = None, project: ProjectPath = None, as_json: AsJson = False) -> int:
    """Say whether each record still matches the live system, and keeps its promise."""
    from gatecal.lifecycle.status import gate_status

    with open_workspace(project) as workspace:
        reports, statuses = zip(
            *(gate_status(workspace, gate) for gate in workspace.project.select(gates)), strict=True
        )
    if as_json:
        print_json({"gates": reports})
    for report in reports:
        if not as_json:
            _print_status(report)
        if report["error"]:
            terminal.complain(f"{report['gate']}: {report['error']}")
    return int(max(statuses))


def _print_status(report: Json) -> None:
    terminal.say(f"{report['gate']}: ", bold=True, end="")
    reasons = f" ({', '.join(report['reasons'])})" if report["reasons"] else ""
    terminal.say(report["state"] + reasons, _STATE_COLOURS[report["state"]], end="")
    terminal.say(f"  record {report['record']}" if report["record"] else "")
    checks = [Check(**check) for check in report["checks"]]
    for check in checks:
        if check.passed and check.figures:
            terminal.paragraph(check.message, check.name)
    terminal.findings(checks)
    for note in report["notes"]:
        terminal.paragraph(note, "note")
    if report["reasons"]:
        terminal.paragraph(f"gatecal run {report['gate']}", "next")


@command
def history(gate: GateName, project: ProjectPath = None, as_json: AsJson = False) -> None:
    """List a gate's promotions, oldest first."""
    with open_workspace(project) as workspace:
        records = workspace.records(gate)
        entries = [
            {name: entry[name] for name in ("record", "at", "reasons", "run_id", "trigger")}
            for entry in records.history()
        ]
        others = sorted(set(records.ids()) - {entry["record"] for entry in entries})
    if as_json:
        return print_json({"history": entries, "never_promoted": others})
    rows = [
        [entry["at"], entry["record"], entry["trigger"], ", ".join(entry["reasons"]) or "-", entry["run_id"] or "-"]
        for entry in entries
    ]
    terminal.table(["promoted at", "record", "by", "reasons", "Dagster run"], rows)
    if others:
        terminal.paragraph(f"Never promoted: {', '.join(others)}")


@command
def promote(
    gate: GateName,
    record: Annotated[str, typer.Argument(metavar="RECORD")],
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Make a stored record current: a candidate, or an older one to roll back."""
    from gatecal.lifecycle import promotion

    with open_workspace(project) as workspace:
        found = find_record(workspace, gate, record)
        promoted = promotion.promote(workspace, gate, found)
    if as_json:
        return print_json({"gate": gate, "record": found.id, "promoted": promoted})
    terminal.say(
        f"{gate}: record {found.id} is "
        + ("now current, and stays so until an input changes." if promoted else "current already.")
    )


@command
def serve(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000, project: ProjectPath = None) -> None:
    """Start Dagster's UI and daemon on 127.0.0.1, and keep every gate calibrated."""
    from gatecal.pipelines.serve import serve

    serve(open_workspace(project).project, port, terminal.inform)
