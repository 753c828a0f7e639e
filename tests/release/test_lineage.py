"""`lineage`, `diff`, `verify` and `prune`."""

import hashlib
import json
import random

import pandas as pd

from gatecal.base.digests import render, seal
from gatecal.record.schema import record_id
from tests import topics
from tests.helpers import pool_rows, query_rows


def test_changing_one_byte_of_any_stored_file_is_found_and_named(text_project):
    text_project.edit('data = "faq.csv"', 'data = "faq.csv"\nindex = "HNSW16"')
    for gate in ("dedup", "router"):
        text_project.calibrate(gate)
    for source in text_project.path.glob("*.csv"):
        source.unlink()
    assert text_project.cli("verify", "--deep").code == 0
    chance = random.Random(0)
    stored = {
        path: content
        for path, content in text_project.stored_files().items()
        if not {"cache", "locks"} & set(path.parts)
    }
    assert {path.suffix for path in stored} == {".json", ".jsonl", ".parquet", ".f32", ".faiss", ".arrow", ".npz"}
    for path, content in sorted(stored.items()):
        at = chance.randrange(len(content))
        changes = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], content.replace(b" ", b"\t", 1), None]
        for changed in set(changes) - {content}:
            path.unlink() if changed is None else path.write_bytes(changed)
            result = text_project.cli("verify")
            assert result.code == 1
            assert str(path) in result.out + result.err
            path.write_bytes(content)


def test_a_changed_number_is_found_even_under_a_new_checksum_and_id(scores_project):
    record = scores_project.calibrate()
    record["operating_point"]["t_high"] -= 0.1
    record["id"] = record_id(record)
    path = scores_project.store / "gates/g/records" / f"{record['id']}.json"
    path.write_bytes(render(seal(record)))
    (problem,) = scores_project.cli("verify", "g", "--json").json["problems"]
    assert problem == {"path": str(path), "problem": "its stored scores give another operating_point.t_high"}


def test_deep_finds_scores_that_do_not_follow_from_the_snapshots(pool_project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gatecal.stats.similarity.in_metric_units", lambda values, _metric: values * 0.9)
        pool_project.calibrate()
    assert (pool_project.cli("verify").code, pool_project.cli("verify", "--deep").code) == (0, 1)


def test_lineage_reaches_the_source_files_and_knows_what_was_current(pool_project):
    assert pool_project.cli("run").code == 0
    tree = pool_project.cli("lineage", "g", "--json").json
    (first,) = pool_project.history()
    assert (tree["run_id"], tree["trigger"]) == (first["run_id"], "cli")
    assert tree["code_hash"]
    for name in ("pool.parquet", "queries.parquet"):
        assert hashlib.sha256((pool_project.path / name).read_bytes()).hexdigest() in json.dumps(tree)
    pool_project.write("queries.parquet", query_rows(seed=3))
    second = pool_project.calibrate()["id"]
    assert pool_project.cli("lineage", "g", "--at", first["at"], "--json").json["record"] == first["record"]
    assert pool_project.cli("lineage", "g", "--at", "2999-01-01", "--json").json["record"] == second
    assert [pool_project.cli("lineage", "g", "--at", date).code for date in ("2001-01-01", "soon")] == [1, 2]


def test_diff_names_the_inputs_and_their_effect(pool_project):
    old = pool_project.calibrate()
    pool_project.add("target = { far = 0.1 }").write(
        "pool.parquet", pd.concat([pool_rows()[3:], pool_rows(200, seed=7)])
    )
    new = pool_project.calibrate()
    found = pool_project.cli("diff", "g", "--json").json
    assert set(found["changed"]) == {"pool", "pool_size", "target.far"}
    assert (found["changed"]["pool"]["rows_added"], found["changed"]["pool"]["rows_removed"]) == (200, 3)
    assert found["figures"]["t_high"]["change"] == new["operating_point"]["t_high"] - old["operating_point"]["t_high"]
    assert "200 rows added, 3 removed" in pool_project.cli("diff", "g", old["id"], new["id"]).out


def test_diff_names_the_setting_of_a_model_that_has_changed(folder):
    folder.write("pool.csv", topics.items(100))
    unknown = topics.texts(100, "other", range(100, 120)).to_frame().assign(label=0)
    folder.write("queries.csv", pd.concat([topics.items(100, "query").assign(label=1), unknown]))
    first = folder.configure(topics.ROUTER.replace('traffic = "log"', 'data = "queries.csv"')).calibrate()
    second = folder.edit('topics:embed"', 'topics:embed"\nquery_prefix = "topic 150 "').calibrate()
    said = " ".join(folder.cli("diff", "g", first["id"], second["id"]).out.split())
    assert """the model's query_prefix changed from "" to "topic 150 \"""" in said
    assert first["space_version"] not in said


def test_prune_removes_only_what_no_kept_record_needs(pool_project):
    for seed in (3, 4, 5):
        pool_project.write("queries.parquet", query_rows(seed=seed))
        pool_project.calibrate()
    pool_project.cli("compare", "g")
    before, records = pool_project.stored_files(), set(pool_project.store.glob("gates/g/records/*"))
    planned = pool_project.cli("prune", "--dry-run", "--json").json["removed"]
    assert planned
    assert set(pool_project.stored_files()) >= set(before)
    with pool_project.workspace() as workspace, workspace.store.working():
        assert pool_project.cli("prune").code == 1
    assert pool_project.cli("prune", "--json").json["removed"] == planned
    assert len(list(pool_project.store.glob("artifacts/scores/*"))) == 3
    assert pool_project.cli("verify", "--deep", "--json").json | {"files": 0} == {
        "ok": True,
        "records": 3,
        "files": 0,
        "problems": [],
        "notes": [],
    }
    pool_project.cli("prune", "--keep", 1)
    assert len(list(pool_project.store.glob("artifacts/scores/*"))) == 1
    assert set(pool_project.store.glob("gates/g/records/*")) == records
    assert pool_project.cli("verify").code == 0
    assert pool_project.status()["code"] == 0


def test_a_gate_that_left_the_project_file_can_be_audited_but_not_used(scores_project):
    record = scores_project.calibrate()["id"]
    scores_project.edit("[gates.g]", "[gates.other]")
    out = scores_project.path / "out"
    for audit in (["show"], ["history"], ["lineage"], ["verify"], ["report", "-o", out.with_suffix(".html")]):
        assert scores_project.cli(audit[0], "g", *audit[1:]).code == 0, audit
    for use in (
        ["promote", record],
        ["export", "--to", "json"],
        ["apply", scores_project.path / "scores.csv", "-o", out.with_suffix(".csv")],
        ["explain", "a text"],
        ["mine", "-o", out.with_suffix(".csv")],
        ["compare"],
    ):
        result = scores_project.cli(use[0], "g", *use[1:])
        assert result.code == 2, use
        assert "gatecal.toml has no gate 'g'" in result.err, use
