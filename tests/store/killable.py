"""Forks a `gatecal run` for each line of input, and kills it after that many seconds.

A first run before any fork spares the others the imports, so that the kills fall on the work.
Every text that reaches the model is logged. The model is small, so that they fall on the store and not on loading it.
"""

import gc
import os
import signal
import sys
import time
from contextlib import redirect_stdout

from gatecal.cli import main
from gatecal.encoders import base
from gatecal.record import probes
from tests.helpers import letters
from tests.quick_dagster import keep_compiled_statements

CHUNK = 16


def logged_letters(texts):
    time.sleep(0.01)
    with open("embedded.log", "a") as log:  # noqa: PTH123
        log.write("".join(f"{text}\n" for text in texts if text not in (*probes.TEXTS, *probes.LONG_TEXTS)))
    return letters(texts)


def run():
    sys.argv = ["gatecal", "run", "router", "--json"]
    with redirect_stdout(sys.stderr):
        try:
            main()
        except SystemExit as ended:
            return ended.code


if __name__ == "__main__":
    base.CHUNK_TEXTS = CHUNK
    keep_compiled_statements()
    assert not run()
    gc.freeze()  # A child's collector would copy every page of the parent.
    for line in sys.stdin:
        started = time.monotonic()
        if not (child := os.fork()):
            os._exit(run())
        signal.signal(signal.SIGALRM, lambda *_, child=child: os.kill(child, signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, float(line))  # 0 sets none
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # it stays there to be killed until the timer is off
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), time.monotonic() - started, flush=True)
