"""A row whose match has gone to another row is escalated, and the user is told why."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import people, tables
from benchmarks.datasets import Table
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, settle

FIRST, SECOND, MATCH = range(3)


def settled(labels, cut=0.9, score=0.8, own=False):
    keys = np.arange(3, dtype=np.uint64)
    rows = pd.DataFrame({"key": keys, "side": [0, 0, 1], "rank": range(3), "survivor": [MATCH, SECOND, MATCH]})
    doubts = pd.DataFrame({"a": [SECOND], "b": [MATCH], "score": [score]})
    right = {pair_ids(keys[[row]], keys[[MATCH]])[0]: is_same for row, is_same in labels.items()}
    proposals = Proposals(rows.assign(score=[0.95, np.nan, np.nan]), doubts, True, True)
    return settle(proposals, cut, right, list(right) * own)


@pytest.mark.parametrize(
    ("options", "contested", "to_review"),
    [
        ({"labels": {}}, [SECOND], []),
        ({"labels": {}, "score": 0.01}, [], []),
        ({"labels": {SECOND: True}, "score": 0.01}, [SECOND], []),
        ({"labels": {SECOND: False}}, [], []),
        ({"labels": {FIRST: False}}, [], [SECOND]),
        ({"labels": {}, "cut": 0.99}, [], [FIRST, SECOND]),
        ({"labels": {SECOND: True}, "cut": 0.99}, [FIRST], []),
        ({"labels": {SECOND: True}, "own": True}, [FIRST], []),
    ],
)
def test_a_row_that_may_be_a_second_copy_is_never_rejected(options, contested, to_review):
    found = settled(**options)
    assert found.contested["a"].tolist() == contested
    assert found.review["a"].tolist() == to_review


def test_second_copies_are_escalated_and_one_to_one_is_named():
    table = people.made_up(160)
    known = table.rows.drop_duplicates("thing")
    new = table.rows.drop(known.index)
    result = tables.run(Table(pd.concat([new, new[:10].assign(id=new["id"] + "x")]), table.fields, known))
    rows = result.rows
    seconds = rows[rows["thing"].isin(rows["thing"][rows["action"] == "accept"]) & (rows["action"] != "accept")]
    assert len(seconds) > 12
    assert (seconds["action"] == "escalate").mean() > 0.9
    assert "one_to_one = false" in repr(result)
