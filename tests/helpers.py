"""Small projects and the command line, for tests."""

import json
import os
import re
import sys
import threading
import time
import zlib
from contextlib import contextmanager
from functools import cache, lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import typer.testing

from benchmarks.postgres import free_port  # noqa: F401
from gatecal import Gate
from gatecal.cli import app
from gatecal.encoders.base import EmbeddingModel
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import tell_services
from gatecal.release.building import Run, build_record
from gatecal.release.promotion import offer

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "gatecal" / "example"
GATECAL = [sys.executable, "-m", "gatecal"]

SAMPLES = 2000  # of a simulation on arrays

PLAIN_EXAMPLE = re.sub("statistic = .*\n", "", (EXAMPLE / "gatecal.toml").read_text())
SCORES_GATE = '[gates.g]\nkind = "scores"\ndata = "scores.csv"\n'
PAIR_GATE = '[gates.g]\nkind = "pair"\ndata = "pairs*.csv"\n'
VECTOR_PAIR_GATE = '[models.given]\nbackend = "vectors"\nname = "angles"\n' + PAIR_GATE.replace(".csv", ".parquet")
VECTOR_GATE = """
[models.given]
backend = "vectors"
name = "clusters"
revision = "1"

[pools.items]
data = "pool.parquet"

[gates.g]
kind = "pool"
pool = "items"
data = "queries.parquet"
"""
LETTERS_MODEL = '[models.own]\nbackend = "function"\nname = "tests.helpers:letters"\n'


def require(available, reason):
    if not available:
        (pytest.fail if os.environ.get("GATECAL_SKIP_NOTHING") else pytest.skip)(reason)


def require_torch():
    require(find_spec("sentence_transformers"), "needs the sentence-transformers extra: make install-all")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


# Typer would build all commands anew for each call.
typer.testing._get_command = cache(typer.testing._get_command)


def cli(*arguments):
    result = typer.testing.CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


class Folder:
    """A project in a folder."""

    def __init__(self, path):
        self.path, self.file, self.store = path, path / "gatecal.toml", path / ".gatecal"
        path.mkdir(exist_ok=True)

    def configure(self, text):
        self.file.write_text(text)
        return self

    def edit(self, old, new):
        assert old in self.file.read_text()
        return self.configure(self.file.read_text().replace(old, new))

    def add(self, text):
        return self.configure(self.file.read_text() + text + "\n")

    def write(self, name, frame):
        path, aside = self.path / name, self.path / f".{name}"
        frame.to_parquet(aside) if name.endswith(".parquet") else frame.to_csv(aside, index=False)
        aside.replace(path)
        return path

    def read(self, name):
        return (pd.read_parquet if name.endswith(".parquet") else pd.read_csv)(self.path / name)

    def cli(self, *arguments):
        return cli(*arguments, "-p", self.file)

    def workspace(self):
        return Workspace(ProjectFile.load(self.file))

    def calibrate(self, gate="g"):
        """What `run` does for one gate, without the seconds that Dagster takes."""
        with self.workspace() as workspace:
            workspace.preflight(gate)
            run = Run(None, "test")
            return offer(workspace, gate, build_record(workspace, gate, run), run).record.json

    def look(self, gate="g"):
        """What a sensor's tick tells services."""
        with self.workspace() as workspace:
            return tell_services(workspace, gate, recheck=False)[1]

    def publishing_to(self, place):
        return self.configure(f'[project]\npublish = "{place}"\n{self.file.read_text()}')

    def gate(self, gate="g"):
        """The served gate for today's files."""
        return Gate(self.calibrate(gate))

    def status(self, gate="g"):
        result = self.cli("status", gate, "--json")
        report = result.json["gates"][0]
        return {**report, "code": result.code, "checks": {check["name"]: check for check in report["checks"]}}

    def history(self, gate="g"):
        return self.cli("history", gate, "--json").json["history"]

    def stored_files(self):
        return {path: path.read_bytes() for path in self.store.rglob("*") if path.is_file()}


def score_rows(size=300, shift=2.0, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"score": np.r_[random.normal(shift, 1, size), random.normal(0, 1, size)], "label": [1] * size + [0] * size}
    )


def clustered(size, topics, seed, noise=1.0):
    """Rows whose vectors scatter around their topics' fixed directions."""
    random, centres = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(200, 24))
    topic = random.choice(list(topics), size)
    vectors = (centres[topic] + noise * random.normal(size=(size, 24))).astype(np.float32)
    return pd.DataFrame({"vector": list(vectors), "answer": [f"topic {number}" for number in topic]})


def pool_rows(size=400, seed=1):
    return clustered(size, range(20), seed)


def query_rows(size=300, seed=2):
    return pd.concat(
        [clustered(size, range(20), seed).assign(label=1), clustered(size, range(20, 200), seed + 1000).assign(label=0)]
    )


def vector_pairs(cosines, random):
    """Pairs of distinct vectors with these cosines."""
    angles = random.uniform(0, 2 * np.pi, len(cosines)), np.arccos(cosines)
    sides = {"vector_a": angles[0], "vector_b": angles[0] + angles[1]}
    return pd.DataFrame({name: list(np.c_[np.cos(at), np.sin(at)].astype(np.float32)) for name, at in sides.items()})


def is_above_five_percent(missed, what):
    """By more than two standard errors."""
    print(f"{what}: missed in {np.mean(missed):.2%} of {len(missed)} samples")
    return np.mean(missed) > 0.05 + 2 * (0.05 * 0.95 / len(missed)) ** 0.5


def assert_at_most_five_percent(missed, what):
    """With this many samples, a true rate of 7% fails 24 times in 25."""
    assert len(missed) >= SAMPLES
    assert not is_above_five_percent(missed, what)


def assert_no_step_is_miswired(missed, what):
    """For the few samples that can go from files to a served gate. They show only a gross miss: 12% with 40 of them."""
    assert not is_above_five_percent(missed, what)


def left_out(record):
    return {reason: count for reason, count in record["excluded"].items() if count}


def wait_for(condition, what, seconds=120, every=0.2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(every)
    return found


@contextmanager
def json_server(respond, keeps_connections=False):
    """A loopback server. `respond(path, headers, body)` gives the status, the JSON reply, and any headers."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keeps_connections else "HTTP/1.0"

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply, *headers = respond(self.path, self.headers, json.loads(body or "null"))
            content = json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(content),
                **(headers[0] if headers else {"retry-after-ms": 1}),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def letters(texts):
    """An embedding function with no model behind it: counts of three letters in a row."""
    vectors = np.zeros((len(texts), 256), dtype=np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        vector += np.bincount(_trigram_places(text), minlength=256)
    return vectors


@lru_cache(2**15)
def _trigram_places(text):
    return np.array([zlib.crc32(text[at : at + 3].lower().encode()) % 256 for at in range(len(text) - 2)], np.uint8)


@contextmanager
def webhook(project):
    """Gives the project a `notify` endpoint, and yields the messages that it has received."""
    received = []
    with json_server(lambda _path, _headers, body: (received.append(body), (200, {}))[1]) as url:
        project.configure(f'[project]\nnotify = "{url}"\n' + project.file.read_text().removeprefix("[project]\n"))
        yield received


def assert_dagster_agrees(project, instance, gate="g"):
    """From the drift asset up, each event names the versions that the current record names."""
    import dagster as dg

    record, seen = project.cli("show", gate, "--json").json, {}

    def follow(event):
        tags = event.asset_materialization.tags
        seen[event.asset_key.to_user_string()] = tags["dagster/data_version"]
        for tag in (tag for tag in tags if tag.startswith("dagster/input_event_pointer/") and "warehouse" not in tag):
            key = tag.split("/", 2)[2]
            (above,) = instance.fetch_materializations(dg.AssetKey.from_user_string(key), 1).records
            assert (str(above.storage_id), follow(above)) == (tags[tag], tags[f"dagster/input_data_version/{key}"]), key
        return tags["dagster/data_version"]

    follow(instance.fetch_materializations(dg.AssetKey(["gates", gate, "drift"]), 1).records[0])
    assert seen.pop(f"gates/{gate}/record") == record["id"]
    assert seen.pop(f"gates/{gate}/drift")
    assert set(seen.values()) == set(record["inputs"].values())
    made = instance.get_latest_materialization_event(dg.AssetKey(["gates", gate, "record"])).asset_materialization
    assert made.metadata["inputs"].value == record["inputs"]


def example(name):
    return pd.read_csv(EXAMPLE / f"{name}.csv")


def onnx_encoder(settings, folder, threads=None):
    return settings.load(EmbeddingModel(settings, folder=folder), threads)
