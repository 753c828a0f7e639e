"""An LLM behind an OpenAI-compatible endpoint, as a second stage. Its answer is a score, and never a label."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from gatecal.encoders.base import EmbeddingModel, Encoder, TextModelSettings

CALLS_AT_ONCE = 8


class JudgeSettings(TextModelSettings):
    backend: str = "judge"
    base_url: str | None = None
    api_key_env: str | None = None
    api_version: str | None = None
    prompt: str = "Do these two texts say or ask the same thing, so that one could stand in for the other?"
    max_calls: int = 1000

    charges: ClassVar[bool] = True

    def load(self, model: EmbeddingModel, threads: int | None = None) -> Encoder:
        from gatecal.encoders.judging import Judge

        return Judge(self, model.patience)

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """Small ones, so that little that was paid for waits in memory."""
        return (slice(start, start + 4 * CALLS_AT_ONCE) for start in range(0, len(texts), 4 * CALLS_AT_ONCE))
