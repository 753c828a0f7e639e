"""Real S3 and Azure servers on loopback, and relays that add faults."""

import base64
import http.client
import math
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit

import fsspec

from tests.helpers import free_port, require, wait_for


class ObjectServer(NamedTuple):
    process: subprocess.Popen
    endpoint: str

    def place(self, monkeypatch):
        """Points this process, and those that it starts, at the server."""
        keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in {**keys, "AWS_ENDPOINT_URL": self.endpoint}.items():
            monkeypatch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        return f"s3://bucket/{uuid.uuid4().hex}"


@contextmanager
def object_server(home):
    weed = shutil.which("weed", path=os.environ.get("GATECAL_SEAWEEDFS"))
    require(weed, "needs SeaweedFS: put weed on PATH, or name its folder in GATECAL_SEAWEEDFS")
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    options = [f"-{name}={port}" for name, port in ports.items()] + ["-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", *options]

    def is_ready():
        with suppress(Exception):
            system = fsspec.filesystem("s3", key="a", secret="b", endpoint_url=endpoint, skip_instance_cache=True)
            system.makedirs("bucket", exist_ok=True)
            system.pipe_file("bucket/ready", b"yes")
            system.pipe_file(f"bucket/{uuid.uuid4().hex}/ready", b"yes", mode="create")
            return not system.exists("bucket/not/there")

    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    with subprocess.Popen(
        [*command, f"-dir={home}"], cwd=home, env=os.environ | keys, stderr=subprocess.DEVNULL
    ) as run:
        try:
            wait_for(is_ready, "SeaweedFS")
            yield ObjectServer(run, endpoint)
        finally:
            run.kill()


class BlobServer(NamedTuple):
    connection: str

    def place(self, monkeypatch):
        """Points this process, and those that it starts, at the server."""
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", self.connection)
        return f"az://bucket/{uuid.uuid4().hex}"


@contextmanager
def blob_server(home):
    azurite = shutil.which("azurite-blob", path=os.environ.get("GATECAL_AZURITE"))
    require(azurite, "needs Azurite: put azurite-blob on PATH, or name its folder in GATECAL_AZURITE")
    port = free_port()
    key = base64.b64encode(b"made up").decode()
    connection = f"AccountName=test;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/test"
    options = ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
    command = [azurite, "--blobHost", "127.0.0.1", "--blobPort", str(port), *options]

    def is_ready():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    accounts = {"AZURITE_ACCOUNTS": f"test:{key}"}
    with subprocess.Popen(command, cwd=home, env=os.environ | accounts, stdout=subprocess.DEVNULL) as run:
        try:
            wait_for(is_ready, "Azurite")
            fsspec.filesystem("az", connection_string=connection).mkdir("bucket")
            yield BlobServer(connection)
        finally:
            run.kill()


class Refusal(NamedTuple):
    status: int
    code: str
    message: str


CONFLICT = Refusal(409, "ConditionalRequestConflict", "A conflicting operation occurred. You can retry the request.")
TOO_OFTEN = Refusal(429, "TooManyRequests", "Reduce your concurrent request rate for the same object.")
LOST = "lost"  # The request arrives, and its answer does not.


@contextmanager
def with_faults(endpoint):
    """A relay to an S3 server. Its `fault(method, path, headers)` may give each write a Refusal, or LOST."""
    state = SimpleNamespace(fault=lambda *_: None)

    class Relay(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = state.fault(self.command, self.path, self.headers) if self.command in ("PUT", "DELETE") else None
            if isinstance(fault, Refusal):
                text = f"<Error><Code>{fault.code}</Code><Message>{fault.message}</Message></Error>".encode()
                return self.answer(fault.status, {"Content-Length": len(text)}.items(), text)
            with closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                content = answer.read()
            if fault == LOST:
                self.close_connection = True
            else:
                headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
                self.answer(answer.status, ({"Content-Length": len(content)} | headers).items(), content)

        def answer(self, status, headers, content):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        state.endpoint = f"http://127.0.0.1:{relay.server_port}"
        try:
            yield state
        finally:
            relay.shutdown()


class OneWriteInAWhile:
    """R2's rule, as a fault: a key that has just been put or deleted refuses both."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.refused = []
        self._written_at = {}
        self._lock = threading.Lock()

    def __call__(self, method, path, headers):
        with self._lock:
            if time.monotonic() < self._written_at.get(path, -math.inf) + self.seconds:
                self.refused.append((method, path))
                return TOO_OFTEN
            self._written_at[path] = time.monotonic()


@contextmanager
def unreliable(endpoint):
    """A relay to the server. After `requests_left` writes it is down: the last one arrives, and its answer is lost."""
    state = SimpleNamespace(requests_left=math.inf)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(endpoint).port)) as server, suppress(OSError):
                while True:
                    for side in select.select([self.request, server], [], [])[0]:
                        data = side.recv(2**16)
                        is_write = side is self.request and data.startswith((b"PUT ", b"DELETE "))
                        is_lost = state.requests_left <= 0 and (is_write or side is server)
                        if not data or (is_lost and not data.startswith(b"HTTP/1.1 100")):
                            return
                        state.requests_left -= is_write
                        (server if side is self.request else self.request).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.block_on_close = True, False
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        state.endpoint = f"http://127.0.0.1:{relay.server_address[1]}"
        try:
            yield state
        finally:
            state.requests_left = 0
            relay.shutdown()
