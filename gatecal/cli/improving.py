"""Commands that help to make a gate better: compare, mine."""

from typing import Annotated

import typer

from gatecal.base.digests import Json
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
from gatecal.cli.options import split
from gatecal.record.schema import printed_cut


@command
def compare(
    gate: GateName,
    statistics: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="Or all.")] = None,
    models: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Models of the project, hub ids or folders.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(help="For models that the project does not describe; onnx by default.")
    ] = None,
    precisions: Annotated[
        list[str] | None, typer.Option(metavar="int8", help="Show what this saves and costs against float32.")
    ] = None,
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Set statistics, models or precisions side by side at the gate's target. Nothing is promoted."""
    found = open_project(project).compare(
        gate, statistics=split(statistics), models=split(models), backend=backend, precisions=split(precisions)
    )
    if as_json:
        return print_json(found)
    header = ["model", "statistic", "AUC", "floor AUC", "coverage", "escalated", "wrong", "t_high", "random", "verdict"]
    terminal.table([*header, *["precision", "texts/s"] * bool(precisions)], map(_cells, found.rows))
    terminal.say("\nFloor AUC is what shuffled labels reach; random is the mean score of random directions.")
    terminal.say(
        'Picking the best row uses these labels twice. For a statistic, statistic = "auto" keeps the guarantee.'
    )


def _cells(row: Json) -> list[str]:
    directions = row["floor"]["random_directions"]
    shares = [f"{row[name]:.1%}" for name in ("coverage", "ambiguity_fraction", "error_rate")]
    aucs = [f"{row['auc']:.3f}", f"{row['floor']['auc_high']:.3f}"]
    return [
        row["model"] or "-",
        (row["statistic"] or "-") + (" (not used)" if row.get("learned_is_used") is False else ""),
        *aucs,
        *shares,
        printed_cut(row["t_high"], row["decimals"]),
        f"{directions['mean']:.3f}" if directions else "-",
        row["verdict"],
        *([row["precision"], f"{row['texts_per_second']:,.0f}"] if "precision" in row else []),
    ]


@command
def mine(
    gate: GateName,
    output: Output,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many rows to draw.")] = 200,
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="The corpus, or the traffic, to draw from.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="The gate's by default.")] = None,
    neighbours: Annotated[
        int | None, typer.Option(help="How many near rows each row is paired with: as in earlier sheets, or 10.")
    ] = None,
    fields: Annotated[str, typer.Option(metavar="A,B", help="The columns that a row's text is joined from.")] = "",
    against: Annotated[str | None, typer.Option(metavar="OTHER", help="Pair the rows with this table's.")] = None,
    against_fields: Annotated[str, typer.Option(metavar="A,B", help="OTHER's, if it has other names.")] = "",
    project: ProjectPath = None,
    as_json: AsJson = False,
) -> None:
    """Propose rows to label: near neighbours for a pair gate, a random draw from traffic for a pool gate."""
    from gatecal.project.file import ProjectFile

    opened = open_project(project)
    own, other = ([name.strip() for name in names.split(",") if name.strip()] for names in (fields, against_fields))
    pairing: Json = {"neighbours": neighbours, "fields": own, "against": against, "against_fields": other}
    sheet = opened.mine(gate, output, count=count, source=source, seed=seed, **pairing)
    if as_json:
        return print_json(sheet)
    terminal.say(
        f"Wrote {sheet.rows:,} rows to {output}. Fill in `label` with 1 or 0, then let the gate's `data` take it in."
    )
    config = ProjectFile.load(opened.path).gates[gate]
    if config.kind == "pair" and "mined" not in config.certify_on:
        terminal.say('Near neighbours are not like all pairs, so they place no cut unless certify_on = ["mined"].')
