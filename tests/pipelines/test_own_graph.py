"""gatecal inside a user's Dagster project, and Dagster's history held against gatecal's own."""

import runpy
import shutil
import subprocess
import sys

import dagster as dg
import pandas as pd
import pytest
from gatecal.pipelines import build_definitions

from gatecal import Gate
from gatecal.sources import read
from tests.helpers import GATECAL, SCORES_GATE, assert_dagster_agrees, pool_rows, query_rows, score_rows

pytestmark = pytest.mark.slow

RECORD = dg.AssetKey(["gates", "g", "record"])


@pytest.fixture
def instance(pool_project):
    assert pool_project.cli("run").code == 0
    with dg.DagsterInstance.from_config(str(pool_project.store / "dagster")) as instance:
        yield instance


def materialize(project, instance, *keys):
    job = build_definitions(project.file).resolve_implicit_global_asset_job_def()
    selection = [dg.AssetKey.from_user_string(key) for key in keys] or None
    return job.execute_in_process(instance=instance, asset_selection=selection, raise_on_error=False)


def failed(result):
    return {
        check.check_name: check.severity.value for check in result.get_asset_check_evaluations() if not check.passed
    }


def users_definitions(project_file, rows):
    @dg.asset(key=["warehouse", "faq-v1.2"])
    def faq():
        rows.to_parquet(f"{project_file.parent}/pool.parquet")

    @dg.asset(ins={"gate": dg.AssetIn(RECORD)})
    def deployed(gate: Gate):
        return gate.record

    return dg.Definitions.merge(dg.Definitions([faq, deployed]), build_definitions(project_file))


def test_one_run_writes_the_pool_recalibrates_and_hands_on_the_new_gate(pool_project, instance):
    old = pool_project.status()["record"]
    pool_project.edit('data = "pool.parquet"', 'data = "pool.parquet"\ndeps = ["warehouse/faq-v1.2"]')
    assert pool_project.status()["state"] == "fresh"
    assert pool_project.cli("run").code == 0
    # A gate that fails early makes gatecal look at the pool before the user's asset has written it.
    pool_project.add('[gates.a]\nkind = "pool"\npool = "items"\ndata = "none.parquet"')
    definitions = users_definitions(pool_project.file, pool_rows(700, seed=5))
    dg.Definitions.validate_loadable(definitions)
    job = definitions.resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=instance, raise_on_error=False)
    served = result.output_for_node("deployed")
    assert served["pool_size"] == 700
    assert old != served["id"] == pool_project.status()["record"]
    assert_dagster_agrees(pool_project, instance)


def test_a_worse_record_fails_a_check_and_with_require_stops_the_users_asset(pool_project, instance):
    pool_project.edit('data = "pool.parquet"', 'data = "pool.parquet"\ndeps = "warehouse/faq-v1.2"')

    def run():
        job = users_definitions(pool_project.file, pool_rows(30)).resolve_implicit_global_asset_job_def()
        return job.execute_in_process(instance=instance, raise_on_error=False)

    pool_project.add("require.max_auc_drop = 0.01")
    result = run()
    assert failed(result) == {"require": "ERROR", "no_regression": "WARN"}
    assert not result.is_node_success("deployed")
    pool_project.edit("require.max_auc_drop = 0.01", "")
    result = run()
    assert result.success
    assert failed(result)["no_regression"] == "WARN"


@pytest.mark.parametrize("deps", ['["gates/g/record"]', '["two words"]'])
def test_deps_that_cannot_be_upstream_are_refused(pool_project, deps):
    result = pool_project.add(f"deps = {deps}").cli("run")
    assert result.code == 2
    assert "deps" in result.err


@pytest.mark.parametrize(
    "keys", [["gates/g/record"], ["gates/g/scores", "gates/g/record"], ["gates/g/record", "gates/g/drift"]]
)
def test_lineage_is_true_whatever_was_selected(pool_project, instance, keys):
    pool_project.write("pool.parquet", pool_rows(seed=5))
    assert materialize(pool_project, instance, *keys).success
    assert len(pool_project.history()) == 2
    assert_dagster_agrees(pool_project, instance)


def test_a_run_mends_a_history_that_has_moved_on_or_was_lost(pool_project, instance):
    original = pool_project.read("pool.parquet")
    pool_project.write("pool.parquet", pool_rows(seed=5))
    assert materialize(pool_project, instance, "pools/items/index").success
    pool_project.write("pool.parquet", original)
    assert pool_project.cli("run").code == 0
    assert_dagster_agrees(pool_project, instance)
    shutil.rmtree(pool_project.store / "dagster")
    assert pool_project.cli("run").code == 0
    with dg.DagsterInstance.from_config(str(pool_project.store / "dagster")) as fresh:
        assert_dagster_agrees(pool_project, fresh)


def test_a_rollback_shows_in_dagster_and_stays_there(pool_project, instance):
    first = pool_project.cli("show", "g", "--json").json
    pool_project.write("pool.parquet", pool_rows(seed=5))
    assert pool_project.cli("run").code == 0
    for command in (["promote", "g", first["id"]], ["run"]):
        assert pool_project.cli(*command).code == 0
        tags = instance.get_latest_materialization_event(RECORD).asset_materialization.tags
        assert tags["dagster/data_version"] == first["id"]
        assert tags["dagster/input_data_version/gates/g/scores"] == first["inputs"]["scores"]


def test_checks_show_the_cause_and_claim_nothing_else(scores_project):
    with dg.DagsterInstance.ephemeral() as instance:
        scores_project.write("scores.csv", score_rows(shift=0))
        assert {"informative", "certified"} <= set(failed(materialize(scores_project, instance)))
        scores_project.write("scores.csv", score_rows().rename(columns={"label": "lable"}))
        found = failed(materialize(scores_project, instance))
    assert [name for name in found if found[name] == "ERROR"] == ["columns_present"]


DEFINITIONS = """
from gatecal.pipelines import build_definitions
defs = build_definitions("gatecal.toml")
"""


@pytest.mark.parametrize("place", ["definitions.py", "src/app/definitions.py"])
def test_definitions_load_from_any_working_directory(scores_project, tmp_path, monkeypatch, place):
    (path := scores_project.path / place).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(DEFINITIONS)
    monkeypatch.chdir(tmp_path)
    assert RECORD in {spec.key for spec in runpy.run_path(str(path))["defs"].resolve_all_asset_specs()}


COMPONENT = """
import pathlib, dagster as dg
defs = dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__).parent)
assert defs.resolve_job_def("recalibrate_gates").execute_in_process().success and len(defs.sensors) == 3
"""


def test_the_component_loads_from_yaml_and_runs(scores_project, tmp_path):
    (folder := scores_project.path / "app" / "defs" / "gates").mkdir(parents=True)
    (folder / "defs.yaml").write_text(
        "type: gatecal.pipelines.GatecalComponent\nattributes:\n  project: gatecal.toml\n"
    )
    (scores_project.path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "app"\n'
    )
    for package in (folder.parent, folder.parent.parent):
        (package / "__init__.py").touch()
    (scores_project.path / "main.py").write_text(COMPONENT)
    subprocess.run([sys.executable, scores_project.path / "main.py"], cwd=tmp_path, check=True)
    assert scores_project.status()["state"] == "fresh"


def after_each_read(monkeypatch, action):
    original = read.read_table
    monkeypatch.setattr(read, "read_table", lambda *arguments: (original(*arguments), action())[0])


def test_prune_leaves_a_starting_run_alone(pool_project, monkeypatch):
    pool_project.calibrate()
    pool_project.write("queries.parquet", query_rows(seed=5))
    pruned = []
    after_each_read(
        monkeypatch, lambda: pruned.append(subprocess.run([*GATECAL, "prune", "-p", pool_project.file]).returncode)
    )
    assert pool_project.cli("run").code == 0
    assert set(pruned) == {1}


@pytest.mark.parametrize("reads", [1, 2])
def test_two_gates_whose_shared_file_changes_mid_run_say_so(scores_project, monkeypatch, reads):
    scores_project.add(SCORES_GATE.replace("gates.g", "gates.other") + 'positive = "1"\nnegative = "0"')
    scores_project.add(SCORES_GATE.replace("gates.g", "gates.twin"))
    left = iter(range(reads, -9, -1))
    longer = pd.concat([score_rows(), score_rows(seed=1)])
    after_each_read(monkeypatch, lambda: next(left) == 1 and scores_project.write("scores.csv", longer))
    result = scores_project.cli("run")
    assert result.code == 2
    assert "still being written" in result.err
    assert "Unexpected" not in result.err
    assert scores_project.cli("run").code == 0
