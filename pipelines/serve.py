"""Dagster's UI, daemon and code server as one service that follows the project file."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError, ReloadRepositoryLocationStatus
from gatecal.pipelines.build import build_definitions
from gatecal.pipelines.instance import dagster_home, open_instance, service_settings
from gatecal.pipelines.runs import fail_runs_of
from gql.transport.requests import RequestsHTTPTransport

from gatecal.base.digests import Json
from gatecal.errors import GatecalError, InputError
from gatecal.project.file import ProjectFile
from gatecal.record.facts import LastRun
from gatecal.store.artifacts import Store

HOST = "127.0.0.1"
_LOCATION = "gatecal"
_SECONDS_TO_STOP = 8


def serve(project: ProjectFile, port: int, say: Callable[[str], None]) -> None:
    """Run until SIGINT or SIGTERM."""
    store = project.store
    stop = threading.Event()
    loaded = project.path.read_bytes()
    build_definitions(project.path)
    _check_free(store, port)
    with _set_by_signals(stop), store.claim("serve"), open_instance(store, keeps_connections=False) as instance:
        fail_runs_of(_LOCATION, instance, store)
        with _processes(project, service_settings(dagster_home(store), project.options.max_runs), port) as children:
            say(f"Dagster's UI is starting on http://{HOST}:{port}. Press Ctrl-C to stop.")
            runs = _last_runs(store)
            while not stop.wait(1):
                if ended := [name for name, child in children.items() if child.poll() is not None]:
                    raise GatecalError(
                        f"Dagster's {ended[0]} has stopped; its output is above. Start `gatecal serve` again."
                    )
                loaded = _follow(project.path, loaded, port, say)
                before = runs
                runs = _last_runs(store)
                for gate in (gate for gate in runs if runs[gate] != before.get(gate)):
                    say(f"{gate}: {_outcome(runs[gate])}")
        fail_runs_of(_LOCATION, instance, store)


@contextmanager
def _set_by_signals(stop: threading.Event) -> Iterator[None]:
    """The program that has called `serve` gets its own handlers back, and they are told of a signal that has come."""
    received = set[int]()

    def note(number: int, _frame: object) -> None:
        received.add(number)
        stop.set()

    numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for number, handler in handlers.items():
            if number in received and callable(handler) and handler is not signal.default_int_handler:
                signal.raise_signal(number)


def _last_runs(store: Store) -> dict[str, LastRun]:
    return {gate: run for gate in store.gate_names() if (run := store.gate(gate).facts().last_run)}


def _outcome(run: LastRun) -> str:
    what = f"record {run.record}" if run.record else "run"
    return f"{what} {run.result}. {run.message or ''}".strip()


def _check_free(store: Store, port: int) -> None:
    if store.claimed("serve"):
        raise InputError(f"Another `gatecal serve` is using {store.storage.name('')}. Stop it first.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


@contextmanager
def _processes(project: ProjectFile, settings: Json, port: int) -> Iterator[dict[str, subprocess.Popen[bytes]]]:
    with tempfile.TemporaryDirectory(prefix="gatecal-") as folder:
        environment = {**os.environ, "DAGSTER_HOME": folder, "GATECAL_PROJECT": str(project.path)}
        address = f"{folder}/code.sock"
        quiet = ["--log-level", "warning"]
        workspace = {"load_from": [{"grpc_server": {"socket": address, "location_name": _LOCATION}}]}
        for name, content in (("workspace.yaml", workspace), ("dagster.yaml", settings)):
            Path(folder, name).write_text(json.dumps(content))
        code = ["-m", "gatecal.pipelines.definitions", "-d", folder, "--location-name", _LOCATION]
        commands = {
            "code server": ["dagster", "code-server", "start", "--socket", address, *code, *quiet],
            "daemon": ["dagster-daemon", "run", *quiet],
            "UI": ["dagster-webserver", "--host", HOST, "--port", str(port), "--dagster-log-level", "warning"],
        }
        children: dict[str, subprocess.Popen[bytes]] = {}
        try:
            for name, command in commands.items():
                children[name] = subprocess.Popen(
                    [sys.executable, "-m", "gatecal.base.lifeline", *command],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=sys.stderr,
                )
                # The other two print a stack trace if they find no code server.
                while not Path(address).exists() and children[name].poll() is None:
                    time.sleep(0.1)
            yield children
        finally:
            _stop(children.values())


def _stop(children: Iterable[subprocess.Popen[bytes]]) -> None:
    """End these processes and all that they have started. The calling program may have others."""
    descendants = []
    for child in (child for child in children if child.poll() is None):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(child.pid)
            descendants += [process, *process.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                end(process)
        _, descendants = psutil.wait_procs(descendants, timeout=_SECONDS_TO_STOP)


def _follow(path: Path, seen: bytes, port: int, say: Callable[[str], None]) -> bytes:
    """Reload the definitions if the project file has changed. Returns the content that has been dealt with."""
    content = path.read_bytes() if path.exists() else b""
    if content == seen:
        return seen
    try:
        build_definitions(path)
        # A proxy from the environment must not stand between gatecal and its own UI.
        transport = RequestsHTTPTransport(f"http://{HOST}:{port}/graphql", timeout=120, proxies={"http": ""})
        reload = DagsterGraphQLClient(HOST, port, transport).reload_repository_location(_LOCATION)
    except GatecalError as error:
        say(f"The project file is broken, and nothing is recalibrated until it is mended. {error}")
    except DagsterGraphQLClientError:  # the UI is not up yet
        return seen
    else:
        problem = (reload.message or reload.failure_type or "").strip().partition("\n")[0]
        is_loaded = reload.status == ReloadRepositoryLocationStatus.SUCCESS
        say(f"Reloaded {path.name}." if is_loaded else f"Dagster could not load {path.name}: {problem}")
    return content
