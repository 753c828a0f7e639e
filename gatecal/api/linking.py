"""Duplicates within one table, and matches between two: a pair gate decides each row's near neighbours."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.roles import is_field
from gatecal.errors import GatecalWarning, InputError
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.scoring.decider import Decider
from gatecal.scoring.texts import Remembering
from gatecal.search.exact import ExactSearcher
from gatecal.search.neighbours import MISSING, ExcludedItems
from gatecal.search.vectors import Vectors
from gatecal.sources.read import read_batches, stacked
from gatecal.sources.spec import TableSpec
from gatecal.stats.similarity import closeness, in_metric_units, unit

_PAIRS_AT_ONCE = 8192
_DEEPER_PAIRS = 1_000_000
_LARGE_CLUSTER = 5  # distinct texts


class Side(NamedTuple):
    """A table, whose rows with one text (or one vector) are one item."""

    rows: Any
    item_of: Ints  # for each row; MISSING where it has nothing to compare
    first_row: Ints  # for each item, as a position
    vectors: Floats

    def names(self, items: Any) -> Any:
        """The `id` of each item's first row, or else its number."""
        return self.rows["id" if "id" in self.rows else "row"].to_numpy()[self.first_row[items]]


def link(decider: Decider, specs: list[TableSpec], neighbours: int) -> tuple[Any, list[str], Any]:
    """The first table's rows with their results, those columns' names, and the pairs that were decided."""
    if not decider.scorer.kind.has_pairs:
        raise InputError(f"--within and --against need a pair gate, and '{decider.record.gate}' is none.")
    if not 1 <= neighbours <= 1000:
        raise InputError("The number of neighbours must be from 1 to 1,000.")
    decider = replace(decider, encoder=Remembering(decider.encoder)) if decider.encoder else decider
    sides = [_side(decider, spec) for spec in specs]
    left, right, within = sides[0], sides[-1], len(sides) == 1
    decided = _near_pairs(decider, left, right, neighbours)
    results = (
        _clusters(decider, left, decided) if within else _matches(left, right, decided, decider.record.lower_is_better)
    )
    escalated = decided.loc[decided["action"] == ESCALATE, ["a", "b"]]
    escalated = pd.concat([escalated, escalated.rename(columns={"a": "b", "b": "a"})]) if within else escalated
    others = pd.Series(
        right.names(escalated["b"].to_numpy(dtype=int)).astype(str), escalated["a"].to_numpy(), dtype=object
    )
    results["escalated_with"] = others.groupby(level=0).agg(" ".join).reindex(left.item_of).fillna("").to_numpy()
    return left.rows.assign(**results), list(results), decided


def _near_pairs(decider: Decider, left: Side, right: Side, neighbours: int) -> Any:
    """The decided pairs. Within a table, an item whose neighbours are all duplicates is searched again, more deeply."""
    within, found = left is right, list[Any]()
    searcher = ExactSearcher(Vectors(right.vectors, np.arange(len(right.vectors))), decider.scorer.metric)
    items = every = np.arange(len(left.vectors))
    while len(items):
        near = searcher.nearest(left.vectors[items], neighbours, ExcludedItems(items, every) if within else None)
        ends = items.repeat(neighbours), near.ids.ravel()
        a, b = (np.minimum(*ends), np.maximum(*ends)) if within else ends
        pairs = pd.DataFrame({"a": a, "b": b, "closeness": near.closeness.ravel()}, a * len(right.vectors) + b)
        new = pairs[(ends[1] != MISSING) & ~pairs.index.isin(found[0].index if found else [])]
        found = [pd.concat([*found, _decide(decider, left, right, new[~new.index.duplicated()])])]
        accepted = pairs.index.isin(found[0].index[found[0]["action"] == ACCEPT]) & (ends[1] != MISSING)
        items, neighbours = items[accepted.reshape(len(items), -1).all(axis=1) & within], 4 * neighbours
        if len(items) * neighbours > _DEEPER_PAIRS:
            message = f"{len(items):,} rows each have over {neighbours // 4} duplicates, so a cluster may be split."
            warnings.warn(message, GatecalWarning, stacklevel=2)
            break
    return found[0].reset_index(drop=True)


def _side(decider: Decider, spec: TableSpec) -> Side:
    batches = list(read_batches(spec))
    if not batches:
        raise InputError(f"{spec.name} has no rows of data. Add rows, or mend the path.")
    rows = stacked([batch.frame for batch in batches])
    if decider.encoder:
        item_of = pd.factorize(rows["text"].mask(rows["text"] == ""))[0]
    else:
        given = np.concatenate([batch.vectors["vector"] for batch in batches])
        usable = np.isfinite(given).all(axis=1) & given.any(axis=1)
        item_of = pd.factorize(pd.Series(map(bytes, given), dtype=object).where(usable))[0]
    items, first_row = np.unique(item_of, return_index=True)
    if not len(first_row := first_row[items != MISSING]):
        raise InputError(f"{spec.name} has no row that can be scored. Fill it in, or name another column.")
    if decider.encoder:
        texts = [decider.prefix + text for text in rows["text"].take(first_row).tolist()]
        decider.encoder.encode(sorted(texts, key=len))  # texts of like length make fuller batches
        return Side(rows, item_of, first_row, decider.encoder.encode(texts).vectors)
    return Side(
        rows, item_of, first_row, unit(given[first_row]).astype(np.float32) if decider.normalize else given[first_row]
    )


def _decide(decider: Decider, left: Side, right: Side, pairs: Any) -> Any:
    """Most neighbours are far apart. Those that every cut rejects are spared the rest of the gate."""
    scores, policy = in_metric_units(pairs["closeness"].to_numpy(), decider.scorer.metric), decider.policy
    is_far = np.logical_and.reduce([cuts.decide(scores)[1] for cuts in (policy.cuts, *policy.slices.values())])
    is_far &= decider.learned is None  # a learned score is not a function of the distance
    decided = [pairs[is_far].assign(score=scores[is_far], action=REJECT, reason="", truncated=False, unreadable=False)]
    close = pairs[~is_far]
    for start in range(0, len(close), _PAIRS_AT_ONCE):
        part, rows, vectors = close[start : start + _PAIRS_AT_ONCE], dict[str, Any](), {}
        for name, side in (("a", left), ("b", right)):
            items = part[name].to_numpy()
            vectors[f"vector_{name}"] = side.vectors[items]
            for role in (role for role in side.rows if role == "text" or is_field(role)):
                rows[role.replace("text", f"text_{name}")] = side.rows[role].take(side.first_row[items]).to_numpy()
        if "slice" in left.rows:
            rows["slice"] = left.rows["slice"].take(left.first_row[part["a"]]).to_numpy()
        decided.append(part.assign(**rows, **decider.decide(rows, vectors).columns))
    return pd.concat(decided)


def _clusters(decider: Decider, table: Side, pairs: Any) -> dict[str, Any]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    accepted, size = pairs[pairs["action"] == ACCEPT], len(table.vectors)
    links = coo_array((np.ones(len(accepted), dtype=bool), (accepted["a"], accepted["b"])), shape=(size, size))
    of_item = connected_components(links, directed=False)[1]
    of_row = np.where(table.item_of == MISSING, -1 - np.arange(len(table.rows)), of_item[table.item_of])
    numbers = pd.factorize(of_row)[0] + 1
    _warn_of_chains(decider, table, numbers[table.first_row])
    return {"cluster": numbers, "cluster_size": np.bincount(numbers)[numbers]}


def _warn_of_chains(decider: Decider, table: Side, cluster_of: Ints) -> None:
    """A may match B and B match C while A and C are far apart."""
    large = [
        items for items in pd.Series(cluster_of).groupby(cluster_of).indices.values() if len(items) >= _LARGE_CLUSTER
    ]
    ends = []
    for items in large:
        vectors, metric = table.vectors[items], decider.scorer.metric
        start = closeness(vectors[0], vectors, metric).argmin()
        from_there = closeness(vectors[start], vectors, metric)
        ends.append((items[start], items[from_there.argmin()], from_there.min(), len(items)))
    decided = (
        _decide(decider, table, table, pd.DataFrame(ends, columns=["a", "b", "closeness", "size"])) if ends else None
    )
    if decided is not None and (
        chained := [(row.size, cluster_of[row.a]) for row in decided.itertuples() if row.action != ACCEPT]
    ):
        size, cluster = max(chained)
        warnings.warn(
            f"Chaining made {len(chained):,} large clusters whose farthest rows would not be accepted as a pair. The "
            f"largest is cluster {cluster}, of {size:,} distinct rows. The bound is on pairs, not on clusters.",
            GatecalWarning,
            stacklevel=2,
        )


def _matches(left: Side, right: Side, pairs: Any, lower_is_better: bool) -> dict[str, Any]:
    """Each row's best pair: an accepted one before an escalated one before a rejected one, then by score."""
    ranked = pairs.assign(rank=pairs["action"].map({ACCEPT: 0, ESCALATE: 1, REJECT: 2}))
    best = (
        ranked.sort_values(["rank", "score"], ascending=[True, lower_is_better])
        .drop_duplicates("a")
        .set_index("a")
        .reindex(left.item_of)
    )
    accepted, items = (best["action"] == ACCEPT).to_numpy(), best["b"].fillna(0).to_numpy(dtype=int)
    found = {"match": np.where(accepted, right.names(items).astype(str), "")}
    if "text" in right.rows:
        found["match_text"] = np.where(accepted, right.rows["text"].take(right.first_row[items]), "")
    return {**found, "score": best["score"].to_numpy(), "action": best["action"].fillna(ESCALATE).to_numpy()}
