"""What a request passes before anything is done for it: who sent it, how large it is, and whether there is room."""

import asyncio
import hmac
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 2 * 2**20
MOST_REQUESTS = 256  # in flight
_SECONDS_FOR_A_BODY = 10
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
# The headers that proxies and tunnels add, and that a client has no reason to send.
_PROXY_HEADER = re.compile(
    r".*(forwarded|-(real|client|connecting)-ip).*|via|cdn-loop|(x-envoy|x-original|tailscale)-.*"
)


class Refusal(Exception):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.field = field

    def response(self) -> JSONResponse:
        body = {"error": str(self).encode(errors="replace").decode(), "field": self.field}
        return JSONResponse(body, self.status, _HEADERS.get(self.status))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Door:
    """`public` paths hold nothing of the user's. `urgent` ones are answered however busy the server is."""

    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str], urgent: Collection[str] = ()) -> None:
        self._app = app
        self._token = token
        self._public = public
        self._urgent = urgent
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._public:
            return await self._app(scope, receive, send)
        self._in_flight += 1
        try:
            self._check_the_sender(scope)
            if self._in_flight > MOST_REQUESTS and scope["path"] not in self._urgent:
                raise Refusal(503, f"{MOST_REQUESTS} requests are in flight. Try again, or add a server.")
            await self._app(scope, replaying(await whole_body(receive), receive), send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        finally:
            self._in_flight -= 1

    def _check_the_sender(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self._token.encode()):
                raise Refusal(401, "Send GATECAL_TOKEN as a bearer token.", "Authorization")
            return
        # A proxy on this host brings anyone's request to loopback. A plain nginx adds no header, but speaks HTTP/1.0.
        sign = "HTTP/1.0" if scope["http_version"] == "1.0" else next(filter(_PROXY_HEADER.fullmatch, headers), None)
        if sign:
            raise Refusal(403, f"This request seems to come through a proxy ({sign}). That needs GATECAL_TOKEN.", sign)
        check_the_site(headers)


def check_the_site(headers: Headers) -> None:
    """Any site in the user's browser can reach loopback: from its own origin, or by a name that it points there."""
    host = headers.get("host", "")
    if not _names_loopback(host):
        raise Refusal(403, "Without GATECAL_TOKEN, only requests to localhost are served.", "Host")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Refusal(403, "Without GATECAL_TOKEN, no request from another site is served.", "Origin")


@lru_cache(16)
def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    return False


def replaying(body: bytes, receive: Receive) -> Receive:
    """Return what gives a body that has been read already, and then goes on as `receive`."""
    whole: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return whole.pop() if whole else await receive()

    return replay


async def whole_body(receive: Receive, most: int = MOST_BYTES, seconds: float = _SECONDS_FOR_A_BODY) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > most:
                    raise Refusal(413, f"A body may have {most:,} bytes. Send less at a time.", "body")
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        pass
    raise Refusal(408, f"The body did not arrive within {seconds} seconds.", "body")
