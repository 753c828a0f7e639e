"""From files to a record through Dagster."""

import json
import shutil

import dagster as dg
import jsonschema
import pandas as pd
import pytest
from gatecal.pipelines import build_definitions

from gatecal.record.schema import json_schema
from tests.helpers import ROOT, SCORES_GATE, Folder, cli, left_out, score_rows

SCHEMA = json.loads((ROOT / "docs" / "record.schema.json").read_text())


def test_the_published_schema_is_the_current_one():
    assert json_schema() == SCHEMA


def test_the_demo_certifies_both_gates_and_a_second_run_does_nothing(folder):
    first = cli("demo", folder.path, "--json")
    assert first.code == 0
    assert first.json["embedded"] > 1000
    assert [(gate["verdict"], gate["promoted"]) for gate in first.json["gates"]] == [("certified", True)] * 2
    records = set(folder.store.glob("gates/*/records/*"))
    second = folder.cli("run", "--json").json
    assert second["embedded"] == 0
    assert not any(gate["promoted"] for gate in second["gates"])
    assert [gate["record"] for gate in second["gates"]] == [gate["record"] for gate in first.json["gates"]]
    assert set(folder.store.glob("gates/*/records/*")) == records
    for gate in ("dedup", "router"):
        jsonschema.validate(folder.cli("show", gate, "--json").json, SCHEMA)
        assert len(folder.history(gate)) == 1
    summary = folder.cli("show", "router").out
    assert "At most 5% of negatives are accepted" in summary
    assert "pool size of 180" in summary
    assert "▒" in summary
    assert folder.cli("status").code == 0


def test_order_format_folder_and_cache_do_not_change_the_id(text_project, tmp_path):
    expected = {gate: text_project.calibrate(gate)["id"] for gate in ("dedup", "router")}
    other = Folder(tmp_path / "other").configure(text_project.file.read_text().replace(".csv", ".parquet"))
    for name in ("pairs", "faq", "queries"):
        other.write(f"{name}.parquet", text_project.read(f"{name}.csv").sample(frac=1, random_state=0))
    # Part of the pool first, so that the rest is embedded in other batches and searched incrementally.
    pool = other.read("faq.parquet")
    other.write("faq.parquet", pool[:120])
    other.calibrate("router")
    other.write("faq.parquet", pool)
    result = other.cli("run", "--json").json
    assert {gate["gate"]: gate["record"] for gate in result["gates"]} == expected
    assert result["embedded"] == 60 + 200


def test_assets_carry_versions_descriptions_metadata_and_checks(text_project):
    text_project.add(
        '[gates.a-b]\nkind="pool"\npool="faq"\ndata="queries.csv"\n[gates.a_b]\nkind="pool"\npool="faq"\ndata="queries.csv"'
    )
    definitions = build_definitions(text_project.file)
    specs = definitions.resolve_all_asset_specs()
    assert all(spec.description and spec.code_version for spec in specs)
    assert sorted(spec.key.path[-1] for spec in specs if spec.key.path[0] != "gates") == [
        "embeddings",
        "index",
        "minilm",
        "snapshot",
    ]
    result = definitions.resolve_job_def("recalibrate_gates").execute_in_process()
    made = {
        event.asset_key.to_user_string(): event.materialization for event in result.get_asset_materialization_events()
    }
    record = text_project.cli("show", "router", "--json").json
    versions = {key: materialization.tags["dagster/data_version"] for key, materialization in made.items()}
    assert len(made) == len(specs)
    assert all(materialization.metadata for materialization in made.values())
    assert versions["gates/router/record"] == record["id"]
    assert versions["pools/faq/snapshot"] == record["inputs"]["pool"]
    checks = {check.check_name for check in result.get_asset_check_evaluations() if check.passed}
    assert {
        "no_empty_text",
        "known_labels",
        "both_classes_present",
        "unique_ids",
        "held_out",
        "informative",
        "binding",
    } <= checks


def test_a_failed_expectation_blocks_its_gate_even_when_the_record_is_asked_for_alone(scores_project):
    scores_project.write("scores.csv", score_rows().assign(score=lambda rows: rows["score"].where(rows.index != 7)))
    job = build_definitions(scores_project.file).resolve_job_def("recalibrate_gates")
    result = job.execute_in_process(raise_on_error=False)
    (failed,) = [
        check for check in result.get_asset_check_evaluations() if check.severity.value == "ERROR" and not check.passed
    ]
    assert failed.check_name == "finite_scores"
    assert "row 9" in failed.metadata["finding"].value
    assert not result.get_asset_materialization_events()
    assert not job.execute_in_process(
        raise_on_error=False, asset_selection=[dg.AssetKey(["gates", "g", "record"])]
    ).success
    assert scores_project.status()["state"] == "missing"


def test_one_gates_failure_leaves_the_others_running_and_its_record_in_place(scores_project):
    scores_project.add(SCORES_GATE.replace("gates.g", "gates.other").replace("scores.csv", "other.csv"))
    scores_project.write("other.csv", score_rows(seed=1))
    before = scores_project.calibrate()["id"]
    scores_project.write("scores.csv", score_rows(shift=-2))
    result = scores_project.cli("run", "--json")
    assert result.code == 1
    assert "looks reversed" in result.err
    assert [(gate["verdict"], gate["promoted"]) for gate in result.json["gates"]] == [
        ("uninformative", False),
        ("certified", True),
    ]
    assert scores_project.status()["record"] == before
    assert scores_project.cli("promote", "g", result.json["gates"][0]["record"]).code == 1


def rewrite(name, change):
    return lambda project: project.write(name, change(project.read(name)))


BAD_INPUT = {
    "no such data file": lambda project: project.edit("queries.csv", "nothing.csv"),
    "no column 'label'": rewrite("queries.csv", lambda rows: rows.rename(columns={"label": "verdict"})),
    "Did you mean 'query_type'": lambda project: project.edit("query_type", "querytype"),
    "Did you mean 'faq'": lambda project: project.edit('pool = "faq"', 'pool = "faqs"'),
    "row 5: unknown label 'maybe'": rewrite(
        "queries.csv", lambda rows: rows.assign(label=rows["label"].astype(object).where(rows.index != 3, "maybe"))
    ),
    "no negative rows": rewrite("queries.csv", lambda rows: rows.assign(label=1)),
    "rows 4, 5, 6, 7, 8 and 2 more: the text is empty": rewrite(
        "queries.csv", lambda rows: rows.assign(text=rows["text"].mask(rows.index.isin(range(2, 9)), " "))
    ),
    "faq.csv is empty": rewrite("faq.csv", lambda rows: rows[:0]),
    "used more than once": rewrite("faq.csv", lambda rows: rows.assign(id=7)),
    "cannot be loaded": lambda project: project.edit("Xenova/all-MiniLM-L6-v2", "./no-model"),
    "has no model.onnx": lambda project: project.edit("Xenova/all-MiniLM-L6-v2", "."),
    "cannot be built": lambda project: project.edit('data = "faq.csv"', 'data = "faq.csv"\nindex = "Nonsense"'),
    "no cron line": lambda project: project.add('[project]\nschedule = "nightly"'),
    "cannot be read as TOML": lambda project: project.add("[oops"),
    "cannot be a name": lambda project: project.edit("[gates.dedup]", '[gates."../../up"]'),
    "less than 1": lambda project: project.edit("far = 0.05", "far = 5"),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_gives_one_message_and_stores_nothing(text_project, message):
    BAD_INPUT[message](text_project)
    result = text_project.cli("run", "router")
    assert result.code == 2
    assert message in result.err
    assert result.err.count("Error:") == 1
    assert not text_project.store.exists()


def test_bad_input_leaves_an_existing_store_as_it_was(scores_project):
    assert scores_project.cli("run").code == 0
    before = scores_project.stored_files()
    scores_project.write("scores.csv", score_rows().assign(label=0))
    assert scores_project.cli("run").code == 2
    assert scores_project.stored_files() == before


def test_repeats_conflicts_and_queries_in_the_pool_are_left_out_and_named(text_project):
    queries, item = text_project.read("queries.csv"), text_project.read("faq.csv")["text"][0]
    extra = [queries.iloc[0], queries.iloc[1].copy(), queries.iloc[2].copy()]
    extra[1]["label"], extra[2]["text"] = 1 - extra[1]["label"], f" {item.upper().replace(' ', '  ')} "
    text_project.write("queries.csv", pd.concat([queries, pd.DataFrame(extra)]))
    record = text_project.calibrate("router")
    assert left_out(record) == {"repeated": 1, "conflicting": 2, "in_pool": 1}
    rows = {reason: places["queries.csv"] for reason, places in record["provenance"]["excluded_rows"].items()}
    assert rows == {"repeated": [122], "conflicting": [3, 123], "in_pool": [124]}
    record = text_project.add('repeats = "keep"').calibrate("router")
    assert record["excluded"]["repeated"] == 0
    assert record["positive_set"]["n"] + record["negative_set"]["n"] == 120


def test_many_queries_in_the_pool_block_the_gate_unless_they_are_masked(text_project):
    queries, pool = text_project.read("queries.csv"), text_project.read("faq.csv")
    text_project.write("queries.csv", pd.concat([queries, pool[["text", "answer"]][:20].assign(label=1)]))
    result = text_project.cli("run", "router")
    assert result.code == 1
    assert "20 of 140 rows are queries that are in the pool" in result.err
    assert text_project.status("router")["state"] == "missing"
    record = text_project.add('in_pool = "mask"').calibrate("router")
    assert record["tallies"]["masked"] == 20
    assert record["excluded"]["in_pool"] == 0
    assert record["histogram"]["high"] < 0.99


def test_few_labels_give_a_provisional_gate_unless_certainty_is_required(scores_project):
    scores_project.write("scores.csv", score_rows(size=40))
    assert scores_project.add("require_certified = true").cli("run").code == 1
    assert scores_project.status()["state"] == "missing"
    result = scores_project.edit("= true", "= false").cli("run")
    assert result.code == 0
    assert "19 more positives and 19 more negatives" in result.out
    assert scores_project.cli("show", "g", "--json").json["verdict"] == "provisional"


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_other_metrics_on_unit_vectors_decide_like_cosine(text_project, metric):
    cosine = {gate: text_project.calibrate(gate) for gate in ("dedup", "router")}
    text_project.edit('kind = "', f'metric = "{metric}"\nkind = "')
    for gate, expected in cosine.items():
        record = text_project.calibrate(gate)
        assert record["lower_is_better"] == (metric == "euclidean")
        assert (record["auc"], record["coverage"]) == pytest.approx((expected["auc"], expected["coverage"]))


def test_records_outlive_dagsters_database(scores_project):
    record = scores_project.cli("run", "--json").json["gates"][0]["record"]
    shutil.rmtree(scores_project.store / "dagster")
    assert scores_project.cli("run", "--json").json["gates"][0]["record"] == record
    assert len(scores_project.history()) == 1
    with dg.DagsterInstance.from_config(str(scores_project.store / "dagster")) as instance:
        (run,) = instance.get_runs()
        assert run.is_success
        assert {"gatecal/store", "gatecal/gate", "gatecal/reasons"} <= set(run.tags)


def test_init_does_not_overwrite_a_project(scores_project):
    assert cli("init", scores_project.path).code == 2
    assert scores_project.file.read_text() == SCORES_GATE


def test_workspace_yaml_loads_the_project(scores_project, monkeypatch):
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget

    monkeypatch.setenv("GATECAL_PROJECT", str(scores_project.file))
    target = WorkspaceFileTarget(paths=[str(ROOT / "workspace.yaml")])
    with dg.instance_for_test() as instance, WorkspaceProcessContext(instance, target) as context:
        assert context.create_request_context().asset_graph.has(dg.AssetKey(["gates", "g", "record"]))
