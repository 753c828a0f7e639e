"""A stage whose result changes must get a new version, or stores would go on serving its old results.

stage_results.json holds a fingerprint of each stage's result under each of its versions. After raising a version in
gatecal/base/versions.py, add the new fingerprint with `python -m tests.stages.test_versions`. It never replaces one.
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate
from gatecal.base.versions import VERSIONS
from gatecal.kinds.table.layers import Layers
from gatecal.record import probes
from gatecal.stages.graph import stored
from gatecal.stages.segments import Items
from gatecal.store.artifacts import Store
from tests.helpers import Folder, example

KNOWN = Path(__file__).with_name("stage_results.json")
PROJECT = """
[pools.items]
data = "pool.csv"
index = "IVF2,Flat"
search = "nprobe=2"
[gates.pool]
kind = "pool"
pool = "items"
data = "queries.csv"
statistic = "auto"
target = { error = 0.2 }
prevalence = 0.4
[gates.pair]
kind = "pair"
data = "pairs.csv"
per_slice = true
second_stage = { column = "judge" }
"""
VERBS = [
    ("fix", "repair"),
    ("clean", "wash"),
    ("buy", "purchase"),
    ("ship", "send"),
    ("rent", "hire"),
    ("sell", "trade"),
]
THINGS = "bike lamp sofa kettle guitar tent stove piano drill boat rug watch printer fridge oven desk chair van".split()  # noqa: SIM905


def write_project(path):
    tasks = [(verb, other, thing) for thing in THINGS for verb, other in VERBS]
    pool = pd.DataFrame(
        [(f"{verb} a {thing}", f"{verb} {thing}") for verb, _, thing in tasks[:80]], columns=["text", "answer"]
    )
    queries = [
        (f"please {other} my {thing}", f"{verb} {thing}", int(i < 80)) for i, (verb, other, thing) in enumerate(tasks)
    ]
    queries += [(f"is {thing} number {i} insured", "", 0) for i, thing in enumerate(THINGS * 3)]
    queries += [("Fix a bike", "fix bike", 1), ("🐶", "", 0), (" ", "", 1), ("why " * 300, "", 0), queries[0]]
    pairs = [
        (
            f"{verb} a {thing}",
            f"{other if label else VERBS[i % 5][1]} the {thing} {i}",
            label,
            "ab"[i % 2],
            label + i % 7 / 5,
        )
        for i, (verb, other, thing) in enumerate(tasks)
        for label in (0, 1)
    ]
    pairs = pd.DataFrame(pairs, columns=["text_a", "text_b", "label", "slice", "judge"]).drop_duplicates(
        ["text_a", "text_b"]
    )
    project = Folder(path).configure(PROJECT)
    project.write("pool.csv", pool)
    project.write("queries.csv", pd.DataFrame(queries, columns=["text", "answer", "label"]))
    sheet = pairs[:3].assign(label=1, review_reason="between the cuts")
    project.write("pairs.csv", pd.concat([pairs.assign(group=np.arange(len(pairs)) % 180), sheet]))
    return project


def numbers(value, name=""):
    """Any result as named numbers, so that another processor's rounding can be allowed for."""
    if isinstance(value, dict):
        return {key: found for part in value for key, found in numbers(value[part], f"{name}.{part}").items()}
    cells = np.ravel(np.array(value, dtype=object))
    flat = [found for cell in cells for found in (numbers(cell).values() if isinstance(cell, dict) else [cell])]
    values = [cell if isinstance(cell, float | bool) else zlib.crc32(str(cell).encode()) % 1000 for cell in flat]
    return {
        name[1:]: round(
            float(np.nan_to_num(np.array(values, float), nan=-7) @ (1 + np.sin(np.arange(len(values))) / 2)), 5
        )
    }


def fitted_stages(project):
    """Of a fit, only what does not turn on the last bits of a score: a tree's choices and an optimiser's steps do."""
    folders = [
        stored(Store(project.store), name, project.calibrate(gate)["inputs"][name]).folder
        for gate, name in (("learned", "answer_space"), ("words", "learned"))
    ]
    space, model = np.load(folders[0] / "answer_space.npz"), json.loads((folders[1] / "model.json").read_text())
    means = {signal["name"]: signal["mean"] for signal in model["signals"]}
    lesson = stored(Store(project.store), "lesson", project.calibrate("learned")["inputs"]["lesson"])
    taught = json.loads((lesson.folder / "model.json").read_text())["signals"]
    words = stored(Store(project.store), "signals", project.calibrate("queue")["inputs"]["signals"])
    layers = Layers.of(stored(Store(project.store), "candidates", project.calibrate("table")["inputs"]["candidates"]))
    project.write("long.csv", pd.DataFrame({"id": ["a", "b"], "text": ["fix a bike", " ".join(THINGS * 20)]}))
    project.write("asked.csv", pd.DataFrame({"text": ["repair my bike"], "relevant": ["a"]}))
    project.add('[pools.long]\ndata = "long.csv"\n[gates.context]\nkind = "context"\npool = "long"\ndata = "asked.csv"')
    passages = stored(Store(project.store), "passages", project.calibrate("context")["inputs"]["passages"])
    return {
        "passages": numbers(passages.meta | json.loads(passages.file("terms.json").read_text())),
        "candidates": numbers({name: values.mean() for name, values in layers.signals(0, slice(None)).items()}),
        "lesson": numbers({signal["name"]: signal["mean"] for signal in taught[:6]} | {"rows": lesson.meta["rows"]}),
        "signals": numbers(pd.read_parquet(words.folder / "rows.parquet").mean().to_dict()),
        "answer_space": numbers({name: space[name].ravel()[::97].tolist() for name in ("centres", "whitening")}),
        "learned": numbers(
            {"means": means, "trees": len(model["trees"]), "words": list(model["word_weights"].values())}
        ),
    }


def learning_stages(project):
    project.add('[gates.fed]\nkind = "pool"\npool = "exact"\ntraffic = "log"\nlabels_from = "fallback"')
    project.add("target.error = 0.1").calibrate("fed")
    gate, queries = Gate.open(project.file, "fed"), example("queries")[::4].fillna("")
    for outcome, answer in zip(gate.ask_many(queries["text"]), queries["answer"], strict=True):
        gate.feedback(outcome.id, answer=answer)
    inputs = project.calibrate("fed")["inputs"]
    features, memory = (
        np.load(next(stored(Store(project.store), name, inputs[name]).folder.glob("*.npz")))
        for name in ("features", "memory")
    )
    return {
        "features": numbers({"rows": features["rows"][:, ::48].tolist()}),
        "memory": numbers({"signals": memory["signals"].mean(axis=0).tolist(), "weights": memory["weights"].tolist()}),
    }


def fingerprints(path):
    project, found = write_project(path), {stage: {} for stage in VERSIONS}
    stages = {
        "labels": "snapshot",
        "pool": "snapshot",
        "label_embeddings": "embeddings",
        "pool_embeddings": "embeddings",
    }
    learns = '[pools.exact]\ndata = "faq.csv"\n[gates.learned]\nkind = "pool"\npool = "exact"\ndata = "queries.csv"\n'
    project.add(
        learns + 'statistic = "learned"\n[gates.words]\nkind = "pair"\ndata = "words.csv"\nstatistic = "learned"'
    )
    project.add('[gates.queue]\nkind = "pair"\ntraffic = "words.csv"\nstatistic = "learned"\ntarget.error = 0.1')
    project.write("faq.csv", example("faq"))
    project.write("words.csv", example("pairs")[:300])
    project.add('[gates.table]\nkind = "table"\nrows = "customers.csv"')
    project.write("customers.csv", example("customers")[:300])
    found |= fitted_stages(project) | learning_stages(project)
    for gate in ("pool", "pair"):
        record = project.gate(gate).record
        for name, key in record["inputs"].items():
            artifact = stored(Store(project.store), name, key)
            result = {
                field: value
                for field, value in artifact.meta.items()
                if field not in ("probes", "query_probes", "version", "revision")
            }
            for file in artifact.folder.glob("*.parquet"):
                result[file.stem] = (
                    pd.read_parquet(file)
                    .drop(columns=["nearest"], errors="ignore")
                    .filter(regex="(?<!_slot)$")
                    .to_dict("list")
                )
            if name == "pool":
                items = Items.of(artifact)
                result["rows"] = {
                    column: items[column].take(range(len(items))).tolist() for column in ("hash", *items.roles)
                }
            elif name == "pool_embeddings":
                items = Items.of(artifact)
                result["rows"] = {"truncated": items["truncated"].take(range(len(items))).tolist()}
                result["vectors"] = items.vectors()[:][:, ::48].tolist()
            elif name == "label_embeddings":
                slots = pd.read_parquet(artifact.folder / "rows.parquet").filter(like="_slot").to_numpy()
                result["vectors"] = (
                    np.fromfile(artifact.folder / "vectors.f32", "<f4").reshape(-1, 384)[slots, ::48].tolist()
                )
            if name == "model":
                result["probes"] = probes.unpack(artifact.meta["probes"])[: len(probes.TEXTS)].tolist()
            found[stages.get(name, name)] |= numbers({gate: {name: result}})
        outside = (
            "id",
            "created_at",
            "code_hash",
            "checksum",
            "provenance",
            "probes",
            "inputs",
            "corpus_snapshot",
            "space_version",
            "decimals",
        )
        found["record"] |= numbers({gate: {field: value for field, value in record.items() if field not in outside}})
    return found


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return fingerprints(tmp_path_factory.mktemp("stages"))


@pytest.mark.xdist_group("stage versions")
@pytest.mark.parametrize("stage", VERSIONS)
def test_a_stage_gives_the_result_of_its_version(today, stage):
    known = json.loads(KNOWN.read_text())[stage]
    assert today[stage], __doc__
    assert today[stage] == pytest.approx(known[str(VERSIONS[stage])], abs=0.002), __doc__


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        ("model", ["model"]),
        ("embeddings", ["label_embeddings", "pool_embeddings"]),
        *((stage, [stage]) for stage in ("readability", "index", "temperature", "scores", "second_scores")),
    ],
)
def test_a_new_version_reuses_no_old_result(text_project, monkeypatch, stage, names):
    text_project.edit("headroom = true", 'statistic = "support"').add('second_stage = { column = "judge" }')
    text_project.write("queries.csv", text_project.read("queries.csv").assign(judge=1))
    before = text_project.gate("router").record["inputs"]
    monkeypatch.setitem(VERSIONS, stage, VERSIONS[stage] + 1)
    after = text_project.gate("router").record["inputs"]
    assert all(after[name] != before[name] for name in names)
    assert after["labels"] == before["labels"]


if __name__ == "__main__":
    known = json.loads(KNOWN.read_text()) if KNOWN.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        for name, fingerprint in fingerprints(Path(folder)).items():
            known.setdefault(name, {}).setdefault(str(VERSIONS[name]), fingerprint)
    KNOWN.write_text(json.dumps(known, indent=1, sort_keys=True) + "\n")
