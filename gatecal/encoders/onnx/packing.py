"""The inputs by which an 8-bit graph packs texts of unequal length into one matrix of tokens."""

from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy as np

from gatecal.base.arrays import Ints

TOKENS = "packed_tokens"  # where each token lies in the flattened, padded batch
PLACES = "packed_places"  # for each place in the padded batch, its row in the matrix
GROUPS = "packed_groups"  # how many runs of texts of one length there are
STARTS = "packed_starts"  # each group's first row
ENDS = "packed_ends"
SHAPES = "packed_shapes"  # each group's texts, their length, and -1

INPUTS: dict[str, tuple[str | int, ...]] = {
    TOKENS: ("packed_rows",),
    PLACES: ("packed_texts", "packed_length"),
    GROUPS: (),
    STARTS: (GROUPS, 1),
    ENDS: (GROUPS, 1),
    SHAPES: (GROUPS, 3),
}


def groups_of(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Return the count and the length of each run of equal lengths."""
    return [(len(list(run)), length) for length, run in groupby(lengths)]


def inputs(mask: Ints, groups: list[tuple[int, int]]) -> dict[str, Ints]:
    edges = np.array([0, *accumulate(texts * length for texts, length in groups)], dtype=np.int64)[:, None]
    return {
        TOKENS: np.flatnonzero(mask),
        PLACES: mask.cumsum().reshape(mask.shape) - 1,
        GROUPS: np.array(len(groups), dtype=np.int64),
        STARTS: edges[:-1],
        ENDS: edges[1:],
        SHAPES: np.array([(*group, -1) for group in groups], dtype=np.int64),
    }
