"""The engine knows which function builds each stage of graph.py."""

from collections.abc import Callable, Iterator
from pathlib import Path

from gatecal.base.digests import Json
from gatecal.encoders.base import EmbeddingModel, Encoded, Encoder
from gatecal.errors import TooMuchForATick
from gatecal.kinds.base import GateKind
from gatecal.kinds.steps import Builder, own_steps
from gatecal.stages.resources import Resources
from gatecal.store.artifacts import Artifact


class Engine(Resources):
    def builder(self, stage: str, kind: GateKind) -> Builder:
        """Each is imported once it has to run, since between them they load pandas, SciPy, FAISS and RapidFuzz."""
        if own := own_steps(kind).builders.get(stage):
            return own
        match stage:
            case "label_embeddings":
                from gatecal.stages.embeddings import embed_labels

                return embed_labels
            case "readability":
                from gatecal.stages.embeddings import find_unreadable

                return find_unreadable
            case "scores":
                from gatecal.stages.scores import score_rows

                return score_rows
            case "learned":
                from gatecal.stages.learned import learn

                return learn
            case "signals":
                from gatecal.stages.signals import compare_words

                return compare_words
            case "second_scores":
                from gatecal.stages.second_stage import score_band

                return score_band
            case "features" | "memory":
                from gatecal.stages.memory import find_features, fit_memory

                return find_features if stage == "features" else fit_memory
        return _pool_builder(stage)


def _pool_builder(stage: str) -> Builder:
    match stage:
        case "pool_embeddings":
            from gatecal.stages.embeddings import embed_pool

            return embed_pool
        case "index":
            from gatecal.stages.pools import build_index

            return build_index
        case "temperature":
            from gatecal.stages.temperature import derive_temperature

            return derive_temperature
        case "answer_space":
            from gatecal.stages.answer_space import fit_answer_space

            return fit_answer_space
        case "lesson":
            from gatecal.stages.prior import train_the_prior

            return train_the_prior
    raise KeyError(stage)


class TickEngine(Engine):
    """A sensor's tick reads what is stored, and builds nothing."""

    def put(self, kind: str, key: str, build: Callable[[Path], Json], origin: Json | None = None) -> Artifact:
        if key not in self._artifacts and not self.store.find(kind, key):
            raise TooMuchForATick(f"{kind} have to be made")
        return super().put(kind, key, build, origin)

    def loaded(self, model: EmbeddingModel) -> Encoder:
        raise TooMuchForATick("texts have to be embedded")

    def encode(self, model: EmbeddingModel, texts: list[str]) -> Iterator[tuple[slice, Encoded]]:
        raise TooMuchForATick("texts have to be embedded")
