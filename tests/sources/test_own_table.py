"""A suite gives what Great Expectations gives on the user's own frame."""

import json
import re
import sqlite3

import numpy as np
import pandas as pd
import pytest

import gatecal
from gatecal.errors import FindingError, GatecalWarning
from tests.helpers import LETTERS_MODEL, PAIR_GATE, example, pool_rows, score_rows
from tests.sources.test_expectations import save_suite

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("expectations")]


def cycled(*cells):
    return np.resize(np.array(cells, dtype=object), 600).tolist()


ROWS = score_rows().rename(columns={"score": "Score"})
ROWS = ROWS.assign(
    code=cycled("007", "010", "123"),
    digits=cycled("1", "2"),
    note=cycled("", "fine"),
    country=cycled("NA", "DE"),
    slice=cycled(" web ", "cafe\N{COMBINING ACUTE ACCENT}"),
    gap=cycled(None, "a"),
    votes=pd.array(cycled(2**60 + 1, None), "Int64"),
    flag=cycled(True, False),
    day=pd.to_datetime(cycled("2024-01-01", "2024-06-01")),
)
EXPECTATIONS = [
    ("ExpectTableColumnsToMatchOrderedList", {"column_list": list(ROWS)}),
    ("ExpectTableRowCountToEqual", {"value": 600}),
    ("ExpectColumnValuesToMatchRegex", {"column": "code", "regex": r"^\d{3}$"}),
    ("ExpectColumnValuesToBeInSet", {"column": "code", "value_set": [7, 10, 123]}),
    ("ExpectColumnValuesToBeInSet", {"column": "digits", "value_set": ["1", "2"]}),
    ("ExpectColumnValuesToNotBeNull", {"column": "note"}),
    ("ExpectColumnValueLengthsToBeBetween", {"column": "note", "min_value": 1}),
    ("ExpectColumnValuesToNotBeNull", {"column": "country"}),
    ("ExpectColumnValuesToNotMatchRegex", {"column": "slice", "regex": "^ "}),
    ("ExpectColumnValueLengthsToEqual", {"column": "slice", "value": 5}),
    ("ExpectColumnValuesToNotBeNull", {"column": "gap"}),
    ("ExpectColumnValuesToBeInSet", {"column": "votes", "value_set": [2**60 + 1]}),
    ("ExpectColumnValuesToBeOfType", {"column": "votes", "type_": "float64"}),
    ("ExpectColumnValuesToBeOfType", {"column": "flag", "type_": "bool"}),
    ("ExpectColumnValuesToBeOfType", {"column": "label", "type_": "int64"}),
    ("ExpectColumnMeanToBeBetween", {"column": "Score", "min_value": 0.5}),
    ("ExpectColumnValuesToBeOfType", {"column": "day", "type_": "datetime64"}),
]


def failed_on(frame, path):
    """The oracle: each expectation's type and column, for those that fail on this frame."""
    import great_expectations as gx

    asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("a").add_dataframe_asset("b")
    batch = asset.add_batch_definition_whole_dataframe("c").get_batch({"dataframe": frame})
    results = batch.validate(gx.ExpectationSuite(**json.loads(path.read_text()))).results
    return sorted(
        (result.expectation_config.type, result.expectation_config.kwargs.get("column", ""))
        for result in results
        if not result.success
    )


def failed_in(calibrate):
    with pytest.raises(FindingError) as error:
        calibrate()
    return sorted(re.findall(r"(expect_\w+)(?: on '(\w+)')?:", str(error.value)))


def as_parquet(path):
    ROWS.to_parquet(path / "a.parquet", row_group_size=100)
    return path / "a.parquet", pd.read_parquet(path / "a.parquet")


def as_json_lines(path):
    ROWS.to_json(path / "a.jsonl", orient="records", lines=True, date_format="iso")
    return path / "a.jsonl", pd.DataFrame(map(json.loads, (path / "a.jsonl").read_text().splitlines()))


def as_csv(path):
    ROWS.to_csv(path / "a.csv", index=False)
    return path / "a.csv", pd.read_csv(path / "a.csv", dtype={"code": str}, keep_default_na=False, na_values=[""])


def as_sqlite(path):
    with sqlite3.connect(path / "a.db") as connection:
        ROWS.to_sql("rows", connection, index=False)
        source = {"source": "sql", "url": f"sqlite:///{path}/a.db", "table": "rows"}
        return source, pd.read_sql("select * from rows", connection)


def as_frame(_path):
    return ROWS, ROWS


@pytest.mark.parametrize("kept", [as_parquet, as_json_lines, as_csv, as_sqlite, as_frame])
def test_each_expectation_ends_as_on_the_users_own_frame(tmp_path, kept):
    data, frame = kept(tmp_path)
    save_suite(suite := tmp_path / "suite.json", *EXPECTATIONS)
    assert failed_in(lambda: gatecal.calibrate(data, expectations=str(suite))) == failed_on(frame, suite)


@pytest.mark.parametrize("on_vectors", [[], [("ExpectColumnValuesToNotBeNull", {"column": "vector"})]])
def test_a_pool_has_its_vectors_and_its_index_stays_an_index(pool_project, on_vectors):
    pool_project.write("pool.parquet", pool_rows().sample(frac=1, random_state=0))
    columns = ("ExpectTableColumnCountToEqual", {"value": 2})
    save_suite(pool_project.path / "suite.json", columns, *on_vectors)
    pool_project.edit('data = "pool.parquet"', 'data = "pool.parquet"\nexpectations = "suite.json"')
    assert pool_project.calibrate()["verdict"] == "certified"


def test_triplets_are_seen_as_triplets(folder):
    pairs = example("pairs").query("label == 1")[:200]
    folder.write(
        "pairs.csv",
        pd.DataFrame({"anchor": pairs["text_a"], "positive": pairs["text_b"], "negative": np.roll(pairs["text_b"], 7)}),
    )
    rows = ("ExpectTableRowCountToEqual", {"value": 200})
    save_suite(folder.path / "suite.json", rows, ("ExpectColumnToExist", {"column": "anchor"}))
    assert folder.configure(f'{LETTERS_MODEL}{PAIR_GATE}expectations = "suite.json"').calibrate()


def too_few_rows(severity):
    return "ExpectTableRowCountToBeBetween", {"min_value": 1000, "severity": severity}


@pytest.mark.parametrize("severity", ["info", "warning"])
def test_only_a_critical_expectation_blocks(tmp_path, severity):
    save_suite(suite := tmp_path / "suite.json", too_few_rows(severity))
    with pytest.warns(GatecalWarning, match="not critical.*it is 600"):
        assert gatecal.calibrate(score_rows(), expectations=str(suite)).verdict == "certified"
    save_suite(suite, too_few_rows(severity), ("ExpectColumnToExist", {"column": "locale", "severity": "critical"}))
    assert failed_in(lambda: gatecal.calibrate(score_rows(), expectations=str(suite))) == [
        ("expect_column_to_exist", "locale")
    ]


def test_a_run_shows_a_warning_and_promotes(scores_project):
    save_suite(scores_project.path / "suite.json", too_few_rows("info"))
    result = scores_project.add('expectations = "suite.json"').cli("run")
    assert result.code == 0
    assert "not critical" in " ".join(result.out.split())


def test_a_suite_keeps_its_parameters(tmp_path):
    listed = [{"type": "expect_table_row_count_to_equal", "kwargs": {"value": {"$PARAMETER": "rows"}}}]
    (suite := tmp_path / "suite.json").write_text(
        json.dumps({"expectations": listed, "suite_parameters": {"rows": 600}})
    )
    assert gatecal.calibrate(score_rows(), expectations=str(suite)).verdict == "certified"


def test_a_refusal_by_an_earlier_release_is_tried_again(scores_project, monkeypatch):
    from gatecal.release.expectations import suites_version

    save_suite(scores_project.path / "suite.json", ("ExpectColumnToExist", {"column": "score"}))
    scores_project.add('expectations = "suite.json"')
    with monkeypatch.context() as earlier:
        earlier.setattr("gatecal.release.expectations.code_hash", lambda: "earlier")
        earlier.setattr("gatecal.sources.rules.expectations.own_table", lambda *_: pd.DataFrame({"other": [1]}))
        assert failed_in(scores_project.calibrate)
        refused = suites_version(scores_project.workspace(), "g")
    assert suites_version(scores_project.workspace(), "g") != refused
    assert scores_project.calibrate()["verdict"] == "certified"
