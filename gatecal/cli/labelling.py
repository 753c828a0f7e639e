"""The command that gets labels for a log: label."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gatecal.api.turns import KEYS
from gatecal.base.digests import Json
from gatecal.cli import terminal
from gatecal.cli.app import AsJson, GateName, ProjectPath, command, open_project, print_json
from gatecal.cli.options import Host, Port
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import passages_of

_KEYS = {**KEYS, "": None}
_LONGEST = 20_000


@command
def label(
    gate: GateName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a sheet; a .json is for Label Studio.")
    ] = None,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="100 to a sheet; 20 to an audit.")] = None,
    take: Annotated[str | None, typer.Option(metavar="SHEET", help="Store a sheet's labels.")] = None,
    audit: Annotated[bool, typer.Option("--audit", help="Draw accepted rows at random, to check the gate.")] = False,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Write all stored labels.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Start a new queue from the traffic since.")] = False,
    teach: Annotated[bool, typer.Option("--teach", help="Fit the score on all labels, and certify it anew.")] = False,
    by: Annotated[str | None, typer.Option(help="Who labels; your user name by default.")] = None,
    hours: Annotated[float, typer.Option(min=0, help="How long nobody else is given a sheet's rows.")] = 24,
    encoding: Annotated[str | None, typer.Option(help="The sheet's; UTF-8 by default.")] = None,
    web: Annotated[bool, typer.Option("--web", help="Serve a page on which several people can label.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Label a gate's log, in a browser, one key a row or in sheets, until a cut is certified."""
    from gatecal.project.file import ProjectFile

    if web:
        if any((output, take, export, restart, teach, count, by, as_json)):
            raise InputError("--web takes only --audit, --host and --port. Each person gives their name on the page.")
        from gatecal.web.routes import serve

        load = partial(ProjectFile.load, open_project(project).path)
        serve(load, gate, "audit" if audit else None, (host, port), partial(print, flush=True))
        return
    ways: dict[str, Any] = {"take": take, "export": export, "ask": None if output or take or export else _ask}
    ways |= {"restart": restart, "teach": teach}
    done = open_project(project).label(
        gate, output, count=count, audit=audit, by=by, hours=hours, encoding=encoding, **ways
    )
    if as_json:
        print_json(done)
    elif export:
        terminal.say(f"Wrote {done.rows:,} labels to {export}.")
    elif output and not done.rows:
        terminal.say(f"Wrote {output} with no rows: none is free until the log grows.")
    elif output:
        wanted = KINDS[ProjectFile.load(open_project(project).path).gate(gate).kind].sheet_label
        terminal.say(f"Wrote {done.rows:,} rows to {output}. From the top, fill in `label`: {wanted}.")
        terminal.say(f"Then: gatecal label {gate} --take {output}")
        if not by:
            terminal.say("For a sheet with other rows, name its labeller with --by.")
    else:
        terminal.say(f"Stored {done.taken:,} labels. {done.message}")
        terminal.say(f"Next: gatecal {'status' if audit else 'run'} {gate}")


def _ask(row: Json, progress: str) -> str | None:
    terminal.inform(f"\n{progress}\n")
    width = max(map(len, row), default=0)
    for name, value in row.items():
        terminal.say(f"  {name.replace('_', ' '):<{width}}  ", to=sys.stderr, end="")
        rest = f" [cut here: {len(value) - _LONGEST:,} more characters; a sheet has all]" if value[_LONGEST:] else ""
        terminal.say(" ".join(value[:_LONGEST].split()) + rest, bold=name.startswith(("text", "served")), to=sys.stderr)
    if passages := passages_of(row):
        return _which_of(len(passages))
    terminal.inform("\nIs accepting this right?  [y]es  [n]o  [s]kip, which counts as no  [u]ndo  [q]uit")
    while True:
        try:
            key = (typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1)).lower()
        except (KeyboardInterrupt, EOFError):
            return None
        if key in _KEYS:
            return _KEYS[key]


def _which_of(passages: int) -> str | None:
    """A number may have two digits, so each answer ends with Enter."""
    terminal.inform(f"\nWhich passage answers it?  1-{passages}  [n]one  [s]kip  [u]ndo  [q]uit, and then Enter")
    known = {str(number + 1) for number in range(passages)}
    while True:
        try:
            line = sys.stdin.readline()
        except KeyboardInterrupt:
            return None
        words = line.lower().replace(",", " ").split()
        if words and set(words) <= known:
            return " ".join(words)
        if not line or (len(words) == 1 and words[0] in ("n", "0", "s", "u", "q")):
            return _KEYS["".join(words)]
