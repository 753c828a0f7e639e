"""The encoder for an OpenAI-compatible endpoint."""

import base64
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.base.environment import expanded, hidden
from gatecal.base.forks import PerProcess
from gatecal.encoders.base import DOCUMENT, PAIR, EmbeddingModel, Encoded, Encoder, unmarked
from gatecal.encoders.endpoint import EndpointSettings, InputTypes
from gatecal.errors import InputError, needs_extra
from gatecal.record import probes
from gatecal.stats.similarity import unit

if TYPE_CHECKING:
    from gatecal.encoders.judge import JudgeSettings

_SECONDS_TO_ANSWER, _LONGEST_PAUSE, _MOST_FAILURES = 90, 60, 6
_TOO_MUCH = re.compile(
    "too (long|large|many)|context (length|size|window)|exceed|maximum|at most|(less|fewer|more|larger) than|limit",
    re.IGNORECASE,
)


class RefusedError(InputError):
    """The endpoint will not take this request, and may take a smaller one."""


class TooMuchError(RefusedError):
    """It says that size is the cause."""


class Endpoint:
    def __init__(self, settings: "EndpointSettings | JudgeSettings", patience: float) -> None:
        with needs_extra("openai"):
            import openai

        self._settings, self._patience, self._errors = settings, patience, openai
        self._variable = settings.api_key_env or "OPENAI_API_KEY"
        key, url = (
            os.environ.get(self._variable),
            expanded(settings.base_url or "") or os.environ.get("OPENAI_BASE_URL"),
        )
        if not key and (settings.api_key_env or not url):
            raise InputError(f"The model '{settings.name}' needs a key. Set {self._variable} in the environment.")
        url, _, query = (url or "").partition("?")
        parameters = dict(parse_qsl(query)) | ({"api-version": settings.api_version} if settings.api_version else {})
        is_azure = "api-version" in parameters
        if is_azure and urlsplit(url).path.strip("/") in ("", "openai"):
            url = f"{url.rstrip('/').removesuffix('/openai')}/openai/deployments/{settings.name}"
        connect = partial(
            openai.OpenAI,
            api_key=key or "none",
            base_url=url or None,
            max_retries=0,
            default_query=parameters,
            default_headers={"api-key": key} if is_azure and key else None,
            timeout=min(patience, _SECONDS_TO_ANSWER),
        )
        self._clients = PerProcess(connect)

    def call(self, request: Callable[[Any], Any]) -> Any:
        """A busy endpoint is waited for as long as it asks, within the patience. A failing one gets a few tries."""
        deadline, failures, waits = time.monotonic() + self._patience, 0, 0
        while True:
            try:
                return request(self._clients.get())
            except self._errors.OpenAIError as error:
                status, text = getattr(error, "status_code", None), str(error)
                if status in (400, 413, 422) or (status == 500 and _TOO_MUCH.search(text)):
                    raise (TooMuchError if status == 413 or _TOO_MUCH.search(text) else RefusedError)(
                        self._explained(text)
                    ) from None
                is_busy = status == 429 and "insufficient_quota" not in text
                failures, waits = failures + (not is_busy), waits + 1
                pause = _asked_pause(error) or min(2**waits / 4, _LONGEST_PAUSE)
                may_pass = is_busy or status in (None, 408, 409) or (status or 0) >= 500
                if not may_pass or failures > _MOST_FAILURES or time.monotonic() + pause > deadline:
                    raise InputError(self._explained(text)) from None
            time.sleep(pause)

    def _explained(self, cause: str) -> str:
        if key := os.environ.get(self._variable):  # some servers echo it in their refusal
            cause = cause.replace(key, "[key]")
        cause = hidden(cause, self._settings.base_url or os.environ.get("OPENAI_BASE_URL"))[:300].rstrip(".")
        return (
            f"The endpoint for '{self._settings.name}' failed: {cause}. "
            f"Check base_url, the model's name and {self._variable}. What it has answered so far is kept."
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


class EndpointEncoder(Encoder):
    """A text that the endpoint refuses as too long gets a vector of zeros, and counts as truncated."""

    def __init__(self, model: EmbeddingModel, settings: EndpointSettings) -> None:
        self.model, self.settings, self._endpoint = model, settings, Endpoint(settings, model.patience)
        self._batch_size = settings.batch_size or 2048
        self._dimensions = probes.unpack(model.probes).shape[1] if model.probes else 0

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, plain = unmarked(texts)
        vectors = np.concatenate([self._guarded(plain[part], task) for part in self.settings.chunks(plain)])
        return Encoded(vectors, np.asarray(~vectors.any(axis=1)))

    def _guarded(self, texts: list[str], task: str) -> Floats:
        """One probe comes last, so that a model swapped in mid-run cannot put its vectors in the old cache."""
        if (known := self.model.probes) is None:
            return self._embedded(texts, task)
        probe = [self.settings.prefix(PAIR) + probes.TEXTS[0]]
        if task == DOCUMENT:  # which has an input_type of its own
            vectors = np.concatenate([self._embedded(texts, task), self._embedded(probe, PAIR)])
        else:
            vectors = self._embedded(texts + probe, task)
        if not probes.agree(probes.unpack(known)[0], vectors[-1], tolerance=known.get("tolerance")):
            raise InputError(f"The model behind '{self.model.name}' changed during the run. Run it again.")
        return vectors[:-1]

    def _embedded(self, texts: list[str], task: str) -> Floats:
        """A request that is too much is halved. That finds a server's batch limit, and a text that is too long."""
        if len(texts) > (size := self._batch_size):
            return np.concatenate([self._embedded(texts[i : i + size], task) for i in range(0, len(texts), size)])
        try:
            return self._request(texts, task)
        except RefusedError as error:
            if len(texts) == 1 and not (self._dimensions and isinstance(error, TooMuchError)):
                raise
            if len(texts) == 1:
                return np.zeros((1, self._dimensions), dtype=np.float32)
        half = (len(texts) + 1) // 2
        vectors = np.concatenate([self._embedded(texts[:half], task), self._embedded(texts[half:], task)])
        if vectors.any(axis=1).all():  # so it was their number
            self._batch_size = min(self._batch_size, half)
        return vectors

    def _request(self, texts: list[str], task: str) -> Floats:
        kind = self.settings.input_type
        kind = (kind.document if task == DOCUMENT else kind.query) if isinstance(kind, InputTypes) else kind
        extra = {
            name: value for name, value in (("dimensions", self.settings.dimensions), ("input_type", kind)) if value
        }
        reply = self._endpoint.call(
            lambda client: client.embeddings.with_raw_response.create(
                model=self.settings.name, input=texts, extra_body=extra
            )
        )
        try:
            vectors = _vectors_in(json.loads(reply.content)["data"])
            if vectors.shape[:-1] != (len(texts),) or not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
                raise ValueError("a vector is missing, zero or not finite")
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"The endpoint for '{self.model.name}' did not return one usable vector for each text. Check base_url."
            ) from None
        if (self.settings.dimensions or vectors.shape[1]) != vectors.shape[1]:
            raise InputError(f"The endpoint for '{self.model.name}' ignores `dimensions`. Remove that key.")
        self._dimensions = vectors.shape[1]
        return np.asarray(unit(vectors), dtype=np.float32) if self.settings.normalize else vectors


def _vectors_in(items: list[Json]) -> Floats:
    """Some servers state no index, or leave out an index of 0. Their order is then the request's."""
    ordered = sorted(items, key=lambda item: item.get("index") or 0)
    if [item.get("index") or 0 for item in ordered] not in (list(range(len(items))), [0] * len(items)):
        raise ValueError("the indexes are not those of the request")
    cells = (item["embedding"] for item in ordered)
    return np.array(
        [np.frombuffer(base64.b64decode(cell), "<f4") if isinstance(cell, str) else cell for cell in cells], np.float32
    )
