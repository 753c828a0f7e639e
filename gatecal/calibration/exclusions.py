"""Which labelled rows certify, and why each of the others is left out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.arrays import Ints, Mask, seeded
from gatecal.base.digests import Json
from gatecal.base.roles import SHEET_MARK, SIGNAL, TEXT_ROLES, VECTOR_ROLES
from gatecal.kinds.base import GateKind
from gatecal.kinds.registry import KINDS
from gatecal.record.settings import Settings
from gatecal.search.neighbours import ExcludedItems
from gatecal.sources.sheets import CLOSEST, MINED, RANDOM, mined_among, most_neighbours

_TRAINING_SHARE = 1 / 3  # of the rows, for whatever is chosen from labels
_FOLDS = 4

KEPT, REPEATED, CONFLICTING, IN_POOL, NOT_RANDOM, OTHER_POPULATION, SAME_GROUP, NOT_RETRIEVED = range(8)
REASON_NAMES = {
    REPEATED: "repeated",
    CONFLICTING: "conflicting",
    IN_POOL: "in_pool",
    NOT_RANDOM: "not_random",
    OTHER_POPULATION: "other_population",
    SAME_GROUP: "same_group",
}
EVERY_REASON = REASON_NAMES | {NOT_RETRIEVED: "not_retrieved"}  # with those that only some kinds of gate have


class UsableRows(NamedTuple):
    rows: pd.DataFrame  # with the labels that were checked again
    reasons: Ints
    trains: Mask  # the split for whatever is chosen from labels
    rechecked: Mask


def find_in_pool(queries: pd.DataFrame, items: Any) -> ExcludedItems:
    """Group each query with the items that are the same text, letter case and spacing aside, or the same vector."""
    role = "text" if "text" in queries and "text" in items else "vector"

    def keys(cells: Any) -> Any:
        return [" ".join(text.casefold().split()) for text in cells.tolist()] if role == "text" else cells

    distinct = pd.Index(keys(queries[role])).unique().drop("", errors="ignore")
    query_groups = distinct.get_indexer(keys(queries[role]))
    item_groups = items[role].map(lambda cells: distinct.get_indexer(keys(cells)))
    return ExcludedItems(np.where(np.isin(query_groups, item_groups), query_groups, -1), item_groups)


def select(rows: pd.DataFrame, settings: Settings, in_pool: ExcludedItems | None = None) -> UsableRows:
    """Leave out what is no independent draw from the population that the gate is certified on."""
    reasons = np.full(len(rows), KEPT, dtype=np.int8)
    none = np.zeros(len(rows), dtype=bool)
    if "label" not in rows:  # traffic, which may recur
        return UsableRows(rows, reasons, none, none)
    drawn = in_population(rows, settings.certify_on)
    rechecked = none
    if KINDS[settings.kind].texts:  # equal scores are never repeats
        ordered, unordered = _identities(rows, settings)
        rows, rechecked, disputed = _with_new_labels(rows, drawn, ordered, unordered)
        keys = pd.DataFrame({"row": unordered, "label": rows["label"].to_numpy(), "drawn": drawn})
        if in_pool and settings.in_pool == "drop":
            reasons[in_pool.query_groups >= 0] = IN_POOL
        if settings.repeats == "drop":
            reasons[keys.duplicated().to_numpy()] = REPEATED
        reasons[disputed | (keys.groupby([ordered, drawn])["label"].transform("nunique") > 1).to_numpy()] = CONFLICTING
    reasons[~drawn] = OTHER_POPULATION if settings.certify_on else NOT_RANDOM
    return UsableRows(rows, reasons, _split(rows, drawn, settings.seed), rechecked)


def in_population(rows: pd.DataFrame, certify_on: Sequence[str]) -> Mask:
    """Sheets that were mined among different numbers of neighbours are no one sample. The widest of them counts."""
    if SHEET_MARK not in rows:
        return np.full(len(rows), not certify_on)
    wanted = [origin for origin in certify_on if origin != MINED] if certify_on else [RANDOM]
    if MINED in certify_on:
        neighbours = most_neighbours(rows[SHEET_MARK])
        wanted += [mined_among(neighbours)] if neighbours else [MINED, CLOSEST]
    return np.asarray(rows[SHEET_MARK].isin(wanted))


def one_for_each_group(usable: UsableRows, is_positive: Mask, seed: int) -> tuple[Ints, float | None]:
    """Keep a seeded draw of one row for each group and class. Also gives the share of positives before that draw."""
    rows = usable.rows
    reasons = usable.reasons.copy()
    if "group" not in rows:
        return reasons, None
    kept = seeded(seed, "groups").permutation(np.flatnonzero(reasons == KEPT))
    further = kept[pd.Series(2 * _groups(rows)[kept] + is_positive[kept]).duplicated().to_numpy()]
    reasons[further] = SAME_GROUP
    return reasons, float(is_positive[kept].mean()) if len(further) else None


def training_folds(usable: UsableRows, reasons: Ints, settings: Settings, in_pool: ExcludedItems | None) -> Ints:
    """Return the fold of each row that a learned score may be fitted on, and -1 for the others.

    Those are the training split, and the rows of review sheets that share no text or group with a row that was drawn.
    """
    rows = usable.rows
    groups = _groups(usable.rows)
    if KINDS[settings.kind].texts:
        identity = _identities(rows, replace(settings, second_stage=None))[1]
    else:
        identity = rows.groupby([SIGNAL + name for name in settings.signals], dropna=False).ngroup().to_numpy()
    drawn = ~np.isin(reasons, (NOT_RANDOM, OTHER_POPULATION))
    apart = ~drawn & ~np.isin(identity, identity[drawn]) & ~np.isin(groups, groups[drawn])
    trains = (usable.trains & np.isin(reasons, (KEPT, SAME_GROUP))) | (
        apart & (in_pool.query_groups < 0 if in_pool else True)
    )
    folds = np.full(len(rows), -1)
    numbers = pd.factorize(groups[trains])[0]
    folds[trains] = seeded(settings.seed, "folds").permutation(numbers.max(initial=0) + 1)[numbers] % _FOLDS
    return folds


def describe(rows: pd.DataFrame, kind: GateKind) -> Json:
    """Return what the promise must say about the rows that certify."""
    origins = rows[SHEET_MARK].tolist() if SHEET_MARK in rows else []
    if neighbours := most_neighbours(origins):
        # Each was drawn by itself from the table's pairs, so a text that two of them share makes neither likelier.
        return {"closest_first": 0, "effective_share": 1.0, "neighbours": neighbours}
    share = _effective_share(rows) if kind.has_pairs else 1.0
    return {"closest_first": origins.count(CLOSEST), "effective_share": share}


def _sides(rows: pd.DataFrame, pairs: bool) -> list[Ints]:
    """Number each side's distinct texts, or its distinct vectors where texts are lacking."""
    texts = [role for role in TEXT_ROLES if role in rows]
    complete = len(texts) == 1 + pairs and (rows[texts] != "").all(axis=None)
    roles = texts if complete else [role for role in VECTOR_ROLES if role in rows]
    return list(pd.factorize(pd.concat([rows[role] for role in roles]))[0].reshape(len(roles), len(rows)))


def _identities(rows: pd.DataFrame, settings: Settings) -> tuple[Ints, Ints]:
    """Number the distinct rows twice. In the second numbering a pair equals its mirror, if the two score alike."""
    sides = _sides(rows, KINDS[settings.kind].has_pairs)
    a = sides[0]
    b = sides[-1]
    size = 2 * len(rows)
    return a * size + b, a * size + b if settings.second_stage else np.minimum(a, b) * size + np.maximum(a, b)


def _with_new_labels(rows: pd.DataFrame, drawn: Mask, *identities: Ints) -> tuple[Any, Mask, Mask]:
    """Give each row its label from a review sheet. Also return which rows got one, and where sheets disagree."""
    labels = rows["label"].to_numpy().copy()
    rechecked = np.zeros(len(rows), dtype=bool)
    disputed = np.zeros(len(rows), dtype=bool)
    if SHEET_MARK not in rows:
        return rows, rechecked, disputed
    reviewed = ~drawn & (rows[SHEET_MARK] != RANDOM).to_numpy()
    for identity in identities:
        verdicts = pd.Series(labels[reviewed]).groupby(identity[reviewed]).mean().reindex(identity).to_numpy()
        found = drawn & ~rechecked & ~np.isnan(verdicts)
        labels[found] = verdicts[found].round()
        disputed[found] = verdicts[found] % 1 > 0
        rechecked |= found
    return rows.assign(label=labels), rechecked, disputed


def _groups(rows: pd.DataFrame) -> Ints:
    """Number the groups. A row without one is a group by itself."""
    own = np.arange(len(rows))
    return np.where(rows["group"] == "", len(rows) + own, pd.factorize(rows["group"])[0]) if "group" in rows else own


def _split(rows: pd.DataFrame, drawn: Mask, seed: int) -> Mask:
    """Draw the training split by whole groups, before any row is left out, so that no change of pool moves it."""
    trains = np.zeros(len(rows), dtype=bool)
    groups = _groups(rows)[drawn]
    draws = seeded(seed, "split").random_sample(len(groups))
    trains[drawn] = draws[pd.factorize(groups)[0] if "group" in rows else slice(None)] < _TRAINING_SHARE
    return trains


def _effective_share(pairs: pd.DataFrame) -> float:
    """Return the share of the worse class that is left if the pairs that share a text count as one row."""
    a, b = _sides(pairs, pairs=True)
    distinct = pd.DataFrame({"a": a, "b": b, "label": pairs["label"].to_numpy()}).drop_duplicates()
    shares = [1.0]
    for _, rows in distinct.groupby("label"):
        uses = np.bincount(np.concatenate([rows["a"], rows["b"][rows["a"] != rows["b"]]]))
        shares.append(float(np.mean(1 / np.maximum(uses[rows["a"]], uses[rows["b"]]))))
    return min(shares)
