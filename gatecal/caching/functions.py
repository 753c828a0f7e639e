"""What a cached callable is made of, so that two of them never serve each other's results."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gatecal.base.identities import identity_of
from gatecal.errors import InputError


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function or method that a partial or a callable object runs."""
    if isinstance(function, functools.partial):
        return inner(function.func)
    return function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__  # type: ignore[operator]


def identity_of_function(function: Callable[..., Any]) -> list[object]:
    """Return its name, with the values that are bound into it and so are no arguments of a call."""
    if isinstance(function, functools.partial):
        return [*identity_of_function(function.func), *map(_told, function.args)]
    routine = inner(function)
    owner = [_told(routine.__self__)] if inspect.ismethod(routine) else []
    return [routine.__qualname__, *owner, *_enclosed_texts(inspect.unwrap(routine))]


def _told(value: object) -> object:
    """A client is told only by its class. An object's texts may name a tenant, a model or a prompt."""
    with suppress(InputError, RecursionError):
        return identity_of("", value)
    texts = {name: text for name, text in getattr(value, "__dict__", {}).items() if isinstance(text, str)}
    return [getattr(value, "__qualname__", type(value).__qualname__), identity_of("", texts)]


def _enclosed_texts(function: Callable[..., Any]) -> list[str]:
    texts = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            if isinstance(cell.cell_contents, str):
                texts.append(repr(cell.cell_contents))
    return texts
