"""Calling an OpenAI-compatible endpoint, and waiting for one that is busy."""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from gatecal.base.environment import expanded, hidden
from gatecal.base.forks import PerProcess
from gatecal.encoders.base import ModelError, harmless_text
from gatecal.encoders.endpoint.address import AtEndpoint
from gatecal.errors import InputError, needs_extra

Reply = TypeVar("Reply")

_LOG = logging.getLogger("gatecal")
_SECONDS_TO_ANSWER = 90
_LONGEST_PAUSE = 60
_MOST_FAILURES = 6
_TOO_MUCH = re.compile(
    "too (long|large|many)|context (length|size|window)|exceed|maximum|at most|(less|fewer|more|larger) than|limit",
    re.IGNORECASE,
)
# One that is larger than a whole minute's allowance, which no wait can help.
_NEVER_FITS = re.compile("request (is )?too large|must be reduced", re.IGNORECASE)


class RefusedError(InputError):
    """The endpoint will not take this request, and may take a smaller one."""


class TooMuchError(RefusedError):
    """It says that size is the cause."""


class Endpoint:
    def __init__(self, settings: AtEndpoint, patience: float) -> None:
        with needs_extra("openai"):
            import openai

        self._settings = settings
        self._patience = patience
        self._errors = openai
        self._variable = settings.api_key_env or "OPENAI_API_KEY"
        key = os.environ.get(self._variable)
        url = expanded(settings.base_url or "") or os.environ.get("OPENAI_BASE_URL")
        if not key and (settings.api_key_env or not url):
            raise InputError(f"The model '{settings.name}' needs a key. Set {self._variable} in the environment.")
        url, _, query = (url or "").partition("?")
        parameters = dict(parse_qsl(query)) | ({"api-version": settings.api_version} if settings.api_version else {})
        is_azure = "api-version" in parameters
        if is_azure and urlsplit(url).path.strip("/") in ("", "openai"):
            url = f"{url.rstrip('/').removesuffix('/openai')}/openai/deployments/{settings.name}"
        self._connect = partial(
            openai.OpenAI,
            api_key=key or "none",
            base_url=url or None,
            max_retries=0,
            default_query=parameters,
            default_headers={"api-key": key} if is_azure and key else None,
            timeout=min(patience, _SECONDS_TO_ANSWER),
        )
        self._clients = PerProcess(self._connect)

    def hang_up(self) -> None:
        """A timeout is for each read, so only closing its connection ends a reply that comes a byte at a time."""
        clients = self._clients
        self._clients = PerProcess(self._connect)
        clients.get().close()

    def call(self, request: Callable[[Any], Any]) -> Any:
        """A busy endpoint is waited for as long as it asks, within the patience. A failing one gets a few tries."""
        deadline = time.monotonic() + self._patience
        failures = 0
        waits = 0
        while True:
            try:
                return request(self._clients.get())
            except self._errors.OpenAIError as error:
                status = getattr(error, "status_code", None)
                text = str(error)
                if status in (400, 413, 422) or (status == 500 and _TOO_MUCH.search(text)):
                    raise (TooMuchError if status == 413 or _TOO_MUCH.search(text) else RefusedError)(
                        self._explained(text)
                    ) from None
                if status == 429 and _NEVER_FITS.search(text):
                    raise TooMuchError(self._explained(text)) from None
                is_busy = status == 429 and "insufficient_quota" not in text
                failures += not is_busy
                waits += 1
                pause = _asked_pause(error) or min(2**waits / 4, _LONGEST_PAUSE)
                may_pass = is_busy or status in (None, 408, 409) or (status or 0) >= 500
                if not may_pass or failures > _MOST_FAILURES or time.monotonic() + pause > deadline:
                    symptom = f"has failed with status {status}" if status else "does not answer"
                    raise ModelError(self._explained(text), symptom) from None
            cause = f"answered {status}" if status else "did not answer"
            _LOG.warning("The endpoint for '%s' %s. Trying again in %.3g s.", self._settings.name, cause, pause)
            time.sleep(pause)

    def call_alone(self, request: Callable[[], Reply], harmless: Callable[[str], object]) -> Reply:
        """Call it for one text or pair. It raises RefusedError only where that input is the cause.

        An account with no credit gets the same status as a text that is too long, in words of each provider's own. So a
        refusal counts only if a harmless text is taken after it, and the input is then refused again.
        """
        with suppress(RefusedError):
            return request()
        try:
            harmless(harmless_text())
        except RefusedError as error:
            raise ModelError(str(error), "refuses every text") from None
        return request()

    def _explained(self, cause: str) -> str:
        if key := os.environ.get(self._variable):  # some servers echo it in their refusal
            cause = cause.replace(key, "[key]")
        cause = hidden(cause, self._settings.base_url or os.environ.get("OPENAI_BASE_URL"))[:300].rstrip(".")
        return (
            f"The endpoint for '{self._settings.name}' failed: {cause}. "
            f"Check base_url, the model's name, {self._variable} and its account. What it has answered so far is kept."
        )


def _asked_pause(error: Exception) -> float | None:
    """Retry-After holds seconds or a date."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(float(milliseconds) / 1000, 0)
        asked = headers.get("retry-after", "")
        return max(parsedate_to_datetime(asked).timestamp() - time.time() if ":" in asked else float(asked), 0)
    except ValueError:
        return None
