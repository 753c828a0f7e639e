"""A new kind of gate, or a new certifier, is one file and one line. This file stands in for the new one."""

import ast
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from graphlib import TopologicalSorter

import grimp
import numpy as np
import pytest

from gatecal.calibration.certifiers import CERTIFIERS
from gatecal.calibration.fixed_sample import FixedSample
from gatecal.kinds.registry import KINDS
from gatecal.labels.populations.labelled_file import LabelledFile
from gatecal.project.settings import GateTable
from gatecal.project.workspace import POPULATIONS
from gatecal.release.building import Run, build_record
from gatecal.stages.engine import Engine
from gatecal.stages.graph import STAGES
from gatecal.store.artifacts import Store
from gatecal.wording.promise import WORDINGS
from tests.helpers import ROOT, VECTOR_PAIR_GATE, score_rows, vector_pairs

NEW_KIND = """
import numpy as np

from gatecal.kinds.base import GateKind


class Opposites(GateKind):
    texts = ("text_a", "text_b")

    def score(self, rows, metric, statistic):
        return -np.einsum("ij,ij->i", *rows.sides).astype(float)
"""
USING_IT = """
import sys
from pathlib import Path

import gatecal
from gatecal.release.building import Run, build_record
from gatecal.release.promotion import offer
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace

with Workspace(ProjectFile.load(Path("gatecal.toml"))) as workspace:
    offer(workspace, "g", build_record(workspace, "g", Run(None, "test")), Run(None, "test"))
project = gatecal.Project()
assert project.verify(deep=True).ok
project.apply("g", "pairs.parquet", output="out.parquet")
"""


class Cautious(FixedSample):
    def certify(self):
        return replace(super().certify(), verdict="provisional")


@pytest.mark.slow
def test_a_new_kind_is_calibrated_verified_and_applied(folder, tmp_path):
    package = shutil.copytree(ROOT / "gatecal", tmp_path / "lib" / "gatecal")
    (package / "kinds" / "opposites.py").write_text(NEW_KIND)
    with (package / "kinds" / "registry.py").open("a") as kinds:
        kinds.write('from gatecal.kinds.opposites import Opposites\nKINDS["opposites"] = Opposites()\n')
    scores = score_rows()
    pairs = vector_pairs(-scores["score"] / 8, np.random.default_rng(0)).join(scores["label"])
    folder.configure(VECTOR_PAIR_GATE.replace('"pair"', '"opposites"')).write("pairs.parquet", pairs)
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    subprocess.run([sys.executable, "-c", USING_IT], cwd=folder.path, env=environment, check=True)
    decided = folder.read("out.parquet")
    assert decided["score"].to_numpy() == pytest.approx(scores["score"] / 8, abs=1e-6)
    assert 0.9 < decided["label"][decided["action"] == "accept"].astype(int).mean() < 1


def test_a_new_certifier_makes_the_record_and_its_words(scores_project, monkeypatch):
    monkeypatch.setattr(GateTable, "sampling", property(lambda gate: gate.query_type and "cautious"))
    monkeypatch.setitem(POPULATIONS, "cautious", LabelledFile)
    monkeypatch.setitem(CERTIFIERS, "cautious", Cautious)
    monkeypatch.setitem(WORDINGS, "cautious", WORDINGS[None]._replace(promise=lambda _: "It promises nothing."))
    plain = scores_project.calibrate()
    scores_project.add('query_type = "any"')
    with scores_project.workspace() as workspace:
        record = build_record(workspace, "g", Run(None, "test"))
    assert (plain["verdict"], record.verdict, record.sampling) == ("certified", "provisional", "cautious")
    assert record.json["operating_point"] == plain["operating_point"]
    assert "It promises nothing." in scores_project.cli("show", "g", record.id).out
    assert scores_project.cli("verify").code == 0


def test_a_queue_has_no_figure_that_its_labels_cannot_give(folder):
    folder.write("log.csv", score_rows(1000).rename(columns={"label": "truth"}))
    folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget = { error = 0.05 }')
    record = folder.calibrate()
    point = record["operating_point"]
    assert [point[name] for name in ("far", "far_bound", "frr_if_escalations_rejected")] == [None] * 3
    assert [record[name] for name in ("auc", "auc_interval", "eer", "floor")] == [None] * 4
    assert record["positive_set"]["mean"] is record["negative_set"]["sd"] is None
    for command in (["show", "g"], ["history", "g"], ["verify"], ["report", "g", "-o", folder.path / "a.html"]):
        assert folder.cli(*command).code == 0


def test_no_line_assigns_several_unrelated_names():
    def is_packed(node):
        return isinstance(node, ast.Assign) and all(isinstance(side, ast.Tuple) for side in (*node.targets, node.value))

    files = [path for name in ("gatecal", "assets", "pipelines") for path in (ROOT / name).rglob("*.py")]
    assert len(files) > 100
    assert not [
        (path, node.lineno) for path in files for node in ast.walk(ast.parse(path.read_text())) if is_packed(node)
    ]


def test_only_a_users_function_is_imported_by_a_string():
    calls = re.compile(r"resolve_name\(|import_module\(")
    found = {
        path.relative_to(ROOT).as_posix() for path in (ROOT / "gatecal").rglob("*.py") if calls.search(path.read_text())
    }
    assert found == {"gatecal/encoders/function/settings.py"}


def test_every_built_stage_has_a_builder():
    engine = Engine(Store.temporary(), ExitStack())
    builders = [
        engine.builder(name, KINDS["context" if name == "passages" else "pool"])
        for name, stage in STAGES.items()
        if stage.is_built
    ]
    assert len(set(builders)) == len(builders) > 10


def test_a_promise_is_worded_without_numpy():
    program = "import sys, gatecal.wording.promise; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("gatecal", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
