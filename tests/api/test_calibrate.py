"""`gatecal calibrate`: one file, no project."""

import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import cli, score_rows, vector_pairs


def test_it_grades_the_current_threshold_and_gives_the_record_that_a_project_would(scores_project):
    rows = scores_project.read("scores.csv")
    record = cli("calibrate", scores_project.path / "scores.csv", "--current", 0.8, "--json").json
    far, frr = (rows.query("label == 0")["score"] >= 0.8).mean(), (rows.query("label == 1")["score"] < 0.8).mean()
    assert record["current"] == {"threshold": 0.8, "far": far, "frr": frr}
    assert record["id"] == scores_project.calibrate()["id"]
    point = record["operating_point"]
    assert point["far_if_escalations_accepted"] == (rows.query("label == 0")["score"] >= point["t_low"]).mean()
    assert point["frr_if_escalations_rejected"] == (rows.query("label == 1")["score"] < point["t_high"]).mean()
    accepted = rows[rows["score"] >= point["t_high"]]
    assert (record["coverage"], record["error_rate"]) == (len(accepted) / len(rows), (accepted["label"] == 0).mean())


def test_it_imports_no_dagster_and_leaves_no_file(scores_project):
    command = [sys.executable, "-X", "importtime", "-m", "gatecal", "calibrate", "scores.csv", "--current", "0.8"]
    done = subprocess.run(command, cwd=scores_project.path, capture_output=True, text=True, check=True)
    assert "It misses the FAR and FRR target" in done.stdout
    assert "scipy" in done.stderr
    assert "dagster" not in done.stderr
    assert not scores_project.store.exists()


def test_distances_keep_their_units(folder):
    rows = score_rows()
    similar = cli("calibrate", folder.write("s.csv", rows), "--json").json
    distances = folder.write("d.csv", rows.assign(score=10 - rows["score"]))
    record = cli("calibrate", distances, "--lower-is-better", "--json").json
    point, mirrored = record["operating_point"], similar["operating_point"]
    assert (point["t_low"], point["t_high"]) == pytest.approx((10 - mirrored["t_high"], 10 - mirrored["t_low"]))
    assert (point["far"], point["frr"], record["auc"]) == (mirrored["far"], mirrored["frr"], similar["auc"])
    forgotten = cli("calibrate", distances)
    assert forgotten.code == 1
    assert "--lower-is-better" in forgotten.out


def test_named_labels_and_positions(folder):
    path = folder.path / "s.txt"
    path.write_text("dup\t0.9\ndup\t0.8\nnew\t0.2\nnew\t0.4\nunsure\tn/a\n")
    options = ["--no-header", "--columns", "score=2,label=1", "--positive", "dup", "--negative", "new", "--json"]
    record = cli("calibrate", path, *options).json
    assert record["gap"] == [0.4, 0.8]
    assert record["excluded"]["other_label"] == 1
    assert record["operating_point"]["t_low"] == record["operating_point"]["t_high"] == pytest.approx(0.6)


def test_pairs_are_embedded(text_project):
    record = cli("calibrate", text_project.path / "pairs.csv", "--json").json
    assert record["auc"] == text_project.calibrate("dedup")["auc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--far", "5"], "target.far"),
        (["--columns", "score"], "NAME=VALUE"),
        (["--positive", "1"], "name both"),
        (["--columns", "score=sim"], "no column 'sim'"),
    ],
)
def test_bad_options(scores_project, options, message):
    result = cli("calibrate", scores_project.path / "scores.csv", *options)
    assert result.code == 2
    assert message in result.err


def test_constant_scores_are_uninformative(folder):
    result = cli("calibrate", folder.write("s.csv", score_rows().assign(score=1.0)))
    assert result.code == 1
    assert "Nothing is promised" in result.out


@pytest.mark.parametrize("name", ["s.csv", "s.xlsx"])
def test_columns_by_position_lose_no_row_with_or_without_a_header(folder, name):
    rows, path = score_rows(40).round(4), folder.path / name
    expected = cli("calibrate", folder.write("clean.csv", rows), "--json").json["id"]
    for header in (False, True, ["sim", "gold"], ["0", "1"]):
        (rows.to_csv if name.endswith("csv") else rows.to_excel)(path, header=header, index=False)
        assert cli("calibrate", path, "--columns", "score=1,label=2", "--json").json["id"] == expected, header


def test_a_first_row_of_texts_is_data_if_its_label_tells_and_else_is_pointed_out(text_project, caplog):
    pairs, path = text_project.read("pairs.csv").iloc[:, :3], text_project.path / "bare.csv"
    pairs.to_csv(path, header=False, index=False)
    record = cli("calibrate", path, "--columns", "text_a=1,text_b=2,label=3", "--json").json
    assert record["auc"] == text_project.calibrate("dedup")["auc"]
    assert "taken as a header" not in caplog.text
    text_project.cli("apply", "dedup", path, "--columns", "text_a=1,text_b=2", "-o", text_project.path / "out.csv")
    assert "taken as a header" in caplog.text


def test_a_files_own_vectors_are_used_unless_a_model_is_named(text_project):
    pairs = text_project.read("pairs.csv")
    vectors = vector_pairs(0.1 + 0.8 * pairs["label"], np.random.default_rng(0))
    path = text_project.write("both.parquet", pairs.join(vectors))
    result = cli("calibrate", path, "--json")
    assert result.json["gap"] == pytest.approx([0.1, 0.9], abs=1e-6)
    assert "own vectors" in result.err
    embedded = cli("calibrate", path, "--model", "Xenova/all-MiniLM-L6-v2", "--json").json
    assert embedded["auc"] == text_project.calibrate("dedup")["auc"]
