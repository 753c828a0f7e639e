"""Commands that make records and show them: init, demo, run, calibrate, show."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gatecal.api.new_project import write_example
from gatecal.base.digests import Json, seal
from gatecal.base.paths import is_url
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    GateNames,
    ProjectPath,
    RecordId,
    command,
    open_project,
    print_json,
    project_path,
)
from gatecal.cli.options import Columns, Encoding, NoHeader, assignments, split
from gatecal.errors import Check, InputError
from gatecal.record.schema import Record
from gatecal.release.verdict import Caller, decide
from gatecal.store.layout import PROJECT_FILE
from gatecal.wording.figures import grade_in_words

_STANDING = {
    "promoted": "now current",
    "unchanged": "current, unchanged",
    "candidate": "a candidate: promote it with `gatecal promote`",
    "held": "not promoted: the current one was chosen by hand",
    "refused": "not promoted",
}

Words = Annotated[
    list[str] | None, typer.Option(metavar="LABEL,...", help="Labels other than 1/0, true/false and yes/no.")
]


@command
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    store: Annotated[str | None, typer.Option("--from", metavar="URL", help="A database, Qdrant or Chroma.")] = None,
    table: Annotated[str | None, typer.Option("--table", "--collection", help="Needed if several suit.")] = None,
    model: Annotated[str | None, typer.Option(help="The hub id or the folder of its vectors' model.")] = None,
) -> None:
    """Write the example project, or with --from one for a live store."""
    if store is None and (table or model):
        raise InputError("--table and --model describe a store. Name it with --from.")
    if store is None:
        write_example(folder)
        return terminal.say(
            f"Wrote the example project to {folder.absolute()}. Next: gatecal run -p {folder / PROJECT_FILE}\n"
            'If gatecal is to serve your gates, precision = "int8" makes their model faster.'
        )

    from gatecal.api.from_store import write_from_store

    path, notes = write_from_store(folder, store, table, model)
    terminal.say("\n".join([f"Wrote {path}.", *notes, "Next: name your log or your labelled queries in [gates.gate]."]))


@command
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo"), as_json: AsJson = False) -> int:
    """Write the example project and run it."""
    write_example(folder)
    status = _run(None, folder / PROJECT_FILE, as_json)
    terminal.inform(
        f"The project is in {folder}. Next: cd {folder}, then `gatecal status`, `gatecal serve` or `gatecal report`."
    )
    return status


@command
def run(gates: GateNames = None, project: ProjectPath = None, as_json: AsJson = False) -> int:
    """Calibrate gates on today's inputs, through Dagster."""
    return _run(gates, project, as_json)


@command
def show(gate: GateName, record: RecordId = None, project: ProjectPath = None, as_json: AsJson = False) -> None:
    """Print a gate's current record, or an older one."""
    from gatecal.project.file import ProjectFile

    opened = open_project(project)
    found = opened.show(gate, record)
    if as_json:
        return print_json(found)
    file = ProjectFile.load(opened.path)
    config = file.gates.get(gate)  # a gate that has left the project file keeps its records
    shown = Record.of(found)
    facts = file.store.gate(gate).facts()
    called = decide(gate, facts, shown, Caller()).called(shown) if facts.record == shown.id else None
    _print_with_checks(shown, bool(config and config.require_certified), f"made {shown.created_at[:10]}", called)


@command
def calibrate(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Labelled scores (score, label) or pairs (text_a, text_b, label).")
    ],
    far: Annotated[float, typer.Option(help="The share of negatives that may be accepted.")] = 0.05,
    frr: Annotated[float, typer.Option(help="The share of positives that may be rejected.")] = 0.05,
    confidence: Annotated[float, typer.Option(help="The chance that each bound holds.")] = 0.95,
    empirical: Annotated[
        bool, typer.Option("--empirical", help="Cut at the observed rates, with no guarantee.")
    ] = False,
    columns: Columns = None,
    positive: Words = None,
    negative: Words = None,
    no_header: NoHeader = False,
    encoding: Encoding = None,
    table: Annotated[str | None, typer.Option(help="The key of a JSON object, or a workbook's sheet.")] = None,
    join: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=FILE,...", help="For a column of ids, the file with their texts.")
    ] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="The scores are distances.")] = False,
    model: Annotated[str | None, typer.Option(help="A hub id or a folder, for pairs.")] = None,
    backend: Annotated[
        str | None, typer.Option(help="onnx by default, or sentence-transformers, openai, vectors.")
    ] = None,
    pooling: Annotated[
        str | None, typer.Option(help="mean, cls, max or last, if the model's files do not say.")
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Where texts are cut short.")] = None,
    certify_on: Annotated[
        list[str] | None, typer.Option(metavar="mined,escalated", help="Certify for such rows of review sheets alone.")
    ] = None,
    current: Annotated[float | None, typer.Option(metavar="T", help="Grade the threshold that you use today.")] = None,
    limits: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N,...", help="file_bytes, rows, text_length.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write the report; for FILE.png, a plot.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Calibrate on one file, with no project."""
    from gatecal.api.calibration import calibrate
    from gatecal.project.file import ProjectFile
    from gatecal.project.outputs import claim
    from gatecal.sources.settings import spec_of_files

    if current is not None and not math.isfinite(current):
        raise InputError("--current must be a finite number, such as 0.8.")
    if report:  # before the work, not after it
        claim([report], ProjectFile.nearby(project_path()), spec_of_files(file).files())
    chosen: Json = {"model": model, "backend": backend, "lower_is_better": lower_is_better}
    chosen |= {"pooling": pooling, "max_tokens": max_tokens, "table": table, "join": assignments(join, "--join")}
    result = calibrate(
        file,
        far=far,
        frr=frr,
        confidence=confidence,
        empirical=empirical,
        columns=assignments(columns, "--columns"),
        positive=split(positive),
        negative=split(negative),
        header=False if no_header else None,
        encoding=encoding,
        certify_on=split(certify_on),
        limits=assignments(limits, "--limits"),
        **{key: value for key, value in chosen.items() if value},
    )
    record = Record.of(result.record)
    title = Path(file.partition("?")[0] if is_url(file) else file).resolve().name  # a signed URL's query is a key
    grade = Json() if current is None else result.grade(current).to_json()
    graded = {"current": {name: grade[name] for name in ("threshold", "far", "frr")}} if grade else {}
    if report:
        result.report(report, title, current=current)
    if not (model or backend) and "model" in record.inputs and not record.probes:
        terminal.inform("The file's own vectors are used. To embed its texts instead, name a --model.")
    if as_json:
        print_json(seal({**record.json, **graded}))
    else:
        _print_with_checks(replace(record, gate=title), require_certified=False)
        if graded:
            terminal.paragraph(grade_in_words(grade, record.settings.target.rates), "today")
    return int(record.verdict == "uninformative")


def _print_with_checks(record: Record, require_certified: bool, standing: str = "", called: str | None = None) -> None:
    from gatecal.cli.summary import print_record
    from gatecal.wording.checks import record_checks

    print_record(record, standing, called)
    terminal.say()
    terminal.findings(record_checks(record, require_certified))


def _run(names: list[str] | None, project: Path | None, as_json: bool) -> int:
    from gatecal.cli.summary import print_record

    opened = open_project(project)
    result = opened.run(names or ())
    made = [run for run in result.gates if run.record]
    for run in () if as_json else made:
        print_record(Record.of(opened.show(run.gate, run.record)), _STANDING[run.result], run.verdict)
        terminal.say()
        terminal.findings(Check(**check.to_json()) for check in run.checks)
        if run.health == "broken":
            terminal.paragraph(f"{run.summary} {run.next_step}", run.health, terminal.HEALTH_COLOURS[run.health])
        if run.advice:
            terminal.paragraph(run.advice, "advice")
        terminal.say(end="\n" * bool(run.checks or run.advice))
    for message in result.failures():
        terminal.complain(message)
    if as_json:
        print_json(result)
    elif made:
        terminal.say(f"Embedded {result.embedded:,} texts.")
    return result.exit_status
