"""Options that take comma-separated lists."""

from typing import Annotated

import typer

from gatecal.base.digests import Json
from gatecal.errors import InputError

Columns = Annotated[list[str] | None, typer.Option(metavar="ROLE=NAME,...", help="A name, or a position from 1.")]


def split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def assignments(values: list[str] | None, option: str) -> Json:
    pairs = [part.partition("=") for part in split(values)]
    for name, _, value in pairs:
        if not value:
            raise InputError(f"{option} takes NAME=VALUE, separated by commas, not {name!r}.")
    return {name.strip(): int(value) if value.strip().isdecimal() else value.strip() for name, _, value in pairs}
