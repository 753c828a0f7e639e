"""The default backend: a model's ONNX export."""

import glob
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from gatecal.base.digests import Json
from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.local import hub, traits
from gatecal.encoders.local.settings import LocalSettings
from gatecal.encoders.onnx import eight_bits
from gatecal.encoders.onnx.files import external_data, weights_of
from gatecal.store.artifacts import Store

Precision = Literal["float32", "int8", "auto"]  # The last is int8 for a model that can take it.


class OnnxSettings(LocalSettings):
    backend: str = "onnx"
    device: Literal["cpu"] | None = None
    precision: Precision = "float32"
    """With `"auto"`, it runs in eight bits where the model allows that."""

    patterns: ClassVar[list[str]] = ["*.json", "model.onnx*", "onnx/model.onnx*"]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        missing = [name for name in external_data(folder) if not (folder / name).exists()]
        return hub.download(model, list(map(glob.escape, missing))) if missing and not model.folder else folder

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        model = super().identify(_unrounded(model), store, max_age)
        if self.precision != "float32":
            unsuitable = [eight_bits.PrecisionError] * (self.precision == "auto")
            with suppress(hub.UnfetchedError, *unsuitable):  # The run says why a model cannot be fetched.
                question = ["8-bit graph", eight_bits.converter(), model.key]
                found = store.memo(question, lambda: {eight_bits.TRAIT: self._checked_graph(model)})
                return replace(model, traits=model.traits | found)
        return model

    def digest(self, model: EmbeddingModel, store: Store) -> str:
        return super().digest(_unrounded(model), store)

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        """An 8-bit graph takes the place of the float32 weights."""
        folder = self.folder(model)
        found = super().files(model)
        if graph := model.traits.get(eight_bits.TRAIT):
            settings = {name: path for name, path in found.items() if name.endswith(".json")}
            return settings | {eight_bits.file_name(graph): eight_bits.path_of(self, folder, graph)}
        return found | {name: folder / name for name in external_data(folder) if (folder / name).exists()}

    def read_traits(self, model: EmbeddingModel) -> Json:
        from gatecal.encoders.onnx.encoder import read_traits

        if model.output is None:
            return read_traits(self, self.folder(model))
        weights_of(self, folder := self.folder(model), is_cross_encoder=True)
        return traits.activation_traits(model.traits.get("activation"), folder)

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        folder = self.folder(model)
        if self.precision != "int8" and eight_bits.TRAIT not in model.traits:
            return self._running(model, folder, weights_of(self, folder), threads)
        graph = model.traits.get(eight_bits.TRAIT) or self._checked_graph(model)
        return self._running(model, folder, eight_bits.path_of(self, folder, graph), threads)

    def _running(self, model: EmbeddingModel, folder: Path, graph: Path, threads: int | None) -> Encoder:
        from gatecal.encoders.onnx.encoder import OnnxEncoder
        from gatecal.encoders.onnx.network import Network
        from gatecal.encoders.onnx.pairs import OnnxPairScorer

        network = Network(self, graph, threads)
        if model.output is None:
            return OnnxEncoder(self, folder, network, model.traits)
        return OnnxPairScorer(self, model.output, folder, network, model.traits.get("activation"))

    def _checked_graph(self, model: EmbeddingModel) -> str:
        folder = self.folder(model)

        def check(graph: Path) -> None:
            from gatecal.encoders.onnx import fidelity

            compare = fidelity.fault_of_vectors if model.output is None else fidelity.fault_of_scores
            if fault := compare(*(self._running(model, folder, one, 1) for one in (weights_of(self, folder), graph))):
                raise eight_bits.refusal(self, fault)

        return eight_bits.make(self, folder, {"key": model.key}, check)


def _unrounded(model: EmbeddingModel) -> EmbeddingModel:
    """Return the model without the name of its 8-bit graph. Its files are then those that the graph is made from."""
    return replace(model, traits={name: value for name, value in model.traits.items() if name != eight_bits.TRAIT})
