"""What can go wrong, and the exit status that each kind maps to."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

_RUNTIME_EXTRA = "With the wheels that `make wheels` builds, run: pip install --find-links dist 'gatecal-runtime[{}]'"


class Check(NamedTuple):
    """The result of one check. A failed check that is not blocking is a warning."""

    name: str
    passed: bool
    message: str
    blocking: bool = False
    figures: dict[str, Any] | None = None

    @classmethod
    def open(cls, name: str, message: str, doubt: str, figures: dict[str, Any] | None = None) -> "Check":
        """One that has found no fault, and has not shown that all is well either."""
        return cls(name, True, message, figures={**(figures or {}), "doubt": doubt})

    @property
    def level(self) -> str:
        if not self.passed:
            return "failed" if self.blocking else "warning"
        return str((self.figures or {}).get("doubt", "passed"))


class GatecalError(Exception):
    """A problem whose message names the cause and the remedy."""

    exit_code = 2

    def __init__(self, message: str, checks: Sequence[Check] = ()) -> None:
        super().__init__(message)
        self.checks = list(checks)


class InputError(GatecalError):
    """Bad usage or unreadable input."""


class SourceError(InputError):
    """A database is down, or holds no usable rows just now. That is no reason to recalibrate."""


class UnavailableError(SourceError):
    """A service's model is down, or has missed its deadline."""

    reason = "model unavailable"


class StoreUnavailableError(UnavailableError):
    """The store that a service searches is down, or has missed its deadline."""

    reason = "store unavailable"


class FindingError(GatecalError):
    """The input is readable, and something in it must be looked at."""

    exit_code = 1


class ForeignVectorsError(FindingError):
    """A table's own vectors do not come from its gate's model."""


class DamagedError(FindingError):
    """A stored file is missing or no longer matches its checksum."""


class StaleGateError(FindingError):
    """The live system is not the one that the record was calibrated on."""


class GatecalWarning(UserWarning):
    """The call has worked, and there is something to know about its result."""


class RunFailedWarning(GatecalWarning):
    """A gate of a run has failed. The run's result has the error too."""


class StaleGateWarning(GatecalWarning):
    """A gate does not match the live system, or cannot follow a promotion."""


def explained(error: Exception) -> tuple[str, int]:
    """The message and exit status for an error. An unexpected one also prints its traceback."""
    import traceback

    if isinstance(error, GatecalError):
        return str(error), error.exit_code
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Nothing stored is lost. Free some space (`gatecal prune` may help), then try again."
        return f"{error}. {remedy if full else 'Check the path and its permissions.'}", 2
    traceback.print_exception(error)
    cause = traceback.format_exception_only(error)[-1].strip()
    return f"Unexpected {cause}\nThis is a fault in gatecal or in a library that it uses, not in your input.", 3


class KeepingResult(NamedTuple):
    """Whatever is raised inside, Ctrl-C included, gets what has been achieved so far as its `result`."""

    so_far: Callable[[], object]

    def __enter__(self) -> None:
        return None

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        vars(error)["result"] = result = self.so_far()  # which a frozen class allows too
        if getattr(error, "result", None) is not result:  # its class has a property of that name
            stopped = GatecalError(f"Stopped by {error!r}.")
            vars(stopped)["result"] = result
            raise stopped from error


@contextmanager
def _needing(what: str, remedy: str) -> Iterator[None]:
    """Turn a missing package into the command that installs it. A package that is there and broken is not that."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} ({error}). {remedy}") from error


def needs_extra(extra: str) -> AbstractContextManager[None]:
    if find_spec("gatecal.project") is None:
        return _needing(f"This needs the {extra} extra", _RUNTIME_EXTRA.format(extra))
    return _needing(f"This needs the {extra} extra", f"In gatecal's source folder, run: pip install '.[{extra}]'")


def needs_ask() -> AbstractContextManager[None]:
    return _needing("`ask` needs the ask extra", _RUNTIME_EXTRA.format("ask"))


def needs_full_install(what: str) -> AbstractContextManager[None]:
    return _needing(
        f"{what} needs all of gatecal, not only its runtime", "In gatecal's source folder, run: pip install ."
    )


class TooMuchForATick(Exception):
    """Work that a sensor's tick leaves to a run. It is no GatecalError, so that nothing takes it for a finding."""
