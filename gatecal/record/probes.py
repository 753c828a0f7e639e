"""Fixed texts whose vectors show whether a model is still the same one, whatever it is called."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from gatecal.base.digests import Json

TEXTS = (
    "The quarterly invoice was paid on 3 March, two days late.",
    "how do i reset my password",
    "Le chat ne dort jamais près de la fenêtre.",
)
_TOPICS = (
    "The ferry leaves the harbour at dawn.",
    "Knead the dough and bake it hot.",
    "The court dismissed the final appeal.",
    "Her striker scored twice in extra time.",
    "Interest rates rose again last quarter.",
    "The compiler reports a missing bracket.",
    "Glaciers carve deep valleys over time.",
    "Take two tablets after each meal.",
)
# Of about 250 and 2,000 tokens. Each half is on a topic of its own, so that another token limit moves the vector.
LONG_TEXTS = tuple(" ".join(topic for i, topic in enumerate(_TOPICS[:count]) for _ in range(2**i)) for count in (5, 8))

# Of 1 - cosine. Half precision and an endpoint's jitter stay within this; another model, or 8-bit weights, do not.
TOLERANCE = 0.001
_LENGTH_TOLERANCE = 0.02


def pack(vectors: Any, texts: Sequence[str] = TEXTS) -> Json:
    encoded = [base64.b64encode(np.asarray(vector, dtype="<f4").tobytes()).decode() for vector in vectors]
    return {"texts": list(texts), "vectors": encoded}


def unpack(probes: Json) -> Any:
    return np.array([np.frombuffer(base64.b64decode(vector), dtype="<f4") for vector in probes["vectors"]])


def distance(expected: Any, found: Any, compare_lengths: bool = True) -> float:
    """Return the largest 1 - cosine between a probe's two vectors. It is infinite for another dimension or length."""
    expected = np.asarray(expected, dtype=np.float64)
    found = np.asarray(found, dtype=np.float64)
    if expected.shape != found.shape:
        return np.inf
    lengths = np.linalg.norm(found, axis=-1)
    expected_lengths = np.linalg.norm(expected, axis=-1)
    if compare_lengths and not np.allclose(lengths, expected_lengths, rtol=_LENGTH_TOLERANCE):
        return np.inf
    both_zero = (lengths == 0) & (expected_lengths == 0)  # as a bag of words gives for words that it does not know
    cosines = np.vecdot(expected, found) / np.maximum(lengths * expected_lengths, 1e-300)
    return float(np.max(np.where(both_zero, 0, np.nan_to_num(1 - cosines, nan=np.inf)), initial=0))


def agree(expected: Any, found: Any, compare_lengths: bool = True, tolerance: float | None = None) -> bool:
    """`tolerance` is that of a noisy endpoint, and is never stricter than the usual one."""
    return distance(expected, found, compare_lengths) < max(tolerance or 0, TOLERANCE)
