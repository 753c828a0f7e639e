"""What every encoder offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gatecal.base.arrays import Floats, Mask


class Encoded(NamedTuple):
    vectors: Floats  # float32, a row for each text
    truncated: Mask


class Encoder(Protocol):
    def encode(self, texts: Sequence[str]) -> Encoded:
        """Embed the texts as they are; any prefix is already in them."""

    def unreadable(self, texts: Sequence[str]) -> Mask:
        """Which of these texts, given without a prefix, the model's vocabulary cannot spell."""
