"""Duplicates within one table, and matches between two: a pair gate decides each row's near neighbours."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gatecal.base.arrays import Ints, Mask
from gatecal.base.roles import is_field
from gatecal.errors import GatecalWarning, InputError
from gatecal.kinds.table.candidates_stage import Side, near_pairs, side_of_texts, side_of_vectors
from gatecal.kinds.table.rows import identified, survivor_ranks
from gatecal.record.policy import ACCEPT, ESCALATE, REJECT
from gatecal.record.schema import Record
from gatecal.record.settings import NEIGHBOURS
from gatecal.scoring.decider import Decider
from gatecal.scoring.texts import Remembering, unreadable_rows
from gatecal.search.neighbours import MISSING
from gatecal.sources.read import hashes, read_batches, stacked
from gatecal.sources.sheets import MINED
from gatecal.sources.spec import TableSpec
from gatecal.stats.similarity import closeness, in_metric_units

_PAIRS_AT_ONCE = 8192
_MOST_NAMED = 20  # of the rows that have one text
_DIGITS = 6  # of two scores that are equally good
_LARGE_CLUSTER = 5  # distinct texts


class Step(NamedTuple):
    rows: pd.DataFrame  # with their results in further columns
    results: list[str]  # those columns' names
    decided: pd.DataFrame  # the rows or pairs that were decided for them


def link(decider: Decider, specs: list[TableSpec], neighbours: int | None) -> Step:
    """Return the first table's rows with their results, those columns' names, and the pairs that were decided."""
    record = decider.record
    if not decider.scorer.kind.has_pairs:
        raise InputError(f"--within and --against need a pair gate, and '{record.gate}' is none.")
    decider = replace(decider, encoder=Remembering(decider.encoder)) if decider.encoder else decider
    sides = [_side(decider, spec) for spec in specs]
    left = sides[0]
    right = sides[-1]
    if neighbours is None:
        neighbours = record.neighbours or NEIGHBOURS
    pairs = near_pairs(left, right, decider.scorer.metric, neighbours)
    _warn_of_other_pairs(record, neighbours)
    decided = _decide(decider, left, right, pairs).reset_index(drop=True)
    is_unlike_itself = _is_unlike_itself(decider, left, decided) if left is right else None
    if is_unlike_itself is not None:
        decided = _without_bridges(decided, is_unlike_itself & _has_an_empty_field(left))
    escalated = decided.loc[decided["action"] == ESCALATE, ["a", "b"]]
    if is_unlike_itself is not None:
        results = _clusters(decider, left, decided, is_unlike_itself)
        escalated = pd.concat([escalated, escalated.rename(columns={"a": "b", "b": "a"})])
    else:
        results = _matches(left, right, decided, record.lower_is_better)
    names = _names(right, escalated["b"].to_numpy(dtype=int))
    others = pd.Series(names, escalated["a"].to_numpy(), dtype=object)
    results["escalated_with"] = others.groupby(level=0).agg(" ".join).reindex(left.item_of).fillna("").to_numpy()
    return Step(left.rows.assign(**results), list(results), decided)


def _warn_of_other_pairs(record: Record, neighbours: int) -> None:
    """A record that was certified on a table's near pairs is about just so many neighbours."""
    certified_for = NEIGHBOURS if record.queue else record.neighbours
    if MINED in record.settings.certify_on and certified_for is None:
        pairs = "each text with its one nearest neighbour. To mend that, label a new `gatecal mine` sheet"
    elif certified_for not in (None, neighbours):
        pairs = f"each row with its {certified_for} nearest. Leave out --neighbours"
    else:
        return
    warnings.warn(f"The gate's bound is about other pairs than these: {pairs}.", GatecalWarning, stacklevel=2)


def _side(decider: Decider, spec: TableSpec) -> Side:
    batches = list(read_batches(spec))
    if not batches:
        raise InputError(f"{spec.name} has no rows of data. Add rows, or mend the path.")
    rows = stacked([batch.frame for batch in batches])
    if decider.encoder:
        side = side_of_texts(rows, decider.encoder, decider.prefix)
    else:
        side = side_of_vectors(rows, np.concatenate([batch.vectors["vector"] for batch in batches]), decider.normalize)
    if not len(side.first_row):
        raise InputError(f"{spec.name} has no row that can be scored. Fill it in, or name another column.")
    return side


def _names(side: Side, items: Ints) -> Any:
    """Return the `id` of each item's first row, or else its number."""
    return side.cells("id" if "id" in side.rows else "row", items).astype(str)


def _unreadable(decider: Decider, side: Side) -> Mask:
    if decider.encoder is None:
        return np.zeros(len(side.first_row), dtype=bool)
    return unreadable_rows(decider.encoder, {"text": side.cells("text", slice(None))})


def _decide(decider: Decider, left: Side, right: Side, pairs: pd.DataFrame) -> pd.DataFrame:
    """Most neighbours are far apart. Those that every cut rejects are spared the rest of the gate."""
    policy = decider.policy
    scores = in_metric_units(pairs["closeness"].to_numpy(), decider.scorer.metric)
    is_far = np.logical_and.reduce([cuts.decide(scores)[1] for cuts in (policy.cuts, *policy.slices.values())])
    is_far &= decider.scorer.learned is None  # a learned score is not a function of the distance
    is_far &= ~(_unreadable(decider, left)[pairs["a"]] | _unreadable(decider, right)[pairs["b"]])
    decided = [pairs[is_far].assign(score=scores[is_far], action=REJECT, reason="", truncated=False, unreadable=False)]
    close = pairs[~is_far]
    for start in range(0, len(close), _PAIRS_AT_ONCE):
        part = close[start : start + _PAIRS_AT_ONCE]
        rows: dict[str, Any] = {}
        vectors = {}
        for name, side in (("a", left), ("b", right)):
            items = part[name].to_numpy()
            vectors[f"vector_{name}"] = side.vectors[items]
            for role in (role for role in side.rows if role == "text" or is_field(role)):
                rows[role.replace("text", f"text_{name}")] = side.cells(role, items)
        if "slice" in left.rows:
            rows["slice"] = left.cells("slice", part["a"].to_numpy())
        decided.append(part.assign(**rows, **decider.decide(rows, vectors).columns))
    return pd.concat(decided)


def _clusters(decider: Decider, table: Side, pairs: pd.DataFrame, is_unlike_itself: Mask) -> dict[str, Any]:
    accepted = pairs[pairs["action"] == ACCEPT]
    size = len(table.vectors)
    links = coo_array((np.ones(len(accepted), dtype=bool), (accepted["a"], accepted["b"])), shape=(size, size))
    of_item = connected_components(links, directed=False)[1]
    is_apart = (np.bincount(of_item)[of_item] == 1) & is_unlike_itself
    is_alone = (table.item_of == MISSING) | is_apart[table.item_of]
    of_row = pd.factorize(np.where(is_alone, -1 - np.arange(len(table.rows)), of_item[table.item_of]))[0]
    rows = _identified(table)
    ranked = np.argsort(survivor_ranks(rows["id"], rows["filled"]))
    survivors = ranked[np.unique(of_row[ranked], return_index=True)[1]]
    names = rows["id"].to_numpy()[survivors[of_row]]
    _warn_of_chains(decider, table, names[table.first_row])
    return {"cluster": names, "cluster_size": np.bincount(of_row)[of_row]}


def _is_unlike_itself(decider: Decider, table: Side, pairs: pd.DataFrame) -> Mask:
    """Two equal rows may say too little to be the same thing, and a learned score can know that."""
    found = np.zeros(len(table.vectors), dtype=bool)
    is_repeated = np.bincount(table.item_of[table.item_of != MISSING], minlength=len(found)) > 1
    is_paired = np.isin(np.arange(len(found)), pairs.loc[pairs["action"] == ACCEPT, ["a", "b"]])
    items = np.flatnonzero(is_repeated | (is_paired & _has_an_empty_field(table)))
    if decider.scorer.learned and len(items):
        decided = _decide(decider, table, table, pd.DataFrame({"a": items, "b": items, "closeness": 1.0}))
        found[decided["a"]] = (decided["action"] != ACCEPT) & ~decided["truncated"] & ~decided["unreadable"]
    return found


def _has_an_empty_field(table: Side) -> Mask:
    fields = table.rows[list(filter(is_field, table.rows))]
    return np.asarray((fields.take(table.first_row) == "").any(axis=1), dtype=bool)


def _without_bridges(pairs: pd.DataFrame, says_too_little: Mask) -> pd.DataFrame:
    """A row that says too little fits many others. It would join them all, and its own copies through them."""
    is_bridge = (pairs["action"] == ACCEPT) & (says_too_little[pairs["a"]] | says_too_little[pairs["b"]])
    return pairs.assign(
        action=pairs["action"].mask(is_bridge, ESCALATE), reason=pairs["reason"].mask(is_bridge, "says too little")
    )


def _identified(side: Side) -> pd.DataFrame:
    """Tell the rows apart as a table gate does. Ids that recur name nothing, so the content does."""
    rows = side.rows
    fields = sum(map(is_field, rows))
    if "text" not in rows:
        rows = rows.assign(text=np.append(hashes(side.vectors), np.uint64(0))[side.item_of].astype(str))
    return identified(rows if "id" in rows and rows["id"].is_unique else rows.assign(id=""), fields, 0)


def _warn_of_chains(decider: Decider, table: Side, cluster_of: Any) -> None:
    """A may match B and B match C while A and C are far apart."""
    large = [
        items for items in pd.Series(cluster_of).groupby(cluster_of).indices.values() if len(items) >= _LARGE_CLUSTER
    ]
    ends = []
    for items in large:
        vectors = table.vectors[items]
        metric = decider.scorer.metric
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


def _matches(left: Side, right: Side, pairs: pd.DataFrame, lower_is_better: bool) -> dict[str, Any]:
    """Return each row's best pair: accepted before escalated before rejected, then by score and by id."""
    known = _identified(right)
    others = pd.DataFrame(
        {
            "b": right.item_of,
            "order": survivor_ranks(known["id"], known["filled"]),
            "match": right.rows["id" if "id" in right.rows else "row"].astype(str),
            **({"match_text": right.rows["text"]} if "text" in right.rows else {}),
        }
    )
    others = others.sort_values("order").groupby("b").head(_MOST_NAMED)
    ranked = pairs[["a", "b", "score", "action"]].merge(others)
    ranked = ranked.assign(rank=ranked["action"].map({ACCEPT: 0, ESCALATE: 1, REJECT: 2}))
    ranked["level"] = ranked["score"].round(_DIGITS) * (1 if lower_is_better else -1)
    ranked = ranked.sort_values(["rank", "level", "order"])
    best = ranked.drop_duplicates("a").set_index("a").reindex(left.item_of)
    is_matched = (best["action"] == ACCEPT).to_numpy()
    accepted = ranked[ranked["action"] == ACCEPT]
    is_equal = accepted["level"] == accepted.groupby("a")["level"].transform("first")
    is_tied = is_equal & (is_equal.groupby(accepted["a"]).transform("sum") > 1)

    def named(rows: pd.DataFrame) -> Any:
        return rows.groupby("a")["match"].agg(" ".join).reindex(left.item_of).fillna("").to_numpy()

    claims = best["order"].map(best["order"][is_matched].value_counts()).fillna(0).astype(int)
    return {
        **{name: np.where(is_matched, best[name], "") for name in best.filter(["match", "match_text"])},
        "score": best["score"].to_numpy(),
        "action": best["action"].fillna(ESCALATE).to_numpy(),
        "equal_matches": named(accepted[is_tied]),
        "other_matches": named(accepted[~is_equal]),
        "rows_with_this_match": np.where(is_matched, claims, 0),
    }
