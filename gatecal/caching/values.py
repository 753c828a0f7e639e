"""A cached function's results, as JSON. Nothing is pickled."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from gatecal.caching.requests import Reply
from gatecal.errors import InputError

# The gate would read these words as numbers, and so take "True" for "true".
_NAME = re.compile(r"(?!(?:true|false|nan|inf|infinity)$)[a-z_][\w.-]{0,40}(?: [\w().-]{1,20}){0,4}", re.I | re.A)
_DECLARED = "->"


class Results:
    """A result is stored only if it comes back equal. Its type is the function's declared one, or else its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._adapters: dict[str, TypeAdapter[Any] | None] = {}
        self._types: dict[str, Any] = {
            kind.__name__: kind for kind in (type(None), bool, int, float, list, dict, tuple)
        }

    def reply(self, result: object) -> Reply:
        if type(result) is str:
            return Reply(json.dumps(["str", result]), result, name=result if _NAME.fullmatch(result) else None)
        if inspect.isawaitable(result):
            raise InputError("it returns an awaitable. Define it with `async def`, and await that.")
        kind = type(result).__qualname__
        self._types.setdefault(kind, type(result))
        for name in (_DECLARED, kind):
            with suppress(ValueError, TypeError):
                if adapter := self._adapter(name):
                    plain = adapter.dump_python(result, mode="json", by_alias=True, warnings=False)
                    again = self.result(body := json.dumps([name, plain]))
                    if type(again) is type(result) and again == result:
                        return Reply(body, json.dumps([kind, plain], sort_keys=True, ensure_ascii=False))
        raise InputError(
            f"a {kind} does not come back equal from JSON. Declare the function's return type, or return plain values."
        )

    def result(self, body: str) -> Any:
        name, plain = json.loads(body)
        if name == "str":
            return plain
        if not (adapter := self._adapter(name)):
            raise InputError(f"a stored {name} cannot be read until the function has returned one. Declare its type.")
        return adapter.validate_json(json.dumps(plain))

    def _adapter(self, name: str) -> TypeAdapter[Any] | None:
        if name not in self._adapters and (name == _DECLARED or name in self._types):
            adapter = None
            with suppress(NameError, LookupError, TypeError, RuntimeError):  # It has no type that pydantic knows.
                kind = get_type_hints(self._function)["return"] if name == _DECLARED else self._types[name]
                adapter = TypeAdapter(kind)
            self._adapters[name] = adapter
        return self._adapters.get(name)
