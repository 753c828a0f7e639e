"""The service and the labelling page, each in a process of its own on loopback."""

import os
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.helpers import GATECAL, ROOT, free_port, wait_for


class Server(httpx.Client):
    def __init__(self, process, port, output):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        self.process = process
        self.port = port
        self.output = output
        self.address = f"http://127.0.0.1:{port}"

    def answers(self):
        assert self.process.poll() is None, self.output.read_text()
        with suppress(httpx.ConnectError):
            return self.get("/healthz")

    def wait_until_ready(self):
        wait_for(lambda: self.get("/readyz").status_code == 200, "the models")
        return self


@contextmanager
def listening(command, folder, port=None, **environment):
    port = port or free_port()
    output = folder / f"server-{port}.txt"
    with (
        output.open("w") as file,
        subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            cwd=folder,
            env=os.environ | environment,
            stdout=file,
            stderr=file,
        ) as process,
        Server(process, port, output) as server,
    ):
        try:
            wait_for(server.answers, "the server")
            yield server
        finally:
            process.terminate()
    assert "Traceback" not in output.read_text(), output.read_text()


def serving(project, *arguments, **environment):
    return listening([*GATECAL, *arguments], project.path, PYTHONPATH=str(ROOT), **environment)
