"""A way past FastAPI's routing for the route that is called most."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gatecal.errors import GatecalError
from gatecal.http import bodies
from gatecal.http.door import replaying
from gatecal.http.server import response_to

_JSON = (b"application/json", b"application/json; charset=utf-8")


def with_a_shortcut_to_ask(app: FastAPI, gates: Iterable[str]) -> ASGIApp:
    """A well-formed request goes straight to the route's own function. FastAPI gets any other, and finds its fault.

    It stands behind the door, which has read the whole body.
    """
    route = next(route for route in app.routes if isinstance(route, APIRoute) and route.name == "ask")
    ask: Callable[[str, Any], Awaitable[Response]] = route.endpoint
    gate_at = {route.path.format(gate=gate): gate for gate in gates}
    validate = TypeAdapter[Any](bodies.Asked).validate_python

    async def shortened(scope: Scope, receive: Receive, send: Send) -> None:
        gate = gate_at.get(scope["path"])
        if gate is None or scope["method"] != "POST" or not _is_json(scope):
            return await app(scope, receive, send)
        content = (await receive())["body"]
        try:
            body = validate(json.loads(content))
        except (ValueError, RecursionError):
            return await app(scope, replaying(content, receive), send)
        scope["route"] = route
        try:
            response = await ask(gate, body)
        except (GatecalError, OSError) as error:
            response = response_to(error)
        await response(scope, receive, send)

    return shortened


def _is_json(scope: Scope) -> bool:
    return next((value for name, value in scope["headers"] if name == b"content-type"), b"").lower() in _JSON
