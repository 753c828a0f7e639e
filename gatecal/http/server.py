"""Running an application: its errors as JSON, its socket, and an orderly end."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp
from threadpoolctl import ThreadpoolController

from gatecal.base.parallel import cores
from gatecal.errors import GatecalError, InputError, SourceError
from gatecal.http.connections import TimedConnection
from gatecal.http.door import Refusal, is_loopback

# Behind a balancer, each open connection first gets a reply that ends it, or a request on its way would be lost.
_SECONDS_TO_LEAVE = 3
_SECONDS_TO_FINISH = 25  # Kubernetes waits for 30
_SECONDS_KEPT_ALIVE = 75  # longer than proxies and clients keep theirs, or a request could meet a closing connection


def token_for(host: str) -> str | None:
    token = os.environ.get("GATECAL_TOKEN", "").strip() or None
    if not token and not is_loopback(host):
        raise InputError(f"Other machines could reach {host!r}. Set GATECAL_TOKEN to a long random text.")
    return token


def new_app(**options: Any) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **options)
    for kind in (Refusal, RequestValidationError, HTTPException, GatecalError, OSError):
        app.add_exception_handler(kind, _as_response)
    return app


def run(app: ASGIApp, host: str, port: int, on_listening: Callable[[str], None], **options: Any) -> None:
    """Until SIGTERM or Ctrl-C, and then until what is in flight has been answered."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        name = f"[{host}]" if ":" in host else host
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            lifespan="off",
            http=TimedConnection,
            ws="none",
            timeout_keep_alive=_SECONDS_KEPT_ALIVE,
            timeout_lame_duck=0 if is_loopback(host) else _SECONDS_TO_LEAVE,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            **options,
        )
        # uvicorn raises the signal again once it has finished. That must not end the process before its log is written.
        before = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, before if callable(before) else signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt), _blas_within_the_quota():
                on_listening(f"http://{name}:{listener.getsockname()[1]}")
                uvicorn.Server(config).run([listener])
        finally:
            signal.signal(signal.SIGTERM, before)


def _blas_within_the_quota() -> AbstractContextManager[object]:
    """BLAS would use a thread for each of the node's cores, whatever a container may use."""
    blas = ThreadpoolController().select(user_api="blas")
    most = min([cores(), *(library.num_threads for library in blas.lib_controllers)])
    limited: AbstractContextManager[object] = blas.limit(limits=most)
    return limited


async def _as_response(_request: Request, error: Exception) -> Response:
    return response_to(error)


def response_to(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail, "field": None}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return _of_a_bad_body(error.errors()[0]).response()
    if isinstance(error, Refusal):
        return error.response()
    is_the_callers = isinstance(error, InputError) and not isinstance(error, SourceError)
    return Refusal(409 if is_the_callers else 503, str(error)).response()


def _of_a_bad_body(problem: Any) -> Refusal:
    if problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
        return Refusal(422, "body: send one JSON object, with Content-Type: application/json.", "body")
    path = [str(part)[:60] for part in problem["loc"][1:] if not str(part).startswith("<")]  # those name a form
    field = ".".join(path).encode(errors="replace").decode() or "body"
    return Refusal(422, f"{field}: {problem['msg']}.", field)
