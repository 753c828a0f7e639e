"""Fixed texts whose vectors show whether a model is still the same one, whatever it is called."""

import base64
from typing import Any

import numpy as np

from gatecal.base.digests import Json

TEXTS = (
    "The quarterly invoice was paid on 3 March, two days late.",
    "how do i reset my password",
    "Le chat ne dort jamais près de la fenêtre.",
)

# Half precision and an endpoint's jitter stay within this; another model, or 8-bit weights, do not.
_LEAST_COSINE = 0.999
_LENGTH_TOLERANCE = 0.02


def pack(vectors: Any) -> Json:
    encoded = [base64.b64encode(np.asarray(vector, dtype="<f4").tobytes()).decode() for vector in vectors]
    return {"texts": list(TEXTS), "vectors": encoded}


def unpack(probes: Json) -> Any:
    return np.array([np.frombuffer(base64.b64decode(vector), dtype="<f4") for vector in probes["vectors"]])


def agree(expected: Any, found: Any, compare_lengths: bool = True) -> bool:
    expected, found = np.asarray(expected, dtype=np.float64), np.asarray(found, dtype=np.float64)
    if expected.shape != found.shape:
        return False
    lengths, expected_lengths = np.linalg.norm(found, axis=-1), np.linalg.norm(expected, axis=-1)
    if compare_lengths and not np.allclose(lengths, expected_lengths, rtol=_LENGTH_TOLERANCE):
        return False
    both_zero = (lengths == 0) & (expected_lengths == 0)  # as a bag of words gives for words that it does not know
    return bool(np.all(both_zero | (np.vecdot(expected, found) > _LEAST_COSINE * lengths * expected_lengths)))
