"""A signal that comes during a run ends the run, and then does what it does in any other program."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext

import httpx
import pytest

from gatecal import Project
from gatecal.errors import RunFailedWarning
from tests.helpers import free_port

pytestmark = pytest.mark.slow

STEP = "gatecal.stages.scores.score_rows"
BEFORE_THE_STEPS = "gatecal.pipelines.launch.open_instance"


def signalling(monkeypatch, where, *numbers):
    def send(*_):
        for number in numbers:
            signal.raise_signal(number)
        pytest.fail("the run went on")

    monkeypatch.setattr(where, send)


@pytest.fixture
def own_handlers():
    received = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    yield received
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("call", "name", "status"),
    [("gatecal.Project().run()", "SIGTERM", -15), ("app(['run'])", "SIGTERM", -15), ("app(['run'])", "SIGINT", 130)],
)
def test_a_signal_ends_the_process_and_the_next_run_works(scores_project, call, name, status):
    program = f"""
import signal, gatecal, gatecal.stages.scores
from gatecal.cli import app
# A test run in the background, and Dagster after it, can leave either signal ignored for its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
{STEP} = lambda *_: signal.raise_signal(signal.{name})
{call}
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=scores_project.path).returncode == status
    assert scores_project.calibrate()["verdict"] == "certified"


@pytest.mark.parametrize("where", [STEP, BEFORE_THE_STEPS])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_programs_own_handler_is_called_once(scores_project, monkeypatch, own_handlers, where, number):
    signalling(monkeypatch, where, number)
    with pytest.warns(RunFailedWarning):
        assert not Project(scores_project.file).run().ok
    assert own_handlers == [number]


def test_ctrl_c_raises_and_leaves_no_run_unfinished(scores_project, monkeypatch, own_handlers):
    from gatecal.pipelines.instance import open_instance

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signalling(monkeypatch, STEP, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        Project(scores_project.file).run()
    with open_instance(scores_project.workspace().store) as instance:
        assert [run.is_finished for run in instance.get_runs()] == [True]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_handler_that_exits_does_so(scores_project, monkeypatch, own_handlers, number):
    signal.signal(number, lambda *_: sys.exit(7))
    signalling(monkeypatch, STEP, number)
    with pytest.raises(SystemExit, match="7"):
        Project(scores_project.file).run()


def test_an_event_loop_hears_of_every_signal(scores_project, monkeypatch, own_handlers):
    async def serving():
        heard = {number: asyncio.Event() for number in (signal.SIGUSR1, signal.SIGTERM)}
        for number, event in heard.items():
            asyncio.get_running_loop().add_signal_handler(number, event.set)
        with pytest.warns(RunFailedWarning):
            Project(scores_project.file).run()
        return [await asyncio.wait_for(event.wait(), 10) for event in heard.values()]

    signalling(monkeypatch, STEP, signal.SIGUSR1, signal.SIGTERM)
    assert asyncio.run(serving()) == [True, True]


def test_serve_tells_a_programs_own_handler(scores_project, monkeypatch, own_handlers):
    monkeypatch.setattr("gatecal.pipelines.serve._processes", lambda *_: nullcontext({}))
    Project(scores_project.file).serve(free_port(), say=lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert own_handlers == [signal.SIGTERM]


def test_the_service_tells_a_programs_own_handler(own_handlers):
    from gatecal.http import server

    app = server.new_app()
    app.get("/")(lambda: os.kill(os.getpid(), signal.SIGTERM))

    def request(address):
        threading.Thread(target=httpx.get, args=[address], kwargs={"trust_env": False, "timeout": 60}).start()

    server.run(app, "127.0.0.1", 0, request)
    assert own_handlers == [signal.SIGTERM]
