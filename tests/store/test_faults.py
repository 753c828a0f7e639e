"""Kills, a full disk, runs at once and damaged files lose nothing."""

import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from gatecal import Gate, GatecalError
from tests.helpers import GATECAL, ROOT, example, pool_rows, score_rows
from tests.store.killable import CHUNK

ROUTER = """
[models.own]
backend = "function"
name = "tests.store.killable:logged_letters"
[pools.faq]
data = "faq.csv"
[gates.router]
kind = "pool"
pool = "faq"
data = "queries.csv"
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gatecal.StaleGateWarning")
def test_thirty_kills_lose_nothing(text_project, monkeypatch):
    pool, chance = text_project.read("faq.csv"), random.Random(0)
    text_project.configure(ROUTER).write("queries.csv", example("queries")[-330:])
    monkeypatch.chdir(text_project.path), monkeypatch.setenv("PYTHONPATH", str(ROOT))
    log = text_project.path / "embedded.log"

    def run(kill_after=0):
        runner.stdin.write(f"{kill_after}\n")
        runner.stdin.flush()
        code, seconds = runner.stdout.readline().split()
        return int(code), float(seconds)

    def change_pool(version):
        text_project.write(
            "faq.csv", pool.assign(text=pool["text"] + [f" {version}" * (i % 3 == 0) for i in range(180)])
        )
        log.write_text("")

    with subprocess.Popen([sys.executable, "-m", "tests.store.killable"], stdin=-1, stdout=-1, text=True) as runner:
        assert run()[0] == 0
        change_pool(0)
        (_, seconds), kills, version = run(), 0, 0
        while kills < 30:
            change_pool(version := version + 1)
            before, killed = text_project.history("router"), 0
            for attempt in range(3):
                code, took = run(kill_after=chance.uniform(0.02, 0.9) * seconds)
                killed += code == -9
                seconds = took if code == attempt == 0 else seconds  # the machine was busier when that was measured
                assert text_project.cli("verify").code == 0
                assert text_project.history("router")[: len(before)] == before
                assert Gate.open(text_project.file, "router").record["verdict"]
            assert run()[0] == 0
            assert text_project.status("router")["state"] == "fresh"
            assert len(text_project.history("router")) == len(before) + 1
            assert sum(count - 1 for count in Counter(log.read_text().splitlines()).values()) <= killed * CHUNK
            kills += killed


@pytest.mark.slow
def test_a_full_disk_loses_nothing(pool_project, small_disk):
    pool_project.add(f'[project]\nstore = "{small_disk}/store"')
    assert pool_project.cli("run").code == 0
    before = pool_project.history()
    pool_project.write("pool.parquet", pool_rows(3000))
    for room in (0, 100_000, 400_000, 700_000):
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
        done = subprocess.run([*GATECAL, "run"], cwd=pool_project.path, capture_output=True, text=True)
        assert done.returncode == 2, done.stderr
        assert "free some space" in done.stderr.lower(), done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert pool_project.history()[:1] == before
        assert pool_project.cli("verify").code == 0
        (small_disk / "filler").unlink()
    assert pool_project.cli("run").code == 0
    assert pool_project.status()["state"] == "fresh"


@pytest.mark.slow
def test_two_runs_at_once_promote_one_record(pool_project):
    runs = [
        subprocess.Popen([*GATECAL, "run", "--json"], cwd=pool_project.path, stdout=subprocess.PIPE) for _ in range(2)
    ]
    gates = [json.loads(run.communicate()[0])["gates"][0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert sorted(gate["promoted"] for gate in gates) == [False, True]
    assert gates[0]["record"] == gates[1]["record"]
    assert len(pool_project.history()) == 1
    assert pool_project.cli("verify").code == 0


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[: len(content) // 2], lambda content: content[:-900] + bytes(100) + content[-800:]],
)
def test_damaged_caches_and_artifacts_are_rebuilt(text_project, damage):
    record = text_project.calibrate("router")["id"]
    for path, content in text_project.stored_files().items():
        if {"cache", "artifacts"} & set(path.parts):
            path.write_bytes(damage(content))
    result = text_project.cli("run", "router", "--json").json
    assert (result["embedded"], result["gates"][0]["record"]) == (300, record)
    assert text_project.cli("verify", "--json").json["problems"] == []


def test_a_damaged_record_is_reported_and_never_served_or_deleted(scores_project):
    path = scores_project.store / "gates/g/records" / f"{scores_project.calibrate()['id']}.json"
    path.write_bytes(damaged := path.read_bytes().replace(b'"t_high": 1', b'"t_high": 0'))
    for command in (
        ["show", "g"],
        ["status"],
        ["run"],
        ["verify"],
        ["prune"],
        ["export", "g", "--to", "json"],
        ["explain", "g", 1],
    ):
        result = scores_project.cli(*command)
        assert result.code == 1, command
        assert path.name in result.out + result.err, command
    with pytest.raises(GatecalError, match="damaged"):
        Gate.open(scores_project.file, "g")
    scores_project.write("scores.csv", score_rows(seed=1))
    assert scores_project.cli("run", "--json").json["gates"][0]["promoted"]
    assert path.read_bytes() == damaged


def test_a_newer_store_is_refused(scores_project):
    scores_project.calibrate()
    (scores_project.store / "format.json").write_text('{"format": 4}')
    before = scores_project.stored_files()
    for command in ("run", "status", "prune", "verify"):
        result = scores_project.cli(command)
        assert result.code == 2
        assert "Upgrade gatecal" in result.err
    assert scores_project.stored_files() == before


def test_no_name_reaches_outside_the_store(scores_project):
    scores_project.calibrate()
    for arguments in (
        ["show", "../g"],
        ["show", "g", "../../../format"],
        ["promote", "g", "/etc/passwd"],
        ["verify", ".."],
    ):
        assert scores_project.cli(*arguments).code == 2
    with pytest.raises(GatecalError, match="cannot be a name"):
        Gate.open(scores_project.file, "../gates/g")


@pytest.mark.slow
def test_a_run_opens_no_connection(pool_project):
    program = (
        "import os, sys; from gatecal.cli import main;"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(77));"
        "main()"
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "PYTEST_CURRENT_TEST")}
    assert (
        subprocess.run([sys.executable, "-c", program, "run"], cwd=pool_project.path, env=environment).returncode == 0
    )


@pytest.mark.parametrize("error", [AttributeError, RuntimeError])
@pytest.mark.parametrize(
    "where",
    [
        "gatecal.encoders.local.tokens._compiled",
        "onnxruntime.InferenceSession",
        "onnxruntime.InferenceSession.run",
        "huggingface_hub.HfApi.model_info",
        "huggingface_hub.snapshot_download",
        "faiss.knn",
    ],
)
def test_an_error_inside_a_library_is_not_blamed_on_the_user(text_project, monkeypatch, where, error):
    def fail(*_, **__):
        raise error("something new")

    monkeypatch.setattr(where, fail)
    result = text_project.cli("run", "router")
    assert result.code == 3
    assert "Traceback" in result.err
    assert "not in your input" in result.err
    assert "something new" in result.err
    assert "Check its name" not in result.err


@pytest.mark.parametrize(
    ("name", "content"),
    [("onnx/model.onnx", "junk"), ("config.json", "junk"), ("tokenizer.json", "junk"), ("tokenizer.json", "{}")],
)
def test_a_broken_model_file_is_the_users_to_mend(text_project, model_folder, name, content):
    (shutil.copytree(model_folder, text_project.path / "model") / name).write_text(content)
    result = text_project.edit("Xenova/all-MiniLM-L6-v2", "model").cli("run", "dedup")
    assert result.code == 2
    assert "model" in result.err
    assert "Traceback" not in result.err
