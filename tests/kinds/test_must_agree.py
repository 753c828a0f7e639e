"""Two rows that have different values in a column of `must_agree` are never in one cluster."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatecal
from benchmarks import people, tables
from gatecal import GatecalError
from gatecal.kinds.table import clustering
from gatecal.kinds.table.agreement import agreed_columns, agreed_values, disagree, with_todays_values
from gatecal.kinds.table.cells import kind_of
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.settling import Proposals, settle

pytestmark = pytest.mark.filterwarnings("ignore::gatecal.errors.StaleGateWarning")

PEOPLE = people.made_up(150)
ROWS = PEOPLE.rows.assign(ssn=np.resize(["", "111-22-3333", "111223333", "444-55-6666", "N/A"], 150))
PLACES = np.arange(6)
PAIRS = st.tuples(st.integers(0, 5), st.integers(0, 5)).filter(lambda pair: pair[0] < pair[1])


def most_values_in_a_cluster(rows):
    known = rows["ssn"].str.replace("-", "").where(rows["ssn"].str.len() > 3)
    return known.groupby(rows["survivor"]).nunique().max()


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [
        ("123-45-6789", "123456789", False),
        ("ab 12", "AB12", False),
        ("123-45-6789", "N/A", False),
        ("2021-03-14", "14 March 2021", False),
        ("123-45-6789", "123-45-6788", True),
        ("12345678901234567890", "12345678901234567891", True),
        ("2.5", "25", True),
        ("A+", "A-", True),
    ],
)
def test_values_are_compared_as_cells_are(one, other, differ):
    cells = pa.array([one, other], pa.large_string())
    assert disagree(*agreed_values([cells], [kind_of(cells)], [0])) == differ


@settings(max_examples=25)
@given(
    values=st.lists(st.integers(0, 2), min_size=6, max_size=6),
    likely=st.sets(PAIRS, min_size=1),
    same=st.sets(PAIRS, max_size=4),
    is_linked=st.booleans(),
    are_own=st.booleans(),
)
def test_no_score_label_or_empty_cell_joins_two_values(values, likely, same, is_linked, are_own):
    values = np.array(values, np.uint64)[:, None]
    sides = (PLACES >= 4) * is_linked
    likely, same = ([(a, b) for a, b in pairs if sides[a] != sides[b] or not is_linked] for pairs in (likely, same))
    ends = np.array(likely, dtype=int).reshape(-1, 2).T
    pairs = clustering.Pairs(ends, np.full(len(likely), 0.99), ends[1] // 5)
    found = (
        clustering.link(pairs, 6, False, values)
        if is_linked
        else clustering.cluster(pairs, PLACES, PLACES // 5, values)
    )
    keys = PLACES.astype(np.uint64)
    rows = pd.DataFrame({"key": keys, "side": sides, "rank": PLACES, **agreed_columns(values)})
    rows = rows.assign(survivor=found.survivors, score=found.scores)
    right = {pair_ids(keys[[a]], keys[[b]])[0]: True for a, b in same}
    doubts = pd.DataFrame({"a": PLACES, "b": PLACES, "score": 0.0})[:0]
    survivors = settle(Proposals(rows, doubts, is_linked, False), 0.9, right, list(right) * are_own).survivors
    assert not (disagree(values[:, None], values[None]) & (survivors[:, None] == survivors[None])).any()


def test_it_holds_against_the_labeller_in_ask_and_in_a_later_version(tmp_path):
    result = tables.run(PEOPLE._replace(rows=ROWS), must_agree=["ssn"], budget=170)
    assert result.record["table"]["merged"] > 20
    assert most_values_in_a_cluster(result.rows) == 1
    project = result.to_project(tmp_path)
    row = result.rows.query("action == 'accept' and ssn == '444-55-6666'").nlargest(1, "score").iloc[0].to_dict()
    gate = project.gate("gate")
    assert gate.ask(row).answer == row["survivor"]
    assert gate.ask(row | {"ssn": "999-99-0000"}).answer != row["survivor"]
    later = ROWS.assign(ssn=ROWS["ssn"].where(ROWS["ssn"] != "", "777-88-9999"))

    later.to_parquet(tmp_path / "rows.parquet")
    assert most_values_in_a_cluster(project.apply("gate")) == 1


def test_a_name_that_is_no_column_is_refused():
    with pytest.raises(GatecalError, match="snn"):
        gatecal.deduplicate(ROWS[:10], must_agree=["snn"], budget=0)


def test_a_record_from_before_the_key_merges_no_rows_that_disagree():
    keys = PLACES[:4].astype(np.uint64)
    rows = pd.DataFrame(
        {"key": keys, "side": 0, "rank": PLACES[:4], "survivor": 0, "score": [np.nan, 0.92, 0.99, 0.95]}
    )
    today = pd.DataFrame({"key": keys[:3], "text": ["", "111-22-3333", "444-55-6666"]})
    rows = with_todays_values(rows, today, ["ssn"], SimpleNamespace(matching={"must_agree": ["SSN"]}))
    doubts = pd.DataFrame({"a": PLACES, "b": PLACES, "score": 0.0})[:0]
    assert settle(Proposals(rows, doubts, False, False), 0.9, {}).survivors.tolist() == [0, 1, 0, 0]
