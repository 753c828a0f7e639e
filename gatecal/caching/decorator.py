"""`gatecal.cached`: a semantic cache around a function."""

import asyncio
import functools
import inspect
import operator
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from gatecal.api.project import Project
from gatecal.base.faults import tolerating
from gatecal.base.identities import identity_of
from gatecal.caching.cache import Stats, caches
from gatecal.caching.folder import CacheFolder, CacheProject, seconds_of
from gatecal.caching.functions import identity_of_function, inner
from gatecal.caching.pairwise import PairwiseJudge, Same
from gatecal.caching.requests import Request
from gatecal.caching.turns import Turn, awaiting_a_turn, taking_a_turn
from gatecal.caching.values import Results
from gatecal.errors import InputError

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_NOTHING = object()


class Cached(Protocol[P, R]):
    project: Project

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def stats(self) -> Stats: ...

    def flush(self) -> None: ...

    def forget(self, **arguments: object) -> None: ...


def cached(
    folder: str | Path,
    *,
    error: float | None = None,
    same: Same | None = None,
    ttl: str | float | timedelta | None = None,
    model: Any = None,
    embed: Any = None,
    check_share: float | None = None,
) -> Callable[[Callable[P, R]], Cached[P, R]]:
    """Answer a call with the result of an earlier one that asked the same, with at most `error` wrong (5% by default).

    The first argument is the text, and all others must be equal. Results are compared with ==, or by `same(a, b)`,
    which gives True, False or None.

    >>> @cached("intents")
    ... def classify(text: str) -> str:
    ...     return ask_the_llm(text)
    """
    if callable(folder):
        raise InputError('cached needs a folder: write @gatecal.cached("name").')
    if not (same is None or callable(same)):
        raise InputError("same= is a function that says whether two results say the same.")
    seconds = seconds_of(ttl)
    place = CacheFolder(folder, error, check_share, model, embed)

    def decorate(function: Callable[P, R]) -> Cached[P, R]:
        front = _Front(function, place, seconds, None if same is operator.eq else same)

        def call(*args: Any, **kwargs: Any) -> Any:
            return front.call(args, kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await front.call_async(args, kwargs)

        wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(inner(function)) else call)
        with tolerating("The cache's folder cannot be used"):
            place.create()
        vars(wrapper).update(stats=front.stats, flush=front.flush, forget=front.forget, project=CacheProject(place))
        return cast(Cached[P, R], wrapper)

    return decorate


class _Front:
    def __init__(self, function: Callable[..., Any], folder: CacheFolder, ttl: float | None, same: Same | None) -> None:
        name = inner(function).__qualname__
        if inspect.isgeneratorfunction(inner(function)) or inspect.isasyncgenfunction(inner(function)):
            raise InputError(f"{name} yields, and only a whole result can be cached. For streams, use `gatecal proxy`.")
        self._signature = inspect.signature(function)
        parameters = [one for one in self._signature.parameters.values() if one.name not in ("self", "cls")]
        if not parameters or parameters[0].kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
            raise InputError(f"{name} must take the text as its first argument.")
        self._text = parameters[0].name
        self._passed_by = f"{name} is not cached"
        self._function = function
        self._identity = {"()": identity_of_function(function)}  # No parameter can have this name.
        self._results = Results(inner(function))
        self._judge = PairwiseJudge(same, self._results.result) if same else None
        self._caches = caches(folder, ttl, self._judge)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (request := self._request(args, kwargs)):
            return self._function(*args, **kwargs)
        with taking_a_turn(self._caches.get(), request) as turn:
            if (result := self._served(turn)) is _NOTHING:
                result = self._function(*args, **kwargs)
                self._keep(turn, result)
        return result

    async def call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (request := self._request(args, kwargs)):
            return await self._function(*args, **kwargs)
        if self._judge:
            self._judge.loop = asyncio.get_running_loop()
        async with awaiting_a_turn(self._caches.get(), request) as turn:
            if (result := self._served(turn)) is _NOTHING:
                result = await self._function(*args, **kwargs)
                await asyncio.to_thread(self._keep, turn, result)
        return result

    def stats(self) -> Stats:
        """Return the calls that it has answered and judged, with its error and the bound on that."""
        return self._caches.get().stats()

    def flush(self) -> None:
        """Wait until all calls so far are learned."""
        if self._judge:
            self._judge.loop = None
        self._caches.get().flush()

    def forget(self, **arguments: object) -> None:
        """Remove for good what was learned from calls with these arguments; with none, from all calls."""
        takes_any = any(one.kind == one.VAR_KEYWORD for one in self._signature.parameters.values())
        for name in arguments:
            if name == self._text or not (takes_any or name in self._signature.parameters):
                others = ", ".join(one for one in self._signature.parameters if one != self._text)
                raise InputError(f"forget takes the arguments beside the text ({others or 'none'}), and not '{name}'.")
        self._caches.get().forget({name: identity_of(name, value) for name, value in arguments.items()})

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
        with tolerating(self._passed_by):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            context = bound.arguments
            if not isinstance(text := context.pop(self._text), str):
                raise InputError(f"its argument '{self._text}' is a {type(text).__name__}, and not a text.")
            for name, parameter in self._signature.parameters.items():
                if parameter.kind == parameter.VAR_KEYWORD:
                    more = context.pop(name)
                    context |= {f"**{key}" if key in context else key: value for key, value in more.items()}
            identities = {name: identity_of(name, value) for name, value in context.items()}
            return Request(text, identities | self._identity, has_named_answers=self._judge is None)
        return None

    def _served(self, turn: Turn) -> Any:
        with tolerating(self._passed_by):
            return _NOTHING if turn.body is None else self._results.result(turn.body)
        return _NOTHING

    def _keep(self, turn: Turn, result: object) -> None:
        reply = None
        with tolerating(self._passed_by):
            reply = self._results.reply(result)
        turn.keep(reply)
