"""A fault of the cache must never reach the app. It is logged, and the call goes through."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gatecal.errors import GatecalError

_SECONDS_BETWEEN_MESSAGES = 600
_logged_at: dict[tuple[str, type], float] = {}


@contextmanager
def tolerating(consequence: str) -> Iterator[None]:
    """Swallow any error. One that goes on is logged every ten minutes, and not for each request."""
    try:
        yield
    except Exception as error:
        now = time.monotonic()
        if now > _logged_at.get(kind := (consequence, type(error)), -1):
            _logged_at[kind] = now + _SECONDS_BETWEEN_MESSAGES
            is_explained = isinstance(error, GatecalError | OSError)
            logging.getLogger("gatecal").warning("%s: %s", consequence, error, exc_info=not is_explained)
