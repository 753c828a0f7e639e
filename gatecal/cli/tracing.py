"""Commands that trace and check what is stored: report, lineage, diff, verify, prune."""

from contextlib import ExitStack
from typing import Annotated

import typer

from gatecal.base.digests import Json
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    Output,
    ProjectPath,
    RecordId,
    command,
    find_record,
    open_workspace,
    print_json,
)
from gatecal.errors import Check, GatecalError, InputError
from gatecal.record.schema import Record


@command
def report(
    gate: GateName, output: Output, record: RecordId = None, project: ProjectPath = None, as_json: AsJson = False
) -> None:
    """Write one HTML page about a record, which works offline."""
    from gatecal.lifecycle.drift import drift_checks
    from gatecal.lifecycle.inspection import inspect_gate
    from gatecal.project.outputs import claim
    from gatecal.report.page import write_report

    with open_workspace(project) as workspace:
        found, (page,) = find_record(workspace, gate, record), claim([output], workspace.project)
        try:
            inspection = inspect_gate(workspace, gate)
            is_current = inspection.record is not None and inspection.record.id == found.id
            drift = drift_checks(workspace, gate, inspection, thorough=True) if is_current else []
        except GatecalError as error:
            drift = [Check("binding", False, f"The live system could not be read. {error}")]
        write_report(page, workspace.engine, found, gate, drift)
    print_json({"gate": gate, "record": found.id, "path": str(output)}) if as_json else terminal.say(f"Wrote {output}.")


@command
def lineage(
    gate: GateName,
    record: RecordId = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="The record that was current then.")] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Trace a record to its scores, model, snapshots and source files."""
    from gatecal.lineage.trace import current_at, lineage, tree_text

    if at and record:
        raise InputError("Give a record or --at, not both.")
    with open_workspace(project) as workspace:
        found = current_at(workspace.records(gate), at) if at else find_record(workspace, gate, record)
        tree = lineage(workspace.store, gate, found)
    print_json(tree) if as_json else terminal.say(tree_text(tree))


@command
def diff(
    gate: GateName,
    old: Annotated[str | None, typer.Argument(metavar="[OLD]", help="The previous record by default.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="The current record by default.")] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Say which inputs changed between two records, and what that did to cuts and rates."""
    from gatecal.lineage.diff import diff, last_two

    with open_workspace(project) as workspace:
        records = workspace.records(gate)
        before, after = (records.find(old), records.find(new)) if old else last_two(records)
        found = diff(workspace.store, before, after)
    if as_json:
        return print_json(found)
    terminal.say(f"{gate}: {found['old']} -> {found['new']}", bold=True)
    for name, change in found["changed"].items():
        terminal.paragraph(_describe(change), name)
    terminal.say()

    def shown(name: str, value: float, record: Record) -> str:
        return record.printed(value) if name.startswith("t_") else f"{value:.4f}"

    rows = [
        [name, shown(name, value["old"], before), shown(name, value["new"], after), f"{value['change']:+.4f}"]
        for name, value in found["figures"].items()
    ]
    terminal.table(["", "old", "new", "change"], rows)


def _describe(change: Json) -> str:
    if "rows_added" in change:
        return f"{change['rows_added']:,} rows added, {change['rows_removed']:,} removed (an edit is one of each)"
    return f"{change['old']} -> {change['new']}"


@command
def verify(
    gate: Annotated[str | None, typer.Argument(metavar="[GATE]", help="The whole store by default.")] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Also embed and score the snapshots again.")] = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> int:
    """Hash all that the records depend on again, and recompute each from its scores."""
    from gatecal.lineage.verify import Verifier

    with open_workspace(project) as workspace, ExitStack() as cleanup:
        verifier = Verifier(workspace.store, cleanup, deep)
        verifier.gate(workspace.records(gate).gate) if gate else verifier.everything()
    problems = [{"path": str(path), "problem": problem} for path, problem in verifier.problems.items()]
    if as_json:
        print_json(
            {
                "ok": not problems,
                "records": verifier.records,
                "files": verifier.files,
                "problems": problems,
                "notes": verifier.notes,
            }
        )
        return int(bool(problems))
    for problem in problems:
        terminal.say(f"{problem['path']}: {problem['problem']}", "red")
    for note in verifier.notes:
        terminal.say(note)
    remedy = "Restore those files from a backup; `gatecal run` rebuilds the artifacts of today's inputs."
    terminal.say(
        f"Checked {verifier.records:,} records and {verifier.files:,} files. {remedy if problems else 'All is well.'}"
    )
    return int(bool(problems))


@command
def prune(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep artifacts only for each gate's last N promotions.")
    ] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Remove caches and artifacts that no kept record needs. It never removes a record."""
    from gatecal.lineage.prune import prune

    with open_workspace(project) as workspace:
        removed = prune(workspace, keep, dry_run)
    size = sum(entry["bytes"] for entry in removed)
    if as_json:
        return print_json({"dry_run": dry_run, "removed": removed, "bytes": size})
    for entry in removed:
        if entry["bytes"]:
            terminal.say(entry["path"])
    terminal.say(f"{'Would free' if dry_run else 'Freed'} {size / 1e6:,.1f} MB.")
