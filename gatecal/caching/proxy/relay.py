"""One request's way through the proxy. What the upstream sends is passed on as it arrives."""

import asyncio
import hmac
import json
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from email.utils import formatdate
from typing import Any

import httpx
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from gatecal.base.digests import Json
from gatecal.caching.cache import Cache
from gatecal.caching.proxy.chats import MALFORMED, TOKEN_HEADER, Chat, callers_headers, chat_of
from gatecal.caching.proxy.completions import Stream, replayed, reply_of
from gatecal.caching.proxy.judge import ChatJudge
from gatecal.caching.proxy.upstream import Pairs, Upstream, passed_on
from gatecal.caching.turns import Turn, awaiting_a_turn
from gatecal.http.door import Refusal, check_the_site, whole_body

MOST_BYTES = 64 * 2**20
_SECONDS_FOR_A_BODY = 120
_LARGE = 2**16  # Reading such a body would hold up the other requests.
_CHAT_PATHS = ("/v1/chat/completions", "/chat/completions")
# A page on another site must send the token, so its browser has first asked the upstream whether it may.
_FOR_A_PAGE = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "X-Gatecal"}


class Relay:
    """`judge` names the judge's model, and `count` is told each request's kind."""

    def __init__(
        self, cache: Cache, upstream: Upstream, judge: str | None, token: str | None, count: Callable[[str], None]
    ) -> None:
        self._cache = cache
        self._upstream = upstream
        self._judge = judge
        self._token = token
        self._count = count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if not (self._token and _is_a_preflight(scope)):
                check_the_caller(Headers(scope=scope), self._token)
            body = await whole_body(receive, MOST_BYTES, _SECONDS_FOR_A_BODY)
            await _until_the_client_hangs_up(self._answer(scope, receive, send, body), receive)
        except Refusal as refusal:
            await refused(refusal)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send, body: bytes) -> None:
        try:
            url = self._upstream.url_of(scope)
        except httpx.InvalidURL:
            raise Refusal(400, "The path is no part of a URL.") from None
        headers = joined_headers(scope)
        chat = None
        if scope["method"] == "POST" and scope["path"] in _CHAT_PATHS:
            read = body, headers, str(url)
            chat = await asyncio.to_thread(chat_of, *read) if len(body) > _LARGE else chat_of(*read)
        if chat is None:
            request = httpx.Request(scope["method"], url, headers=passed_on(scope["headers"]), content=body)
            async with aclosing(await self._send(request, "bypass")) as response:
                return await _pass_on(response, send)
        judge = ChatJudge(self._upstream.judges_client, url, callers_headers(headers), self._judge or chat.model)
        async with awaiting_a_turn(self._cache, chat.request, judge) as turn:
            if turn.body is not None:
                return await self._hit(turn.body, chat, "origin" in headers)(scope, receive, send)
            plain = [*passed_on(scope["headers"], b"accept-encoding"), (b"accept-encoding", b"identity")]
            request = httpx.Request("POST", url, headers=plain, content=body)
            async with aclosing(await self._send(request, turn.found.kind if turn.found else "miss")) as response:
                await (
                    _pass_on_and_keep(response, send, turn, chat, len(body))
                    if response.is_success
                    else _pass_on(response, send)
                )

    def _hit(self, body: str, chat: Chat, is_for_a_page: bool) -> Response:
        self._count("hit")
        kind, content = replayed(body, chat)
        headers = {"X-Gatecal": "hit", "Date": formatdate(usegmt=True)} | (_FOR_A_PAGE if is_for_a_page else {})
        return Response(content, headers=headers, media_type=kind)

    async def _send(self, request: httpx.Request, kind: str) -> httpx.Response:
        self._count(kind)
        try:
            response = await self._upstream.client.send(request, stream=True)
        except httpx.HTTPError as error:
            raise Refusal(502, f"The upstream cannot be reached: {error or type(error).__name__}") from None
        response.extensions["gatecal"] = kind
        return response


def check_the_caller(headers: Headers, token: str | None) -> None:
    """The upstream may check no key, and the proxy must not open it to the network."""
    if not token:
        return check_the_site(headers)
    given = [headers.get(TOKEN_HEADER, ""), headers.get("authorization", "").partition(" ")[2]]
    if not any(hmac.compare_digest(one.encode("latin-1"), token.encode()) for one in given):
        raise Refusal(401, "Send GATECAL_TOKEN in the header X-Gatecal-Token, or as the API key.", "X-Gatecal-Token")


def _is_a_preflight(scope: Scope) -> bool:
    """A browser sends no token with it."""
    return scope["method"] == "OPTIONS" and "access-control-request-method" in Headers(scope=scope)


def refused(refusal: Refusal) -> Response:
    """Return it in the form from which OpenAI's clients read a message."""
    error = {"message": str(refusal), "type": "gatecal_error", "param": refusal.field, "code": None}
    return JSONResponse({"error": error}, refusal.status, {"X-Gatecal": "bypass"})


def joined_headers(scope: Scope) -> dict[str, str]:
    """An upstream may read either of two headers with one name, so both count."""
    headers = Headers(scope=scope)
    return {name: ", ".join(headers.getlist(name)) for name in headers if name != TOKEN_HEADER}


async def _until_the_client_hangs_up(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    working = asyncio.ensure_future(work)
    waiting = asyncio.ensure_future(receive())  # The body has been read, so only the end can come.
    try:
        await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
        working.cancel()
    with suppress(asyncio.CancelledError):
        await working


async def _start(response: httpx.Response, send: Send, *without: bytes) -> None:
    headers: Pairs = [
        *passed_on(response.headers.raw, *without),
        (b"x-gatecal", response.extensions["gatecal"].encode()),
    ]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})


async def _pass_on(response: httpx.Response, send: Send) -> None:
    await _start(response, send)
    with suppress(httpx.HTTPError):  # The client's connection then breaks too, as it would have without the proxy.
        async for content in response.aiter_raw():
            await send({"type": "http.response.body", "body": content, "more_body": True})
        await send({"type": "http.response.body"})


async def _pass_on_and_keep(response: httpx.Response, send: Send, turn: Turn, chat: Chat, asked_bytes: int) -> None:
    """The reply is stored before its last bytes are sent, so that a client which has it can count on a hit."""

    def keep(completion: Callable[[], Json]) -> None:
        with suppress(*MALFORMED):
            turn.keep(reply_of(completion(), chat, asked_bytes))

    await _start(response, send, b"content-encoding", b"content-length")
    with suppress(httpx.HTTPError):
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            whole = await response.aread()
            await asyncio.to_thread(keep, lambda: json.loads(whole))
            return await send({"type": "http.response.body", "body": whole})
        stream = Stream()
        async for content in response.aiter_bytes():
            if not stream.is_done and stream.feed(content):
                await asyncio.to_thread(keep, stream.completion)
            await send({"type": "http.response.body", "body": content, "more_body": True})
        if not stream.is_done:  # Some servers end a stream without saying so.
            await asyncio.to_thread(keep, stream.completion)
        await send({"type": "http.response.body"})
