"""Options that take comma-separated lists."""

import re
from typing import Annotated

import typer

from gatecal.base.digests import Json
from gatecal.base.roles import TEXT_ROLES
from gatecal.errors import InputError

Columns = Annotated[list[str] | None, typer.Option(metavar="ROLE=NAME,...", help="A name, or a position from 1.")]


def split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def assignments(values: list[str] | None, option: str) -> Json:
    """NAME=VALUE pairs. A value may be a list: NAME=[A,B]."""
    found: Json = {}
    for part in (part for text in values or () for part in re.findall(r"[^,=]*=\s*\[[^=\]]*,[^=\]]*\]|[^,]+", text)):
        name, _, value = map(str.strip, part.partition("="))
        if not value:
            raise InputError(f"{option} takes NAME=VALUE, separated by commas, not {name!r}.")
        items = [
            int(item) if item.isdecimal() else item for item in (split([value[1:-1]]) if "," in value else [value])
        ]
        if found.setdefault(name, given := items if "," in value else items[0]) != given:
            remedy = f"To join columns, write '{name}=[A,B]'." if name in TEXT_ROLES else "Give it once."
            raise InputError(f"{option} names {name} twice. {remedy}")
    return found


NoHeader = Annotated[bool, typer.Option("--no-header", help="The first row is data.")]
Encoding = Annotated[str | None, typer.Option(help="The file's; UTF-8 by default.")]
Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs GATECAL_TOKEN.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
