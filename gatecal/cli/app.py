"""What all commands share: the project option, --json, and the one place where errors become exit codes."""

import functools
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gatecal.cli.terminal import complain, warn
from gatecal.errors import GatecalWarning, RunFailedWarning, explained
from gatecal.record.parts import Part

if TYPE_CHECKING:
    from gatecal.api.project import Project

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
            with _printing_warnings():
                status = function(**arguments)
        except BrokenPipeError:
            raise
        except Exception as error:
            message, status = explained(error)
            complain(message)
            if arguments.get("as_json"):
                print_json({"error": message})
        raise typer.Exit(status or 0)

    # `explain` takes negative numbers, which would otherwise read as options.
    return app.command(context_settings={"ignore_unknown_options": function.__name__ == "explain"})(guarded)


def open_project(given: Path | None) -> "Project":
    from gatecal.api.project import Project

    return Project(project_path(given))


def project_path(given: Path | None = None) -> Path | None:
    return given or _before_command["project"]


@contextmanager
def _printing_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        otherwise = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
            if issubclass(category, GatecalWarning):
                warn(str(message))
            else:
                otherwise(message, category, *rest, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", GatecalWarning)
        warnings.simplefilter("ignore", RunFailedWarning)  # `run` prints these as errors
        yield


def print_json(value: object) -> None:
    value = value.to_json() if isinstance(value, Part) else value
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
