"""An LLM behind an OpenAI-compatible endpoint, as a second stage. Its answer is a score, and never a label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from gatecal.encoders.base import EmbeddingModel, Encoder
from gatecal.encoders.judge.options import CALLS_AT_ONCE, JudgeOptions
from gatecal.store.artifacts import Store

_READING = 2  # raise it whenever a reply would get another score


class JudgeSettings(JudgeOptions):
    charges: ClassVar[bool] = True

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        """Only a reply's score is stored. So how replies are read is in the model's key, and a change asks anew."""
        return replace(super().identify(model, store, max_age), traits={"replies": _READING})

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.judge.encoder import Judge

        return Judge(self, model)

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """Return small chunks, so that little that was paid for waits in memory."""
        return (slice(start, start + 4 * CALLS_AT_ONCE) for start in range(0, len(texts), 4 * CALLS_AT_ONCE))
