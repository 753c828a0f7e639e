"""Models that gatecal runs itself, from a folder or from the Hugging Face hub."""

import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gatecal.base.digests import digest
from gatecal.encoders import hub
from gatecal.encoders.base import EmbeddingModel, Encoder, TextModelSettings
from gatecal.errors import needs_extra
from gatecal.store.artifacts import Store

_OLD_WEIGHTS = "pytorch_model*.bin"


class LocalSettings(TextModelSettings):
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    pooling: Literal["mean", "cls", "max", "last"] | None = None

    has_files: ClassVar[bool] = True
    shows_tokens: ClassVar[bool] = True
    patterns: ClassVar[list[str]]  # weights, settings and vocabularies only: code is never fetched

    def locate(self, base: Path) -> EmbeddingModel:
        path = base / Path(self.name).expanduser()
        return EmbeddingModel(self, folder=path.resolve() if path.is_dir() else None)

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        if model.folder:
            sums = {name: store.checksum(path) for name, path in self.files(model).items()}
            return replace(model, revision=digest(sums)[:16])
        if self.revision and re.fullmatch("[0-9a-f]{40}", self.revision):
            return replace(model, revision=self.revision)
        return replace(model, **hub.todays_revision(self, self.patterns, store, max_age))

    def folder(self, model: EmbeddingModel) -> Path:
        return model.folder or hub.download(model, self.patterns)

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        folder, patterns = self.folder(model), [*self.patterns, _OLD_WEIGHTS]
        found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        return {name: found[name] for name in found if name[0] != "." and any(fnmatch(name, p) for p in patterns)}


class OnnxSettings(LocalSettings):
    backend: str = "onnx"
    device: Literal["cpu"] | None = None

    patterns: ClassVar[list[str]] = ["*.json", "model.onnx*", "onnx/model.onnx*"]

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.onnx import OnnxEncoder

        return OnnxEncoder(self, self.folder(model), threads)


class TransformerSettings(LocalSettings):
    backend: str = "sentence-transformers"
    device: str | None = None

    patterns: ClassVar[list[str]] = ["*.json", "*.safetensors", "*.txt", "*.model", "[0-9]_*/*.bin"]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        return folder if model.folder or any(folder.glob("*.safetensors")) else hub.download(model, [_OLD_WEIGHTS])

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        with needs_extra("sentence-transformers"):
            from gatecal.encoders.transformer import PairScorer, TransformerEncoder

        if model.output is not None:
            return PairScorer(self, model.output, self.folder(model))
        return TransformerEncoder(self, self.folder(model))
