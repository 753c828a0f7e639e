"""How many duplicates remain, judged by the labels on pairs below the cut.

The score's own chances are too sure that a pair is no duplicate. So they only rank the pairs, and the labels say what
share of each rank are duplicates. A pair is asked about for its score and by chance, so each label counts alike.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from gatecal.base.arrays import Floats, seeded
from gatecal.kinds.table.pieces import mixed
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, Settled

_SAMPLE = 24
_SHARE_SAMPLED = 0.1  # of the rows that stay, in a small table
_TILT = 0.25  # A pair's chance to be drawn goes with its score to this power.
_FAINTEST = 1e-6
_BANDS = 48
_DRAWS = 2000
_LEVEL = 0.9
# A pair's true log-odds are a shift plus a slope times the score's. Before any label, each has this mean and sd.
_SHIFT = (0.0, 1.0)
_LOG_OF_THE_SLOPE = (-0.4, 0.4)
# No label speaks for the duplicates that are not their row's likeliest pair. The upper end allows for so many:
_BEHIND_A_LIKELY_PAIR = 0.5  # for each one that is
_OUT_OF_SIGHT = 0.03  # for each row that is merged


class Remainder(NamedTuple):
    likely: float
    low: int
    high: int


def sample_below_the_cut(proposals: Proposals, seed: int) -> list[str]:
    """Draw rows that stay at any cut, each with its likeliest pair. No label and no cut changes the draw."""
    pairs = proposals.doubts.sort_values("score", ascending=False, kind="stable").drop_duplicates("a")
    keys = proposals.rows["key"].to_numpy()[pairs[["a", "b"]].to_numpy(dtype=int).T]
    luck = mixed(keys[0] ^ seeded(seed, "remainder").randint(2**62, dtype=np.uint64)) / 2**64
    order = np.argsort(luck / pairs["score"].to_numpy().clip(_FAINTEST) ** _TILT, kind="stable")
    return pair_ids(*keys[:, order[: min(_SAMPLE, int(_SHARE_SAMPLED * len(order)))]])


def remainder(proposals: Proposals, settled: Settled, cut: float, right: Mapping[str, bool]) -> Remainder:
    """Simulate the duplicates that are not rightly merged. `right` has the labels that have not trained the score."""
    random = seeded(0, "remainder")
    labelled = _labelled(proposals, right)
    is_accepted = labelled["is_proposed"] & (labelled["score"] >= cut)
    shifts, slopes = _calibrations(labelled[~is_accepted], random)

    def duplicates_among(scores: pd.Series) -> Floats:
        counts, log_odds = _in_bands(scores)
        return np.asarray(random.binomial(counts.astype(int), expit(shifts + slopes * log_odds)).sum(axis=1))

    def up_to(most: Floats | float) -> Floats:
        return random.uniform(0, 1, _DRAWS) * most

    stays = ~settled.is_merged & (proposals.rows["side"] == 0).to_numpy()
    is_proposed = stays & proposals.rows["score"].notna().to_numpy()
    # The review's scores have been moved by these same labels, so the score's own are taken.
    pairs = pd.concat([settled.left, settled.contested]).groupby("a")["own_score"].max()
    as_proposed = duplicates_among(pairs[is_proposed[pairs.index]])
    # Rows that the score has put with the wrong survivor are often duplicates of each other.
    otherwise = random.beta(2, 1, _DRAWS) * (is_proposed.sum() - as_proposed)
    others = duplicates_among(pairs[~is_proposed[pairs.index]])
    unseen = up_to(_BEHIND_A_LIKELY_PAIR * others) + up_to(_OUT_OF_SIGHT * settled.is_merged.sum())
    most = max(stays.sum() - (not proposals.is_linked), 0)
    seen = np.minimum(as_proposed + otherwise + others, most)
    tested = labelled["is_same"][is_accepted]
    untested = (settled.is_merged & ~settled.is_labelled & ~settled.is_copy).sum()
    wrong = random.binomial(untested, random.beta((~tested).sum() + 0.5, tested.sum() + 0.5, _DRAWS))
    low = np.quantile(seen, (1 - _LEVEL) / 2)
    high = np.quantile(np.minimum(seen + unseen, most) + wrong, (1 + _LEVEL) / 2)
    return Remainder(round(float(np.median(seen)), 1), int(low), round(float(high)))


def _labelled(proposals: Proposals, right: Mapping[str, bool]) -> pd.DataFrame:
    """Return the `score` of each labelled pair, whether it `is_proposed`, and whether it `is_same`."""
    rows = proposals.rows
    proposed = pd.DataFrame({"a": proposals.originals, "b": rows["survivor"], "score": rows["score"]}).dropna()
    pairs = pd.concat([proposed.assign(is_proposed=True), proposals.doubts.assign(is_proposed=False)])
    ends = proposals.places_of(list(right))
    a, b = np.hstack([ends, ends[::-1]])
    labels = pd.DataFrame({"a": a, "b": b, "is_same": np.tile(np.array(list(right.values()), bool), 2)})
    return pairs.drop_duplicates(["a", "b"]).merge(labels)


def _calibrations(labelled: pd.DataFrame, random: np.random.RandomState) -> tuple[Floats, Floats]:
    """Draw shifts and slopes as far as they fit the labels. Pairs with one survivor go together, and count as one."""
    shifts = random.normal(*_SHIFT, (_DRAWS, 1))
    slopes = random.lognormal(*_LOG_OF_THE_SLOPE, (_DRAWS, 1))
    shares = 1 / labelled.groupby("b")["b"].transform("size")
    fits = np.zeros(_DRAWS)
    for sign, has_label in ((1, labelled["is_same"]), (-1, ~labelled["is_same"])):
        counts, log_odds = _in_bands(labelled["score"][has_label], shares[has_label])
        fits += log_expit(sign * (shifts + slopes * log_odds)) @ counts
    weights = np.exp(fits - fits.max())
    drawn = random.choice(_DRAWS, _DRAWS, p=weights / weights.sum())
    return shifts[drawn], slopes[drawn]


def _in_bands(scores: pd.Series, weights: pd.Series | None = None) -> tuple[Floats, Floats]:
    """Return how many of the scores each band has, and its log-odds."""
    log_odds = logit(scores.to_numpy(dtype=float).clip(_FAINTEST, 0.99))
    counts, edges = np.histogram(log_odds, _BANDS, (logit(_FAINTEST), logit(0.99)), weights=weights)
    return counts.astype(float), (edges[1:] + edges[:-1]) / 2
