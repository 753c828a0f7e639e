"""Typed parts of a JSON document. They are plain dataclasses, so that reading a record needs no pydantic."""

from dataclasses import MISSING, Field, dataclass, fields
from types import UnionType
from typing import Annotated, Any, ClassVar, Self, TypeVar, Union, dataclass_transform, get_args, get_origin

from gatecal.base.digests import Json

Value = TypeVar("Value")

# For a field's metadata. One that is left out where it is empty changes no id and no key of gates that do not use it.
IF_SET = {"shown": bool}
HIDDEN = {"shown": lambda _: False}


@dataclass_transform(kw_only_default=True)
class Part:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    # pydantic reads this when it validates a new record, and when it writes the JSON Schema.
    __pydantic_config__: ClassVar[Json] = {"allow_inf_nan": False, "use_attribute_docstrings": True}

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False, repr=False)

    @classmethod
    def of(cls, document: Json) -> Self:
        """Fields that a later release added are passed over, and those that an earlier one lacked get defaults."""
        known = (field for field in fields(cls) if field.name in document)
        return cls(**{field.name: _typed(field.type, document[field.name]) for field in known})

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Part) and self.to_json() == other.to_json())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __getitem__(self, name: str) -> Any:
        """Return a field as the JSON has it."""
        return self.to_json()[name]

    def to_json(self) -> Json:
        shown = (
            field.name for field in fields(self) if field.metadata.get("shown", lambda _: True)(vars(self)[field.name])
        )
        return {name: _plain(getattr(self, name)) for name in shown}


class Within:
    """Limits on a number, for pydantic."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return {**handler(source), **self.limits}


Share = Annotated[float, Within(ge=0, le=1)]
Tally = Annotated[int, Within(ge=0)]
Interval = Annotated[list[float], Within(min_length=2, max_length=2)]


def not_none(figure: Value | None) -> Value:
    """Return a figure that this kind of record always has, although others lack it."""
    assert figure is not None
    return figure


def _typed(kind: Any, value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin is list:
        return [_typed(arguments[0], item) for item in value]
    if origin is dict:
        return {name: _typed(arguments[1], item) for name, item in value.items()}
    for option in (arguments if origin in (Union, UnionType) else [kind]) if isinstance(value, dict) else ():
        if isinstance(option, type) and issubclass(option, Part) and _has_required_fields(option, value):
            return option.of(value)
    return value


def _has_required_fields(part: type[Part], document: Json) -> bool:
    return all(f.name in document for f in fields(part) if f.default is MISSING and f.default_factory is MISSING)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.to_json() if isinstance(value, Part) else value
