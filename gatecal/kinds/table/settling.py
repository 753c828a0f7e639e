"""The merged table: the merges that the cut accepts, put right by every label that speaks of one."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit, logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.table.clustering import flattened
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.stats.logistic import fit_with_ridges

WORTH_A_LOOK = 0.1  # the probability from which a pair is left to review
_RIDGE_OF_THE_SHIFT = 1.0


class Proposals(NamedTuple):
    """`rows` has each row's `key`, `id`, `side` and `rank`, the place of its `survivor`, and its `score`.

    `doubts` has the places `a` and `b` of survivors that were not merged, with their `score`.
    """

    rows: pd.DataFrame
    doubts: pd.DataFrame
    is_linked: bool
    one_to_one: bool


class Settled(NamedTuple):
    survivors: Ints
    scores: Floats
    is_labelled: Mask  # a label vouches for the row's merge
    review: pd.DataFrame  # `a`, `b` and `score`, likeliest first
    remaining: float

    @property
    def is_merged(self) -> Mask:
        return np.asarray(self.survivors != np.arange(len(self.survivors)))


def settle(proposals: Proposals, cut: float, right: Mapping[str, bool]) -> Settled:
    """Taking out a wrong merge, or adding a right one, can only lower the share of wrong ones."""
    rows = proposals.rows
    own = np.arange(len(rows))
    ends = pd.Index(rows["key"]).get_indexer(keys_of_pairs(list(right)).ravel()).reshape(2, -1)
    is_there = (ends >= 0).all(axis=0)
    is_same = np.array(list(right.values()), dtype=bool)[is_there]
    ends = ends[:, is_there]
    codes = _codes(ends[0], ends[1], len(rows))
    proposed = rows["survivor"].to_numpy()
    scores = rows["score"].to_numpy().copy()
    # A link is about its two rows alone. Within one table, a label is about all rows that are known to be the same.
    things = own if proposals.is_linked else _things(ends[:, is_same], ends[:, ~is_same], len(rows))
    different = things[ends[:, ~is_same]]
    is_refuted = np.isin(_codes(things, things[proposed], len(rows)), _codes(different[0], different[1], len(rows)))
    parents = np.where((scores >= cut) & ~is_refuted, proposed, own)
    same = ends[:, is_same]
    if not proposals.is_linked:
        same = same[:, things[same[0]] == things[same[1]]]
        _undo_contradictions(parents, things, different)
    is_labelled = np.isin(_codes(own, parents, len(rows)), _codes(same[0], same[1], len(rows)))
    (_add_matches if proposals.is_linked else _add_merges)(proposals, parents, is_labelled, same)
    survivors = flattened(parents, scores).survivors
    scores[is_labelled] = 1
    scores[is_refuted & ~is_labelled] = 0
    unaccepted = pd.DataFrame({"a": own, "b": proposed, "score": scores})[(proposed != own) & (parents == own)]
    doubts = _corrected(proposals.doubts, codes, is_same, len(rows))
    left = _still_open(pd.concat([unaccepted, doubts]), survivors, codes, proposals)
    return Settled(survivors, scores, is_labelled, left[left["score"] >= WORTH_A_LOOK], float(left["score"].sum()))


def _codes(one: Ints, other: Ints, count: int) -> Ints:
    return np.asarray(np.minimum(one, other) * count + np.maximum(one, other))


def _things(same: Ints, different: Ints, count: int) -> Ints:
    """Return a number for each row, which rows share where labels say so. In a conflict, "different" stands."""
    groups = DisjointSet(np.union1d(same, different).tolist())
    unlike = defaultdict[int, set[int]](set)  # by each group's root
    for one, other in different.T.tolist():
        unlike[one].add(other)
        unlike[other].add(one)
    for pair in same.T.tolist():
        one, other = (groups[row] for row in pair)
        if not any(groups.connected(row, other) for row in unlike[one]):
            groups.merge(one, other)
            unlike[groups[one]] = unlike[one] | unlike[other]
    things = np.arange(count)
    things[list(groups)] = [groups[row] for row in groups]
    return things


def _undo_contradictions(parents: Ints, things: Ints, different: Ints) -> None:
    """Where two different things are merged into a third, one of them is wrong. Both go back to review."""
    merged = defaultdict[int, list[int]](list)
    for row in np.flatnonzero(np.isin(things, different) & (things != things[parents])).tolist():
        merged[things[row]].append(row)
    for pair in different.T.tolist():
        sides = [[row for row in merged[thing] if parents[row] != row] for thing in pair]
        shared = set(things[parents[sides[0]]]) & set(things[parents[sides[1]]])
        undone = [row for side in sides for row in side if things[parents[row]] in shared]
        parents[undone] = undone


def _add_merges(proposals: Proposals, parents: Ints, is_labelled: Mask, same: Ints) -> None:
    """A label joins two survivors only if nothing unproven lies between them and its rows."""
    ranks = proposals.rows["rank"].to_numpy()

    def proven_root(row: int) -> int:
        while is_labelled[row]:
            row = parents[row]
        return row

    for pair in same.T.tolist():
        stays, goes = sorted(map(proven_root, pair), key=ranks.__getitem__)
        if stays != goes and parents[stays] == stays and parents[goes] == goes:
            parents[goes] = stays
            is_labelled[goes] = True


def _add_matches(proposals: Proposals, parents: Ints, is_labelled: Mask, same: Ints) -> None:
    sides = proposals.rows["side"].to_numpy()
    for pair in same.T.tolist():
        row, match = sorted(pair, key=sides.__getitem__)
        is_taken = proposals.one_to_one and (parents[sides == 0] == match).any()
        if parents[row] == row and not is_taken:
            parents[row] = match
            is_labelled[row] = True


def _corrected(doubts: pd.DataFrame, labelled: Ints, is_same: Mask, count: int) -> pd.DataFrame:
    """The score has seen few pairs like these. So the odds of all move as far as the reviewed ones proved them off."""
    codes = _codes(doubts["a"].to_numpy(), doubts["b"].to_numpy(), count)
    was_asked = np.isin(codes, labelled)
    if not was_asked.any():
        return doubts
    log_odds = logit(doubts["score"].to_numpy().clip(max=0.99))
    right = np.isin(codes[was_asked], labelled[is_same])
    (shift,) = fit_with_ridges(np.ones((len(right), 1)), right, np.array([_RIDGE_OF_THE_SHIFT]), log_odds[was_asked])
    return doubts.assign(score=expit(log_odds + shift))


def _still_open(pairs: pd.DataFrame, survivors: Ints, labelled: Ints, proposals: Proposals) -> pd.DataFrame:
    """Each row that stays is asked about once, beside the survivor that it is likeliest to belong to."""
    count = len(survivors)
    was_asked = np.isin(_codes(pairs["a"].to_numpy(), pairs["b"].to_numpy(), count), labelled)
    pairs = pairs[(survivors[pairs["a"]] == pairs["a"]) & ~was_asked]
    if not proposals.is_linked:
        pairs = pairs.assign(b=survivors[pairs["b"]])
    elif proposals.one_to_one:
        pairs = pairs[~pairs["b"].isin(survivors[survivors != np.arange(count)])]
    codes = _codes(pairs["a"].to_numpy(), pairs["b"].to_numpy(), count)
    pairs = pairs[(pairs["a"] != pairs["b"]) & ~np.isin(codes, labelled)]
    return pairs.sort_values("score", ascending=False, kind="stable").drop_duplicates("a")
