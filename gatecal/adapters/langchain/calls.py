"""What a model's caller has named in `metadata` and `configurable`, which LangChain does not hand to a cache.

A callback would not do: an LLM asks its cache before any callback runs, and no callback is given `configurable`.
So the models' public methods are wrapped. The wrappers only note their arguments.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables.config import ensure_config, get_config_list

Named = list[tuple[str, Any]]  # A name can have several values. The call's own comes last.


class _Call(NamedTuple):
    model: object
    named: list[Named]  # for each of its inputs
    prompts: list[str] | None = None  # only for an LLM, whose batch is one call


_invoked = ContextVar[_Call | None]("invoked", default=None)
_generating = ContextVar[tuple[_Call, ...]]("generating", default=())  # A model can call another.


def named_for(prompt: str) -> Iterator[list[Named]]:
    """Yield for each model call under way what was named for the prompt: once for each input that it may stem from."""
    yield [_named_in(ensure_config())]
    for call in _generating.get():
        its_own = [named for text, named in zip(call.prompts or (), call.named, strict=False) if text == prompt]
        yield its_own if its_own and call is _generating.get()[-1] else call.named


@cache
def watch_calls() -> None:
    notes = {"invoke": _noting_config, "generate": _noting_metadata}
    for kind, its_notes in ((BaseChatModel, notes), (BaseLLM, notes | {"batch": _noting_config})):
        for name, noting in its_notes.items():
            for method in (name, f"a{name}"):
                setattr(kind, method, _wrapped(getattr(kind, method), noting))


def _wrapped(method: Callable[..., Any], noting: Callable[..., Any]) -> Callable[..., Any]:
    names = list(inspect.signature(method).parameters)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with noting(dict(zip(names, args, strict=False)) | kwargs):
            return method(*args, **kwargs)

    @wraps(method)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with noting(dict(zip(names, args, strict=False)) | kwargs):
            return await method(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(method) else call


def _noting_config(arguments: Mapping[str, Any]) -> Any:
    configs = get_config_list(arguments.get("config"), len(arguments.get("inputs") or [None]))
    return _setting(_invoked, _Call(arguments["self"], [_named_in(config) for config in configs]))


def _noting_metadata(arguments: Mapping[str, Any]) -> Any:
    model = arguments["self"]
    prompts = arguments.get("prompts")
    invoked = _invoked.get()
    configs = invoked.named if invoked and invoked.model is model else []
    named = [
        [
            *(model.metadata or {}).items(),
            *getattr(_own(arguments.get("callbacks"), position), "metadata", {}).items(),
            *(_own(configs, position) or ()),
            *(_own(arguments.get("metadata"), position) or {}).items(),
        ]
        for position in range(len(prompts or [None]))
    ]
    return _setting(_generating, (*_generating.get(), _Call(model, named, prompts)))


def _own(argument: Any, position: int) -> Any:
    """An argument is for all inputs, or is a list with an item for each."""
    return argument[position % len(argument)] if isinstance(argument, list) and argument else argument


def _named_in(config: Mapping[str, Any]) -> Named:
    return [*config["configurable"].items(), *config["metadata"].items()]


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
