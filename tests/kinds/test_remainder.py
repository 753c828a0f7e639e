"""The range of the duplicates that remain."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks import people, tables
from gatecal.kinds.table.remainder import remainder, sample_below_the_cut
from gatecal.kinds.table.settling import Proposals, settle

COUNT = 600


def doubtful(random):
    """Two tables with no match so far. Each row of the first has one pair."""
    places = np.arange(2 * COUNT)
    rows = pd.DataFrame({"key": places.astype(np.uint64), "side": places // COUNT, "rank": places, "survivor": places})
    doubts = pd.DataFrame({"a": places[:COUNT], "b": places[COUNT:], "score": expit(random.uniform(-9, 0, COUNT))})
    return Proposals(rows.assign(score=np.nan, original=places), doubts, True, True)


def holds_the_truth(seed, shift, slope):
    random = np.random.default_rng(seed)
    proposals = doubtful(random)
    is_same = random.random(COUNT) < expit(shift + slope * logit(proposals.doubts["score"].to_numpy()))
    names = sample_below_the_cut(proposals, seed)
    right = dict(zip(names, is_same[proposals.places_of(names)[0]], strict=True))
    settled = settle(proposals, 0.9, right)
    found = remainder(proposals, settled, 0.9, right)
    return found.low <= is_same.sum() - settled.is_merged.sum() <= found.high


@pytest.mark.parametrize(("shift", "slope"), [(0, 1), (1, 1), (0.5, 0.5)], ids=["right", "too low", "far too sure"])
def test_the_range_holds_the_truth_also_where_the_score_ranks_duplicates_low(shift, slope):
    assert np.mean([holds_the_truth(seed, shift, slope) for seed in range(15)]) >= 0.8


def test_the_sample_reaches_pairs_that_no_review_would():
    proposals = doubtful(np.random.default_rng(0))
    scores = proposals.doubts["score"][proposals.places_of(sample_below_the_cut(proposals, 0))[0]]
    assert len(scores) == 24
    assert 3 <= (scores < 0.01).sum() <= 12


def test_the_record_the_result_and_status_show_the_range(tmp_path):
    table = people.made_up(160)
    result = tables.run(table)
    low, high = result.record["table"]["remaining_range"]
    kept = result.rows[result.rows["action"] != "accept"]
    assert low <= kept.duplicated("thing").sum() <= high < 30
    assert 0 < result.record["table"]["remaining_labels"] <= 24
    status = " ".join(result.to_project(tmp_path / "project").status().gates[0].notes)
    for text in (repr(result), status):
        assert f"likely {low} to {high}" in text
