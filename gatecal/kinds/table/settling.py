"""The merged table: the merges that the cut accepts, put right by every label that speaks of one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.kinds.table.agreement import Agreement, agreed_in, disagree, of_clusters
from gatecal.kinds.table.clustering import LIKELY, flattened
from gatecal.kinds.table.rows import keys_of_pairs
from gatecal.stats.logistic import fit_with_ridges

WORTH_A_LOOK = 0.1  # the probability from which a pair is left to review
_RIDGE_OF_THE_SHIFT = 1.0


class Proposals(NamedTuple):
    """`rows` has each row's `key`, `id`, `side` and `rank`, the place of its `survivor`, and its `score`.

    An exact copy has its original's survivor and score. If that stays, it is the survivor, and there is no score.

    `doubts` has the places `a` and `b` of survivors that were not merged, with their `score`.
    """

    rows: pd.DataFrame
    doubts: pd.DataFrame
    is_linked: bool
    one_to_one: bool

    @property
    def originals(self) -> Ints:
        """Return the row of which each is an exact copy, or else itself. An earlier release knew no copies."""
        return np.asarray(self.rows.get("original", np.arange(len(self.rows))))

    @property
    def knows_faint_pairs(self) -> bool:
        """Return whether `doubts` has each row's likeliest pairs however unlikely. An earlier release's has not."""
        return "original" in self.rows

    @property
    def values(self) -> Ints:
        """Return the values that must agree."""
        return agreed_in(self.rows)

    def places_of(self, names: Sequence[str]) -> Ints:
        """Return both ends of these pairs, with -1 for a row that is gone."""
        return np.asarray(pd.Index(self.rows["key"]).get_indexer(keys_of_pairs(names).ravel()).reshape(2, -1))


class Settled(NamedTuple):
    survivors: Ints
    scores: Floats
    is_labelled: Mask  # a label vouches for the row's merge
    is_copy: Mask  # the row's survivor is its exact copy
    left: pd.DataFrame  # `a`, `b`, `score` and `own_score` of each staying row's likeliest open pair, likeliest first
    contested: pd.DataFrame  # likewise, of the rows whose likely match has gone to another row

    @property
    def is_merged(self) -> Mask:
        return np.asarray(self.survivors != np.arange(len(self.survivors)))

    @property
    def review(self) -> pd.DataFrame:
        return self.left[self.left["score"] >= WORTH_A_LOOK]

    @property
    def escalated(self) -> pd.DataFrame:
        return pd.concat([self.review, self.contested])

    @property
    def remaining(self) -> float:
        """Return the score's own estimate of the duplicates that remain."""
        return float(self.left["score"].sum())


def settle(proposals: Proposals, cut: float, right: Mapping[str, bool], verdicts: Sequence[str] = ()) -> Settled:
    """Taking out a wrong merge, or adding a right one, can only lower the share of wrong ones.

    `verdicts` names the labels that the user gave unasked.
    """
    rows = proposals.rows
    own = np.arange(len(rows))
    ends = proposals.places_of(list(right))
    is_there = (ends >= 0).all(axis=0)
    is_same = np.array(list(right.values()), dtype=bool)[is_there]
    ends = ends[:, is_there]
    originals = _unrefuted(proposals.originals, ends[:, ~is_same])
    is_copy = originals != own
    if not proposals.is_linked:  # a label on a copy is one on its original
        ends = originals[ends]
    codes = _codes(ends[0], ends[1], len(rows))
    proposed = np.where(is_copy, originals, rows["survivor"])
    scores = np.where(is_copy, 1, rows["score"])
    scores[(proposed != own) & np.isnan(scores)] = LIKELY
    # A link is about its two rows alone. Within one table, a label is about all rows that are known to be the same.
    things = own if proposals.is_linked else _things(ends[:, is_same], ends[:, ~is_same], len(rows))
    different = things[ends[:, ~is_same]]
    is_refuted = np.isin(_codes(things, things[proposed], len(rows)), _codes(different[0], different[1], len(rows)))
    is_accepted = (scores >= cut) & rows["score"].notna().to_numpy() & ~is_refuted
    parents = np.where(is_copy | is_accepted, proposed, own)
    _undo_disagreements(parents, scores, proposals.values, is_copy)
    same = ends[:, is_same]
    if not proposals.is_linked:
        same = same[:, things[same[0]] == things[same[1]]]
        _undo_contradictions(parents, things, different)
    is_labelled = np.isin(_codes(own, parents, len(rows)), _codes(same[0], same[1], len(rows))) & (parents != own)
    insisted = same[:, np.isin(_codes(same[0], same[1], len(rows)), codes[np.isin(list(right), verdicts)[is_there]])]
    _make_room(proposals, parents, is_labelled, insisted)
    agreement = Agreement(of_clusters(proposals.values, flattened(parents, scores).survivors))
    (_add_matches if proposals.is_linked else _add_merges)(proposals, parents, is_labelled, same, agreement)
    survivors = flattened(parents, scores).survivors
    scores[is_labelled] = 1
    scores[is_refuted & ~is_labelled] = 0
    follows = is_copy & (parents == originals) & (survivors != originals)
    scores[follows] = scores[originals[follows]]
    is_labelled[follows] = is_labelled[originals[follows]]
    unaccepted = pd.DataFrame({"a": own, "b": proposed, "score": scores})[(proposed != own) & (parents == own)]
    doubts = _corrected(proposals.doubts.assign(own_score=proposals.doubts["score"]), codes, is_same, len(rows))
    pairs = pd.concat([unaccepted.assign(own_score=unaccepted["score"]), doubts])
    left = _still_open(pairs, survivors, codes, proposals)
    contested = _contested(pairs, survivors, ends, is_same, proposals)
    contested = contested[~contested["a"].isin(left["a"][left["score"] >= WORTH_A_LOOK])]
    return Settled(survivors, scores, is_labelled, is_copy & (survivors == originals), left, contested)


def _unrefuted(originals: Ints, different: Ints) -> Ints:
    """If a label calls two copies different, their cells name no thing. All rows with those cells are then in doubt."""
    one, other = originals[different]
    return np.where(np.isin(originals, one[one == other]), np.arange(len(originals)), originals)


def _codes(one: Ints, other: Ints, count: int) -> Ints:
    return np.asarray(np.minimum(one, other) * count + np.maximum(one, other))


def _things(same: Ints, different: Ints, count: int) -> Ints:
    """Return a number for each row, which rows share where labels say so. In a conflict, "different" stands."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to load, and only a table needs it.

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


def _undo_disagreements(parents: Ints, scores: Floats, values: Ints, is_copy: Mask) -> None:
    """A record may be older than `must_agree`. Of its merges that disagree, the strongest stay."""
    survivors = flattened(parents, scores).survivors
    is_split = np.isin(survivors, survivors[disagree(values, of_clusters(values, survivors)[survivors])])
    rows = np.flatnonzero(is_split & (parents != np.arange(len(parents))) & ~is_copy)
    agreement = Agreement(values)
    for row in rows[np.argsort(-scores[rows], kind="stable")].tolist():
        if not agreement.joins(survivors[row], row):
            parents[row] = row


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


def _proven_root(row: int, parents: Ints, is_labelled: Mask) -> int:
    while is_labelled[row]:
        row = parents[row]
    return row


def _make_room(proposals: Proposals, parents: Ints, is_labelled: Mask, same: Ints) -> None:
    """Undo the unproven merges that keep these pairs apart, so that their labels can join them."""
    survivors = flattened(parents, np.ones(len(parents))).survivors
    sides = proposals.rows["side"].to_numpy()
    for pair in same[:, survivors[same[0]] != survivors[same[1]]].T.tolist():
        if disagree(*proposals.values[pair]):
            continue
        rows = [_proven_root(row, parents, is_labelled) for row in pair]
        if proposals.one_to_one:
            rows += np.flatnonzero((parents == max(pair, key=sides.__getitem__)) & ~is_labelled).tolist()
        parents[rows] = rows


def _add_merges(proposals: Proposals, parents: Ints, is_labelled: Mask, same: Ints, agreement: Agreement) -> None:
    """A label joins two survivors only if nothing unproven lies between them and its rows."""
    ranks = proposals.rows["rank"].to_numpy()
    for pair in same.T.tolist():
        stays, goes = sorted((_proven_root(row, parents, is_labelled) for row in pair), key=ranks.__getitem__)
        if stays != goes and parents[stays] == stays and parents[goes] == goes and agreement.joins(stays, goes):
            parents[goes] = stays
            is_labelled[goes] = True


def _add_matches(proposals: Proposals, parents: Ints, is_labelled: Mask, same: Ints, agreement: Agreement) -> None:
    sides = proposals.rows["side"].to_numpy()
    for pair in same.T.tolist():
        row, match = sorted(pair, key=sides.__getitem__)
        is_taken = proposals.one_to_one and (parents[sides == 0] == match).any()
        if parents[row] == row and not is_taken and agreement.joins(match, row):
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
    values = of_clusters(proposals.values, survivors)
    is_ruled_out = np.isin(codes, labelled) | disagree(values[pairs["a"]], values[pairs["b"]])
    return _likeliest(pairs[(pairs["a"] != pairs["b"]) & ~is_ruled_out])


def _contested(pairs: pd.DataFrame, survivors: Ints, ends: Ints, is_same: Mask, proposals: Proposals) -> pd.DataFrame:
    """With `one_to_one`, a row may be the same thing as a row that is matched already. No label can match it."""
    if not proposals.one_to_one:
        return pairs[:0]
    count = len(survivors)
    a, b = np.where(proposals.rows["side"].to_numpy()[ends[0]], ends[::-1], ends)
    pairs = pd.concat([pairs, pd.DataFrame({"a": a[is_same], "b": b[is_same], "score": 1.0, "own_score": 1.0})])
    rows = pairs["a"].to_numpy()
    matches = pairs["b"].to_numpy()
    is_taken = np.isin(matches, survivors[survivors != np.arange(count)])
    is_refuted = np.isin(_codes(rows, matches, count), _codes(a[~is_same], b[~is_same], count))
    is_ruled_out = is_refuted | disagree(proposals.values[rows], proposals.values[matches])
    return _likeliest(pairs[(survivors[rows] == rows) & is_taken & ~is_ruled_out & (pairs["score"] >= WORTH_A_LOOK)])


def _likeliest(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs.sort_values("score", ascending=False, kind="stable").drop_duplicates("a")
