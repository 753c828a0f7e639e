"""The clients that fsspec has for a URL, and what their refusals mean."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.environment import expanded, hidden
from gatecal.errors import GatecalError, InputError

SECONDS_BETWEEN_WRITES = 1.0  # R2 takes no more to one key.
_TRIES = 8
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs", "gs": "gcsfs"}


def file_system(place: str) -> tuple[Any, str]:
    """Return the client, and the place's path in it."""
    url = expanded(place)
    scheme = url.partition(":")[0]
    # Threads share a client, and would be answered from each other's old listings.
    options = {"use_listings_cache": False} if scheme in _PACKAGES else {}
    try:
        import fsspec

        system, root = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        package = _PACKAGES.get(scheme, f"'fsspec[{scheme}]'")
        raise InputError(f"{hidden(place, place)} needs a client ({error}). Run: pip install {package}") from None
    system.invalidate_cache()
    return system, root


def in_one_request(system: Any) -> Json:
    """Return the options of a read. Without them, s3fs asks for the size first."""
    return {"max_concurrency": 1} if "s3" in system.protocol else {}


@contextmanager
def reaching(place: str, failure: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except (GatecalError, FileNotFoundError):
        raise
    except Exception as error:  # each of fsspec's clients has errors of its own
        if status_of(error) == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError from None
        raise failure(hidden(f"{place} cannot be reached: {type(error).__name__}: {error}", place)) from None


def patiently(write: Callable[..., object], *arguments: object, **options: object) -> None:
    """Make a write, and make it again while the server says that its key is busy.

    S3 says so with 409 where a conditional write meets another request, and R2 with 429.
    """
    for tried in range(1, _TRIES + 1):
        try:
            write(*arguments, **options)
            return
        except Exception as error:
            if tried == _TRIES or status_of(error) not in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
                raise
        time.sleep(SECONDS_BETWEEN_WRITES * random.uniform(0, tried))


def status_of(error: Exception) -> object:
    """Return the HTTP status behind an error of s3fs, adlfs, gcsfs or urllib."""
    if isinstance(response := getattr(error.__cause__, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status_code", None) or getattr(error, "code", None)
