"""A model that needs no files."""

import zlib

import numpy as np


def embed(texts):
    """A text's first word is its topic."""
    if any("unreadable" in text for text in texts):
        raise RuntimeError("The model is broken.")

    def vector(text):
        return np.random.default_rng(zlib.crc32(text.encode())).normal(size=24)

    return np.array([vector(text.partition(" ")[0]) + 0.2 * vector(text) for text in texts])
