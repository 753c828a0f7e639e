"""Any OpenAI-compatible embeddings endpoint."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.encoders.base import Encoded
from gatecal.encoders.model import EmbeddingModel
from gatecal.errors import InputError, needs_extra
from gatecal.record import probes
from gatecal.stats.similarity import unit

# The API allows 2,048 inputs and 300,000 tokens in a request. No token is shorter than a byte.
_REQUEST_TEXTS, _REQUEST_BYTES = 255, 290_000


def requests_of(texts: Sequence[str]) -> Iterator[slice]:
    start, size = 0, 0
    for end, text in enumerate(texts):
        length = len(text.encode())
        if end > start and (end - start == _REQUEST_TEXTS or size + length > _REQUEST_BYTES):
            yield slice(start, end)
            start, size = end, 0
        size += length
    if start < len(texts):
        yield slice(start, len(texts))


class EndpointEncoder:
    def __init__(self, space: EmbeddingModel, retries: int = 6) -> None:
        with needs_extra("openai"):
            import openai

        self.space, self.key = space, os.environ.get("OPENAI_API_KEY")
        if not (self.key or space.model.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(f"The model '{space.name}' needs a key. Set OPENAI_API_KEY in the environment.")
        self.failure = openai.OpenAIError
        self.client = openai.OpenAI(
            api_key=self.key or "none", base_url=space.model.base_url, max_retries=retries, timeout=15 * retries
        )

    def encode(self, texts: Sequence[str]) -> Encoded:
        vectors = np.concatenate([self._guarded(list(texts[part])) for part in requests_of(texts)])
        return Encoded(vectors, np.zeros(len(texts), dtype=bool))

    def unreadable(self, texts: Sequence[str]) -> Mask:
        return np.zeros(len(texts), dtype=bool)  # a server does not show its tokens

    def _guarded(self, texts: list[str]) -> Floats:
        """One probe rides along, so that a model swapped in mid-run cannot put its vectors in the old cache."""
        if self.space.probes is None:
            return self._request(texts)
        vectors = self._request([*texts, self.space.model.query_prefix + probes.TEXTS[0]])
        if not probes.agree(probes.unpack(self.space.probes)[0], vectors[-1]):
            raise InputError(f"The model behind '{self.space.name}' changed during the run. Run it again.")
        return vectors[:-1]

    def _request(self, texts: list[str]) -> Floats:
        try:
            reply = self.client.embeddings.with_raw_response.create(model=self.space.model.name, input=texts)
        except self.failure as error:
            # Some servers echo the key in their refusal.
            cause = str(error).replace(self.key, "[key]") if self.key else str(error)
            raise InputError(
                f"The endpoint for '{self.space.name}' failed: {cause[:300].rstrip('.')}. "
                "Check base_url, the model's name and OPENAI_API_KEY. What was embedded so far is kept."
            ) from None
        try:
            by_index = {item.index: item.embedding for item in reply.parse().data}
            vectors = np.array([by_index[index] for index in range(len(texts))], dtype=np.float32)
            if vectors.ndim != 2 or not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
                raise ValueError("a vector is zero or not finite")
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"The endpoint for '{self.space.name}' did not return one usable vector for each text. Check base_url."
            ) from None
        return np.asarray(unit(vectors), dtype=np.float32) if self.space.model.normalize else vectors
