"""The docs' commands and snippets, run as they are printed."""

import os
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

from docs import reference
from gatecal.cli import labelling
from gatecal.project.file import ProjectFile
from tests.helpers import ROOT, Folder, cli

PAGES = {path.name: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md")))}

ON_THE_EXAMPLE = [
    "concepts",
    "commands",
    "serving",
    "frameworks",
    "tables",
    "scores",
    "health",
    "dagster",
    "deployment",
]
GUIDES = [name for name in PAGES if name.startswith(("guide", "fallback", "own-cache"))]
A_PROXYS_CLIENT = r"```python\n[^`]*base_url[^`]*```\s*(```text\n[^`]*```)?"  # test_proxy_clients.py runs these.


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def run_commands(page):
    run_lines("".join(blocks(page, "sh")))


def run_line(line):
    command, *target = re.split(" >>? ", line)
    result = cli(*shlex.split(command, comments=True)[1:])
    for name in target:
        Path(os.path.expandvars(name.strip('"'))).write_text(result.out)
    return result


def run_lines(script):
    """Returns what was printed. The servers have tests of their own."""
    lines = [
        line
        for line in script.splitlines()
        if line.startswith("gatecal ") and not re.search(" (serve|http|proxy)", line)
    ]
    results = {line: run_line(line) for line in lines}
    assert {line: result.err for line, result in results.items() if result.code} == {}
    return "".join(result.out for result in results.values())


def run_python(page):
    names = {}
    for block in blocks(page, "python"):
        if "base_url" not in block:
            exec(block, names)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    cli("demo", path := tmp_path_factory.mktemp("demo"))
    return path


@pytest.fixture
def in_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo"))
    return Folder(tmp_path / "demo")


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
def test_commands_and_snippets_on_the_example(in_demo, capsys):
    for page in ON_THE_EXAMPLE:
        run_commands(f"{page}.md")
        run_python(f"{page}.md")
    assert "accept: score >= 0.5363\nreject: score < 0.3491" in capsys.readouterr().out  # as concepts.md says
    assert all(cli("show", gate, "--json").json["ambiguity_fraction"] < 0.3 for gate in ("dedup", "router"))


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
def test_the_ci_job_fails_a_worse_gate_and_passes_a_harmless_change(in_demo, tmp_path, monkeypatch):
    run_commands("dagster.md")
    job = yaml.safe_load(blocks("dagster.md", "yaml")[-1])["jobs"]["gates"]["steps"][-1]["run"]
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    for kept in ("gates", "artifacts"):  # a CI machine has the checkout alone; the cache only saves time
        shutil.rmtree(in_demo.store / kept)
    faq = in_demo.read("faq.csv")
    in_demo.write("faq.csv", faq[::-1].replace("Where is my order right now?", "Where is my order at the moment?"))
    assert run_line(job).code == 0
    assert "check passed" in summary.read_text()
    in_demo.write("faq.csv", faq[:90])
    assert run_line(job).code == 1
    assert "The share escalated rose from 23.0%" in summary.read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_works_as_it_is_printed(page, demo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo / ".gatecal/cache/vectors", tmp_path / ".gatecal/cache/vectors")
    names, printed = {}, ""
    text = re.sub(A_PROXYS_CLIENT, "", PAGES[page].read_text())
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "toml":
            Path("gatecal.toml").write_text(block)
        elif language == "text":
            assert block.strip() in printed + capsys.readouterr().out
        elif language == "sh":
            printed += run_lines(block)
        elif language == "python":
            exec(block, names)


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
def test_the_readme_takes_a_log_without_labels_to_a_served_gate(in_demo, monkeypatch, capsys):
    shutil.rmtree(in_demo.store / "gates")
    in_demo.configure(blocks("README.md", "toml")[0])
    queries = in_demo.read("queries.csv")
    in_demo.write("log.csv", queries[["text"]])
    known, pressed = queries.set_index("text")["answer"], []

    def press_a_key(row, progress):
        pressed.append("y" if known[row["text"]] == row["served_answer"] else "n")
        return labelling._KEYS[pressed[-1] if len(pressed) <= 200 else "q"]

    monkeypatch.setattr(labelling, "_ask", press_a_key)
    run_commands("README.md")
    run_python("README.md")
    assert len(pressed) == 201
    assert capsys.readouterr().out.endswith("accept track_order\n")
    assert cli("status", "-p", "shop").code == 0


def test_every_page_with_commands_is_run_and_every_page_is_in_the_readme():
    run = {"README.md", *GUIDES, *(f"{page}.md" for page in ON_THE_EXAMPLE)}
    assert {page for page in PAGES if blocks(page, "sh")} <= run
    assert set(PAGES) - set(re.findall(r"[\w-]+\.md", PAGES["README.md"].read_text())) == {"README.md"}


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


def test_the_reference_is_what_the_code_gives():
    outdated = [path.name for path, text in reference.files().items() if path.read_text() != text]
    assert outdated == [], "Run `make reference`."
    used = {name for page in PAGES.values() for _, name, _ in reference.PART.findall(page.read_text())}
    assert used == set(reference.parts())
