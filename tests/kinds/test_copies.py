"""Exact copies are merged with no label, if they say enough to name a thing."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gatecal
from benchmarks import people, tables
from gatecal.kinds.table import copies
from gatecal.kinds.table.cells import kind_of
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, settle

ANN = ["Ann", "Lee", "1980-02-03", "Oslo", "ann@lee.org"]
OTHERS = people.made_up(300).rows.drop_duplicates("thing")


def are_copies(one, other, among=()):
    columns = [pa.array(cells, pa.large_string()) for cells in zip(one, other, *among, strict=True)]
    groups = copies.groups_of_copies(columns, list(map(kind_of, columns)))
    return groups[0] == groups[1] != copies.NO_GROUP


@pytest.mark.parametrize("among", [(), OTHERS[people.made_up(2).fields].fillna("").to_numpy()], ids=["alone", "many"])
@pytest.mark.parametrize(
    ("row", "says_enough"),
    [
        (ANN, True),
        (["Ann", "Lee", "", "", "ann@lee.org"], True),
        (["", "", "", "Oslo", ""], False),
        (["", "", "", "Santa Cruz de Tenerife", ""], False),
        (["Ann", "", "", "Oslo", ""], False),
        (["Unknown", "N/A", "1900-01-01", "Oslo", "test@test.com"], False),
        (["-", "?", "--", "...", "-"], False),
        (["x", "x", "x", "x", "x"], False),
        ([""] * 5, False),
    ],
)
def test_equal_rows_are_copies_if_they_say_enough(row, says_enough, among):
    assert are_copies(row, row, among) == says_enough


@pytest.mark.parametrize(
    ("one", "other", "are_equal"),
    [
        ("Zelmora tablets 2.5 mg", "ZELMORA TABLETS 2.5 MG", True),
        ("Zelmora tablets 2.5 mg", "Zelmora tablets 25 mg", False),
        ("Learning C++ by example", "Learning C# by example", False),
        ("北京市朝阳区建国路八十八号", "北京市朝阳区建国路八十八号", True),
    ],
)
def test_copies_may_differ_in_letter_case_and_in_nothing_that_changes_a_value(one, other, are_equal):
    assert are_copies([one], [other]) == are_equal


def test_values_that_many_rows_share_name_nobody():
    random = np.random.default_rng(0)
    survey = np.column_stack([random.choice([f"{name}{i}" for i in range(8)], 400) for name in "abcd"])
    assert not are_copies(survey[0], survey[0], survey)


@pytest.mark.parametrize("budget", [0, 300])
def test_identical_rows_take_no_question(budget):
    result = gatecal.deduplicate(pd.DataFrame([ANN] * 10, columns=list("abcde")), label=pytest.fail, budget=budget)
    assert result.rows["survivor"].nunique() == 1
    assert result.record["table"]["copies"] == 9
    assert "exact copies" in result.promise


@pytest.mark.parametrize(("one_to_one", "matched"), [(True, 20), (False, 25)])
def test_a_row_is_matched_with_its_copy_in_the_other_table(one_to_one, matched):
    known = OTHERS.dropna()[:40]
    rows = pd.concat([known[:20], known[:5]]).assign(id=range(25))
    found = gatecal.deduplicate(rows, against=known, one_to_one=one_to_one, budget=0).rows.dropna(subset="survivor")
    assert len(found) == matched
    assert found["survivor"].map(known.set_index("id")["thing"]).tolist() == found["thing"].tolist()


def test_copies_hide_no_wrong_merges():
    """Half of the look-alikes are twins. Beside 1,000 copies, all could be merged within the target."""
    table = people.made_up(140)
    rows = table.rows.drop_duplicates(table.fields)
    is_twin = rows.duplicated("thing") & (np.arange(len(rows)) % 2 == 0)
    rows = rows.assign(thing=np.where(is_twin, -1 - rows.index, rows["thing"]))
    single = rows.drop_duplicates("thing", keep=False).query("thing >= 0").dropna()[:20]
    rows = pd.concat([rows, *[single] * 50]).assign(id=lambda rows: np.arange(len(rows)))
    asked = []

    def label(one, other):
        asked.append([one[name] for name in table.fields] == [other[name] for name in table.fields])
        return tables.is_same(one, other)

    result = gatecal.deduplicate(rows, fields=table.fields, label=label, budget=140)
    is_wrong = result.rows["survivor"].map(rows.set_index("id")["thing"]) != rows["thing"]
    figures = result.record["table"]
    assert figures["copies"] >= 900
    assert is_wrong.sum() <= 0.05 * (figures["merged"] - figures["copies"])
    assert not any(asked)


def settled(labels, cut=0.9):
    """Rows 2 and 3 are copies of row 1, which the score merges into row 0."""
    keys = np.arange(4, dtype=np.uint64)
    rows = pd.DataFrame({"key": keys, "side": 0, "rank": range(4), "survivor": 0, "original": [0, 1, 1, 1]})
    rows["score"] = [np.nan, 0.95, 0.95, 0.95]
    right = {pair_ids(keys[[a]], keys[[b]])[0]: is_same for (a, b), is_same in labels.items()}
    doubts = pd.DataFrame({"a": [0], "b": [0], "score": [0.0]})[:0]
    return settle(Proposals(rows, doubts, False, False), cut, right)


@pytest.mark.parametrize(
    ("labels", "cut", "survivors", "untested"),
    [
        ({}, 0.9, [0, 0, 0, 0], 0),
        ({}, 0.99, [0, 1, 1, 1], 2),
        ({(0, 3): True}, 0.99, [0, 0, 0, 0], 0),
        ({(0, 2): False}, 0.9, [0, 1, 1, 1], 2),
        ({(2, 3): False}, 0.99, [0, 1, 2, 3], 0),
    ],
)
def test_copies_go_with_their_original_unless_a_label_calls_them_different(labels, cut, survivors, untested):
    found = settled(labels, cut)
    assert found.survivors.tolist() == survivors
    assert found.is_copy.sum() == untested
