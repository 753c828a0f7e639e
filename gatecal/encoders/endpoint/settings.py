"""Models behind an OpenAI-compatible embeddings endpoint."""

from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.endpoint.options import EndpointOptions


class EndpointSettings(EndpointOptions):
    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.endpoint.encoder import EndpointEncoder

        return EndpointEncoder(self, model)
