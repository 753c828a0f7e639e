"""How far an 8-bit model is from its float32 self."""

import json
from itertools import product

import numpy as np

from gatecal.encoders.base import Encoder
from gatecal.record import probes

# A gate is certified on the 8-bit score, so these guard its coverage, and not its promise.
MOST_DISTANCE = 0.02  # of 1 - cosine
MOST_SCORE_ERROR = 0.1  # as a share of 1, or of the scores' range where that is wider

_TEXTS = (
    *probes.TEXTS,
    probes.LONG_TEXTS[0],
    "hi",
    "I forgot my password and cannot log in!",
    "When was the invoice paid?",
    "Order #48213-B: 2 x USB-C cable, $19.99",
)


def fault_of_vectors(exact: Encoder, rounded: Encoder) -> str | None:
    found = probes.distance(exact.encode(_TEXTS).vectors, rounded.encode(_TEXTS).vectors, compare_lengths=False)
    if found <= MOST_DISTANCE:
        return None
    return f"1 - cosine to its float32 vectors reaches {found:.3f}, and at most {MOST_DISTANCE} is allowed"


def fault_of_scores(exact: Encoder, rounded: Encoder) -> str | None:
    pairs = [json.dumps(pair) for pair in [*product(_TEXTS[5:], _TEXTS[:3]), _TEXTS[2:4], _TEXTS[1:2] * 2]]
    expected, scores = (scorer.encode(pairs).vectors for scorer in (exact, rounded))
    found = np.abs(scores - expected).max()
    most = MOST_SCORE_ERROR * max(float(np.ptp(expected)), 1)
    return None if found <= most else f"a score is {found:.3f} from its float32 one, and at most {most:.3f} is allowed"
