"""What the training labels say about whole clusters, and which joins are worth a label.

The rows that reach their survivor over the same weakest join are a block: they are right or wrong together. In a table
of large clusters one wrong join can make a tenth of all merges wrong, and one label can undo it.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints
from gatecal.kinds.table.clustering import Pairs
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.training import MOST_LABELS

_BLOCK = ["survivor", "score"]
_ROUND = 8
_MOST_QUESTIONS = 24
_LEAST_ROWS = 4  # of a block that is asked about
_LEAST_STAKE = 0.001  # the rows of a block times its doubt, as a share of all merges
_LARGE = 0.015  # a block, as a share of all merges
_LEAST_DOUBT = 0.1  # of a join, however sure the score is
_DOUBT_LEFT = 0.05  # the share of a join's doubt that outlasts a label


def with_vetoes(pairs: Pairs, different: Ints, versions: Ints) -> Pairs:
    """Add pairs that outweigh all others between two clusters. `versions` has each row's."""
    return Pairs(
        np.hstack([pairs.ends, different]),
        np.append(pairs.probabilities, np.full(different.shape[1], -np.inf)),
        np.append(pairs.versions, versions[different].max(axis=0)),
    )


def vouched_for(rows: pd.DataFrame, same: Ints) -> pd.DataFrame:
    """Raise the score of each block that has a row which is labelled as its survivor's duplicate. `same` has keys."""
    keys = rows["key"].to_numpy()
    near = rows[np.isin(keys, same) & rows["score"].notna()]
    vouching = near[np.isin(_names(near, keys), pair_ids(*same))]
    is_vouched = pd.MultiIndex.from_frame(rows[_BLOCK]).isin(pd.MultiIndex.from_frame(vouching[_BLOCK]))
    return rows.assign(score=rows["score"].mask(is_vouched, 1 - _DOUBT_LEFT * (1 - rows["score"])))


def weighty(rows: pd.DataFrame, asked: Collection[str]) -> list[str]:
    """Return a pair for each of the blocks with the most at stake: its best row, and the survivor.

    An answer may regroup the rows, so a few are asked at a time. The last labels are kept for the largest blocks.
    """
    merged = rows[rows["score"].notna()].sort_values("rank")
    sizes = merged.groupby(_BLOCK)["key"].transform("size")
    stakes = sizes * (1 + _LEAST_DOUBT - merged["score"]) / len(merged)
    blocks = merged.assign(stake=stakes, is_large=sizes >= _LARGE * len(merged))[sizes >= _LEAST_ROWS].drop_duplicates(
        _BLOCK
    )
    blocks = blocks[blocks["stake"] >= _LEAST_STAKE].sort_values("stake", ascending=False, kind="stable")
    found: list[str] = []
    for name, is_large in zip(_names(blocks, rows["key"].to_numpy()), blocks["is_large"], strict=True):
        most = MOST_LABELS + (_MOST_QUESTIONS if is_large else _ROUND)
        if name not in asked and len(found) < min(most - len(asked), _ROUND):
            found.append(name)
    return found


def _names(merged: pd.DataFrame, keys: Ints) -> list[str]:
    return pair_ids(merged["key"].to_numpy(), keys[merged["survivor"]])
