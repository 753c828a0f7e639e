"""The command line. Each command imports what it needs when it runs, which keeps `status` and `--help` quick."""

from gatecal.cli import calibrating, watching
from gatecal.cli.app import app

__all__ = ["calibrating", "main", "watching"]


def main() -> None:
    app(prog_name="gatecal")
