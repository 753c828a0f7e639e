"""An LLM behind an OpenAI-compatible endpoint, as a second stage. Its answer is a score, and never a label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from gatecal.encoders.base import EmbeddingModel
from gatecal.encoders.endpoint.address import AtEndpoint
from gatecal.store.artifacts import Store

CALLS_AT_ONCE = 8
_READING = 2  # raise it whenever a reply would get another score


class JudgeSettings(AtEndpoint):
    backend: str = "judge"
    prompt: str = "Do these two texts say or ask the same thing, so that one could stand in for the other?"
    max_calls: int = 1000

    encoder: ClassVar[str] = "gatecal.encoders.judge.encoder:Judge"
    charges: ClassVar[bool] = True

    def identify(self, model: EmbeddingModel, store: Store, max_age: float) -> EmbeddingModel:
        """Only a reply's score is stored. So how replies are read is in the model's key, and a change asks anew."""
        return replace(super().identify(model, store, max_age), traits={"replies": _READING})

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """Small ones, so that little that was paid for waits in memory."""
        return (slice(start, start + 4 * CALLS_AT_ONCE) for start in range(0, len(texts), 4 * CALLS_AT_ONCE))
