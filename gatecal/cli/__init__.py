"""The command line. Each command imports what it needs when it runs, which keeps `status` and `--help` quick."""

import gc
import os

from gatecal.cli import calibrating, improving, labelling, tracing, using, watching
from gatecal.cli.app import app

__all__ = ["app", "calibrating", "improving", "labelling", "main", "tracing", "using", "watching"]


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the daemon inherits it
    # Importing Dagster makes a million objects that all stay alive. Searching them for
    # garbage, again and again and once more at exit, would take a quarter of a short run.
    gc.set_threshold(1_000_000, 50, 50)
    try:
        app(prog_name="gatecal")
    finally:
        gc.freeze()
