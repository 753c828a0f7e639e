"""When a gate is stale, and what promotion does about it."""

import json
import os
import shutil
import subprocess

import pandas as pd
import pytest

from tests.helpers import GATECAL, free_port, json_server, pool_rows, query_rows, score_rows


def pool_becomes(change):
    return lambda project: project.write("pool.parquet", change(pool_rows()))


def grown(rows):
    return pool_becomes(lambda pool: pd.concat([pool, pool_rows(rows, seed=7)]))


CHANGES = {
    "touched": (lambda project: os.utime(project.path / "pool.parquet"), []),
    "reordered": (pool_becomes(lambda pool: pool[::-1]), []),
    "described": (lambda project: project.add('negatives = "other topics"\ngrowth_factor = 2'), []),
    "just below the growth factor": (grown(99), []),
    "at the growth factor": (grown(100), ["growth"]),
    "one row removed": (pool_becomes(lambda pool: pool[1:]), ["corpus"]),
    "one answer edited": (
        pool_becomes(lambda pool: pool.assign(answer=pool["answer"].where(pool.index != 0, "x"))),
        ["corpus"],
    ),
    "snapshot named": (lambda project: project.edit('data = "pool', 'snapshot = 2026-12-01\ndata = "pool'), ["corpus"]),
    "revision": (lambda project: project.edit('revision = "1"', 'revision = "2"'), ["model"]),
    "labels": (lambda project: project.write("queries.parquet", query_rows()[1:]), ["labels"]),
    "target": (lambda project: project.add("target = { far = 0.1 }"), ["settings"]),
    "query type": (lambda project: project.add('query_type = "long"'), ["settings"]),
    "index": (lambda project: project.edit('data = "pool', 'index = "HNSW8"\ndata = "pool'), ["settings"]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_reasons(pool_project, name):
    change, reasons = CHANGES[name]
    pool_project.calibrate()
    change(pool_project)
    status = pool_project.status()
    assert (status["reasons"], status["state"]) == (reasons, "stale" if reasons else "fresh")
    assert status["checks"]["binding"]["passed"] == (not reasons)
    pool_project.calibrate()
    assert pool_project.status()["state"] == "fresh"
    assert pool_project.history()[-1]["reasons"] == reasons


def test_churn_allows_that_share_of_edits(pool_project):
    pool_project.edit('data = "pool', 'churn = 0.05\ndata = "pool').calibrate()
    for removed, reasons in ((20, []), (21, ["corpus"])):
        pool_project.write("pool.parquet", pool_rows()[removed:])
        assert pool_project.status()["reasons"] == reasons


def test_a_scores_gate_watches_what_its_owner_declares(scores_project):
    scores_project.add('space_version = "v1"\nsnapshot = "jan"\npool_size = 1000').calibrate()
    assert scores_project.edit("1000", "1200").status()["reasons"] == []
    scores_project.edit("v1", "v2").edit("jan", "feb").edit("1200", "1300")
    assert scores_project.status()["reasons"] == ["model", "corpus", "growth"]


def test_a_pair_gate_is_bound_to_the_pool_that_it_names(text_project):
    text_project.edit('kind = "pair"', 'kind = "pair"\npool = "faq"').calibrate("dedup")
    text_project.write("faq.csv", text_project.read("faq.csv")[1:])
    assert text_project.status("dedup")["reasons"] == ["corpus"]


def test_a_model_changes_with_its_prefix_its_token_limit_or_its_weights(text_project, model_folder):
    import onnx

    weights = shutil.copytree(model_folder, text_project.path / "model") / "onnx" / "model.onnx"
    first = text_project.edit("Xenova/all-MiniLM-L6-v2", "model").calibrate("dedup")
    original = text_project.file.read_text()
    for setting in ('query_prefix = "query: "', "max_tokens = 16"):
        assert text_project.edit('name = "model"', f'name = "model"\n{setting}').status("dedup")["reasons"] == ["model"]
        assert text_project.configure(original).status("dedup")["state"] == "fresh"
    network = onnx.load(weights)
    layer = next(tensor for tensor in network.graph.initializer if "LayerNorm.bias" in tensor.name)
    layer.raw_data = bytes(len(layer.raw_data))
    onnx.save(network, weights)
    assert text_project.status("dedup")["reasons"] == ["model"]
    assert text_project.calibrate("dedup")["positive_set"]["mean"] != first["positive_set"]["mean"]


def test_a_moved_hub_revision_is_a_change_and_an_unreachable_hub_is_none(text_project):
    def call(hub, *arguments):
        command = [*GATECAL, *arguments, "dedup", "--json"]
        done = subprocess.run(
            command, cwd=text_project.path, env={**os.environ, "HF_ENDPOINT": hub}, capture_output=True
        )
        assert done.returncode < 2, done.stderr.decode()
        return json.loads(done.stdout)["gates"][0]

    record, nobody = text_project.calibrate("dedup")["id"], f"http://127.0.0.1:{free_port()}"
    status = call(nobody, "status")
    assert status["state"] == "fresh"
    assert "cached revision" in status["notes"][0]
    with json_server(lambda *_: (200, {"id": "Xenova/all-MiniLM-L6-v2", "sha": "a" * 40})) as hub:
        assert call(hub, "status")["reasons"] == ["model"]
    shutil.rmtree(text_project.store)
    assert call(nobody, "run")["record"] == record


def test_manual_promotion_keeps_candidates(scores_project):
    result = scores_project.add('promotion = "manual"').cli("run", "--json")
    (gate,) = result.json["gates"]
    assert (result.code, gate["promoted"]) == (0, False)
    status = scores_project.status()
    assert status["state"] == "missing"
    assert gate["record"] in status["notes"][0]
    assert scores_project.cli("promote", "g", gate["record"][:6]).code == 0
    assert scores_project.status()["state"] == "fresh"


def test_a_rollback_stands_until_an_input_changes(scores_project):
    first = scores_project.calibrate()["id"]
    scores_project.write("scores.csv", score_rows(seed=1))
    scores_project.calibrate()
    assert scores_project.cli("promote", "g", first).code == 0
    assert scores_project.cli("run", "--json").json["gates"][0]["result"] == "held"
    assert scores_project.status()["record"] == first
    scores_project.write("scores.csv", score_rows(seed=2))
    assert scores_project.calibrate()["id"] == scores_project.status()["record"] != first
    assert [entry["trigger"] for entry in scores_project.history()] == ["test", "test", "promote", "test"]


def test_the_webhook_hears_of_promotions_failures_and_drift_and_may_be_dead(scores_project):
    heard = []
    scores_project.write("audit.csv", score_rows(shift=0.5, seed=3))
    with json_server(lambda _path, _headers, body: (200, heard.append(body))) as url:
        scores_project.add(f'audit = "audit.csv"\n[project]\nnotify = "{url}"')
        assert [scores_project.cli("run").code for _ in range(2)] == [1, 1]
        scores_project.write("scores.csv", score_rows(shift=0))
        scores_project.cli("run")
    assert [message["event"] for message in heard] == ["promotion", "drift_check_failed", "run_failed"]
    scores_project.edit('audit = "audit.csv"', "").write("scores.csv", score_rows(seed=4))
    result = scores_project.cli("run", "--json")
    assert result.code == 0
    assert result.json["gates"][0]["promoted"]
