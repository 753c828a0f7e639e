"""Search, the pool statistics and the temperature, each against a slow and obvious version."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import entropy

from gatecal import Gate, Project
from gatecal.record.schema import Record
from gatecal.scoring.statistics import STATISTICS
from gatecal.stages.scores import record_rows
from gatecal.stats.attention import Neighbourhood
from gatecal.store.artifacts import Store
from tests.helpers import pool_rows, query_rows


def units(rows):
    vectors = np.stack(rows["vector"]).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def by_definition(name, query, items, answers, beta, k=20):
    order = np.argsort(-items @ query)[:k]
    near, answers = items[order], answers[order]
    s = near @ query
    w = softmax(beta * s)
    states = [query]
    for _ in range(10):
        step = softmax(beta * (near @ states[-1])) @ near
        states.append(step / np.linalg.norm(step))
    rival = next((i for i in range(len(s)) if answers[i] != answers[0]), -1)
    return {
        "top1": s[0],
        "first_contact": query @ states[1],
        "entropy": 1 - entropy(w) / np.log(len(s)),
        "ratio": 1 - (1 - s[0]) / (1 - s[rival]),
        "support": s[0] * w[answers == answers[0]].sum(),
        "settled": states[-1] @ states[-2],
    }[name]


@pytest.mark.parametrize("pool_size", [400, 7])
@pytest.mark.parametrize("name", [name for name in STATISTICS if name != "learned"])
def test_each_statistic_in_calibration_apply_drift_report_and_the_runtime(pool_project, name, pool_size):
    pool, queries = pool_rows(pool_size), query_rows()
    pool_project.add(f'statistic = "{name}"\nbeta = 12').write("pool.parquet", pool)
    record, items, answers = pool_project.calibrate(), units(pool), pool["answer"].to_numpy()
    expected = [by_definition(name, query, items, answers, 12) for query in units(queries)]
    assert np.sort(record_rows(Store(pool_project.store), Record.of(record)).scores) == pytest.approx(
        np.sort(expected), abs=1e-9
    )
    if pool_size == 7 or record["verdict"] == "uninformative":
        return
    pool_project.cli("apply", "g", pool_project.path / "queries.parquet", "-o", pool_project.path / "out.csv")
    assert pool_project.read("out.csv")["score"].tolist() == pytest.approx(expected, abs=1e-9)
    gate, query = Gate.open(pool_project.file, "g"), units(queries)[0]
    assert gate.score_neighbours(items @ query, answers=answers, query=query, vectors=items) == pytest.approx(
        expected[0]
    )
    pool_project.write("pool.parquet", pd.concat([pool, pool_rows(1, seed=9)]))
    assert pool_project.status()["checks"]["promise"]["figures"]["auc"] == pytest.approx(record["auc"], abs=0.01)
    pool_project.cli("report", "g", "-o", page := pool_project.path / "report.html")
    assert f"score &gt;= {record['operating_point']['t_high']:.{record['decimals']}f}" in page.read_text()


def test_missing_neighbours_are_passed_over():
    near = Neighbourhood(np.array([[0.9, 0.5, -np.inf], [-np.inf] * 3]), np.array([[1, 1, 2]] * 2))
    assert STATISTICS["ratio"].compute(near, 10) == pytest.approx([0.8, np.nan], nan_ok=True)
    assert STATISTICS["support"].compute(near, 10) == pytest.approx([0.9, np.nan], nan_ok=True)


@pytest.mark.parametrize("with_answers", [True, False])
def test_the_temperature_by_definition(pool_project, with_answers):
    pool = pool_rows(120)
    items, answers, grid = units(pool), pool["answer"].to_numpy(), np.geomspace(0.5, 200, 81)
    lengths = np.zeros(81)
    for i, item in enumerate(items):
        order = [j for j in np.argsort(-items @ item) if j != i][:20]
        for step, beta in enumerate(grid):
            w = softmax(beta * (items[order] @ item))
            by_answer = -np.log(max(w[answers[order] == answers[i]].sum(), 1e-12))
            lengths[step] += (
                by_answer if with_answers else 12 * np.log(2 * np.pi * np.e * np.mean((item - w @ items[order]) ** 2))
            )
    pool_project.write("pool.parquet", pool if with_answers else pool[["vector"]])
    attention = pool_project.add('statistic = "entropy"').calibrate()["attention"]
    assert (attention["beta"], attention["description_length"]) == pytest.approx(
        (grid[lengths.argmin()], lengths.min()), abs=1e-3
    )


@pytest.mark.parametrize(
    ("index", "good"),
    [('"HNSW16"', True), ('"IVF8,Flat"\nsearch = "nprobe=8"', True), ('"IVF40,Flat"', False), ('"PQ4x4"', False)],
)
@pytest.mark.slow
def test_approximate_indexes_are_used_as_configured_and_repeat(pool_project, index, good):
    import shutil

    flat = pool_project.calibrate()
    result = pool_project.edit('data = "pool', f'index = {index}\ndata = "pool').cli("run", "--json")
    record = pool_project.cli("show", "g", "--json").json
    assert result.code == 0
    assert ("recall" not in [check["name"] for check in result.json["gates"][0]["checks"]]) == good
    assert (record["negative_set"]["mean"] == pytest.approx(flat["negative_set"]["mean"], abs=3e-3)) == good
    shutil.rmtree(pool_project.store)
    pool_project.write("pool.parquet", pool_rows()[::-1])
    assert pool_project.calibrate()["id"] == record["id"]


@pytest.mark.slow
def test_an_index_that_the_pool_is_too_small_for_says_so(pool_project):
    result = pool_project.edit('data = "pool', 'index = "IVF1000,Flat"\ndata = "pool').cli("run")
    assert result.code == 2
    assert "training points" in result.err


def test_wrong_answers_count_as_errors_and_can_be_the_target(pool_project):
    pool, queries = pool_rows(), query_rows(1500)
    pool_project.add("target = { error = 0.1 }").write("queries.parquet", queries)
    record, similarities = pool_project.calibrate(), units(queries) @ units(pool).T
    accepted = similarities.max(axis=1) >= record["operating_point"]["t_high"]
    right = pool["answer"].to_numpy()[similarities.argmax(axis=1)] == queries["answer"]
    assert record["error_rate"] == pytest.approx(1 - right[accepted].mean())
    assert record["top1_accuracy"] == pytest.approx(right[accepted & (queries["label"] == 1)].mean())
    assert record["top1_accuracy"] < 1
    assert record["operating_point"]["target"]["far"] is None
    assert record["verdict"] == "certified"
    assert 0.06 < record["error_rate"] < record["operating_point"]["error_bound"] <= 0.1
    assert pool_project.edit("0.1", "0.0001").calibrate()["verdict"] == "provisional"


def test_auto_chooses_on_rows_of_its_own(pool_project):
    record = pool_project.add('statistic = "auto"').calibrate()
    candidates = record["selection"]["candidates"]
    assert candidates[record["statistic"]]["merit"] == max(found["merit"] for found in candidates.values())
    assert record["selection"]["rows"] + record["positive_set"]["n"] + record["negative_set"]["n"] == 600
    assert pool_project.status()["checks"]["promise"]["figures"]["far"] == record["operating_point"]["far"]
    pool_project.write("queries.parquet", query_rows(15))
    assert pool_project.calibrate()["selection"] is None


def test_compare_always_has_top1_and_promotes_nothing(pool_project):
    rows = pool_project.cli("compare", "g", "--statistics", "support", "--json").json["rows"]
    assert [row["statistic"] for row in rows] == ["top1", "support"]
    assert not list(pool_project.store.glob("gates/*/*"))
    record = pool_project.calibrate()
    assert all(rows[0][name] == record[name] for name in ("auc", "coverage", "ambiguity_fraction", "floor"))


def test_compare_models(text_project):
    text_project.add('[models.short]\nname = "Xenova/all-MiniLM-L6-v2"\nmax_tokens = 5')
    rows = text_project.cli("compare", "router", "--models", "Xenova/all-MiniLM-L6-v2,short", "--json").json["rows"]
    assert rows[0]["auc"] == text_project.calibrate("router")["auc"] > rows[1]["auc"]


def test_a_beta_for_each_query_is_the_likeliest_of_its_grid(pool_project):
    record = pool_project.add('statistic = "entropy"\nbeta = "per-query"\nk = 8').calibrate()
    items, answers, grid, betas, expected = (
        units(pool_rows()),
        pool_rows()["answer"].to_numpy(),
        np.geomspace(0.1, 5000, 81),
        [],
        [],
    )
    for query in units(query_rows()):
        near = items[np.argsort(-items @ query)[:8]]
        others = (near @ near.T - 1)[~np.eye(8, dtype=bool)].reshape(8, 7)
        betas.append(
            grid[(logsumexp(grid[:, None, None] * others, axis=2).sum(axis=1) + 8 * 12 * np.log(grid)).argmax()]
        )
        expected.append(1 - entropy(softmax(betas[-1] * near @ query)) / np.log(8))
    assert record["attention"]["beta"] == np.median(betas)
    assert len(set(betas)) > 3
    assert Project(pool_project.file).apply("g", query_rows())["score"].tolist() == pytest.approx(expected, abs=1e-6)
    served = Gate(record).score_neighbours(items @ query, answers=answers, query=query, vectors=items)
    assert served == pytest.approx(expected[-1], abs=1e-6)
