"""Commands that put a gate to work: apply, explain, export."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gatecal.base.digests import Json, render
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    Output,
    ProjectPath,
    command,
    open_project,
    print_json,
)
from gatecal.cli.options import Columns, Encoding, NoHeader, assignments
from gatecal.record.schema import NEVER

AllowStale = Annotated[bool, typer.Option("--allow-stale", help="Go on although the model or the pool has changed.")]
Slice = Annotated[str | None, typer.Option("--slice", help="Use this slice's cuts.")]

_NEIGHBOURS_SHOWN = 10


@command
def apply(
    gate: GateName,
    output: Output,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="New pairs, queries or scores. A table gate takes none.")
    ] = None,
    review: Annotated[Path | None, typer.Option(help="Also write the escalated rows as a sheet to label.")] = None,
    merged: Annotated[
        bool, typer.Option("--merged", help="For a table gate: one filled row for each cluster.")
    ] = False,
    within: Annotated[bool, typer.Option("--within", help="Cluster the duplicates among FILE's own rows.")] = False,
    against: Annotated[str | None, typer.Option(metavar="OTHER", help="Link FILE's rows to this table's.")] = None,
    neighbours: Annotated[
        int | None, typer.Option(help="How many near rows each row is compared with: as in the mined labels, or 10.")
    ] = None,
    columns: Columns = None,
    no_header: NoHeader = False,
    encoding: Encoding = None,
    table: Annotated[str | None, typer.Option(help="The key of a JSON object, or a workbook's sheet.")] = None,
    allow_stale: AllowStale = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Score and decide new rows."""
    given = {"columns": assignments(columns, "--columns"), "encoding": encoding, "table": table}
    reading: Json = {key: value for key, value in given.items() if value} | ({"header": False} if no_header else {})
    pairing: Json = {"merged": merged, "within": within, "against": against, "neighbours": neighbours}
    done = open_project(project).apply(gate, file, output, review=review, allow_stale=allow_stale, **pairing, **reading)
    if as_json:
        return print_json(done)
    counts = f"{done.accept:,} accepted, {done.reject:,} rejected, {done.escalate:,} escalated"
    if merged:
        terminal.say(
            f"Wrote {output}: {done.rows:,} rows, with {done.accept:,} others merged into them. "
            f"{done.escalate:,} are in doubt, and stay as they are."
        )
    elif file is None:
        terminal.say(f"Wrote {output}: {done.accept:,} rows have a survivor, and {done.escalate:,} are in doubt.")
    elif within or against:
        terminal.say(f"Wrote {output}: {done.rows:,} rows. Of their pairs with near neighbours, {counts}.")
        terminal.say("The gate's bound is on pairs like those that it was calibrated on, not on rows or clusters.")
        settings = open_project(project).show(gate, done.record)["settings"]
        if "mined" not in settings.get("certify_on", ()) and not settings.get("sampling"):
            terminal.say(
                'To certify it for near neighbours, label a `gatecal mine` sheet and set certify_on = ["mined"].'
            )
    else:
        terminal.say(f"Wrote {output}: {counts}.")
    what = "pairs" if within or against else "rows"
    if done.truncated:
        terminal.warn(f"The model truncated a text in {done.truncated:,} {what}.")
    if done.unreadable:
        terminal.warn(f"{done.unreadable:,} {what} are escalated as unreadable: the model lacks a text's words.")


@command
def explain(
    gate: GateName,
    values: Annotated[list[str], typer.Argument(metavar="SCORE | TEXT [TEXT] | SIGNAL=VALUE...")],
    text: Annotated[bool, typer.Option("--text", help="Read a number as a text.")] = False,
    slice_name: Slice = None,
    second: Annotated[float | None, typer.Option(help="The second stage's score.")] = None,
    allow_stale: AllowStale = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Say what a score, a query or a pair means for a gate."""
    opened = open_project(project)
    score = None if text else _number(values)
    asked: list[Any] = values if score is None else [score]
    if "=" in values[0] and opened.show(gate)["settings"].get("signals"):
        asked = [assignments(values, "explain")]
    found = opened.explain(gate, *asked, slice=slice_name, second=second, allow_stale=allow_stale).to_json()
    print_json(found) if as_json else _print_explanation(found, opened.show(gate, found["record"])["lower_is_better"])


def _number(values: list[str]) -> float | None:
    try:
        (value,) = values
        return float(value.replace(",", "."))
    except ValueError:
        return None


def _print_explanation(found: Json, lower_is_better: bool) -> None:
    terminal.say(f"{found['action']}: ", bold=True, end="")
    terminal.say(found["reason"])
    if None not in (found["score"], found["positives_above"]) and not found["reason"].startswith("unreadable"):
        terminal.say(
            f"{found['positives_above']:.1%} of the known positives and {found['negatives_above']:.1%} of the known "
            f"negatives score this {'low or lower' if lower_is_better else 'high or higher'}."
        )
    if answer := found.get("served_answer"):
        terminal.say(f"The answer is {answer}.")
    if signals := found.get("signals"):
        terminal.say()
        rows = [[one["signal"], f"{one['value']:.3g}", f"{one['effect']:+.2f}"] for one in signals]
        terminal.table(["signal", "value", "effect on the log-odds"], rows)
    if near := found.get("neighbours"):
        names = [name for name in ("answer", "text") if name in near[0]]
        rows = [
            [f"{item['similarity']:.4f}", f"{item['weight']:.1%}", *(item[name][:80] for name in names)]
            for item in near
        ]
        terminal.say()
        terminal.table(["distance" if lower_is_better else "similarity", "weight", *names], rows[:_NEIGHBOURS_SHOWN])


@command
def export(
    gate: GateName,
    to: Annotated[
        str,
        typer.Option(
            metavar="STORE",
            help="faiss, pgvector, qdrant, chroma, milvus, elasticsearch, weaviate, redisvl, langchain, llamaindex, "
            "or json for the record.",
        ),
    ],
    metric: Annotated[str | None, typer.Option(help="The store's own: cosine, ip, l2, score or certainty.")] = None,
    slice_name: Slice = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Print the threshold in a vector store's own units."""
    found = open_project(project).export(gate, to, metric=metric, slice=slice_name)
    if isinstance(found, dict):
        sys.stdout.write(render(found).decode())
        return None
    if as_json:
        return print_json(found)
    terminal.say(
        f"{found['store']}, {found['metric']}: accept at {found['operator']} {found['threshold']!r}", bold=True
    )
    rejects = abs(found.reject_threshold) < NEVER**0.4  # also after a change of units
    rest = (
        f"From there to {found.reject_threshold!r}, escalate; past that, reject." if rejects else "Escalate the rest."
    )
    terminal.say(f"{rest} Record {found.record}.\n")
    terminal.say(found["snippet"])
    if found.note:
        terminal.warn(found.note)
