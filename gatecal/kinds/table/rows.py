"""What tells a table's rows apart, and which of several that are the same thing survives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gatecal.base.arrays import Ints
from gatecal.base.roles import field_roles, joined
from gatecal.kinds.table.pieces import mixed
from gatecal.labels.entries import QUEUE
from gatecal.sources.read import row_hashes
from gatecal.sources.several import BEFORE_THE_ID, SOURCE


def columns_of(rows: Any, fields: int) -> list[Any]:
    return [pa.array(rows[role], pa.large_string()) for role in field_roles(fields)]


def places_by_source(rows: Any) -> dict[str, Ints]:
    """Return where each source's rows are, those of `against` last. Rows that are only asked about have none."""
    if "side" not in rows:
        return {}
    groups = rows.groupby([rows["side"], rows.get(SOURCE, np.full(len(rows), ""))]).indices
    return {f"{side}{BEFORE_THE_ID}{name}": places for (side, name), places in sorted(groups.items())}


def texts_of(rows: Any, fields: int) -> list[str]:
    """Return each row as one text."""
    return list(map(joined, zip(*(rows[role] for role in field_roles(fields)), strict=True)))


def identified(frame: pd.DataFrame, fields: int, side: int) -> pd.DataFrame:
    """Return each row's `id`, `source` and fields, and a `key` that changes with them. `side` is 1 for `against`."""
    roles = field_roles(fields)
    rows = frame.reindex(columns=["id", *roles], fill_value="").fillna("")
    content = row_hashes(rows, list(rows))
    repeat = pd.Series(content).groupby(content).cumcount().to_numpy(np.uint64)
    keys = mixed(content + np.uint64(2) * repeat + np.uint64(side))
    if (lacks_id := (rows["id"] == "").to_numpy()).any():
        rows.loc[lacks_id, "id"] = [f"row-{key:016x}" for key in keys[lacks_id].tolist()]
    rows[SOURCE] = frame.get(SOURCE, "")
    return rows.assign(key=keys, side=np.int8(side), filled=(rows[roles] != "").sum(axis=1).astype(np.int16))


def survivor_ranks(ids: pd.Series, filled: Ints, before: Sequence[Ints] = ()) -> Ints:
    """The most complete row comes first, and then the lowest id, as a number if all are. `before` outweighs both."""
    sources = ids.str.replace(f"[^{BEFORE_THE_ID}]*$", "", regex=True)
    own = ids.str.replace(f"^.*{BEFORE_THE_ID}", "", regex=True)
    is_number = own.str.fullmatch(r"\d+").all()
    by_id = sources + own.str.pad(own.str.len().max(), fillchar="0") if is_number and len(ids) else ids
    order = np.lexsort((by_id.factorize(sort=True)[0], -np.asarray(filled), *before[::-1]))
    return np.argsort(order)


def pair_ids(one: Ints, other: Ints) -> list[str]:
    """A label holds for two rows as they stood, in either order."""
    ends = (np.minimum(one, other).tolist(), np.maximum(one, other).tolist())
    return [f"{QUEUE}{low:016x}-{high:016x}" for low, high in zip(*ends, strict=True)]


def keys_of_pairs(names: Sequence[str]) -> Ints:
    """Return two rows of keys."""
    keys = [[int(key, 16) for key in name[1:].split("-")] for name in names]
    return np.array(keys, np.uint64).reshape(-1, 2).T
