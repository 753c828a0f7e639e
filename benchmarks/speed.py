"""Speed as ratios to a baseline that is measured in the same run. Name sections to run only those."""

import argparse
import shutil
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.eight_bits import coverage, texts_a_second
from benchmarks.measure import GATECAL, process, processor, row, timed
from benchmarks.projects import (
    DIMENSIONS,
    GIVEN_VECTORS,
    POOL_GATE,
    current_id,
    model_table,
    scratch,
    unit_vectors,
    write_pool,
    write_vector_project,
)
from benchmarks.python_api import asking, calibrating, within
from benchmarks.serving import http_service
from benchmarks.stores import pgvector_cold, pgvector_growth, store_size
from gatecal.encoders.onnx.settings import OnnxSettings

SCRIPT = [sys.executable, Path(__file__).with_name("baseline.py"), "pool.csv", "queries.csv"]
CLINC_GATE = POOL_GATE.replace("rows.csv", "queries.csv")


@contextmanager
def clinc_projects(**projects):
    """Yield a folder with CLINC150 and these project files, each of which has an empty store of its name."""
    pool, queries = datasets.clinc_gate()
    with scratch() as folder:
        # The models are downloaded and converted, and the programs read from disk once, before any clock starts.
        queries[::20].to_csv(folder / "queries.csv", index=False)
        pool[::50].to_csv(folder / "pool.csv", index=False)
        process(folder, *SCRIPT)
        for name, text in projects.items():
            (folder / f"{name}.toml").write_text(f'{text}[project]\nstore = "{name}"')
            process(folder, *GATECAL, "run", "-p", f"{name}.toml")
            shutil.rmtree(folder / name)
        queries.to_csv(folder / "queries.csv", index=False)
        pool.to_csv(folder / "pool.csv", index=False)
        yield folder


def first_run():
    targets = {"float32": None, "int8": 0.24}
    with clinc_projects(**{precision: model_table(precision) + CLINC_GATE for precision in targets}) as folder:
        baseline = process(folder, *SCRIPT).seconds
        for precision, target in targets.items():
            cold = process(folder, *GATECAL, "run", "-p", f"{precision}.toml").seconds
            row(f"a first `run` on CLINC150 in {precision}, against the script", cold, baseline, target)


def clinc():
    pool, _ = datasets.clinc_gate()
    with clinc_projects(gatecal=CLINC_GATE, learned=f'{CLINC_GATE}statistic = "learned"\n') as folder:
        grown = pd.concat([pool, datasets.clinc("val")[::2].drop(columns="label")])
        rounds = []
        for _ in range(3):  # in turn, since a shared machine's speed drifts from minute to minute
            for store in ("gatecal", "learned"):
                shutil.rmtree(folder / store, ignore_errors=True)
            pool.to_csv(folder / "pool.csv", index=False)
            baseline = process(folder, *SCRIPT)
            cold = process(folder, *GATECAL, "run")
            learned = process(folder, *GATECAL, "run", "-p", "learned.toml")
            grown.to_csv(folder / "pool.csv", index=False)
            incremental = process(folder, *GATECAL, "run")
            rounds.append((baseline.seconds, cold.seconds, learned.seconds, incremental.seconds))
        baseline, cold, learned, incremental = np.median(rounds, axis=0)
        row("cold `run` on CLINC150", cold, baseline, 0.55)
        row("the same with a learned score, against `top1`", learned, cold, 1.3)
        row("the same after the pool grows 10%", incremental, baseline, 0.11)
        row("`run` with nothing changed", process(folder, *GATECAL, "run", repeats=5).seconds, baseline, 0.05)
        row("`status` with nothing changed", process(folder, *GATECAL, "status", repeats=5).seconds, baseline, 0.015)


def onnx_matmul(weights):
    """ONNX Runtime's own product. On some processors it is the only one of the three that uses the widest registers."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, weights.shape)] for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "product", *ends, [numpy_helper.from_array(weights, "w")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda matrix, _: session.run(None, {"x": matrix})


def embedding():
    import torch
    from sentence_transformers import SentenceTransformer

    from gatecal.encoders.backends import DEFAULT_MODEL
    from gatecal.store.artifacts import Store

    with scratch() as folder:
        encoder = OnnxSettings(name=DEFAULT_MODEL).locate(Path()).today(Store(folder)).load()
    reference = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    square = np.ones((3000, 3000), dtype=np.float32)
    sentences = datasets.paws(8000)["text_a"].tolist()
    products = [(np.matmul, square), (torch.matmul, torch.from_numpy(square)), (onnx_matmul(square), square)]
    # Several in a row, since one library's idle threads spin for a while and slow the next.
    fastest = min(timed(multiply, matrix, matrix) for multiply, matrix in products for _ in range(12))
    matrix_rate = 2 * 3000**3 / fastest / 1e9
    corpora = {
        "CLINC150 queries": (datasets.clinc("test", "oos_test")["text"].tolist(), 2),
        "long texts": ([" ".join(sentences[start : start + 8]) for start in range(0, 3200, 8)], None),
    }
    for name, (texts, target) in corpora.items():
        tokens = np.array([len(ids) for ids in encoder.tokenizer.encode(texts)[0]])
        # Six layers, each with twelve 384 x 384 blocks of weights and the two products of attention.
        work = 6 * (2 * 12 * DIMENSIONS**2 * tokens + 4 * DIMENSIONS * tokens**2).sum() / 1e9
        encoder.encode(texts[:32]), reference.encode(texts[:32])
        ours = timed(encoder.encode, texts)
        theirs = timed(reference.encode, texts)
        label = f"embedding {name} ({tokens.mean():.0f} tokens)"
        row(
            f"{label}, against sentence-transformers",
            tokens.sum() / ours / 1e3,
            tokens.sum() / theirs / 1e3,
            target,
            "k tokens/s",
            True,
        )
        row(f"{label}, against the float32 matrix rate", work / ours, matrix_rate, unit="GFLOP/s")


def statistics_on_ten_million():
    from sklearn.metrics import roc_auc_score, roc_curve

    from gatecal.calibration.figures import calibrate
    from gatecal.record.settings import Settings
    from gatecal.scoring.scored_rows import ScoredRows

    random = np.random.default_rng(0)
    label = random.random(10_000_000) < 0.5
    score = random.normal(size=len(label)) + 2 * label
    rows = pd.DataFrame({"score": score, "label": label, "trains": False, "truncated": False, "wrong_answer": False})
    meta = {"statistics": [None], "random_directions": {}, "relabelled": 0, "masked": 0, "excluded": {}}
    ours = timed(calibrate, ScoredRows(rows, meta), Settings(kind="scores", metric=None))
    row(
        "all statistics on 10 million scores",
        ours,
        timed(roc_curve, label, score) + timed(roc_auc_score, label, score),
        0.5,
    )


def million():
    import faiss

    def bare():
        index = faiss.IndexFlatIP(DIMENSIONS)
        index.add(pool)
        index.search(queries, 20)

    grown = unit_vectors(1_100_000, seed=0)
    pool = grown[:1_000_000]
    with scratch() as folder, scratch() as tenth:
        queries = write_vector_project(folder, pool, 10_000)
        cold = process(folder, *GATECAL, "run")
        row("1 million given vectors, 10,000 queries, cold", cold.seconds, timed(bare), 1.5)
        row(
            "its peak memory, against 1.5 times the vectors plus 1 GB",
            cold.peak_bytes / 1e9,
            1.5 * pool.nbytes / 1e9 + 1,
            1,
            "GB",
        )
        shutil.copytree(folder / ".gatecal", folder / "before")
        write_pool(folder, grown[len(pool) :], "pool2.parquet")
        added = process(folder, *GATECAL, "run")
        row("the same after 10% more rows in a new file, against its cold run", added.seconds, cold.seconds, 0.15)
        shutil.rmtree(folder / ".gatecal")
        (folder / "before").rename(folder / ".gatecal")
        (folder / "pool2.parquet").unlink()
        process(folder, *GATECAL, "status")  # the copied files are hashed once
        write_pool(folder, grown)
        row("the same when the one file is rewritten", process(folder, *GATECAL, "run").seconds, cold.seconds, 0.25)
        incremental = current_id(folder)
        (folder / ".gatecal").rename(folder / "earlier")
        process(folder, *GATECAL, "run")
        if current_id(folder) != incremental:
            raise SystemExit("The incremental and the cold run gave different records.")
        write_vector_project(tenth, pool[:100_000], 10_000)
        tenfold("pool rows, 1 million against 100,000", cold, process(tenth, *GATECAL, "run"))


def tenfold(what, large, small):
    row(f"{what}: time", large.seconds, small.seconds, 12)
    row(f"{what}: memory", large.peak_bytes / 1e9, small.peak_bytes / 1e9, 12, "GB")


def scaling():
    def labelled(rows):
        with scratch() as folder:
            write_vector_project(folder, unit_vectors(20_000, seed=0), rows)
            return process(folder, *GATECAL, "run")

    def gates(count):
        with scratch() as folder:
            write_vector_project(folder, unit_vectors(5_000, seed=0), 1_000)
            gate = GIVEN_VECTORS[GIVEN_VECTORS.index("[gates") :]
            others = (gate.replace("gates.gate", f"gates.g{seed}") + f"seed = {seed}\n" for seed in range(1, count))
            (folder / "gatecal.toml").write_text(GIVEN_VECTORS + "".join(others))
            return process(folder, *GATECAL, "run")

    tenfold("labelled rows, 100,000 against 10,000", labelled(100_000), labelled(10_000))
    tenfold("gates, 50 against 5", gates(50), gates(5))


def importing():
    with scratch() as folder:
        costs = [
            process(folder, sys.executable, "-c", line, repeats=15).seconds
            for line in ("from gatecal import Gate", "import numpy")
        ]
    row("`from gatecal import Gate`, against `import numpy`", *costs, 1.5)


def main():
    eight_bits = (first_run, http_service, texts_a_second, within, coverage)
    others = (
        clinc,
        embedding,
        statistics_on_ten_million,
        million,
        store_size,
        pgvector_cold,
        pgvector_growth,
        scaling,
        importing,
        asking,
        calibrating,
    )
    sections = {section.__name__: section for section in (*others, *eight_bits)}
    groups = {name: [name] for name in sections} | {"eight-bits": [section.__name__ for section in eight_bits]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=", ".join(groups))
    parser.add_argument("--texts", type=int, default=100_000, help="how many `within` decides")
    options = parser.parse_args()
    if unknown := set(options.only) - set(groups):
        parser.error(f"there is no {', '.join(sorted(unknown))}. Choose among {', '.join(groups)}.")
    sections["within"] = partial(within, options.texts)
    print(f"{processor()}\n\n| work | gatecal | baseline | ratio | target | |\n|---|---|---|---|---|---|", flush=True)
    for name in dict.fromkeys(name for group in options.only or sections for name in groups[group]):
        sections[name]()


if __name__ == "__main__":
    main()
