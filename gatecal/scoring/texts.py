"""What calibration and serving both do with rows of texts. Rows are a DataFrame, or a dict of arrays."""

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.roles import TEXT_ROLES
from gatecal.encoders.base import CHUNK_TEXTS, Encoded, Encoder
from gatecal.errors import InputError
from gatecal.scoring.learned import compared_texts


def unreadable_rows(encoder: Encoder, rows: Any) -> Mask:
    """Return which rows hold a text that the model cannot read."""
    sides = [rows[role].tolist() for role in TEXT_ROLES if role in rows]
    distinct = list({text: None for side in sides for text in side})
    lost = set[str]()
    for start in range(0, len(distinct), CHUNK_TEXTS):
        chunk = distinct[start : start + CHUNK_TEXTS]
        lost.update(compress(chunk, encoder.unreadable(chunk)))
    return np.array([not lost.isdisjoint(texts) for texts in zip(*sides, strict=True)], dtype=bool)


def second_opinions(cross_encoder: Encoder | None, rows: Any, sent: Mask) -> tuple[Floats, Mask]:
    """Return the second score of each row that is sent, and whether the cross-encoder truncated it.

    The score is NaN for the other rows, and where the cross-encoder cannot read a text.
    """
    scores = np.full(len(sent), np.nan)
    truncated = np.zeros(len(sent), dtype=bool)
    if cross_encoder is None:
        scores[sent] = rows["second_score"][sent] if "second_score" in rows else np.nan
    elif sent.any():
        if not (roles := compared_texts(rows)):
            raise InputError(
                "A cross-encoder needs texts beside the vectors. Add them, or use a second-stage `column`."
            )
        pairs = {"text_a": rows[roles[0]][sent], "text_b": rows[roles[1]][sent]}
        encoded = cross_encoder.encode([json.dumps(pair) for pair in zip(*pairs.values(), strict=True)])
        scores[sent] = np.where(unreadable_rows(cross_encoder, pairs), np.nan, encoded.vectors[:, 0])
        truncated[sent] = encoded.truncated
    return np.where(np.isfinite(scores), scores, np.nan), truncated


class Remembering(Encoder):
    """An encoder for texts that recur, as they do among the pairs of one table. It keeps every result."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._encoded = dict[str, tuple[Floats, bool]]()
        self._unreadable = dict[str, bool]()

    def encode(self, texts: Sequence[str]) -> Encoded:
        if new := [text for text in dict.fromkeys(texts) if text not in self._encoded]:
            self._encoded |= zip(new, zip(*self._encoder.encode(new), strict=True), strict=True)
        return Encoded(*map(np.array, zip(*map(self._encoded.__getitem__, texts), strict=True)))

    def unreadable(self, texts: Sequence[str]) -> Sequence[bool]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._unreadable]:
            self._unreadable |= zip(new, self._encoder.unreadable(new), strict=True)
        return [self._unreadable[text] for text in texts]
