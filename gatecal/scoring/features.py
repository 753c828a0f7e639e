"""The row of numbers by which a gate that learns knows a request. Services and runs compute it alike."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.kinds.registry import KINDS
from gatecal.record.policy import Guards
from gatecal.record.settings import LEARNED, Settings
from gatecal.stats.similarity import pair_scores

if TYPE_CHECKING:  # A scores gate needs NumPy alone.
    from gatecal.encoders.base import Encoder

NO_SCORE = "no score"


class Features(NamedTuple):
    rows: Floats  # A request that has a fault is all NaN, so that it is neither served nor learned from.
    faults: list[str]  # Each is the reason to escalate a request, or empty.


def features_of(requests: Sequence[Json], settings: Settings, encoder: "Encoder | None", prefix: str) -> Features:
    """Each request has its `texts`, or for a scores gate its `numbers`."""
    if encoder is None:
        rows, faults = _of_numbers(np.array([request["numbers"] for request in requests], float), settings)
    else:
        rows, faults = _of_texts([request["texts"] for request in requests], settings, encoder, prefix)
    faults = np.where((faults == "") & ~np.isfinite(rows).all(axis=1), NO_SCORE, faults)
    return Features(np.where((faults == "")[:, None], rows, np.nan), faults.tolist())


def _of_numbers(numbers: Floats, settings: Settings) -> tuple[Floats, np.ndarray]:
    if not settings.signals:
        return numbers, np.where(Guards.of(settings).is_impossible(numbers[:, 0]), "out of range", "")
    is_missing = ~np.isfinite(numbers)
    rows = np.column_stack([np.where(is_missing, 0, numbers), is_missing])
    return rows, np.where(is_missing.all(axis=1), NO_SCORE, "")


def _of_texts(
    requests: Sequence[Sequence[str]], settings: Settings, encoder: "Encoder", prefix: str
) -> tuple[Floats, np.ndarray]:
    texts = [text or "-" for sides in requests for text in sides]
    shape = len(requests), len(requests[0])
    vectors, truncated = encoder.encode([prefix + text for text in texts])
    vectors = vectors.reshape(*shape, -1)
    has_no_score = ~(np.reshape([text != "" for sides in requests for text in sides], shape) & vectors.any(axis=2))
    faults = np.where(truncated.reshape(shape).any(axis=1) & (not settings.allow_truncated), "truncated", "")
    faults = np.where(np.reshape(encoder.unreadable(texts), shape).any(axis=1), "unreadable", faults)
    faults = np.where(has_no_score.any(axis=1), NO_SCORE, faults)
    if KINDS[settings.kind].searches_pool:
        return vectors[:, 0], faults
    rows = pair_scores(vectors[:, 0], vectors[:, 1], str(settings.metric))[:, None]
    if settings.statistic == LEARNED:
        from gatecal.scoring.word_signals import word_signals

        rows = np.column_stack([rows, [list(word_signals(a, b, {}).values()) for a, b in requests]])
    return rows, faults
