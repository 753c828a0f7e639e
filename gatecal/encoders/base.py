"""The encoder seam. A backend is a subclass of `ModelSettings` with an `Encoder`, listed in backends.py."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

from pydantic import Field

from gatecal.base.digests import Json, digest
from gatecal.base.sections import Section, Text
from gatecal.base.versions import versioned
from gatecal.errors import InputError
from gatecal.store.artifacts import Store

if TYPE_CHECKING:  # `status` identifies models without loading NumPy
    from gatecal.base.arrays import Floats, Mask

CHUNK_TEXTS = 1024  # the most that a crash can make a run embed twice
# How a remote model is reached, which shapes none of its output.
REACH = {"base_url", "max_calls", "api_key_env", "api_version", "batch_size"}
ANOTHER_MODEL = "no longer embeds the probe texts as it did"

# The tasks that a text is embedded for.
PAIR = "pair"
QUERY = "query"
DOCUMENT = "document"


def mark(task: str) -> str:
    """Return what goes before a text, for a model that treats the tasks differently. It is not embedded."""
    return f"\0{task}\0"


def unmarked(texts: Sequence[str]) -> tuple[str, list[str]]:
    """Return the task of these texts, which is one for all, and the texts themselves."""
    task = next((task for task in (PAIR, QUERY, DOCUMENT) if texts and texts[0].startswith(mark(task))), PAIR)
    return task, [text.removeprefix(mark(task)) for text in texts]


def harmless_text() -> str:
    """Return a text that any model takes. It is a new one, which no proxy has cached."""
    return f"Hello, number {uuid.uuid4().hex[:8]}."


class ModelError(InputError):
    """A model has failed. Its `symptom` follows the model's name in a sentence, and quotes no request."""

    def __init__(self, message: str, symptom: str = "has failed") -> None:
        super().__init__(message)
        self.symptom = symptom


class Encoded(NamedTuple):
    vectors: "Floats"  # float32, a row for each text
    truncated: "Mask"

    @property
    def refused(self) -> "Mask":
        """Return the texts that were too long to get any vector."""
        refused: Mask = self.truncated & ~self.vectors.any(axis=1)
        return refused


class Encoder:
    problem: str | None = None  # why it has given NaN for some texts, where it does that instead of raising
    most_at_once: int | None = None  # texts, beyond which a call takes another round

    def encode(self, texts: Sequence[str]) -> Encoded:
        """Embed the texts as they are; any prefix is already in them."""
        raise NotImplementedError

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        """Return which of these texts, given without a prefix, the model's vocabulary cannot spell."""
        return [False] * len(texts)

    @property
    def outage(self) -> str | None:
        """Why a service does not call it just now."""
        return None

    def encode_or_fail(self, texts: Sequence[str]) -> Encoded:
        """Encode, but raise where the model is down, instead of giving NaN."""
        return self.encode(texts)

    def ping(self) -> None:
        """Raise unless the model answers."""
        self.encode([harmless_text()])

    def blames_the_texts(self, error: Exception) -> bool:
        """Return whether the texts are the cause of an error. They are if the model takes another."""
        try:
            self.ping()
        except Exception:
            return False
        return True

    def hang_up(self) -> None:
        """End the calls that are under way, where that can be done."""


class ModelSettings(Section):
    """This is a [models.NAME] table. By itself it stands for vectors that the user gives."""

    backend: str = "vectors"
    """How the model is run: `"onnx"`, `"sentence-transformers"`, `"openai"`, `"function"` or `"vectors"`."""
    name: Annotated[str, Field(min_length=1)]
    """A hub id, a folder, your function's path, or the endpoint's or your own name for the model."""
    revision: Text | None = None
    """A branch, tag or commit on the hub. For any other model, it is your own version."""
    normalize: bool | None = None
    """Whether vectors are scaled to length 1. By default the model says; a bare ONNX export is scaled."""

    embeds_texts: ClassVar[bool] = False
    has_files: ClassVar[bool] = False  # then gatecal can run it again, publish it, and send it to a cluster
    shows_tokens: ClassVar[bool] = False  # then gatecal can tell what it cannot read
    charges: ClassVar[bool] = False  # then its answers about new rows are cached too
    ticks_between_looks: ClassVar[float] = 0.5  # for how many sensor ticks an answer from `identify` is reused

    def prefix(self, task: str) -> str:
        return ""

    def locate(self, base: Path) -> "EmbeddingModel":
        """Return the model that these settings describe in a project's folder, its revision still unknown."""
        return EmbeddingModel(self)

    def identify(self, model: "EmbeddingModel", store: Store, max_age: float) -> "EmbeddingModel":
        """Return the model at today's revision. A remote answer younger than `max_age` seconds is reused."""
        return replace(model, revision=self.revision or "unversioned")

    def digest(self, model: "EmbeddingModel", store: Store) -> str:
        """Return the revision of a model that lies in a folder."""
        raise NotImplementedError

    def files(self, model: "EmbeddingModel") -> dict[str, Path]:
        """Return the files that shape the vectors, by their names in the model's folder."""
        return {}

    def load(self, model: "EmbeddingModel", threads: int | None = None) -> Encoder:
        raise NotImplementedError

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """Yield the pieces in which texts are embedded and cached."""
        return (slice(start, start + CHUNK_TEXTS) for start in range(0, len(texts), CHUNK_TEXTS))


class TextModelSettings(ModelSettings):
    """It holds the settings of a model that gatecal sends texts to."""

    query_prefix: str = ""
    """What is put before a query, and before both texts of a pair. By default it is the model's own prompt."""
    document_prefix: str = ""
    """What is put before a pool's item. By default it is the model's own prompt."""

    embeds_texts: ClassVar[bool] = True

    def prefix(self, task: str) -> str:
        return self.document_prefix if task == DOCUMENT else self.query_prefix


@dataclass(frozen=True)
class EmbeddingModel:
    """This is a model at one revision, with all that shapes its output."""

    settings: ModelSettings
    revision: str = ""
    folder: Path | None = None
    output: str | None = None  # for a cross-encoder, the label that is read: "" where it has only one
    probes: Json | None = None  # for a model that is known only by what it answers
    note: str | None = None  # why today's revision could not be looked up
    # What the model's files ask for, where the first release did otherwise. A model with none keeps its key.
    traits: Json = field(default_factory=dict, hash=False)
    patience: float = 900  # seconds to wait for an endpoint that is busy

    def prefix(self, task: str) -> str:
        """Return what goes before each text. An encoder that is given a mark adds the prompt by itself."""
        return mark(task) if "prompts" in self.traits else self.settings.prefix(task)

    @property
    def declared(self) -> Json:
        """Return what the project file says about the output. Where and on what the model runs is no part of that."""
        stated = self.settings.model_dump(exclude_defaults=True, exclude={"device", *REACH})
        # Stored keys leave the default backend out.
        backend = {} if self.settings.backend == "onnx" else {"backend": self.settings.backend}
        return {**backend, **stated, "name": self.name}

    @property
    def name(self) -> str:
        return self.folder.name if self.folder else self.settings.name

    @property
    def key(self) -> str:
        described = versioned("model", {**self.declared, "revision": self.revision})
        return digest(described, self.output, *filter(None, [self.traits]))

    @property
    def version(self) -> str:
        return f"{self.name}@{self.revision}#{self.key[:12]}"

    def seen_before(self, store: Store) -> list[Json]:
        """Return what the store keeps about its revisions, the latest first."""
        stored = (store.manifest("models", key) for key in store.keys("models"))
        manifests = sorted(filter(None, stored), key=itemgetter("created_at"))
        return [
            meta
            for found in manifests[::-1]
            if ((meta := found["meta"])["model"], meta["output"]) == (self.declared, self.output)
        ]

    def today(self, store: Store, max_age: float = 0) -> "EmbeddingModel":
        return self.settings.identify(self, store, max_age)

    def load(self, threads: int | None = None) -> Encoder:
        return self.settings.load(self, threads)
