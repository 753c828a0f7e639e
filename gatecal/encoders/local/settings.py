"""Models that gatecal runs itself, from a folder or from the Hugging Face hub."""

import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gatecal.base.digests import Json, digest
from gatecal.base.paths import local_path
from gatecal.encoders.base import EmbeddingModel, TextModelSettings
from gatecal.encoders.local import hub
from gatecal.old_formats import models as old_models
from gatecal.store.artifacts import Store

OLD_WEIGHTS = "pytorch_model*.bin"
TEMPLATES = "*.jinja"


class LocalSettings(TextModelSettings):
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    """Where texts are cut short. By default it is the model's own limit."""
    pooling: Literal["mean", "cls", "max", "last"] | None = None
    """How the tokens' vectors become one. By default the model says."""
    device: str | None = None
    """Where PyTorch runs the model, such as `"cuda"`."""

    has_files: ClassVar[bool] = True
    shows_tokens: ClassVar[bool] = True
    patterns: ClassVar[list[str]]  # weights, settings and vocabularies only: code is never fetched

    def locate(self, base: Path) -> EmbeddingModel:
        path = base / local_path(self.name, "A model that is not on the hub")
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
        """Return what the model's files ask for."""
        raise NotImplementedError

    def folder(self, model: EmbeddingModel) -> Path:
        return model.folder or hub.download(model, self.patterns)

    def files(self, model: EmbeddingModel) -> dict[str, Path]:
        return matching(self.folder(model), [*self.patterns, OLD_WEIGHTS])

    def digest(self, model: EmbeddingModel, store: Store) -> str:
        sums = {name: store.checksum(path) for name, path in self.files(model).items()}
        hashed = matching(self.folder(model), [*set(self.patterns) - {TEMPLATES}, OLD_WEIGHTS])
        whole, older = (digest(part)[:16] for part in (sums, {name: sums[name] for name in hashed}))
        return whole if whole == older else old_models.revision_of_files(whole, older, model.seen_before(store), store)


def matching(folder: Path, patterns: list[str]) -> dict[str, Path]:
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: found[name] for name in found if name[0] != "." and any(fnmatch(name, p) for p in patterns)}
