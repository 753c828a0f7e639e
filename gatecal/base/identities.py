"""The values that make a cache's scope, as JSON. Nothing is pickled."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from uuid import UUID

from pydantic import BaseModel, SecretBytes, SecretStr

from gatecal.errors import InputError

_TOLD_BY_REPR = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    Enum,
    UUID,
    Decimal,
    date,
    time,
    timedelta,
    PurePath,
)


def identity_of(name: str, value: object) -> object:
    """Return a JSON value that is the same for equal arguments in any process, and differs for any others."""
    if isinstance(value, _TOLD_BY_REPR):
        return repr(value)
    if isinstance(value, SecretStr | SecretBytes):
        return repr(value.get_secret_value())
    if isinstance(value, list | tuple):
        return [identity_of(name, item) for item in value]
    if isinstance(value, set | frozenset | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return {"unordered": sorted(json.dumps(identity_of(name, item)) for item in items)}
    if isinstance(value, BaseModel):
        return {type(value).__qualname__: identity_of(name, [dict(value), value.__pydantic_private__])}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {type(value).__qualname__: identity_of(name, fields)}
    raise InputError(
        f"the argument '{name}' holds a {type(value).__name__}, and nothing tells when two of those are the same. "
        "Pass texts, numbers, lists, dicts, dataclasses or pydantic models, and keep clients outside the function."
    )
