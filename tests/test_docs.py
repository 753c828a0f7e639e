"""The docs' commands and snippets, run as they are printed."""

import re
import shlex
import shutil
import tomllib

import pytest
from typer.main import get_command

from gatecal.cli import app
from gatecal.encoders.backends import BACKENDS
from gatecal.project import settings
from gatecal.project.file import ProjectFile
from tests.helpers import ROOT, Folder, cli

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def run_commands(page):
    run_lines("".join(blocks(page, "sh")))


def run_lines(script):
    for line in script.splitlines():
        if line.startswith("gatecal ") and not line.startswith("gatecal serve"):  # test_serve.py runs that one
            result = cli(*shlex.split(line.partition(" > ")[0], comments=True)[1:])
            assert result.code == 0, f"{line}\n{result.err}"


def run_python(page):
    for block in blocks(page, "python"):
        exec(block, {})


@pytest.mark.slow
def test_commands_and_snippets_on_the_example(tmp_path, monkeypatch):
    cli("demo", tmp_path)
    printed = cli("show", "router", "-p", tmp_path).out
    monkeypatch.chdir(tmp_path)
    for page in ("README.md", "commands.md", "python.md", "serving.md", "production.md", "deployment.md"):
        run_commands(page)
        run_python(page)
    assert all(cli("show", gate, "--json").json["ambiguity_fraction"] < 0.3 for gate in ("dedup", "router"))
    # Ids differ between processors, and a terminal wraps lines where a pipe does not.
    shown = blocks("README.md", "text")[0].split("\n", 1)[1]
    assert " ".join(shown.split()) in " ".join(printed.split())


@pytest.mark.xdist_group("public data")
def test_the_tutorial(tmp_path, monkeypatch, public_data, share_vectors):
    shutil.copytree(public_data.data_folder() / "banking77", tmp_path / "data", copy_function=shutil.copyfile).chmod(
        0o700
    )
    monkeypatch.chdir(share_vectors(Folder(tmp_path / "data")).path)
    (tmp_path / "data" / "gatecal.toml").write_text(blocks("tutorial.md", "toml")[0])
    for language, block in re.findall(
        r"^```(python|sh)\n(.*?)^```", PAGES["tutorial.md"].read_text(), re.DOTALL | re.MULTILINE
    ):
        exec(block, {}) if language == "python" else run_lines(block)
    record = cli("show", "router", "--json").json
    assert record["verdict"] == "certified" and record["queue"]["labelled"] <= 500 and record["coverage"] > 0.25


@pytest.mark.parametrize("page", PAGES)
def test_project_files_parse_and_links_lead_somewhere(page):
    for block in blocks(page, "toml"):
        ProjectFile.parse(
            {"gates": {"g": {"kind": "scores", "data": "s.csv"}}} | tomllib.loads(block), ROOT / "gatecal.toml"
        )
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_key_and_command_is_documented():
    sections = (settings.ProjectOptions, *BACKENDS, settings.PoolTable, *settings.GATES, settings.SecondStageTable)
    keys = {key for section in sections for key, field in section.model_fields.items() if not field.exclude}
    assert keys <= set(re.findall(r"`(\w+)`", PAGES["project-file.md"].read_text()))
    assert set(get_command(app).commands) <= set(
        re.findall(r"^\| `(\w+)", PAGES["commands.md"].read_text(), re.MULTILINE)
    )
