"""The command line. Each command imports what it needs when it runs, which keeps `status` and `--help` quick."""

from gatecal.cli import auditing, calibrating, improving, using, watching
from gatecal.cli.app import app

__all__ = ["app", "auditing", "calibrating", "improving", "main", "using", "watching"]


def main() -> None:
    app(prog_name="gatecal")
