"""The proxy as a server: its own few routes, and the relay for all others."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gatecal.base.digests import Json
from gatecal.caching.cache import Cache
from gatecal.caching.folder import GATE, CacheFolder, seconds_of
from gatecal.caching.proxy.chats import owners
from gatecal.caching.proxy.relay import Relay, check_the_caller, joined_headers
from gatecal.caching.proxy.upstream import Upstream
from gatecal.http import bodies, server
from gatecal.http.catalogue import Entry
from gatecal.http.door import Door
from gatecal.http.metrics import Metrics
from gatecal.http.service import state_of
from gatecal.record.policy import ACCEPT, ESCALATE
from gatecal.serving.gate import Gate

_FORGET = "/v1/gatecal/forget"
_HEALTH = ("/healthz", "/readyz")
_OWN = {*_HEALTH, "/metrics", "/v1/gates", f"/v1/gates/{GATE}"}


class _CacheEntry(Entry):
    def __init__(self, cache: Cache) -> None:
        super().__init__(GATE, partial(Gate.open, cache.folder.file, GATE))
        self._cache = cache

    def refreshed(self) -> Entry:
        self.gate = self._cache.gate
        return self

    def savings(self) -> Json:
        return self._cache.stats()


def serve(
    folder: CacheFolder, upstream: str, ttl: object, judge: str | None, host: str, port: int, say: Callable[[str], None]
) -> None:
    token = server.token_for(host)
    behind = Upstream(upstream)
    with closing(Cache(folder, seconds_of(ttl), judge=None, has_a_judge=True)) as cache:
        app = application(cache, behind, judge, token)
        # The upstream's own headers of these names are passed on.
        options = {"server_header": False, "date_header": False}
        server.run(app, host, port, lambda url: say(f"Set your client's base_url to {url}/v1"), **options)


def application(cache: Cache, upstream: Upstream, judge: str | None, token: str | None) -> ASGIApp:
    """The token guards all but the health checks."""
    entry = _CacheEntry(cache)
    metrics = Metrics({GATE: entry})
    app = server.new_app(openapi_url=None)

    @app.get("/healthz")
    async def healthz() -> bodies.Health:
        return bodies.Health(ok=True)

    @app.get("/readyz")
    async def readyz() -> bodies.Health:
        """It must stay in its balancer even without a gate, since calls still go through."""
        return bodies.Health(ok=cache.gate is not None and not cache.gate.outage)

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    def for_prometheus() -> bytes:
        entry.refreshed()
        return metrics.text()

    @app.get("/v1/gates")
    def gates() -> bodies.Gates:
        return bodies.Gates(gates=[gate()])

    @app.get(f"/v1/gates/{GATE}")
    def gate() -> bodies.GateState:
        return state_of(entry.refreshed())

    @app.post(_FORGET, status_code=204, response_class=Response)
    def forget(request: Request, user: str | None = None) -> None:
        """Remove what is stored under the caller's key, or only for one `user` or X-Gatecal-Scope."""
        check_the_caller(request.headers, token)
        named = owners(joined_headers(request.scope), user)
        cache.forget({name: value for name, value in named.items() if value is not None})

    def count(kind: str) -> None:
        metrics.count(GATE, ACCEPT if kind == "hit" else ESCALATE, kind)

    reports = Door(app, token, _HEALTH, urgent=["/metrics"])
    relay = Relay(cache, upstream, judge, token, count)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["path"] == _FORGET else reports if scope["path"] in _OWN else relay)(scope, receive, send)

    return metrics.timing(route)
