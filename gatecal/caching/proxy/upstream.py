"""The server behind the proxy: where each path leads, and which headers travel."""

from collections.abc import Iterable

import httpx
from starlette.types import Scope

from gatecal.errors import InputError

Pairs = list[tuple[bytes, bytes]]

_OF_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade host expect x-gatecal x-gatecal-scope x-gatecal-token".split()
)
_SECONDS_TO_CONNECT = 30  # How long a reply may take is the client's to say.
_SECONDS_FOR_THE_JUDGE = 120


class Upstream:
    """`url` is what the clients had as their `base_url`."""

    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host or self._url.userinfo or self._url.query:
            raise InputError("--upstream is a base URL with no key in it, such as https://api.openai.com/v1.")
        self._base = self._url.raw_path.rstrip(b"/") or b"/v1"
        timeout = httpx.Timeout(None, connect=_SECONDS_TO_CONNECT)
        self.client = httpx.AsyncClient(timeout=timeout, limits=httpx.Limits(max_connections=None))
        self.judges_client = httpx.Client(timeout=_SECONDS_FOR_THE_JUDGE)

    def url_of(self, scope: Scope) -> httpx.URL:
        path: bytes = scope["raw_path"]
        base = self._base if path == b"/chat/completions" else self._base.removesuffix(b"/v1")
        if path.startswith(b"/v1/"):
            base = self._base
            path = path.removeprefix(b"/v1")
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        return self._url.copy_with(raw_path=base + path + query)


def passed_on(headers: Iterable[tuple[bytes, bytes]], *without: bytes) -> Pairs:
    return [(name, value) for name, value in headers if name.lower() not in _OF_ONE_HOP and name.lower() not in without]
