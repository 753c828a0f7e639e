"""Rows that labels call different are never in one cluster."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, settle

S, G, M, N = range(4)


def settled(proposed, labels):
    places = np.arange(len(proposed))
    keys = places.astype(np.uint64)
    scores = np.where(proposed == places, np.nan, 0.99)
    rows = pd.DataFrame({"key": keys, "side": 0, "rank": places, "survivor": proposed, "score": scores})
    doubts = pd.DataFrame({"a": places[:0], "b": places[:0], "score": scores[:0]})
    right = {pair_ids(keys[[a]], keys[[b]])[0]: is_same for (a, b), is_same in labels.items()}
    return settle(Proposals(rows, doubts, False, False), 0.9, right)


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_does_not_follow_its_survivor_into_a_row_that_it_is_not(order):
    labels = dict([((G, S), True), ((M, S), False)][::order])
    assert settled([S, G, G, G], labels).survivors.tolist() == [S, S, M, S]


def test_two_different_rows_with_one_survivor_both_go_to_review():
    found = settled([S, S, S, S], {(M, N): False})
    assert found.survivors.tolist() == [S, S, M, N]
    assert sorted(found.review["a"]) == [M, N]


def test_of_those_the_one_that_a_label_vouches_for_stays():
    assert settled([S, S, S, S], {(M, N): False, (M, S): True}).survivors.tolist() == [S, S, S, N]


ROWS = st.integers(0, 6)
PAIRS = st.tuples(ROWS, ROWS).filter(lambda pair: pair[0] < pair[1])


@given(st.lists(st.integers(0, 2), min_size=7, max_size=7), st.dictionaries(PAIRS, st.booleans(), max_size=9))
def test_no_labels_put_a_pair_that_is_labelled_wrong_together(clusters, labels):
    survivors = settled([clusters.index(one) for one in clusters], labels).survivors
    assert [pair for pair, is_same in labels.items() if not is_same and survivors[pair[0]] == survivors[pair[1]]] == []
