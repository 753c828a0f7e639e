"""The keys of an embeddings endpoint, and how they shape its requests."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from gatecal.base.sections import Count, Section
from gatecal.encoders.base import DOCUMENT, mark
from gatecal.encoders.endpoint.address import AtEndpoint
from gatecal.encoders.probed import ProbedSettings

# The API allows 2,048 inputs and 300,000 tokens in a request. No token is shorter than a byte.
_REQUEST_TEXTS = 255
_REQUEST_BYTES = 290_000


class InputTypes(Section):
    query: str
    document: str


class EndpointOptions(ProbedSettings, AtEndpoint):
    backend: str = "openai"
    batch_size: Count | None = None
    """The most texts in a request. By default a request of 256 is halved until the server takes it."""
    dimensions: Count | None = None
    """The length of the vectors, for a model that can shorten them."""
    input_type: str | InputTypes | None = None
    """One for all texts, or `{ query = "search_query", document = "search_document" }`."""

    ticks_between_looks: ClassVar[float] = 20  # probing costs money

    def location(self) -> object:
        return self.base_url

    def prefix(self, task: str) -> str:
        return mark(DOCUMENT) * (task == DOCUMENT and isinstance(self.input_type, InputTypes)) + super().prefix(task)

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """A chunk is at most one full request, so that little that was paid for waits in memory."""
        start = 0
        size = 0
        for end, text in enumerate(texts):
            length = len(text.encode())
            if end > start and (end - start == _REQUEST_TEXTS or size + length > _REQUEST_BYTES):
                yield slice(start, end)
                start = end
                size = 0
            size += length
        if start < len(texts):
            yield slice(start, len(texts))
