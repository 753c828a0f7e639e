"""What can go wrong, and the exit status that each kind maps to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class Check(NamedTuple):
    """The result of one check. A failed check that is not blocking is a warning."""

    name: str
    passed: bool
    message: str
    blocking: bool = False
    figures: dict[str, Any] | None = None


class GatecalError(Exception):
    """A problem whose message names the cause and the remedy."""

    exit_code = 2

    def __init__(self, message: str, checks: Sequence[Check] = ()) -> None:
        super().__init__(message)
        self.checks = list(checks)


class InputError(GatecalError):
    """Bad usage or unreadable input."""


class FindingError(GatecalError):
    """The input is readable, and something in it must be looked at."""

    exit_code = 1


class DamagedError(FindingError):
    """A stored file is missing or no longer matches its checksum."""


class StaleGateError(FindingError):
    """The live system is not the one that the record was calibrated on."""


class StaleGateWarning(UserWarning):
    """A gate does not match the live system, or cannot follow a promotion."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing package into the command that installs it. A package that is there and broken is not that."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the {extra} extra ({error}). In gatecal's source folder, run: pip install '.[{extra}]'"
        ) from error
