"""Wherever a path is taken, a URL works or is refused. It never becomes a folder named after its scheme."""

import json
import sys
from pathlib import Path

import fsspec
import pandas as pd
import pytest

import gatecal
from gatecal import Gate, Project
from gatecal.errors import InputError
from tests.helpers import GATECAL, LETTERS_MODEL, PAIR_GATE, cli, example, score_rows
from tests.http.servers import listening

URL = "s3://name:hunter2@bucket/folder"
QUEUE = '[gates.q]\nkind = "scores"\ntraffic = "log.csv"\ntarget = { error = 0.1 }\n'


@pytest.fixture
def project(scores_project, monkeypatch):
    monkeypatch.chdir(scores_project.path)
    scores_project.write("log.csv", score_rows().drop(columns="label"))
    scores_project.add(QUEUE).calibrate()
    yield scores_project
    assert not list(scores_project.path.rglob("*:"))


@pytest.mark.parametrize(
    "command",
    [
        "apply g log.csv -o URL/a.csv",
        "apply g log.csv -o a.csv --review URL/a.csv",
        "report g -o URL/a.html",
        "report -o URL/a.html",
        "mine g -o URL/a.csv",
        "label q -o URL/a.csv",
        "label q --export URL/a.csv",
        "calibrate scores.csv --report URL/a.html",
        "check g --baseline URL/a.json",
        "diff URL/a.json URL/b.json",
        "status -p URL/gatecal.toml",
        "init URL",
        "init URL --from sqlite:///a.db",
        "demo URL",
    ],
)
def test_a_command_refuses_a_url_where_it_needs_a_local_path(project, command):
    result = cli(*command.replace("URL", URL).split())
    assert result.code == 2
    assert "cannot be a URL (s3://...)" in " ".join(result.err.split())
    assert "hunter2" not in result.err


@pytest.mark.parametrize(
    "call",
    [
        lambda: Project(URL),
        lambda: Project.init(URL),
        lambda: Gate.load(f"{URL}/record.json"),
        lambda: gatecal.calibrate(score_rows(), cache=URL),
        lambda: gatecal.calibrate(score_rows(), expectations=f"{URL}/suite.json"),
        lambda: gatecal.calibrate(example("pairs"), model=URL),
        lambda: gatecal.calibrate(score_rows()).plot(f"{URL}/a.png"),
        lambda: gatecal.calibrate(score_rows()).to_project(URL),
        lambda: gatecal.calibrate(example("queries"), pool={"source": "qdrant", "path": URL, "collection": "a"}),
    ],
)
def test_python_refuses_a_url_where_it_needs_a_local_path(project, call):
    with pytest.raises(InputError, match="cannot be a URL"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda place: Gate.open("gatecal.toml", "g", log=place),
        lambda place: Gate.open(place),
        lambda place: gatecal.calibrate(place),
        lambda place: gatecal.calibrate(score_rows()).save(place),
        lambda place: Project().apply("g", place),
        lambda place: Project().label("q", take=place),
        lambda place: Project.copy_store(".gatecal", place),
    ],
)
def test_a_url_that_has_been_through_path_is_refused(project, call):
    with pytest.raises(InputError, match="as a str, not a Path"):
        call(Path(URL))


@pytest.mark.parametrize("key", ["store", "publish"])
def test_a_project_key_that_has_lost_a_slash_is_refused(project, key):
    project.configure(f'[project]\n{key} = "s3:/bucket/a"\n{project.file.read_text()}')
    with pytest.raises(InputError, match="has lost a slash"):
        project.calibrate(), project.workspace().project.published_at("g")


def test_dagster_refuses_a_url_for_its_project_and_its_home(project, monkeypatch):
    from gatecal.pipelines import build_definitions

    with pytest.raises(InputError, match="cannot be a URL"):
        build_definitions(f"{URL}/gatecal.toml")
    monkeypatch.setenv("DAGSTER_HOME", URL)
    assert "DAGSTER_HOME must be on this machine" in " ".join(project.cli("run", "g").err.split())


def test_a_name_with_a_colon_or_a_tilde_is_still_a_local_file(project):
    for name in ("12:30.csv", "draft:2.csv", "~draft.csv"):
        assert cli("apply", "g", "log.csv", "-o", name).code == 0
        assert (project.path / name).exists()


def test_labels_are_taken_from_a_sheet_in_a_bucket(project, s3):
    Project().label("q", count=5).assign(label=1).to_csv(f"{s3}/sheet.csv", index=False)
    taken = cli("label", "q", "--take", f"{s3}/sheet.csv")
    assert "Stored 5 labels" in taken.out, taken.err


def test_tables_in_a_bucket_are_mined_and_linked(folder, s3, monkeypatch):
    monkeypatch.chdir(folder.path)
    pairs = example("pairs")[:400]
    folder.write("pairs.csv", pairs)
    folder.configure(LETTERS_MODEL + PAIR_GATE).calibrate()
    for side in "ab":
        pd.DataFrame({"text": pairs[f"text_{side}"][:30]}).to_csv(f"{s3}/{side}.csv", index=False)
    against = ["--against", f"{s3}/b.csv", "--json"]
    assert cli("apply", "g", f"{s3}/a.csv", "-o", "linked.csv", *against).json["rows"] == 30
    assert cli("mine", "g", "--from", f"{s3}/a.csv", "-n", 5, "-o", "mined.csv", *against).json["rows"] == 5


@pytest.mark.parametrize("has_two_gates", [False, True])
def test_the_service_logs_to_a_bucket(project, s3, has_two_gates):
    for name in ("g", "h"):
        gatecal.calibrate(score_rows()).save(name)
    command = [*GATECAL, "http", "g", "h"] if has_two_gates else [sys.executable, "-m", "gatecal.http", "g"]
    with listening([*command, "--log", f"{s3}/"], project.path) as server:
        server.wait_until_ready().post("/v1/gates/g/decide", json={"score": 9}).raise_for_status()
    (file,) = fsspec.open_files(f"{s3}{'/g' * has_two_gates}/*.jsonl")
    with file as stream:
        assert json.load(stream)["action"] == "accept"


def test_the_service_does_not_start_with_a_log_that_it_cannot_write(project):
    from gatecal.http.catalogue import Catalogue

    with pytest.raises(InputError, match="cannot be written over HTTP"):
        Catalogue(["gatecal.toml"], "http://127.0.0.1/log", print)
