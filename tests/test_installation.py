"""gatecal as a user installs it: resolved afresh, with no constraints, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions, version

import pytest

from tests.helpers import ROOT, cli

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installation")]

UV = [sys.executable, "-m", "uv"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = PROJECT["dependencies"]
# sentence-transformers would bring a second PyTorch.
EXTRAS = {
    requirement
    for name, requirements in PROJECT["optional-dependencies"].items()
    if name not in ("dev", "sentence-transformers")
    for requirement in requirements
}


def call(*command, cwd):
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH" and "CONSTRAINT" not in name
    }
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The demo's records in the pinned environment."""
    folder = tmp_path_factory.mktemp("pinned")
    gates = cli("demo", folder, "--json").json["gates"]
    return {gate["gate"]: cli("show", gate["gate"], "-p", folder, "--json").json for gate in gates}


def install(folder, way, resolution):
    source = folder / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "demo", "*.egg-info", "__pycache__")
    )
    if way == "wheel":
        call(*UV, "build", "--wheel", "--out-dir", folder, cwd=source)
        target = next(folder.glob("gatecal-*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            call("git", *command, cwd=source)
        target = f"git+{source.as_uri()}"
    call(*UV, "venv", "--python", sys.executable, "env", cwd=folder)
    # Naming the dependencies makes them direct, which is what "lowest-direct" applies to.
    call(*UV, "pip", "install", "--python", "env", "--resolution", resolution, target, *DEPENDENCIES, cwd=folder)
    shutil.rmtree(source)
    return next(folder.glob("env/lib/*/site-packages"))


def use_the_extras(folder, packages, request):
    """They come after the demo, since they raise some of the other dependencies."""
    lowest = ["--resolution", "lowest-direct", "--only-binary", "psycopg2-binary"]
    call(
        *UV,
        "pip",
        "install",
        "--python",
        "env",
        *lowest,
        *EXTRAS,
        *DEPENDENCIES,
        f"pytest=={version('pytest')}",
        cwd=folder,
    )
    for name in ("tests", "benchmarks"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "gatecal").symlink_to(packages / "gatecal")  # The tests look for the example beside themselves.
    servers = [str(request.getfixturevalue(name)) for name in ("postgres", "s3", "azure")]
    request.getfixturevalue("monkeypatch").setenv("XDG_CACHE_HOME", str(folder / "cache"))
    call(folder / "env/bin/python", "-m", "tests.using_extras", *servers, cwd=folder)


def test_both_wheels_declare_the_same_bounds():
    runtime = tomllib.loads((ROOT / "packaging/gatecal-runtime.toml").read_text())["project"]
    needed = {one for group in (runtime["dependencies"], *runtime["optional-dependencies"].values()) for one in group}
    others = needed - {*DEPENDENCIES, *EXTRAS, *PROJECT["optional-dependencies"]["sentence-transformers"]}
    assert others == {"gatecal-runtime[ask]"}


@pytest.mark.parametrize(("way", "resolution"), [("wheel", "highest"), ("git", "lowest-direct")])
def test_a_fresh_install_runs_the_demo_and_gives_the_same_cuts(tmp_path, expected, way, resolution, request):
    packages, gatecal = install(tmp_path, way, resolution), tmp_path / "env/bin/gatecal"
    (installed,) = distributions(name="gatecal", path=[str(packages)])
    files = {file.as_posix() for file in installed.files if file.parts[0] != ".." and "dist-info" not in file.parts[0]}
    assert files == {
        f"gatecal/{path.relative_to(ROOT).as_posix().removeprefix('gatecal/')}"
        for name in ("gatecal", "assets", "pipelines")
        for path in (ROOT / name).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert call(gatecal, "demo", cwd=tmp_path).count(": certified") == 2
    for gate, pinned in expected.items():
        record = json.loads(call(gatecal, "show", gate, "--json", cwd=tmp_path / "demo"))
        assert record["inputs"]["labels"] == pinned["inputs"]["labels"]
        for cut in ("t_low", "t_high"):
            assert record["operating_point"][cut] == pytest.approx(pinned["operating_point"][cut], abs=1e-5)
    (tmp_path / "new.csv").write_text(
        f"text_a,text_b\n🐶🐱,🚗🚕\n{'so long ' * 200}a,{'so long ' * 200}b\nhello,hello\n"
    )
    counts = json.loads(
        call(gatecal, "apply", "dedup", "new.csv", "-o", "out.xlsx", "-p", "demo", "--json", cwd=tmp_path)
    )
    assert (counts["unreadable"], counts["truncated"], counts["accept"]) == (1, 1, 1)
    if resolution == "lowest-direct":
        use_the_extras(tmp_path, packages, request)
