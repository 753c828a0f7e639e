"""The encoder for an OpenAI-compatible endpoint."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.encoders.base import (
    ANOTHER_MODEL,
    DOCUMENT,
    PAIR,
    EmbeddingModel,
    Encoded,
    Encoder,
    ModelError,
    unmarked,
)
from gatecal.encoders.endpoint.connection import Endpoint, RefusedError, TooMuchError
from gatecal.encoders.endpoint.options import EndpointOptions, InputTypes
from gatecal.errors import InputError
from gatecal.record import probes
from gatecal.stats.similarity import unit


class EndpointEncoder(Encoder):
    """A text that the endpoint refuses as too long gets a vector of zeros, and counts as truncated."""

    def __init__(self, settings: EndpointOptions, model: EmbeddingModel) -> None:
        self.model = model
        self.settings = settings
        self._endpoint = Endpoint(settings, model.patience)
        self._batch_size = settings.batch_size or 2048
        self._dimensions = probes.unpack(model.probes).shape[1] if model.probes else 0

    def encode(self, texts: Sequence[str]) -> Encoded:
        task, plain = unmarked(texts)
        vectors = np.concatenate([self._guarded(plain[part], task) for part in self.settings.chunks(plain)])
        return Encoded(vectors, np.asarray(~vectors.any(axis=1)))

    def blames_the_texts(self, error: Exception) -> bool:
        return isinstance(error, RefusedError)

    def hang_up(self) -> None:
        self._endpoint.hang_up()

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
            raise ModelError(
                f"The model behind '{self.model.name}' changed during the run. Run it again.", ANOTHER_MODEL
            )
        return vectors[:-1]

    def _embedded(self, texts: list[str], task: str) -> Floats:
        """A request that is too much is halved. That finds a server's batch limit, and a text that is too long."""
        if len(texts) > (size := self._batch_size):
            return np.concatenate([self._embedded(texts[i : i + size], task) for i in range(0, len(texts), size)])
        if len(texts) == 1:
            return self._embedded_alone(texts, task)
        with suppress(RefusedError):
            return self._request(texts, task)
        half = (len(texts) + 1) // 2
        vectors = np.concatenate([self._embedded(texts[:half], task), self._embedded(texts[half:], task)])
        if vectors.any(axis=1).all():  # so it was their number
            self._batch_size = min(self._batch_size, half)
        return vectors

    def _embedded_alone(self, texts: list[str], task: str) -> Floats:
        has_answered = bool(self._dimensions)
        try:
            return self._endpoint.call_alone(
                lambda: self._request(texts, task), lambda text: self._request([text], task)
            )
        except TooMuchError:
            if not has_answered:  # it refuses the short probes, so it can embed nothing
                raise
            return np.zeros((1, self._dimensions), dtype=np.float32)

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
            raise ModelError(
                f"The endpoint for '{self.model.name}' did not return one usable vector for each text. Check base_url.",
                "gives no usable vectors",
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
