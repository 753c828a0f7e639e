"""Commands that put a gate to work: apply, explain, export."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gatecal.base.digests import Json, render
from gatecal.cli import terminal
from gatecal.cli.app import AsJson, GateName, Output, ProjectPath, command, find_record, open_workspace, print_json
from gatecal.cli.options import Columns, assignments
from gatecal.errors import StaleGateError

AllowStale = Annotated[bool, typer.Option("--allow-stale", help="Go on although the model or the pool has changed.")]
Slice = Annotated[str | None, typer.Option("--slice", help="Use this slice's cuts.")]

_NEIGHBOURS_SHOWN = 10


@command
def apply(
    gate: GateName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="New pairs, queries or scores.")],
    output: Output,
    review: Annotated[Path | None, typer.Option(help="Also write the escalated rows as a sheet to label.")] = None,
    columns: Columns = None,
    no_header: Annotated[bool, typer.Option("--no-header")] = False,
    encoding: str | None = None,
    allow_stale: AllowStale = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Score and decide new rows."""
    from gatecal.api.apply import apply
    from gatecal.api.deciding import decider_for, staleness_warning
    from gatecal.project.outputs import claim

    with open_workspace(project) as workspace:
        record = find_record(workspace, gate)
        terminal.warn(staleness_warning(workspace, gate, record, allow_stale))
        given = {"columns": assignments(columns, "--columns"), "encoding": encoding}
        reading: Json = {key: value for key, value in given.items() if value} | ({"header": False} if no_header else {})
        with workspace.working():
            spec = workspace.project.extra_table(gate, str(file.absolute()), **reading)
            outputs = claim([output, *filter(None, [review])], workspace.project, spec.files())
            counts = apply(decider_for(workspace, gate, record), workspace.store, spec, *outputs)
    if as_json:
        return print_json({"gate": gate, "record": record.id, **counts})
    terminal.say(
        f"Wrote {output}: {counts['accept']:,} accepted, {counts['reject']:,} rejected, "
        f"{counts['escalate']:,} escalated."
    )
    if counts["truncated"]:
        terminal.warn(f"The model truncated a text in {counts['truncated']:,} rows.")
    if counts["unreadable"]:
        terminal.warn(f"{counts['unreadable']:,} rows are escalated as unreadable: a text is mostly unknown tokens.")


@command
def explain(
    gate: GateName,
    values: Annotated[list[str], typer.Argument(metavar="SCORE | TEXT [TEXT]")],
    text: Annotated[bool, typer.Option("--text", help="Read a number as a text.")] = False,
    slice_name: Slice = None,
    second: Annotated[float | None, typer.Option(help="The second stage's score.")] = None,
    allow_stale: AllowStale = False,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Say what a score, a query or a pair means for a gate."""
    from gatecal.api.deciding import decider_for, staleness_warning
    from gatecal.api.explain import explain_score, explain_texts

    with open_workspace(project) as workspace:
        record, score = find_record(workspace, gate), None if text else _number(values)
        if score is None:
            terminal.warn(staleness_warning(workspace, gate, record, allow_stale))
            with workspace.working():
                found = explain_texts(workspace.store, decider_for(workspace, gate, record), values, slice_name, second)
        else:
            found = explain_score(workspace.store, record, score, slice_name, second)
    print_json(found) if as_json else _print_explanation(found, record.lower_is_better)


def _number(values: list[str]) -> float | None:
    try:
        (value,) = values
        return float(value.replace(",", "."))
    except ValueError:
        return None


def _print_explanation(found: Json, lower_is_better: bool) -> None:
    terminal.say(f"{found['action']}: ", bold=True, end="")
    terminal.say(found["reason"])
    if found["score"] is not None and not found["reason"].startswith("unreadable"):
        terminal.say(
            f"{found['positives_above']:.1%} of the known positives and {found['negatives_above']:.1%} of the known "
            f"negatives score this {'low or lower' if lower_is_better else 'high or higher'}."
        )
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
            help="faiss, pgvector, qdrant, chroma, milvus, elasticsearch, weaviate, redisvl, or json for the record.",
        ),
    ],
    metric: Annotated[str | None, typer.Option(help="The store's own: cosine, ip, l2, score or certainty.")] = None,
    slice_name: Slice = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Print the threshold in a vector store's own units."""
    from gatecal.adapters.export import export
    from gatecal.lifecycle.inspection import reasons_against

    with open_workspace(project) as workspace:
        record = find_record(workspace, gate)
        if reasons := reasons_against(workspace, gate, record):
            raise StaleGateError(
                f"Gate '{gate}' is stale: {'; '.join(reasons.values())}. Run `gatecal run {gate}` first."
            )
        if record.operating_point.needs_guards:
            terminal.warn("The cuts meet their target only if you escalate truncated and unreadable texts yourself.")
        if to.lower() == "json":
            sys.stdout.write(render(record.json).decode())
            return None
        found = export(workspace.engine, record, to.lower(), metric, slice_name)
    if as_json:
        return print_json(found)
    terminal.say(
        f"{found['store']}, {found['metric']}: accept at {found['operator']} {found['threshold']!r}", bold=True
    )
    terminal.say(
        f"From there to {found['reject_threshold']!r}, escalate; past that, reject. Record {found['record']}.\n"
    )
    terminal.say(found["snippet"])
