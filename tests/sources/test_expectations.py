"""A user's own Great Expectations suite on a pool or on a gate's rows."""

import json
import subprocess
import sys

import pytest

from gatecal.errors import FindingError, InputError
from tests.helpers import ROOT, pool_rows, score_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("expectations")]


def save_suite(path, *expectations):
    """As the manual says to."""
    import great_expectations as gx

    made = [getattr(gx.expectations, name)(**arguments) for name, arguments in expectations]
    path.write_text(json.dumps(gx.ExpectationSuite("mine", made).to_json_dict()))


IN_SET = ("ExpectColumnValuesToBeInSet", {"column": "locale", "value_set": ["en", "de"]})


@pytest.fixture
def checked_pool(pool_project):
    pool_project.write("pool.parquet", pool_rows().assign(locale="en"))
    save_suite(pool_project.path / "suite.json", IN_SET)
    return pool_project.edit('data = "pool.parquet"', 'data = "pool.parquet"\nexpectations = "suite.json"')


def suite_checks(project):
    """Whether the asset check passed in each Dagster run, the oldest first."""
    import dagster as dg
    from gatecal.pipelines.instance import open_instance

    from gatecal.store.artifacts import Store

    with open_instance(Store(project.store)) as instance:
        events = (
            record.event_log_entry.dagster_event.event_specific_data
            for run in instance.get_runs()[::-1]
            for record in instance.get_records_for_run(
                run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION
            ).records
        )
        return [event.passed for event in events if event.check_name == "expectations"]


def test_a_pool_that_fails_its_suite_is_not_stored_and_the_check_shows_it(checked_pool):
    assert checked_pool.cli("run").code == 0
    snapshots = set((checked_pool.store / "artifacts" / "snapshots").iterdir())
    grown = pool_rows(600).assign(locale=["en"] * 598 + ["xx", "xx"])
    checked_pool.write("pool.parquet", grown)
    failed = checked_pool.cli("run")
    assert failed.code == 1
    assert "expect_column_values_to_be_in_set on 'locale': 2 rows fail, such as row 599, 600" in " ".join(
        (failed.out + failed.err).split()
    )
    assert set((checked_pool.store / "artifacts" / "snapshots").iterdir()) == snapshots
    assert len(checked_pool.history()) == 1
    checked_pool.write("pool.parquet", grown.assign(locale="de"))
    assert checked_pool.cli("run").code == 0
    assert len(checked_pool.history()) == 2
    assert suite_checks(checked_pool) == [True, False, True]


def test_a_suite_changes_no_record_and_a_stricter_one_is_noticed(checked_pool):
    with_suite = checked_pool.calibrate()["id"]
    save_suite(checked_pool.path / "suite.json", ("ExpectTableRowCountToBeBetween", {"min_value": 1000}))
    with pytest.raises(FindingError, match="row_count_to_be_between: it is 400"):
        checked_pool.calibrate()
    assert checked_pool.edit('expectations = "suite.json"', "").calibrate()["id"] == with_suite


def test_a_suite_sees_a_csv_under_its_own_names_with_numbers_as_numbers(scores_project):
    rows = score_rows().rename(columns={"score": "cosine"}).assign(votes=3)
    scores_project.write("scores.csv", rows)
    scores_project.add('columns = { score = "cosine" }\nexpectations = "suite.json"')
    within = [
        ("ExpectColumnValuesToBeBetween", {"column": name, "max_value": 9}) for name in ("cosine", "votes", "label")
    ]
    save_suite(scores_project.path / "suite.json", *within)
    assert scores_project.calibrate()["verdict"] == "certified"
    rows.loc[4, "votes"] = 10
    scores_project.write("scores.csv", rows)
    with pytest.raises(FindingError, match=r"on 'votes': 1 rows fail, such as row 6\."):
        scores_project.calibrate()
    scores_project.write("scores.csv", rows.drop(columns="votes"))
    with pytest.raises(FindingError, match="'votes': there is no such column"):
        scores_project.calibrate()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        ("expectations:\n- a", "is no suite"),
        ('{"expectations": [{"type": "expect_miracles", "kwargs": {}}]}', "is no suite"),
        ('{"expectations": [{"expectation_type": "expect_column_to_exist", "kwargs": {}}]}', "is no suite"),
    ],
)
def test_a_file_that_is_no_suite_is_named(checked_pool, content, cause):
    path = checked_pool.path / "suite.json"
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=f"suite.json {cause}"):
        checked_pool.calibrate()


def test_great_expectations_is_started_only_to_check_a_new_table(checked_pool):
    checked_pool.calibrate()
    program = """
import sys
from pathlib import Path
from tests.helpers import Folder, pool_rows
project = Folder(Path(sys.argv[1]))
project.calibrate()
project.write("pool.parquet", pool_rows(600).assign(locale="en"))
project.write("log.parquet", pool_rows(500, seed=7))
project.add('[gates.queue]\\nkind = "pool"\\npool = "items"\\ntraffic = "log.parquet"\\ntarget = { error = 0.05 }')
assert project.status()["state"] == "stale"
project.look()
assert project.cli("label", "queue", "-o", project.path / "sheet.csv").code == 0
assert "great_expectations" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, checked_pool.path], check=True, cwd=ROOT)
