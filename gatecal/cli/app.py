"""What all commands share: the project option, --json, and the one place where errors become exit codes."""

import errno
import functools
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gatecal.cli.terminal import complain
from gatecal.errors import GatecalError
from gatecal.store.layout import PROJECT_FILE

if TYPE_CHECKING:
    from gatecal.project.file import ProjectFile
    from gatecal.project.workspace import Workspace
    from gatecal.record.schema import Record

app = typer.Typer(
    help="Similarity thresholds from labelled data, with guaranteed error rates.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ProjectPath = Annotated[
    Path | None, typer.Option("--project", "-p", help="The project file; else GATECAL_PROJECT, else ./gatecal.toml.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
GateName = Annotated[str, typer.Argument(metavar="GATE")]
GateNames = Annotated[list[str] | None, typer.Argument(metavar="[GATE]...", help="All gates by default.")]
RecordId = Annotated[
    str | None, typer.Argument(metavar="[RECORD]", help="A record's id or its start; the current one by default.")
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]

_before_command: dict[str, Path | None] = {"project": None}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("gatecal"))
        raise typer.Exit


@app.callback()
def _options(
    project: ProjectPath = None,
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    _before_command["project"] = project


def command(function: Callable[..., int | None]) -> Callable[..., None]:
    """Register a command. It returns its exit status, and a user's mistake shows no traceback."""

    @functools.wraps(function)
    def guarded(**arguments: Any) -> None:
        try:
            status = function(**arguments)
        except BrokenPipeError:
            raise
        except Exception as error:
            message, status = explain(error)
            complain(message)
            if arguments.get("as_json"):
                print_json({"error": message})
        raise typer.Exit(status or 0)

    # `explain` takes negative numbers, which would otherwise read as options.
    return app.command(context_settings={"ignore_unknown_options": function.__name__ == "explain"})(guarded)


def explain(error: Exception) -> tuple[str, int]:
    """The message and exit status for an error. An unexpected one also prints its traceback."""
    if isinstance(error, GatecalError):
        return str(error), error.exit_code
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Nothing stored is lost. Free some space (`gatecal prune` may help), then try again."
        return f"{error}. {remedy if full else 'Check the path and its permissions.'}", 2
    traceback.print_exception(error)
    cause = traceback.format_exception_only(error)[-1].strip()
    return f"Unexpected {cause}\nThis is a fault in gatecal or in a library that it uses, not in your input.", 3


def _project_file(given: Path | None = None) -> Path | str:
    return given or _before_command["project"] or os.environ.get("GATECAL_PROJECT") or PROJECT_FILE


def open_workspace(project: Path | None) -> "Workspace":
    from gatecal.project.file import ProjectFile
    from gatecal.project.workspace import Workspace

    return Workspace(ProjectFile.load(_project_file(project)))


def nearby_project() -> "ProjectFile | None":
    """The project that other commands would use here, if there is one. Its files need guarding all the same."""
    from gatecal.project.file import ProjectFile

    try:
        return ProjectFile.load(_project_file())
    except GatecalError:
        return None


def find_record(workspace: "Workspace", gate: str, record: str | None = None) -> "Record":
    return workspace.records(gate).find(record)


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
