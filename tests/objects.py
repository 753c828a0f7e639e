"""A real S3 server on loopback."""

import math
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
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
