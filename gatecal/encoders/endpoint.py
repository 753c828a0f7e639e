"""Models behind an OpenAI-compatible embeddings endpoint."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.probed import ProbedSettings

# The API allows 2,048 inputs and 300,000 tokens in a request. No token is shorter than a byte.
_REQUEST_TEXTS, _REQUEST_BYTES = 255, 290_000


class EndpointSettings(ProbedSettings):
    backend: str = "openai"
    base_url: str | None = None

    ticks_between_looks: ClassVar[float] = 20  # probing costs money

    def whereabouts(self) -> object:
        return self.base_url

    def load(self, model: EmbeddingModel, threads: int | None = None, retries: int = 6) -> Encoder:
        from gatecal.encoders.openai import EndpointEncoder

        return EndpointEncoder(model, self.base_url, retries)

    def prober(self, model: EmbeddingModel) -> Encoder:
        return self.load(model, retries=2)

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """One request is one chunk, so that nothing that was paid for waits in memory."""
        start, size = 0, 0
        for end, text in enumerate(texts):
            length = len(text.encode())
            if end > start and (end - start == _REQUEST_TEXTS or size + length > _REQUEST_BYTES):
                yield slice(start, end)
                start, size = end, 0
            size += length
        if start < len(texts):
            yield slice(start, len(texts))
