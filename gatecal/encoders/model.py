"""A model at one revision, with all that shapes its output; and how today's revision is found."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gatecal.base.digests import Json, digest, unseal
from gatecal.base.versions import versioned
from gatecal.encoders import hub
from gatecal.errors import InputError
from gatecal.project.settings import Model, SecondStage
from gatecal.store.artifacts import MANIFEST, Artifact, Store


@dataclass(frozen=True)
class EmbeddingModel:
    model: Model
    revision: str = ""
    folder: Path | None = None
    output: str | None = None  # for a cross-encoder, the label that is read: "" where it has only one
    probes: Json | None = None  # an endpoint's
    note: str | None = None

    @classmethod
    def stored_as(cls, artifact: Artifact) -> "EmbeddingModel":
        meta = artifact.meta
        folder = Path(meta["folder"]) if meta["folder"] else None
        return cls(Model(**meta["model"]), meta["revision"], folder, meta["output"], meta["probes"])

    @property
    def declared(self) -> Json:
        """What the project file says about the output. Where and on what the model runs is no part of that."""
        return {**self.model.model_dump(exclude_defaults=True, exclude={"device", "base_url"}), "name": self.name}

    @property
    def name(self) -> str:
        return self.folder.name if self.folder else self.model.name

    @property
    def has_tokenizer(self) -> bool:
        """Whether gatecal sees the model's tokens, and so can tell what it cannot read."""
        return self.model.backend in hub.PATTERNS

    @property
    def key(self) -> str:
        return digest(versioned("model", {**self.declared, "revision": self.revision}), self.output)

    @property
    def version(self) -> str:
        return f"{self.name}@{self.revision}#{self.key[:12]}"


def declare(model: Model | SecondStage, base: Path) -> EmbeddingModel:
    """The space that a project file's table describes, its revision still unknown."""
    output = None
    if isinstance(model, SecondStage):
        output = model.label or ""
        model = Model(backend="sentence-transformers", name=str(model.model), revision=model.revision)
    path = base / Path(model.name).expanduser()
    is_folder = model.backend in hub.PATTERNS and path.is_dir()
    return EmbeddingModel(model, folder=path.resolve() if is_folder else None, output=output)


def resolve(space: EmbeddingModel, store: Store, max_age: float = 0) -> EmbeddingModel:
    """The space at today's revision. A remote answer younger than `max_age` seconds is not asked for again."""
    model = space.model
    if model.backend == "vectors":
        return replace(space, revision=model.revision or "unversioned")
    if model.backend == "openai":
        return _probe_endpoint(space, store, max_age)
    if space.folder:
        files = hub.model_files(space.folder, model.backend)
        sums = {path.relative_to(space.folder).as_posix(): store.checksum(path) for path in files}
        return replace(space, revision=digest(sums)[:16])
    if model.revision and re.fullmatch("[0-9a-f]{40}", model.revision):
        return replace(space, revision=model.revision)
    return _ask_hub(space, store, max_age)


def _ask_hub(space: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
    question = ["hub", space.model.name, space.model.revision]
    answer = store.recall(question, max_age)
    if answer is None:
        try:
            answer = {"revision": hub.current_revision(space.model), "note": None}
        except InputError:
            known = (store.recall(question) or {}).get("revision") or hub.cached_revision(space.model)
            if not known:
                raise
            answer = {
                "revision": known,
                "note": f"the hub is unreachable, so {space.name} is taken at the cached revision",
            }
        store.remember(question, answer)
    return replace(space, **answer)


def _probe_endpoint(space: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
    question = ["probes", space.declared, space.model.base_url]
    if answer := store.recall(question, max_age):
        return replace(space, **answer)

    from gatecal.encoders.endpoint import EndpointEncoder
    from gatecal.record import probes

    last = store.recall(question)
    try:
        found = EndpointEncoder(space, retries=2).encode([space.model.query_prefix + text for text in probes.TEXTS])
    except InputError as error:
        if last is None:
            raise
        note = f"{space.name} could not be probed, so it is taken as unchanged: {error}"
        return replace(space, **store.remember(question, {**last, "note": note}))
    # Replies jitter, so a model is recognised by a match with one seen before, not by a digest of today's reply.
    for known in [*_probed_before(space, store), *([last] if last else [])]:
        if probes.agree(probes.unpack(known["probes"]), found.vectors):
            break
    else:
        packed = probes.pack(found.vectors)
        known = {"revision": digest(packed)[:16], "probes": packed}
    answer = {"revision": known["revision"], "probes": known["probes"], "note": None}
    return replace(space, **store.remember(question, answer))


def _probed_before(space: EmbeddingModel, store: Store) -> list[Json]:
    manifests = [unseal(path.read_bytes()) for path in sorted(store.root.glob(f"artifacts/models/*/{MANIFEST}"))]
    return [manifest["meta"] for manifest in manifests if manifest and manifest["meta"]["model"] == space.declared]
