"""What every table of the project file is built from."""

import difflib
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Union

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    ValidationError,
    model_validator,
)

Rate = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(gt=0)]
Column = Annotated[int, Field(gt=0, strict=True)] | str  # a position from 1, or a name
# TOML reads an unquoted 2026-12-01 as a date and 3 as a number; both are fine names.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float | date) else value)]
ONE_OR_MORE = BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value])


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, list(cls.model_fields))}")
        return values


def one_of(options: Sequence[type[Section]], tag: str, default: str | None = None) -> GetPydanticSchema:
    """Return a union of sections, told apart by their `tag` key. A key that only other options have is refused."""
    named = {option.model_fields[tag].default: option for option in options}

    def choose(values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get(tag, default)
        if not isinstance(name, str) or name not in named:
            problem = f"{tag} is missing." if name is None else f"there is no {tag} {name!r}."
            raise ValueError(f"{problem} {suggest(str(name or ''), list(named))}")
        foreign = {
            key: [n for n in named if key in named[n].model_fields]
            for key in values
            if key not in named[name].model_fields
        }
        for key, users in foreign.items():
            if users and values[key] not in ("", None):
                raise ValueError(f"'{key}' is for {tag} {' or '.join(users)} only. Remove it, or change the {tag}.")
        return {tag: name, **{key: value for key, value in values.items() if not foreign.get(key)}}

    def tag_of(value: Any) -> str:
        return f"[{value[tag] if isinstance(value, dict) else getattr(value, tag, None)}]"

    members = tuple(Annotated[option, Tag(f"[{name}]")] for name, option in named.items())
    chooser = Discriminator(tag_of, custom_error_type="table", custom_error_message="Input should be a table")
    union = Annotated[Union[members], chooser, BeforeValidator(choose)]  # type: ignore[valid-type] # noqa: UP007
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(union))


def suggest(word: str, known: list[str]) -> str:
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Known: {', '.join(known) or 'none'}."


def explain_invalid(error: ValidationError) -> str:
    # A key that takes two forms fails once for each; the message of our own says the most.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "value_error")
    where = ".".join(
        part for part in map(str, problem["loc"]) if "[" not in part and not part.startswith("constrained")
    )
    if problem["type"] == "missing":
        return f"{where} is missing. Add it."
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{where}: {problem['msg']}, not {problem['input']!r}."
