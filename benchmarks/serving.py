"""`gatecal http` against a plain service and against `ask_many`, in the same run."""

import json
import random
import re
import selectors
import socket
import sys
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np

import gatecal
from benchmarks import datasets
from benchmarks.measure import row, timed
from benchmarks.projects import scratch
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.cache import cache_in
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.store.artifacts import Store
from tests.helpers import Folder
from tests.http.servers import listening, serving

PROJECT = """
[models.own]
name = "{model}"
precision = "{precision}"
[pools.items]
data = "pool.csv"
[gates.g]
kind = "pool"
pool = "items"
data = "queries.csv"
"""
TARGETS = {("int8", 32): 3.5, ("int8", 1): 4}
CONNECTIONS = (32, 1)
ROUNDS = 3


def _request(text):
    body = json.dumps({"text": text})
    head = "POST /v1/gates/g/ask HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def _is_whole(response):
    head, gap, body = response.partition(b"\r\n\r\n")
    if gap and not head.startswith(b"HTTP/1.1 200"):
        raise SystemExit(response.decode())
    return gap and len(body) >= int(re.search(rb"content-length: (\d+)", head)[1])


def requests_a_second(port, texts, connections, seconds):
    """Each connection asks again as soon as it has its answer. Bare sockets leave the cores to the server."""
    requests = cycle(list(map(_request, random.Random(0).sample(texts, len(texts)))))
    answered = 0
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(connections)]
        started = time.perf_counter()
        for connection in sockets:
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(next(requests))
        while selector.get_map():
            for (connection, _, _, response), _ in selector.select():
                if not (received := connection.recv(2**16)):
                    raise SystemExit("The server has closed a connection.")
                response += received
                if _is_whole(response):
                    answered += 1
                    response.clear()
                    if time.perf_counter() < started + seconds:
                        connection.sendall(next(requests))
                    else:
                        selector.unregister(connection)
        return answered / (time.perf_counter() - started)


def _model(project, precision):
    return OnnxSettings(name=DEFAULT_MODEL, precision=precision).locate(project.path).today(Store(project.store))


def _projects(home, pool, queries):
    """Return a calibrated project for each precision. The pool is embedded once for all, since that is not measured."""
    projects = {precision: Folder(home / precision) for precision in ("float32", "int8")}
    texts = pool["text"].drop_duplicates().tolist()
    encoded = _model(projects["int8"], "int8").load().encode(texts)
    np.save(home / "pool.npy", encoded.vectors)
    for precision, project in projects.items():
        cache_in(Store(project.store), _model(project, precision)).add(texts, encoded)
        project.write("pool.csv", pool)
        project.write("queries.csv", queries[::10])
        project.configure(PROJECT.format(model=DEFAULT_MODEL, precision=precision)).calibrate()
    return projects


def http_service(seconds=2.0):
    """The servers take turns, since a shared machine's speed drifts. Each load lasts for `seconds`."""
    pool, queries = datasets.clinc_gate()
    texts = queries["text"].tolist()
    with scratch() as home, ExitStack() as stack:
        projects = _projects(home, pool, queries)
        plain = [sys.executable, Path(__file__).with_name("plain_service.py")]
        servers = {"plain": stack.enter_context(listening(plain, home))}
        gates = {}
        for precision, project in projects.items():
            servers[precision] = stack.enter_context(serving(project, "http")).wait_until_ready()
            gates[precision] = gatecal.Gate.open(project.file, "g")
            gates[precision].ask("warm")
        for server in servers.values():
            requests_a_second(server.port, texts, 32, seconds / 4)
        rounds = [_rates(servers, gates, texts[turn::ROUNDS], seconds) for turn in range(ROUNDS)]
    rates = {key: np.median([found[key] for found in rounds]) for key in rounds[0]}
    for precision in projects:
        for count in CONNECTIONS:
            work = f"requests a second over HTTP in {precision}, {count} at a time, against the plain service"
            row(work, rates[precision, count], rates["plain", count], TARGETS.get((precision, count)), "/s", True)
        work = f"requests a second over HTTP in {precision}, 32 at a time, against `ask_many`"
        target = 0.7 if precision == "float32" else None
        row(work, rates[precision, 32], rates[precision, "ask_many"], target, "/s", True)


def _rates(servers, gates, texts, seconds):
    served = {
        (name, count): requests_a_second(server.port, texts, count, seconds)
        for count in CONNECTIONS
        for name, server in servers.items()
    }
    return served | {(name, "ask_many"): len(texts) / timed(gate.ask_many, texts) for name, gate in gates.items()}


if __name__ == "__main__":
    http_service()
