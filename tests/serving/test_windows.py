"""What Windows lacks, taken away on this system. No test runs on Windows itself."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PROGRAM = """
import os, signal, sys
import filelock, pandas, onnxruntime, scipy.stats  # each has ways of its own for Windows
for name in ("fork", "register_at_fork", "sched_getaffinity", "getuid", "geteuid", "killpg", "chown", "link"):
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL
sys.modules.update(dict.fromkeys(["termios", "resource", "grp"]))

def refuse(event, arguments):
    is_a_folder = event == "open" and isinstance(arguments[0], (str, os.PathLike)) and os.path.isdir(arguments[0])
    if event == "os.symlink" or (is_a_folder and "gatecal" in sys._getframe(1).f_globals["__name__"]):
        raise PermissionError(13, "Access is denied")

sys.addaudithook(refuse)
from gatecal.store import files
files._IS_WINDOWS = True
import gatecal

gatecal.calibrate("pairs.csv").save("saved")
for place in ("saved", "out/router"):
    gate = gatecal.Gate.open(place, log="log")
    print(gate.ask(*["where is my order?"] * (2 if place == "saved" else 1)).action)
"""


@pytest.mark.slow
def test_calibrate_and_a_service_need_nothing_of_posix(text_project):
    text_project.publishing_to("out").calibrate("router"), text_project.look("router")
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=text_project.path, env=environment, capture_output=True, text=True)
    assert len(done.stdout.split()) == 2, done.stderr
    assert list(text_project.path.glob("log/*.jsonl")), done.stderr
