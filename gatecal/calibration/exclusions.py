"""Which labelled rows are left out, and why."""

from typing import Any

import numpy as np
import pandas as pd

from gatecal.arrays import Ints
from gatecal.config import Settings
from gatecal.pool.neighbours import Hiding
from gatecal.tables.spec import TEXT_ROLES, VECTOR_ROLES

KEPT, REPEATED, CONFLICTING, IN_POOL = range(4)
REASON_NAMES = {REPEATED: "repeated", CONFLICTING: "conflicting", IN_POOL: "in_pool"}


def find_in_pool(queries: Any, items: Any) -> Hiding:
    """Group each query with the items that are the same text, letter case and spacing aside, or the same vector."""
    if "text" in queries and "text" in items:
        query_keys, item_keys = (
            [" ".join(text.casefold().split()) for text in rows["text"].tolist()] for rows in (queries, items)
        )
    else:
        query_keys, item_keys = queries["vector"], items["vector"]
    distinct = pd.Index(query_keys).unique().drop("", errors="ignore")
    query_groups, item_groups = distinct.get_indexer(query_keys), distinct.get_indexer(item_keys)
    return Hiding(np.where(np.isin(query_groups, item_groups), query_groups, -1), item_groups)


def reasons_to_exclude(rows: Any, settings: Settings, in_pool: Hiding | None) -> Ints:
    reasons = np.full(len(rows), KEPT, dtype=np.int8)
    if "label" not in rows or settings.kind == "scores":  # traffic may recur, and equal scores are never repeats
        return reasons
    texts = [role for role in TEXT_ROLES if role in rows]
    complete = len(texts) == (2 if settings.kind == "pair" else 1) and (rows[texts] != "").all(axis=None)
    identity = texts if complete else [role for role in VECTOR_ROLES if role in rows]
    if in_pool and settings.in_pool == "drop":
        reasons[in_pool.query_groups >= 0] = IN_POOL
    if settings.repeats == "drop":
        reasons[rows.duplicated(identity).to_numpy()] = REPEATED
    reasons[(rows.groupby(identity, sort=False)["label"].transform("nunique") > 1).to_numpy()] = CONFLICTING
    return reasons
