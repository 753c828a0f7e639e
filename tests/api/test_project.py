"""`gatecal.Project`, and a project whose model is the user's own function."""

import inspect
import json

import pytest
from typer.main import get_command

from gatecal import Gate, GatecalWarning, Project
from gatecal.cli import app
from tests import helpers
from tests.helpers import example, letters, query_rows

OWN_MODEL = """
[models.mine]
backend = "function"
name = "myapp.embedding:embed"

[gates.g]
kind = "pair"
data = "pairs.csv"
"""


@pytest.fixture
def own_project(folder):
    (folder.path / "myapp").mkdir()
    folder.module = folder.path / "myapp" / "embedding.py"
    imports = "import zlib\nfrom functools import lru_cache\nimport numpy as np\n"
    functions = "\n".join(map(inspect.getsource, (helpers._trigram_places, letters)))
    folder.module.write_text(f"{imports}{functions}\nembed = letters\n")
    folder.write("pairs.csv", example("pairs"))
    return folder.configure(OWN_MODEL)


def test_there_is_a_method_for_each_command():
    without_a_project = {"calibrate", "demo", "proxy"}
    assert {name.replace("-", "_") for name in get_command(app).commands} - set(dir(Project)) == without_a_project


def test_each_result_is_its_commands_json(pool_project):
    first = pool_project.calibrate()["id"]
    pool_project.add("target = { far = 0.1 }").calibrate()
    project = Project(pool_project.file)
    results = {
        ("status",): project.status(),
        ("history", "g"): project.history("g"),
        ("explain", "g", "0.5"): project.explain("g", 0.5),
        ("export", "g", "--to", "pgvector"): project.export("g", "pgvector"),
        ("compare", "g"): project.compare("g"),
        ("lineage", "g", first): project.lineage("g", first),
        ("diff", "g"): project.diff("g"),
        ("verify",): project.verify(),
        ("prune", "--dry-run"): project.prune(dry_run=True),
    }
    for command, result in results.items():
        assert json.loads(json.dumps(result.to_json())) == pool_project.cli(*command, "--json").json, command
    assert project.history("g").history[0].record == first == project.promote("g", first).record


def test_apply_hands_a_frame_back_with_its_own_index_and_columns(pool_project):
    record, rows = pool_project.calibrate(), query_rows().assign(action="mine")
    decided = Project(pool_project.file).apply("g", rows)
    assert decided.index.equals(rows.index)
    assert (decided["input_action"] == "mine").all()
    assert (decided["action"] == "accept").mean() == record["coverage"]


def test_a_gate_that_fails_warns_and_leaves_the_others_running(scores_project):
    scores_project.add('[gates.broken]\nkind = "scores"\ndata = "missing.csv"')
    with pytest.warns(GatecalWarning, match="broken.*missing.csv"):
        result = Project(scores_project.file).run()
    assert not result.ok
    assert [run.result for run in result.gates] == ["promoted", "failed"]


def test_the_probes_catch_a_changed_function_and_not_a_comment(own_project):
    first = own_project.calibrate()
    own_project.module.write_text(own_project.module.read_text() + "# a remark\n")
    assert own_project.status()["state"] == "fresh"
    own_project.module.write_text(own_project.module.read_text().replace(".lower()", ".upper()"))
    assert own_project.status()["reasons"] == ["model"]
    assert own_project.calibrate()["space_version"] != first["space_version"]


def test_mine_compare_and_ask_work_with_a_function(own_project):
    record, project = own_project.calibrate(), Project(own_project.file)
    assert project.mine("g", own_project.path / "mined.csv", count=20).rows == 20
    assert project.compare("g", models="mine").rows[0]["auc"] == record["auc"]
    assert Gate.open(own_project.file, "g").ask("the same", "the same").action == "accept"


@pytest.mark.parametrize(
    ("name", "message"),
    [("myapp.embedding", "module:function"), ("nowhere:embed", "cannot be imported"), ("myapp.embedding:x", "has no")],
)
def test_a_wrong_name_is_explained(own_project, name, message):
    result = own_project.edit("myapp.embedding:embed", name).cli("run")
    assert result.code == 2
    assert message in result.err
