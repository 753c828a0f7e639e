"""No output replaces an input, another output, or labels."""

import pandas as pd
import pytest

from tests.helpers import cli, score_rows


@pytest.fixture
def project(scores_project, monkeypatch):
    scores_project.write("new.csv", score_rows(seed=1)[["score"]])
    for name in ("other.csv", "audit.csv"):
        scores_project.write(name, score_rows(seed=2))
    scores_project.write("traffic.csv", score_rows(seed=3)[["score"]])
    scores_project.write("pool.csv", pd.DataFrame({"text": ["an item"]}))
    scores_project.add('traffic = "traffic.csv"\naudit = "audit.csv"\n[pools.p]\ndata = "pool.csv"').gate()
    (scores_project.path / "link.csv").symlink_to("traffic.csv")
    (scores_project.path / "hard.csv").hardlink_to(scores_project.path / "pool.csv")
    monkeypatch.chdir(scores_project.path)
    return scores_project


def assert_refused(project, *arguments):
    def files():
        return {
            path: path.read_bytes()
            for path in project.path.rglob("*.*")
            if path.is_file() and "cache" not in path.parts
        }

    before, result = files(), cli(*arguments)
    assert result.code == 2, arguments
    assert all((files()[path] == content for path, content in before.items())), arguments
    assert {path.suffix for path in set(files()) - set(before)} <= {".lock"}
    return result.err


@pytest.mark.parametrize(
    "command",
    [
        ["apply", "g", "new.csv", "-o"],
        ["apply", "g", "new.csv", "-o", "out.csv", "--review"],
        ["report", "g", "-o"],
        ["calibrate", "other.csv", "--report"],
    ],
    ids=" ".join,
)
def test_no_command_replaces_a_file_of_the_project_or_one_with_labels(project, command):
    names = ["scores.csv", "../project/scores.csv", "traffic.csv", "audit.csv", "pool.csv", "link.csv", "hard.csv"]
    for name in (*names, "other.csv", "gatecal.toml", ".gatecal/gates/g/promotions.jsonl", ".gatecal"):
        assert name in assert_refused(project, *command, name)


def test_no_output_replaces_the_commands_input_or_another_output(project):
    assert "being read" in assert_refused(project, "apply", "g", "new.csv", "-o", "new.csv")
    assert "two outputs" in assert_refused(project, "apply", "g", "new.csv", "-o", "x.csv", "--review", "./x.csv")
    project.file.unlink()
    assert "being read" in assert_refused(project, "calibrate", "other.csv", "--report", "other.csv")


SAVED_AS = {
    "todo.csv": lambda rows, path: rows.to_csv(path, index=False),
    "semicolons.csv": lambda rows, path: rows.to_csv(path, sep=";", encoding="utf-8-sig"),
    "utf16.tsv": lambda rows, path: rows.to_csv(path, sep="\t", encoding="utf-16"),
    "todo.xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "todo.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "todo.parquet": lambda rows, path: rows.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_sheet_is_written_again_until_one_label_is_filled_in(project, name):
    command = ["apply", "g", "new.csv", "-o", "out.csv", "--review"]
    assert [cli(*command, sheet).code for sheet in ("first.csv", name, name)] == [0, 0, 0]
    rows = project.read("first.csv")
    SAVED_AS[name](rows.assign(label=rows["label"].mask(rows.index == len(rows) - 1, 0)), project.path / name)
    assert "labels" in assert_refused(project, *command, name)


def test_decisions_are_replaced_unless_someone_has_labelled_them(project):
    assert [cli("apply", "g", name, "-o", "out.csv").code for name in ("other.csv", "other.csv", "new.csv")] == [0] * 3
    project.write("out.csv", project.read("out.csv").assign(label=1))
    assert "holds labels" in assert_refused(project, "apply", "g", "new.csv", "-o", "out.csv")
    assert [cli("report", "g", "-o", "page.html").code for _ in range(2)] == [0, 0]


def test_labels_that_are_saved_while_the_command_runs_are_kept(project):
    from gatecal.errors import InputError
    from gatecal.project.outputs import claim

    (output,) = claim([project.path / "todo.csv"], None)
    with pytest.raises(InputError, match="holds labels"), output.replacing() as temporary:
        temporary.write_text("score,label\n0.5,\n")
        output.path.write_text("score,label\n0.5,1\n")
    assert output.path.read_text().endswith(",1\n")
