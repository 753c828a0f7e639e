"""Runs an installed command until standard input closes, so that it cannot outlive a parent that was killed."""

import os
import signal
import sys
import threading
from importlib.metadata import entry_points


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.argv = sys.argv[1:]
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    sys.exit(entry_points(group="console_scripts")[sys.argv[0]].load()())
