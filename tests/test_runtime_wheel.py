"""gatecal-runtime as a service gets it: built by `make wheels`, in a new environment, outside the checkout."""

import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from itertools import cycle, takewhile
from threading import Event

import pytest

import gatecal
from gatecal.encoders.backends import DEFAULT_MODEL
from tests.helpers import ROOT, example, wait_for
from tests.http.servers import listening
from tests.test_installation import UV, call

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("public data")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("wheels") / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "demo", "tests"))
    call("make", "wheels", f"PYTHON={sys.executable}", cwd=source)
    full, runtime = sorted((source / "dist").iterdir())
    assert runtime.name == full.name.replace("gatecal", "gatecal_runtime")
    return runtime


def install(folder, *requirements):
    call(*UV, "venv", "--python", sys.executable, "env", cwd=folder)
    call(*UV, "pip", "install", "--python", "env", *requirements, cwd=folder)
    return {found.name.lower() for found in distributions(path=[str(next(folder.glob("env/lib/*/site-packages")))])}


def test_both_wheels_ask_for_the_same_versions():
    full, runtime = (
        tomllib.loads((ROOT / name).read_text())["project"]
        for name in ("pyproject.toml", "packaging/gatecal-runtime.toml")
    )
    known, needed = (
        {*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)}
        for project in (full, runtime)
    )
    assert needed - known == {"gatecal-runtime[ask]"}


def test_bare_it_decides_and_names_what_else_to_install(wheel, tmp_path):
    assert install(tmp_path, wheel) == {"gatecal-runtime", "numpy"}
    gatecal.calibrate(example("queries"), pool=example("faq"), statistic="support").save(tmp_path / "saved")
    program = """
import gatecal
gate = gatecal.Gate.open("saved")
print(gate.decide(0.99).action, *gate.decide_many([0.0]), gate.score_neighbours([1] * 20, answers="a" * 20))
for missing in ("gate.ask('hi')", "gatecal.calibrate", "gate.open('s3://a/b')", "import gatecal.adapters.langchain"):
    try:
        exec(missing)
    except gatecal.GatecalError as error:
        print(str(error).partition("pip install ")[2].split()[-1])
"""
    printed = call(tmp_path / "env/bin/python", "-c", program, cwd=tmp_path).split()
    assert printed[:2] == ["accept", "reject"]
    assert float(printed[2]) == pytest.approx(1)
    assert printed[3:] == ["'gatecal-runtime[ask]'", ".", "s3fs", "'gatecal-runtime[langchain]'"]


def test_it_selects_the_passages_that_the_full_install_does(wheel, tmp_path):
    install(tmp_path, f"gatecal-runtime[ask] @ {wheel.as_uri()}")
    result = gatecal.calibrate(example("questions"), pool=example("passages"))
    result.save(tmp_path / "saved")
    questions = list(example("questions")["text"][:20])
    program = "import gatecal, sys; gate = gatecal.Gate.open('saved')\n"
    program += "print([[passage.id for passage in gate.select(question)] for question in sys.argv[1:]])"
    printed = call(tmp_path / "env/bin/python", "-c", program, *questions, cwd=tmp_path)
    assert printed.strip() == str([[passage.id for passage in result.gate.select(one)] for one in questions])


def test_it_serves_a_published_8_bit_gate_with_no_converter(wheel, tmp_path, folder):
    assert "onnx" not in install(tmp_path, f"gatecal-runtime[http] @ {wheel.as_uri()}")
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries"))
    folder.configure(f'[models.m]\nname = "{DEFAULT_MODEL}"\nprecision = "int8"\n[pools.faq]\ndata = "faq.csv"\n')
    folder.add('[gates.g]\nkind = "pool"\npool = "faq"\ndata = "queries.csv"').publishing_to("out")
    project = gatecal.Project(folder.file)
    project.run()
    queries = example("queries")[["text"]][::5]
    applied = project.apply("g", queries)
    assert applied["action"].nunique() > 1
    command = [tmp_path / "env/bin/python", "-m", "gatecal.http", folder.path / "out" / "g"]
    empty = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with listening(command, tmp_path, **empty) as server:
        server.wait_until_ready()
        replies = [
            server.post("/v1/gates/g/ask", json={"text": text}).raise_for_status().json() for text in queries["text"]
        ]
    assert [reply["action"] for reply in replies] == applied["action"].tolist()
    assert [reply["score"] for reply in replies] == pytest.approx(applied["score"].tolist(), abs=1e-6)
    assert folder.cli("verify", "--deep").code == 0


def test_a_service_answers_as_apply_does_and_follows_a_recalibration_under_load(
    wheel, tmp_path, clinc_project, public_data
):
    installed = install(tmp_path, f"gatecal-runtime[http] @ {wheel.as_uri()}")
    assert not installed & {"dagster", "great-expectations", "great_expectations", "pandas", "scipy", "pyarrow"}
    folder, (pool, queries) = clinc_project, public_data.clinc_gate()
    folder.write("queries.csv", queries)
    folder.add('data = "queries.csv"\nstatistic = "support"\n[project]\npublish = "out"')
    project, stop, records = gatecal.Project(folder.file), Event(), set()
    first, applied = project.run().gates[0].record, project.apply("g", queries[["text"]][::5])
    command = [tmp_path / "env/bin/python", "-m", "gatecal.http", folder.path / "out" / "g"]
    no_hub = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with listening(command, tmp_path, **no_hub) as server, ThreadPoolExecutor(4) as threads:
        server.wait_until_ready()

        def ask(text):
            return server.post("/v1/gates/g/ask", json={"text": text}).raise_for_status().json()

        replies = [[reply["action"], reply["answer"]] for reply in threads.map(ask, queries["text"][::5])]
        assert len(replies) == 1100
        assert replies == applied[["action", "nearest_answer"]].to_numpy().tolist()

        def keep_asking():
            for text in takewhile(lambda _: not stop.is_set(), cycle(queries["text"])):
                records.add(ask(text)["record"])

        load = [threads.submit(keep_asking) for _ in range(2)]
        try:
            folder.write("pool.csv", pool[::2])
            second = project.run().gates[0].record
            wait_for(lambda: second in records, "the new record")
        finally:
            stop.set()
        assert [future.exception() for future in load] == [None, None]
        assert records == {first, second}
