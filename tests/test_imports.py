"""gatecal is a guest in its user's process."""

import subprocess
import sys

import pytest

PROGRAM = """
import csv, importlib, os, pkgutil, signal, sys
import faiss, great_expectations as gx, huggingface_hub.utils as hub
from great_expectations.data_context.data_context.context_factory import project_manager

def state():
    settings = faiss.cvar.distance_compute_blas_threshold, faiss.omp_get_max_threads(), csv.field_size_limit()
    settings += (signal.getsignal(signal.SIGTERM),)
    return dict(os.environ), settings, hub.are_progress_bars_disabled(), project_manager.get_current_project()

import dagster, onnxruntime, sklearn  # the last sets two variables of its own when it is imported
gx.get_context(mode="ephemeral")
before = state()
import gatecal
for module in pkgutil.walk_packages(gatecal.__path__, "gatecal."):
    if not module.name.endswith(("__main__", "transformer.encoder", "cluster")):
        importlib.import_module(module.name)
from gatecal.cli import app
app(["run"], standalone_mode=False)
changed = [(was, now) for was, now in zip(before, state()) if was != now]
assert not changed, changed
"""


@pytest.mark.slow
def test_importing_and_running_leave_the_process_as_it_was(pool_project):
    pool_project.add('[gates.s]\nkind = "scores"\ndata = "s.csv"\nexpectations = "suite.json"')
    (pool_project.path / "suite.json").write_text(
        '{"expectations": [{"type": "expect_column_to_exist", "kwargs": {"column": "note"}}]}'
    )
    (pool_project.path / "s.csv").write_text("score,label,note\n1,1,\n0,0," + "long" * 50_000)
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=pool_project.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "g: certified" in done.stdout, done.stderr
    assert "s: provisional" in done.stdout, done.stderr


def test_a_run_on_scores_loads_no_extra_and_no_library_that_it_has_no_use_for(scores_project):
    program = "import sys, gatecal; assert gatecal.Project().run().ok; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=scores_project.path, text=True).split()
    assert not {"distributed", "torch", "openai", "s3fs", "great_expectations"} & set(loaded)
    assert not {"scipy.stats", "scipy.cluster", "scipy.linalg"} & set(loaded)
