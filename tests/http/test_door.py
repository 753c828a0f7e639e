"""With no token, nothing that a proxy on the same host forwards is answered."""

import asyncio

import pytest
from starlette.responses import Response

from gatecal.http.door import Door

FORWARDED = [
    "Forwarded",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-Proto",
    "X-Original-Forwarded-For",
    "X-Original-URI",
    "X-Real-IP",
    "Via",
    "CF-Connecting-IP",
    "True-Client-IP",
    "X-Envoy-External-Address",
    "Tailscale-User-Login",
]


def status_of(headers, token=None, version="1.1", path="/v1/gates"):
    lines = [(name.lower().encode(), value.encode()) for name, value in {"Host": "127.0.0.1:8000", **headers}.items()]
    sent = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": path, "http_version": version, "headers": lines}
    asyncio.run(Door(Response(), token, ["/healthz"])(scope, receive, send))
    return sent[0]["status"]


@pytest.mark.parametrize("value", ["203.0.113.7", "127.0.0.1", ""])
@pytest.mark.parametrize("header", FORWARDED)
def test_a_proxys_header_is_refused_whatever_it_claims(header, value):
    assert status_of({header: value}) == 403


def test_a_plain_nginx_is_known_by_its_protocol():
    assert status_of({"Connection": "close"}, version="1.0") == 403


def test_a_proxy_is_served_with_the_token_and_only_then():
    forwarded = dict.fromkeys(FORWARDED, "203.0.113.7")
    assert status_of({**forwarded, "Authorization": "Bearer s3cret"}, "s3cret", "1.0") == 200
    assert status_of(forwarded, "s3cret") == 401


def test_a_local_client_and_a_proxys_health_check_are_served():
    assert status_of({"User-Agent": "curl", "X-Request-Id": "1", "X-Client-Name": "mine"}) == 200
    assert status_of({"Via": "1.1 proxy"}, path="/healthz") == 200
