"""The Python API against the bare libraries. `python -m benchmarks.speed` runs these too."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gatecal
from benchmarks import datasets
from benchmarks.measure import GATECAL, process, row, timed
from benchmarks.projects import PAIR_GATE, model_table, scratch
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.store.artifacts import Store

_SCORES = """
import numpy as np
random = np.random.default_rng(0)
label = random.random(100_000) < 0.5
score = random.normal(size=len(label)) + 2 * label
"""


class BareModel:
    """The default model through the tokenizer and ONNX Runtime alone, with their default settings."""

    def __init__(self, store):
        import onnxruntime
        from tokenizers import Tokenizer

        model = OnnxSettings(name=DEFAULT_MODEL).locate(Path()).today(Store(store))
        folder = model.settings.folder(model)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")

    def embed(self, tokens):
        """Takes rows of one length, which need no padding."""
        ids = np.array(tokens, dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors = self.session.run(None, inputs)[0].mean(axis=1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def index(self, texts):
        import faiss

        tokens = pd.Series([encoding.ids for encoding in self.tokenizer.encode_batch(texts)])
        batches = [rows[i : i + 64] for _, rows in tokens.groupby(tokens.map(len)) for i in range(0, len(rows), 64)]
        index = faiss.IndexFlatIP(384)
        index.add(vectors := np.vstack([self.embed(batch.tolist()) for batch in batches]))
        return index, vectors


def seconds_per_query(texts, *functions):
    """In turns of 100 queries, since one library's idle threads spin for a while and slow the next."""
    turns = [
        [np.median([timed(function, text) for text in texts[start : start + 100]]) for function in functions]
        for start in range(0, len(texts), 100)
    ]
    return np.median(turns, axis=0)


def asking():
    pool, queries = datasets.clinc_gate()
    with scratch() as folder:
        gate = gatecal.Gate.open(gatecal.calibrate(queries, pool=pool).save(folder / "top1"))
        bare = BareModel(folder)
        index, _ = bare.index(pool["text"].tolist())
        ours, with_signals, theirs = 1e3 * seconds_per_query(
            queries["text"][::3].tolist(),
            gate.ask,
            gatecal.calibrate(queries, pool=pool, statistic="learned", error=0.05).gate.ask,
            lambda text: index.search(bare.embed([bare.tokenizer.encode(text).ids]), 1),
        )
    row("`ask`, against a bare ONNX encode and FAISS search", ours, theirs, 1.2, "ms")
    row("`ask` with a learned score, against `top1`", with_signals, ours, 1.5, "ms")


def calibrating():
    programs = [
        f"{_SCORES}import gatecal; gatecal.calibrate(dict(score=score, label=label))",
        f"{_SCORES}from sklearn.metrics import roc_curve; roc_curve(label, score)",
    ]
    rounds = [[process(os.curdir, sys.executable, "-c", program).seconds for program in programs] for _ in range(15)]
    row("`calibrate` on 100,000 scores, against `roc_curve`, both with imports", *np.median(rounds, axis=0), 1)


def within(count):
    known = pd.concat([datasets.clinc("train", "val", "test"), datasets.banking("train")])["text"].drop_duplicates()
    texts = [text + ending for ending in ("", " please", " for me", " right now") for text in known][:count]

    def bare():
        index, vectors = BareModel(folder).index(texts)
        index.search(vectors, 11)

    with scratch() as folder:
        datasets.sick().to_csv(folder / "rows.csv", index=False)
        pd.DataFrame({"text": texts}).to_csv(folder / "table.csv", index=False)
        baseline = timed(bare)
        for precision, target in {"float32": 1.5, "int8": 0.6}.items():
            (folder / "gatecal.toml").write_text(f'{model_table(precision)}{PAIR_GATE}[project]\nstore = "{precision}"')
            process(folder, *GATECAL, "run")
            ours = process(folder, *GATECAL, "apply", "gate", "table.csv", "--within", "-o", f"{precision}.csv")
            work = f"`apply --within` on {len(texts):,} texts in {precision}, against bare float32 embedding and search"
            row(work, ours.seconds, baseline, target)
