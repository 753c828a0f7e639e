"""Printing. Users' text stays text: nothing in it is read as markup or as a terminal's control code."""

import io
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

import typer

from gatecal.errors import Check

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDTH = 100
HEALTH_COLOURS = {"ok": "green", "attention": "yellow", "broken": "red"}


def harmless(text: object) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(
    text: object = "", colour: str | None = None, bold: bool = False, end: str = "\n", to: TextIO | None = None
) -> None:
    stream = to or sys.stdout
    printable = harmless(text).encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8")
    typer.secho(printable + end, file=stream, nl=False, fg=colour, bold=bold or None)


def paragraph(text: str, label: str = "", colour: str | None = None) -> None:
    """Indented text, wrapped for a terminal and left on one line for a pipe."""
    lead = f"  {label:<10} " if label else "  "
    width = _WIDTH if sys.stdout.isatty() else 10**6
    indent = " " * len(lead)
    say(
        textwrap.fill(
            text, width, initial_indent=lead, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        ),
        colour,
    )


def complain(message: str) -> None:
    say(f"Error: {message}", "red", to=sys.stderr)


def warn(message: str | None) -> None:
    if message:
        say(f"Warning: {message}", "yellow", to=sys.stderr)


def inform(message: str) -> None:
    say(message, to=sys.stderr)


def findings(checks: Iterable[Check]) -> None:
    for check in checks:
        if not check.passed:
            label, colour = ("failed", "red") if check.blocking else ("warning", "yellow")
            paragraph(f"{check.name}: {check.message}", label, colour)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, show_header=False)
    for row in (header, *rows):
        grid.add_row(*(Text(harmless(cell).replace("\n", " ")) for cell in row))
    Console(file=(text := io.StringIO()), width=10_000).print(grid)
    for number, line in enumerate(text.getvalue().splitlines()):
        say(f" {line}".rstrip(), bold=number == 0)
