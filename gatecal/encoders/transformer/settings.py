"""The sentence-transformers backend."""

from pathlib import Path
from typing import ClassVar

from gatecal.base.digests import Json
from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.local import hub, traits
from gatecal.encoders.local.settings import OLD_WEIGHTS, TEMPLATES, LocalSettings
from gatecal.errors import needs_extra


class TransformerSettings(LocalSettings):
    backend: str = "sentence-transformers"

    patterns: ClassVar[list[str]] = ["*.json", "*.safetensors", "*.txt", "*.model", "[0-9]_*/*.bin", TEMPLATES]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        return folder if model.folder or any(folder.glob("*.safetensors")) else hub.download(model, [OLD_WEIGHTS])

    def read_traits(self, model: EmbeddingModel) -> Json:
        if model.output is None:
            return traits.prompt_traits(self, self.folder(model))
        return traits.activation_traits(model.traits.get("activation"), self.folder(model))

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        with needs_extra("sentence-transformers"):
            from gatecal.encoders.transformer.encoder import PairScorer, TransformerEncoder

        if model.output is not None:
            return PairScorer(self, model.output, self.folder(model), model.traits.get("activation"))
        return TransformerEncoder(self, self.folder(model), model.traits.get("prompts"))
