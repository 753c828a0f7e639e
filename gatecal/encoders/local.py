"""Models that gatecal runs itself, from a folder or from the Hugging Face hub."""

import glob
import mmap
import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gatecal.base.digests import Json, digest
from gatecal.encoders import hub, traits
from gatecal.encoders.base import EmbeddingModel, Encoder, TextModelSettings
from gatecal.errors import needs_extra
from gatecal.store.artifacts import Store

_OLD_WEIGHTS, _TEMPLATES = "pytorch_model*.bin", "*.jinja"
_LOCATION = b"\n\x08location\x12"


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
        known = model.seen_before(store)
        if model.folder:
            model = replace(model, revision=self.digest(model, store))
        elif self.revision and re.fullmatch("[0-9a-f]{40}", self.revision):
            model = replace(model, revision=self.revision)
        else:
            earlier = [meta["revision"] for meta in known]
            model = replace(model, **hub.todays_revision(model, self.patterns, store, max_age, earlier))
        question = ["traits", self.model_dump(exclude_unset=True), model.key]
        try:
            found = store.memo(question, lambda: self.read_traits(model))
        except hub.UnfetchedError:
            return model  # a revision that cannot be fetched is a change all the same, and the run says why
        return replace(model, traits=found)

    def read_traits(self, model: EmbeddingModel) -> Json:
        """What the model's files ask for."""
        raise NotImplementedError

    def folder(self, model: EmbeddingModel) -> Path:
        return model.folder or hub.download(model, self.patterns)

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        return matching(self.folder(model), [*self.patterns, _OLD_WEIGHTS])

    def digest(self, model: EmbeddingModel, store: Store) -> str:
        """The first release left some files out. Its revision stands for as long as those stay as they are now."""
        sums = {name: store.checksum(path) for name, path in self.files(model).items()}
        hashed = matching(self.folder(model), [*set(self.patterns) - {_TEMPLATES}, _OLD_WEIGHTS])
        whole, older = (digest(part)[:16] for part in (sums, {name: sums[name] for name in hashed}))
        if whole != older and any(
            meta["revision"] == older and "traits" not in meta for meta in model.seen_before(store)
        ):
            return older if store.memo(["all files", older], lambda: {"digest": whole})["digest"] == whole else whole
        return whole


def matching(folder: Path, patterns: list[str]) -> dict[str, Path]:
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: found[name] for name in found if name[0] != "." and any(fnmatch(name, p) for p in patterns)}


class OnnxSettings(LocalSettings):
    backend: str = "onnx"
    device: Literal["cpu"] | None = None

    patterns: ClassVar[list[str]] = ["*.json", "model.onnx*", "onnx/model.onnx*"]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        missing = [name for name in _external_data(folder) if not (folder / name).exists()]
        return hub.download(model, list(map(glob.escape, missing))) if missing and not model.folder else folder

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        folder = self.folder(model)
        return super().files(model) | {
            name: folder / name for name in _external_data(folder) if (folder / name).exists()
        }

    def read_traits(self, model: EmbeddingModel) -> Json:
        from gatecal.encoders.onnx import read_traits

        return read_traits(self, self.folder(model))

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.onnx import OnnxEncoder

        return OnnxEncoder(self, self.folder(model), threads, model.traits)


def weights_in(folder: Path) -> Path | None:
    return next((path for path in (folder / "onnx" / "model.onnx", folder / "model.onnx") if path.exists()), None)


def _external_data(folder: Path) -> list[str]:
    """The files that an ONNX graph keeps its weights in. Each is a protobuf entry with the key "location"."""
    if not (path := weights_in(folder)) or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        names, end = set[str](), 0
        while (start := graph.find(_LOCATION, end)) >= 0:
            end = start + len(_LOCATION) + 1
            names.add(graph[end : end + graph[end - 1]].decode(errors="replace"))
    inside = (name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts)
    return sorted((path.parent / name).relative_to(folder).as_posix() for name in inside)


class TransformerSettings(LocalSettings):
    backend: str = "sentence-transformers"
    device: str | None = None

    patterns: ClassVar[list[str]] = ["*.json", "*.safetensors", "*.txt", "*.model", "[0-9]_*/*.bin", _TEMPLATES]

    def folder(self, model: EmbeddingModel) -> Path:
        folder = super().folder(model)
        return folder if model.folder or any(folder.glob("*.safetensors")) else hub.download(model, [_OLD_WEIGHTS])

    def read_traits(self, model: EmbeddingModel) -> Json:
        if model.output is None:
            return traits.prompt_traits(self, self.folder(model))
        return traits.activation_traits(model.traits.get("activation"), self.folder(model))

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        with needs_extra("sentence-transformers"):
            from gatecal.encoders.transformer import PairScorer, TransformerEncoder

        if model.output is not None:
            return PairScorer(self, model.output, self.folder(model), model.traits.get("activation"))
        return TransformerEncoder(self, self.folder(model), model.traits.get("prompts"))
