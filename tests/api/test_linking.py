"""`apply --within` and `--against`."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, GatecalWarning, Project
from tests.helpers import VECTOR_PAIR_GATE, example, vector_pairs


@pytest.fixture
def angles(folder):
    """A gate that accepts vectors within about 0.2 radians."""
    random = np.random.default_rng(0)
    cosines = np.r_[random.uniform(0.9, 1, 200), random.uniform(0, 0.98, 200) ** 0.2]
    folder.write("pairs.parquet", vector_pairs(cosines, random).assign(label=[1] * 200 + [0] * 200))
    folder.configure(VECTOR_PAIR_GATE).calibrate()
    return Project(folder.file)


def at(*radians):
    return pd.DataFrame({"vector": [[np.cos(angle), np.sin(angle)] for angle in radians]})


def test_within_gives_what_asking_about_every_pair_gives(text_project):
    text_project.write("pairs.csv", example("pairs")[:300])
    text_project.calibrate("dedup")
    pairs, gate = example("pairs")[300:330], Gate.open(text_project.file, "dedup")
    texts = [*pairs["text_a"], *pairs["text_b"], pairs["text_a"][300], "", "", "🐶🐱", "🚗🚕"]
    table = text_project.write("table.csv", pd.DataFrame({"text": texts, "note": "=1+1"}))
    out, review = text_project.path / "out.csv", text_project.path / "review.csv"
    result = text_project.cli("apply", "dedup", table, "--within", "-o", out, "--review", review, "--neighbours", 40)
    assert result.code == 0 and "bound is on pairs" in result.out
    rows, every = text_project.read("out.csv"), list(combinations(range(60), 2))
    actions = dict(
        zip(every, (one.action for one in gate.ask_many([(texts[a], texts[b]) for a, b in every])), strict=True)
    )
    together = {(a, b) for a, b in every if rows["cluster"][a] == rows["cluster"][b]}
    linked = np.eye(60, dtype=bool)
    for (a, b), action in actions.items():
        linked[a, b] = linked[b, a] = action == "accept"
    assert together == set(filter(np.linalg.matrix_power(linked, 60).__getitem__, every)) != set()
    listed = {
        (a, rows["row"].tolist().index(int(b)))
        for a in range(60)
        for b in str(rows["escalated_with"].fillna("")[a]).split()
    }
    assert {(a, b) for a, b in listed if a < b < 60} == {pair for pair in every if actions[pair] == "escalate"}
    assert rows["cluster"][60] == rows["cluster"][0] and (rows["cluster_size"][61:] == 1).all()
    assert {"text_a", "text_b", "label"} <= set(text_project.read("review.csv"))


def test_a_chain_is_one_cluster_with_a_warning(angles):
    with pytest.warns(GatecalWarning, match="Chaining.*cluster 1, of 12"):
        rows = angles.apply("g", at(*np.arange(12) / 10, 3, 3.01), within=True)
    assert rows["cluster"].tolist() == [1] * 12 + [2, 2]


@pytest.mark.filterwarnings("error")
def test_a_large_tight_cluster_is_whole_and_gets_no_warning(angles):
    rows = angles.apply("g", at(*np.arange(30) / 1000, *0.06 + np.arange(30) / 1000, 2), within=True)
    assert rows["cluster_size"].tolist() == [60] * 60 + [1]


def test_against_names_each_rows_match(angles):
    rows = angles.apply("g", at(0, 1, 2.3), against=at(2, 0.05, 0.01).assign(id=["x", "y", "z"]))
    assert rows[["action", "match"]].to_numpy().tolist() == [["accept", "z"], ["reject", ""], ["escalate", ""]]
    assert len(angles.apply("g", at(1), within=True)) == 1


def test_only_a_pair_gate_links_and_neither_table_is_replaced(pool_project):
    pool_project.calibrate()
    table, other = (pool_project.write(name, pool_project.read("pool.parquet")) for name in ("a.parquet", "b.parquet"))
    assert "pair gate" in pool_project.cli("apply", "g", table, "--within", "-o", pool_project.path / "o.csv").err
    assert "b.parquet" in pool_project.cli("apply", "g", table, "--against", other, "-o", other).err
