"""Commands that make records and show them: init, demo, run, calibrate, show."""

import math
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatecal.base.digests import Json, seal
from gatecal.cli import terminal
from gatecal.cli.app import (
    AsJson,
    GateName,
    GateNames,
    ProjectPath,
    RecordId,
    command,
    explain,
    find_record,
    nearby_project,
    open_workspace,
    print_json,
)
from gatecal.cli.options import Columns, assignments, split
from gatecal.errors import InputError
from gatecal.record.schema import Record
from gatecal.store.layout import PROJECT_FILE

if TYPE_CHECKING:
    from gatecal.assets.session import Session

_EXAMPLE = Path(__file__).parents[1] / "example"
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
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write the example project, to run as it is or to adapt."""
    _write_example(folder)
    terminal.say(f"Wrote the example project to {folder.absolute()}. Next: gatecal run -p {folder / PROJECT_FILE}")


@command
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo"), as_json: AsJson = False) -> int:
    """Write the example project and run it."""
    _write_example(folder)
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
    with open_workspace(project) as workspace:
        found = find_record(workspace, gate, record)
        if as_json:
            return print_json(found.json)
        config = workspace.project.gates.get(gate)  # a gate that has left the project file keeps its records
        _print_with_checks(found, bool(config and config.require_certified), f"made {found.created_at[:10]}")


@command
def calibrate(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Labelled scores (score, label) or pairs (text_a, text_b, label).")
    ],
    far: Annotated[float, typer.Option(help="The share of negatives that may be accepted.")] = 0.05,
    frr: Annotated[float, typer.Option(help="The share of positives that may be rejected.")] = 0.05,
    confidence: float = 0.95,
    empirical: Annotated[
        bool, typer.Option("--empirical", help="Cut at the observed rates, with no guarantee.")
    ] = False,
    columns: Columns = None,
    positive: Words = None,
    negative: Words = None,
    no_header: Annotated[bool, typer.Option("--no-header")] = False,
    encoding: Annotated[str | None, typer.Option(help="UTF-8 by default.")] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="The scores are distances.")] = False,
    model: Annotated[str | None, typer.Option(help="A hub id or a folder, for pairs.")] = None,
    backend: Annotated[
        str | None, typer.Option(help="onnx by default, or sentence-transformers, openai, vectors.")
    ] = None,
    certify_on: Annotated[
        list[str] | None, typer.Option(metavar="mined,escalated", help="Certify for such rows of review sheets alone.")
    ] = None,
    current: Annotated[float | None, typer.Option(metavar="T", help="Grade the threshold that you use today.")] = None,
    limits: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N,...", help="file_bytes, rows, text_length.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write the report.")] = None,
    as_json: AsJson = False,
) -> int:
    """Calibrate on one file, with no project."""
    from gatecal.api.one_file import calibrated, grade
    from gatecal.project.outputs import claim
    from gatecal.sources.spec import TableSpec

    if current is not None and not math.isfinite(current):
        raise InputError("--current must be a finite number, such as 0.8.")
    gate = {
        "data": file,
        "columns": assignments(columns, "--columns"),
        "positive": split(positive),
        "negative": split(negative),
        "header": False if no_header else None,
        "certify_on": split(certify_on),
        "encoding": encoding,
        "target": {"far": far, "frr": frr, "confidence": confidence},
        "empirical": empirical,
        **({"lower_is_better": True} if lower_is_better else {}),
    }
    chosen = {key: value for key, value in (("name", model), ("backend", backend)) if value}
    pages = claim([report], nearby_project(), TableSpec.of_files(file).files()) if report else []
    with calibrated(gate, chosen, assignments(limits, "--limits")) as (workspace, record):
        graded = {} if current is None else {"current": grade(workspace, record, current)}
        for page in pages:
            from gatecal.report.page import write_report

            write_report(page, workspace.engine, record, Path(file).name)
        if not chosen and "model" in record.inputs and not record.probes:
            terminal.inform("The file's own vectors are used. To embed its texts instead, name a --model.")
    if as_json:
        print_json(seal({**record.json, **graded}))
    else:
        _print_with_checks(replace(record, gate=Path(file).name), require_certified=False)
        if graded:
            terminal.paragraph(_graded(graded["current"], far, frr), "today")
    return int(record.verdict == "uninformative")


def _graded(current: Json, far: float, frr: float) -> str:
    missed = [name.upper() for name, target in (("far", far), ("frr", frr)) if current[name] > target]
    return (
        f"Your threshold of {current['threshold']!r} accepts {current['far']:.1%} of the negatives and rejects "
        f"{current['frr']:.1%} of the positives. "
        + (f"It misses the {' and '.join(missed)} target." if missed else "On these rows it is within both targets.")
    )


def _print_with_checks(record: Record, require_certified: bool, standing: str = "") -> None:
    from gatecal.calibration.checks import record_checks
    from gatecal.cli.summary import print_record

    print_record(record, standing)
    terminal.say()
    terminal.findings(record_checks(record, require_certified))


def _write_example(folder: Path) -> None:
    files = sorted(_EXAMPLE.glob("*.*"))
    for file in files:
        if (target := folder / file.name).exists() and target.read_bytes() != file.read_bytes():
            raise InputError(
                f"{target} exists and is not the example's. Name another folder, or run it with `gatecal run`."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            shutil.copyfile(file, folder / file.name)


def _run(names: list[str] | None, project: Path | None, as_json: bool) -> int:
    from gatecal.pipelines.launch import run_gates

    with open_workspace(project) as workspace:
        gates = workspace.project.select(names)
        session = run_gates(workspace, gates)
        reports = [_gate_report(session, gate, quiet=as_json) for gate in gates]
        embedded = workspace.embedded
    for message in dict.fromkeys(report["error"] for report, _ in reports if report["error"]):
        failed = ", ".join(report["gate"] for report, _ in reports if report["error"] == message)
        terminal.complain(f"{failed}: {message}")
    if as_json:
        print_json({"embedded": embedded, "gates": [report for report, _ in reports]})
    elif session.offers:
        terminal.say(f"Embedded {embedded:,} texts.")
    return max(status for _, status in reports)


def _gate_report(session: "Session", gate: str, quiet: bool) -> tuple[Json, int]:
    from gatecal.cli.summary import print_record

    offer = session.offers.get(gate)
    message, status = explain(session.errors[gate]) if gate in session.errors else (None, 0)
    failed = [check for check in session.checks.get(gate, []) if not check.passed]
    if offer and offer.result in ("candidate", "held"):  # the owner has chosen to keep the older record
        failed = [check._replace(blocking=False) for check in failed]
    if offer and not quiet:
        print_record(offer.record, _STANDING[offer.result])
        terminal.say()
        terminal.findings(failed)
        terminal.say(end="\n" * bool(failed))
    report = {
        "gate": gate,
        "record": offer.record.id if offer else None,
        "promoted": bool(offer and offer.result == "promoted"),
        "result": offer.result if offer else "failed",
        "verdict": offer.record.verdict if offer else None,
        "checks": [check._asdict() for check in failed],
        "error": message,
    }
    return report, max(status, any(check.blocking for check in failed))
