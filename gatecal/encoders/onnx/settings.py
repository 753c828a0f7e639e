"""The default backend: a model's ONNX export."""

import glob
from pathlib import Path
from typing import ClassVar, Literal

from gatecal.base.digests import Json
from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.local import hub
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.onnx.files import external_data


class OnnxSettings(LocalSettings):
    backend: str = "onnx"
    device: Literal["cpu"] | None = None

    patterns: ClassVar[list[str]] = ["*.json", "model.onnx*", "onnx/model.onnx*"]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        missing = [name for name in external_data(folder) if not (folder / name).exists()]
        return hub.download(model, list(map(glob.escape, missing))) if missing and not model.folder else folder

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        folder = self.folder(model)
        return super().files(model) | {
            name: folder / name for name in external_data(folder) if (folder / name).exists()
        }

    def read_traits(self, model: EmbeddingModel) -> Json:
        from gatecal.encoders.onnx.encoder import read_traits

        return read_traits(self, self.folder(model))

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.onnx.encoder import OnnxEncoder

        return OnnxEncoder(self, self.folder(model), threads, model.traits)
