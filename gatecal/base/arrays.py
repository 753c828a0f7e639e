"""Names for the array types that the library passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def seeded(seed: int, purpose: str) -> np.random.RandomState:
    """Return a random stream of its own for each purpose. RandomState's output is frozen across NumPy releases."""
    return np.random.RandomState([seed, *purpose.encode()])
