"""The encoder for an OpenAI-compatible endpoint."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.encoders.base import EmbeddingModel, Encoded, Encoder
from gatecal.errors import InputError, needs_extra
from gatecal.record import probes
from gatecal.stats.similarity import unit


class Endpoint:
    def __init__(self, name: str, base_url: str | None, retries: int) -> None:
        with needs_extra("openai"):
            import openai

        self._name, self._key, self._failure = name, os.environ.get("OPENAI_API_KEY"), openai.OpenAIError
        if not (self._key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(f"The model '{name}' needs a key. Set OPENAI_API_KEY in the environment.")
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=base_url, max_retries=retries, timeout=15 * retries
        )

    @contextmanager
    def calling(self) -> Iterator[Any]:
        try:
            yield self._client
        except self._failure as error:
            # Some servers echo the key in their refusal.
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            raise InputError(
                f"The endpoint for '{self._name}' failed: {cause[:300].rstrip('.')}. "
                "Check base_url, the model's name and OPENAI_API_KEY. What it has answered so far is kept."
            ) from None


class EndpointEncoder(Encoder):
    def __init__(self, model: EmbeddingModel, base_url: str | None, retries: int) -> None:
        self.model, self._endpoint = model, Endpoint(model.name, base_url, retries)

    def encode(self, texts: Sequence[str]) -> Encoded:
        vectors = np.concatenate([self._guarded(list(texts[part])) for part in self.model.settings.chunks(texts)])
        return Encoded(vectors, np.zeros(len(texts), dtype=bool))

    def _guarded(self, texts: list[str]) -> Floats:
        """One probe rides along, so that a model swapped in mid-run cannot put its vectors in the old cache."""
        if self.model.probes is None:
            return self._request(texts)
        vectors = self._request([*texts, self.model.settings.prefix() + probes.TEXTS[0]])
        if not probes.agree(probes.unpack(self.model.probes)[0], vectors[-1]):
            raise InputError(f"The model behind '{self.model.name}' changed during the run. Run it again.")
        return vectors[:-1]

    def _request(self, texts: list[str]) -> Floats:
        with self._endpoint.calling() as client:
            reply = client.embeddings.with_raw_response.create(model=self.model.settings.name, input=texts)
        try:
            by_index = {item.index: item.embedding for item in reply.parse().data}
            vectors = np.array([by_index[index] for index in range(len(texts))], dtype=np.float32)
            if vectors.ndim != 2 or not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
                raise ValueError("a vector is zero or not finite")
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"The endpoint for '{self.model.name}' did not return one usable vector for each text. Check base_url."
            ) from None
        return np.asarray(unit(vectors), dtype=np.float32) if self.model.settings.normalize else vectors
