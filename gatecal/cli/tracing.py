"""Commands that trace and check what is stored: report, lineage, diff, verify, prune."""

from pathlib import Path
from typing import Annotated

import typer

from gatecal.api.results import Difference, Verification
from gatecal.base.digests import Json
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    Output,
    ProjectPath,
    RecordId,
    command,
    open_project,
    print_json,
    project_path,
)
from gatecal.errors import InputError
from gatecal.record.schema import Record, printed_cut
from gatecal.store.records import read_record
from gatecal.wording.figures import grade_in_words


@command
def report(
    output: Output,
    gate: Annotated[str | None, typer.Argument(metavar="[GATE]", help="An overview of all gates by default.")] = None,
    record: RecordId = None,
    current: Annotated[float | None, typer.Option(metavar="T", help="Grade the threshold that you use today.")] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page about a record, which works offline; or for a name such as plot.png, its picture."""
    opened = open_project(project)
    written = opened.report(gate, output, record, current=current)
    if as_json:
        return print_json(written)
    if gate and written.current:
        terminal.say(grade_in_words(written.current, Record.of(opened.show(gate, record)).settings.target.rates))
    terminal.say(f"Wrote {output}.")


@command
def lineage(
    gate: GateName,
    record: RecordId = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="The record that was current then.")] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Trace a record to its scores, model, snapshots and source files."""
    from gatecal.release.lineage.trace import tree_text

    tree = open_project(project).lineage(gate, record, at=at).to_json()
    print_json(tree) if as_json else terminal.say(tree_text(tree))


@command
def diff(
    gate: Annotated[str, typer.Argument(metavar="GATE", help="With two record files, it may be left out.")],
    old: Annotated[str | None, typer.Argument(metavar="[OLD]", help="An id or a file; the previous record.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="An id or a file; the current record.")] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Say which inputs changed between two records, and what that did to cuts and rates."""
    from gatecal.release.lineage.diff import is_record_file

    if is_record_file(gate) and (not old or new):
        raise InputError("Give two record files, or a gate first: gatecal diff GATE OLD.json [NEW.json].")
    found = (
        _diff_of_files(gate, str(old), project) if is_record_file(gate) else open_project(project).diff(gate, old, new)
    )
    if as_json:
        return print_json(found)
    terminal.say(f"{found.gate}: {found.old} -> {found.new}", bold=True)
    for name, change in found.changed.items():
        terminal.paragraph(_describe(change), change.get("called", name))
    terminal.say()

    def shown(name: str, value: float, which: int) -> str:
        return printed_cut(value, found.decimals[which]) if name.startswith("t_") else f"{value:.4f}"

    rows = [
        [
            name,
            shown(name, value["old"], 0),
            shown(name, value["new"], 1),
            f"{value['change']:+.4f}",
            " to ".join(f"{end:+.4f}" for end in value.get("interval", ())),
        ]
        for name, value in found.figures.items()
    ]
    kind = "paired 95% interval" if found.figures["coverage"].get("paired") else "95% interval"
    terminal.table(["", "old", "new", "change", kind], rows)


def _diff_of_files(old: str, new: str, project: Path | None) -> Difference:
    """They need no project. One that is there may hold their scores, which a paired interval needs."""
    from gatecal.project.file import ProjectFile
    from gatecal.release.lineage.diff import diff

    nearby = ProjectFile.nearby(project_path(project))
    store = nearby.store if nearby else None
    return Difference.of(diff(store, read_record(Path(old)), read_record(Path(new))))


def _describe(change: Json) -> str:
    if "rows_added" in change:
        return f"{change['rows_added']:,} rows added, {change['rows_removed']:,} removed (an edit is one of each)"
    if "labels_added" in change:
        return f"{change['labels_added']:,} added, {change['labels_changed']:,} changed or withdrawn"
    return change.get("settings") or f"{change['old']} -> {change['new']}"


@command
def verify(
    gate: Annotated[str | None, typer.Argument(metavar="[GATE]", help="The whole store by default.")] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Also embed and score the snapshots again.")] = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> int:
    """Hash all that the records depend on again, and recompute each from its scores."""
    return _print_verification(open_project(project).verify(gate, deep=deep), as_json)


@command
def copy_store(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's folder or URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="A folder or a URL that holds no store.")],
    as_json: AsJson = False,
) -> int:
    """Copy a store between a folder and a bucket, and verify the copy."""
    from gatecal.api.project import Project

    return _print_verification(Project.copy_store(source, target), as_json)


def _print_verification(found: Verification, as_json: bool) -> int:
    if as_json:
        print_json(found)
        return int(not found.ok)
    for problem in found.problems:
        terminal.say(f"{problem['path']}: {problem['problem']}", "red")
    for note in found.notes:
        terminal.say(note)
    remedy = "Restore those files from a backup; `gatecal run` rebuilds the artifacts of today's inputs."
    terminal.say(
        f"Checked {found.records:,} records and {found.files:,} files. {'All is well.' if found.ok else remedy}"
    )
    return int(not found.ok)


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
    done = open_project(project).prune(keep=keep, dry_run=dry_run)
    if as_json:
        return print_json(done)
    for entry in done.removed:
        if entry["bytes"]:
            terminal.say(entry["path"])
    terminal.say(f"{'Would free' if dry_run else 'Freed'} {done.bytes / 1e6:,.1f} MB.")
