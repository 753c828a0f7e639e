"""An LLM behind an OpenAI-compatible endpoint, as a second stage. Its answer is a score, and never a label."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from gatecal.encoders.endpoint.address import AtEndpoint

CALLS_AT_ONCE = 8


class JudgeSettings(AtEndpoint):
    backend: str = "judge"
    prompt: str = "Do these two texts say or ask the same thing, so that one could stand in for the other?"
    max_calls: int = 1000

    encoder: ClassVar[str] = "gatecal.encoders.judge.encoder:Judge"
    charges: ClassVar[bool] = True

    def chunks(self, texts: Sequence[str]) -> Iterator[slice]:
        """Small ones, so that little that was paid for waits in memory."""
        return (slice(start, start + 4 * CALLS_AT_ONCE) for start in range(0, len(texts), 4 * CALLS_AT_ONCE))
