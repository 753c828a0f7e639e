"""From a space to the encoder that produces it."""

from pathlib import Path

from gatecal.encoders import hub
from gatecal.encoders.base import Encoder
from gatecal.encoders.model import EmbeddingModel
from gatecal.errors import needs_extra


def files_of(space: EmbeddingModel) -> Path:
    return space.folder or hub.download(space.model, space.revision, offline=space.note is not None)


def load_encoder(space: EmbeddingModel, threads: int | None = None) -> Encoder:
    if space.model.backend == "openai":
        from gatecal.encoders.endpoint import EndpointEncoder

        return EndpointEncoder(space)
    if space.model.backend == "onnx":
        from gatecal.encoders.onnx import OnnxEncoder

        return OnnxEncoder(space.model, files_of(space), threads)
    with needs_extra("sentence-transformers"):
        from gatecal.encoders.transformer import PairScorer, TransformerEncoder

    if space.output is not None:
        return PairScorer(space.model, space.output, files_of(space))
    return TransformerEncoder(space.model, files_of(space))
