"""A gate of every kind, held against what it gave before: its record, its decisions and the commands' JSON.

A change here is a change of behaviour. If it is meant, write golden.json.gz again with `python -m tests.test_golden`.
"""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gatecal.record.schema import record_id
from tests.helpers import EXAMPLE, Folder, pool_rows, query_rows, score_rows, vector_pairs

GOLDEN = Path(__file__).with_name("golden.json.gz")
PROJECT = """
[models]
given = { backend = "vectors", name = "clusters", revision = "1" }
minilm = { name = "Xenova/all-MiniLM-L6-v2", revision = "751bff37182d3f1213fa05d7196b954e230abad9" }

[pools]
flat = { model = "given", data = "pool.parquet" }
cells = { model = "given", data = "pool.parquet", index = "IVF4,Flat", search = "nprobe=2" }
faq = { model = "minilm", data = "faq.csv" }

[gates]
scores = { kind = "scores", data = "scores.csv", space_version = "v1", pool_size = 9 }
distances = { kind = "scores", data = "distances.csv", lower_is_better = true, second_stage = { column = "judge" } }
slices = { kind = "scores", data = "scores.csv", per_slice = true, second_stage = { column = "judge" } }
errors = { kind = "scores", data = "scores.csv", target.error = 0.2, prevalence = 0.3, columns.group = "who" }
pairs = { kind = "pair", data = "pairs.parquet", model = "given", metric = "euclidean", pool = "flat" }
top1 = { kind = "pool", data = "queries.parquet", pool = "flat", headroom = true }
auto = { kind = "pool", data = "queries.parquet", pool = "flat", statistic = "auto", target = { error = 0.2 } }
contact = { kind = "pool", data = "queries.parquet", pool = "cells", statistic = "first_contact", beta = 9, k = 7 }
dot = { kind = "pool", data = "queries.parquet", pool = "flat", metric = "dot", in_pool = "mask" }
text_pairs = { kind = "pair", data = "pairs.csv", model = "minilm" }
text_pool = { kind = "pool", data = "queries.csv", pool = "faq", statistic = "support" }
"""
GATES = [line.partition(" ")[0] for line in PROJECT.partition("[gates]\n")[2].splitlines()]
# Dates and the code's hash differ from run to run. An id differs between processors, with the last bits of a score.
UNSTABLE = {"id", "record", "created_at", "date", "at", "code_hash", "checksum", "probes", "files", "source_files"}
UNSTABLE |= {"labels_source", "pool_source", "digest"}


def write_project(path):
    project, odd = Folder(path).configure(PROJECT), pd.DataFrame({"text": ["🐶", "why " * 300, " "], "label": 0})
    scores = score_rows(400, shift=1.5).assign(judge=score_rows(400, 4, seed=5)["score"], who=np.arange(800) // 2)
    scores = scores.assign(slice=list("aaaabbbc") * 100, negative_type=["near", "far"] * 400).round(6)
    project.write("scores.csv", scores)
    project.write("distances.csv", scores.assign(score=10 - scores["score"]))
    project.write("pairs.parquet", vector_pairs(scores["score"] / 8, np.random.default_rng(0)).join(scores["label"]))
    project.write("pool.parquet", pool_rows())
    project.write("queries.parquet", pd.concat([query_rows(), pool_rows()[:5].assign(label=1)]))
    project.write("faq.csv", pd.read_csv(EXAMPLE / "faq.csv"))
    project.write("queries.csv", pd.concat([pd.read_csv(EXAMPLE / "queries.csv")[:120], odd]))
    odd = odd.rename(columns={"text": "text_a"}).assign(text_b=odd["text"] + "?")
    project.write("pairs.csv", pd.concat([pd.read_csv(EXAMPLE / "pairs.csv")[:100], odd]))
    return project


def behaviour(project, gate):
    record = project.calibrate(gate)
    data = project.path / PROJECT.partition(f"\n{gate} = ")[2].split('"')[3]
    applied = project.cli("apply", gate, data, "-o", project.path / f"{gate}.jsonl", "--json").json
    texts = {"text_pairs": ["fix a bike", "repair the bike"], "text_pool": ["where is my parcel?"]}.get(gate, ["0.5"])
    return {
        "made": record,
        "applied": applied,
        "rows": [json.loads(line) for line in (project.path / f"{gate}.jsonl").read_text().splitlines()[::-7]],
        "shown": project.cli("show", gate).out.partition("\n")[2],
        "explained": project.cli("explain", gate, *texts, "--json").json,
        "exported": project.cli("export", gate, "--to", "pgvector", "--slice", "a", "--json").json | {"snippet": None},
        **{command: project.cli(command, gate, "--json").json for command in ("status", "lineage", "compare")},
    }


def differences(known, found, where=""):
    if isinstance(known, dict) and isinstance(found, dict) and set(known) <= set(found):  # fields may be added
        for name in set(known) - UNSTABLE:
            yield from differences(known[name], found[name], f"{where}.{name}")
    elif isinstance(known, list) and isinstance(found, list) and len(known) == len(found):
        for pair in zip(known, found, strict=True):
            yield from differences(*pair, f"{where}[]")
    elif found != (pytest.approx(known, abs=1e-4) if isinstance(known, float) else known):
        yield f"{where}: was {known!r:.2000}, is {found!r:.2000}"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("golden"))


@pytest.mark.xdist_group("golden")
@pytest.mark.parametrize("gate", GATES)
def test_a_gate_behaves_as_before(project, gate):
    known, found = json.loads(gzip.decompress(GOLDEN.read_bytes()))[gate], behaviour(project, gate)
    if gate.startswith("text"):  # a printed digit can flip with the model's rounding
        known["shown"] = known["explained"]["reason"] = found["shown"] = found["explained"]["reason"] = None
    for behaved in (known, found):  # `settled` is rounding noise, and so its figures are the processor's
        behaved["compare"]["rows"] = [
            {"statistic": "settled"} if row["statistic"] == "settled" else row for row in behaved["compare"]["rows"]
        ]
    assert not list(differences(known, found))
    assert record_id(known["made"]) == known["made"]["id"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        written = write_project(Path(folder))
        content = json.dumps({gate: behaviour(written, gate) for gate in GATES})
    GOLDEN.write_bytes(gzip.compress(content.encode(), mtime=0))
