"""Commands that keep gates valid: status, check, history, promote, serve."""

from pathlib import Path
from typing import Annotated

import typer

from gatecal.base.digests import Json
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    GateNames,
    ProjectPath,
    command,
    open_project,
    print_json,
)
from gatecal.cli.options import Host, Port
from gatecal.errors import Check, InputError


@command
def status(gates: GateNames = None, project: ProjectPath = None, as_json: AsJson = False) -> int:
    """Say whether each record still matches the live system, and keeps its promise."""
    found = open_project(project).status(gates or ())
    if as_json:
        print_json(found)
    for report in found.gates:
        if not as_json:
            _print_status(report.to_json())
        if report.error:
            terminal.complain(f"{report.gate}: {report.error}")
    return found.exit_status


def _print_status(report: Json) -> None:
    terminal.say(f"{report['gate']}: ", bold=True, end="")
    reasons = f" ({', '.join(report['reasons'])})" if report["reasons"] else ""
    terminal.say(report["state"] + reasons, terminal.HEALTH_COLOURS[report["health"]], end="")
    terminal.say(f"  record {report['record']}" if report["record"] else "")
    terminal.paragraph(report["summary"], report["health"], terminal.HEALTH_COLOURS[report["health"]])
    checks = [Check(**check) for check in report["checks"]]
    for check in checks:
        if check.passed and check.figures:
            terminal.paragraph(check.message, check.name)
    terminal.findings(checks)
    for note in report["notes"]:
        terminal.paragraph(note, "note")
    if report["health"] != "ok":
        terminal.paragraph(report["next_step"], "next")


@command
def check(
    gates: GateNames = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(metavar="RECORD.json", help="Compare with this, not the current record.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> int:
    """Fail if today's inputs give a record that is not certified, breaks `require`, or is worse. Promote nothing."""
    from gatecal.report.markdown import figure_rows

    if markdown and as_json:
        raise InputError("Give --json or --markdown, not both.")
    found = open_project(project).check(gates or (), baseline=baseline or ())
    if as_json:
        print_json(found)
    elif markdown:
        terminal.say(found.markdown(), end="")
    for report in found.gates:
        if not (as_json or markdown):
            terminal.say(f"{report.gate}: ", bold=True, end="")
            terminal.say(*(("passed", "green") if report.ok else ("failed", "red")))
        if report.record is None:
            terminal.complain(f"{report.gate}: {report.findings[0]}")
        elif not (as_json or markdown):
            header, *rows = figure_rows(report.figures)
            terminal.table(header, rows)
            for finding in report.findings:
                terminal.paragraph(finding, "failed", "red")
            if report.baseline is None:
                terminal.paragraph("There is no current record to compare with. Name one with --baseline.", "note")
    return found.exit_status


@command
def history(gate: GateName, project: ProjectPath = None, as_json: AsJson = False) -> None:
    """List a gate's promotions, oldest first."""
    found = open_project(project).history(gate)
    if as_json:
        return print_json(found)
    rows = [
        [one.at, one.record, one.trigger, ", ".join(one.reasons) or "-", one.run_id or "-", "; ".join(one.details)]
        for one in found.history
    ]
    terminal.table(["promoted at", "record", "by", "reasons", "Dagster run", "details"], rows)
    if found.never_promoted:
        terminal.paragraph(f"Never promoted: {', '.join(found.never_promoted)}")


@command
def promote(
    gate: GateName,
    record: Annotated[str, typer.Argument(metavar="RECORD")],
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Make a stored record current: a candidate, or an older one to roll back."""
    done = open_project(project).promote(gate, record)
    standing = "now current, and stays so until an input changes" if done.promoted else "current already"
    print_json(done) if as_json else terminal.say(f"{gate}: record {done.record} is {standing}.")


@command
def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The UI's port.")] = 3000,
    project: ProjectPath = None,
) -> None:
    """Start Dagster's UI and daemon on 127.0.0.1, and keep every gate calibrated."""
    open_project(project).serve(port, terminal.inform)


@command
def http(
    places: Annotated[
        list[str] | None, typer.Argument(metavar="[PLACE]...", help="Saved or published gates; else the project's.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    log: Annotated[
        str | None, typer.Option(metavar="PLACE", help="A folder or a bucket's URL, for decisions and feedback.")
    ] = None,
    project: ProjectPath = None,
) -> None:
    """Serve gates over HTTP."""
    from gatecal.http import service

    if places:
        service.serve(places, host, port, log, terminal.inform)
    else:
        open_project(project).http(host, port, log, terminal.inform)


@command
def proxy(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where it keeps its replies and what it learns.")],
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base_url that your clients have now.")],
    error: Annotated[float | None, typer.Option(help="The share of hits that may be wrong; 0.05 at first.")] = None,
    ttl: Annotated[str | None, typer.Option(metavar="TIME", help="How long a reply is served, such as 1d.")] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that compares replies; else each request's own.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The embedding model: a hub id or a folder.")] = None,
    check_share: Annotated[float | None, typer.Option(help="The least share of hits that is checked.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve a semantic cache in front of an OpenAI-compatible server."""
    from gatecal.caching.folder import CacheFolder
    from gatecal.caching.proxy import service

    service.serve(CacheFolder(folder, error, check_share, model), upstream, ttl, judge, host, port, terminal.inform)
