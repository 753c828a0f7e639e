"""A wheel and an install from git each work outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_runs_the_demo_and_adds_one_import_name(tmp_path, way):
    def call(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": ""})
        assert done.returncode == 0, done.stderr
        return done.stdout

    source, pip = tmp_path / "source", [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "demo", "*.egg-info", "__pycache__"))
    modules = {
        path.relative_to(source) for name in ("gatecal", "assets", "pipelines") for path in (source / name).rglob("*.*")
    }
    if way == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        target = next(tmp_path.glob("gatecal-*.whl"))
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Test"],
        ):
            call("git", *command, cwd=source)
        target = f"git+{source.as_uri()}"
    venv.create(tmp_path / "env")
    call(*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", target)
    shutil.rmtree(source)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    assert [path.name for path in packages.iterdir() if path.suffix != ".dist-info"] == ["gatecal"]
    assert all(
        (packages / path if path.parts[0] == "gatecal" else packages / "gatecal" / path).exists() for path in modules
    )
    # The dependencies are borrowed by path, which leaves out the checkout's own editable hook.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    assert Path(call(tmp_path / "env/bin/python", "-c", "import gatecal; print(gatecal.__file__)")).is_relative_to(
        packages
    )
    assert call(tmp_path / "env/bin/gatecal", "demo").count(": certified") == 2
