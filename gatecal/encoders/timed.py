"""A model behind a circuit breaker, with its calls sized to the deadline."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gatecal.base.breaker import BackgroundBreaker, Remote
from gatecal.encoders.base import Encoded, Encoder, ModelError
from gatecal.errors import UnavailableError

# The size of a call, in characters. Each text counts for some more than it has.
_SMALLEST_CALL = 4096
_LARGEST_CALL = 2**18
_SIZE_OF_A_TEXT = 64


class TimedEncoder(Encoder):
    """Each call has `seconds` to answer.

    `recognise` raises unless the model that answers is the certified one.
    """

    def __init__(
        self, encoder: Encoder, name: str, seconds: float, recognise: Callable[[], object] = lambda: None
    ) -> None:
        def ping() -> None:
            encoder.ping()
            recognise()

        remote = Remote(f"the model '{name}'", UnavailableError, _symptom_of)
        self.breaker = BackgroundBreaker(remote, seconds, ping, encoder.hang_up)
        self._encoder = encoder
        self._call_size = _SMALLEST_CALL

    @property
    def outage(self) -> str | None:
        return self.breaker.outage

    def encode(self, texts: Sequence[str]) -> Encoded:
        found = [self._encoded(part) for part in self._parts(texts)]
        self.problem = self._encoder.problem
        return found[0] if len(found) == 1 else Encoded(*map(np.concatenate, zip(*found, strict=True)))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        return self._encoder.unreadable(texts)

    def _parts(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        start = 0
        size = 0
        for end, text in enumerate(texts):
            if size >= self._call_size or end - start == self._encoder.most_at_once:
                yield texts[start:end]
                start = end
                size = 0
            size += _size_of([text])
        yield texts[start:]

    def _encoded(self, texts: Sequence[str]) -> Encoded:
        """Calls grow while the model answers quickly. So a large batch takes few, and none nears the deadline."""
        started = time.monotonic()
        try:
            found = self.breaker.call(partial(self._encoded_or_refused, texts))
        except UnavailableError:
            self._call_size = _SMALLEST_CALL
            raise
        if isinstance(found, Exception):
            raise found
        share = (time.monotonic() - started) / self.breaker.seconds
        if share > 1 / 2:
            self._call_size = max(self._call_size // 2, _SMALLEST_CALL)
        elif share < 1 / 4 and _size_of(texts) >= self._call_size:
            self._call_size = min(self._call_size * 2, _LARGEST_CALL)
        return found

    def _encoded_or_refused(self, texts: Sequence[str]) -> Encoded | Exception:
        try:
            return self._encoder.encode_or_fail(texts)
        except Exception as error:
            if self._encoder.blames_the_texts(error):
                return error
            raise


def _size_of(texts: Sequence[str]) -> int:
    return sum(len(text) + _SIZE_OF_A_TEXT for text in texts)


def _symptom_of(error: Exception) -> str | None:
    return error.symptom if isinstance(error, ModelError) else None
