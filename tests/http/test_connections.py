"""Real sockets against the server that `http`, `proxy` and the labelling page share, with its times cut short."""

import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.helpers import ROOT
from tests.http.servers import listening

SERVER = """
import asyncio, sys
from starlette.responses import StreamingResponse
from gatecal.http import connections, door, server

connections._SECONDS_FOR_HEADERS = 0.3
server._SECONDS_KEPT_ALIVE = float(sys.argv[1])
door.whole_body.__defaults__ = door.MOST_BYTES, 0.3
app = server.new_app()

@app.get("/healthz")
def healthz():
    return "ok"

@app.get("/slow")
async def slow():
    async def parts():
        for part in ("one", "two"):
            await asyncio.sleep(0.8)
            yield part
    await asyncio.sleep(0.8)
    return StreamingResponse(parts())

server.run(door.Door(app, None, ["/healthz"]), "127.0.0.1", int(sys.argv[-1]), print)
"""
WHOLE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
WITH_A_BODY = b"POST /x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"


def started(tmp_path_factory, kept_alive):
    command = [sys.executable, "-c", SERVER, kept_alive]
    return listening(command, tmp_path_factory.mktemp("server"), PYTHONPATH=str(ROOT))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with started(tmp_path_factory, 600) as found:
        yield found


def until_closed(server, first, drip=b""):
    """Return what the server sends. It must close the connection, however long the dripping goes on."""
    received = b""
    with socket.create_connection(("127.0.0.1", server.port)) as connection, suppress(ConnectionError):
        connection.sendall(first)
        for _ in range(400):
            if not select.select([connection], [], [], 0.05)[0]:
                connection.sendall(drip)
            elif part := connection.recv(4096):
                received += part
            else:
                return received
        pytest.fail("The connection is still open.")
    return received


def more_from(connection):
    part = connection.recv(4096)
    assert part, "The connection was closed."
    return part


@pytest.mark.parametrize(
    ("first", "drip", "status"),
    [
        (b"GET /hea", b"", b""),
        (b"GET /healthz HTTP/1.1\r\nX-Slow: ", b"a", b""),
        (b"", b"\r\n", b""),
        (WHOLE + b"GET /hea", b"a", b"200"),
        (WITH_A_BODY, b"", b"408"),
        (WITH_A_BODY, b"a", b"408"),
        (WITH_A_BODY.replace(b"localhost", b"elsewhere"), b"a", b"403"),
    ],
    ids=["half a line", "slow headers", "blank lines", "second request", "no body", "slow body", "refused body"],
)
def test_a_request_that_does_not_arrive_loses_its_connection(server, first, drip, status):
    assert until_closed(server, first, drip)[9:12] == status


def test_a_connection_is_kept_after_a_request_in_pieces_or_a_late_body(server):
    refused = b"POST /x HTTP/1.1\r\nHost: elsewhere\r\nContent-Length: 1\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=0.05) as connection:
        received = b""
        for piece, seconds in [(WHOLE[:9], 0.05), (WHOLE[9:], 0.5), (refused, 0.05), (b"a", 0.5), (WHOLE, 0.05)]:
            connection.sendall(piece)
            while select.select([connection], [], [], seconds)[0]:
                received += more_from(connection)
        connection.settimeout(30)
        while received.count(b'"ok"') < 2:
            received += more_from(connection)


def test_an_idle_connection_is_closed_and_a_slow_answer_is_not(tmp_path_factory):
    with started(tmp_path_factory, 0.5) as server, ThreadPoolExecutor() as threads:
        slow = threads.submit(server.get, "/slow")
        assert until_closed(server, b"") == b""
        assert until_closed(server, WHOLE).endswith(b'"ok"')
        assert slow.result().text == "onetwo"
