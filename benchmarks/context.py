"""A context gate on SQuAD: the passages that it keeps, the questions that it refuses, and the time of `select`.

Run `python -m benchmarks.context [kept] [refused] [time]`. Each text is embedded once, for all seeds.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import tokenizers

import gatecal
from benchmarks import datasets
from benchmarks.measure import row, timed
from benchmarks.projects import scratch
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.base import Encoded
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.kinds.context.windows import cut_windows
from gatecal.stats import binomial
from gatecal.store.artifacts import Store

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LABELLED = 300
K = 10
FRR = 0.05

VECTORS = {}
CROSS_SCORES = {}


class StoredModel:
    """The default model, which embeds a text only once. It shows its tokenizer as sentence-transformers does."""

    max_seq_length = 256

    def __init__(self, folder):
        self.real = OnnxSettings(name=DEFAULT_MODEL).locate(Path()).today(Store(folder)).load()
        own = tokenizers.Tokenizer.from_file(str(self.real.folder / "tokenizer.json"))
        self.tokenizer = SimpleNamespace(backend_tokenizer=own)
        self.remembers = True

    def encode(self, texts):
        if not self.remembers:
            return self.real.encode(texts).vectors
        if new := [text for text in texts if text not in VECTORS]:
            VECTORS.update(zip(new, self.real.encode(new).vectors, strict=True))
        return np.array([VECTORS[text] for text in texts])


def stored_cross_scores():
    """Return a patch under which the cross-encoder reads a pair only once."""
    from gatecal.encoders.transformer.encoder import PairScorer

    real = PairScorer.encode

    def encode(self, pairs):
        if new := [pair for pair in pairs if pair not in CROSS_SCORES]:
            CROSS_SCORES.update(zip(new, zip(*real(self, new), strict=True), strict=True))
        return Encoded(*map(np.array, zip(*(CROSS_SCORES[pair] for pair in pairs), strict=True)))

    return mock.patch.object(PairScorer, "encode", encode)


def squad(model, removed=0.0):
    """Return the passages, and the answerable questions with the rank and cosine of their passage among the top k."""
    passages, questions = datasets.squad()
    passages["id"] = passages.index.astype(str)
    questions = questions[questions["label"] == 1].sample(frac=1, random_state=0)
    passages = passages[np.random.default_rng(0).random(len(passages)) > removed]
    relevant = questions["passage"].map(passages.set_index("text")["id"])
    texts = questions["text"].str.strip().tolist()
    windows = cut_windows(passages["text"].str.strip().tolist(), lambda parts: model.real.tokenizer.encode(parts)[1])
    cosines = windows.best(model.encode(texts) @ model.encode(windows.texts).T)
    own = np.where(relevant.to_numpy()[:, None] == passages["id"].to_numpy(), cosines, -1).max(axis=1)
    return passages, pd.DataFrame(
        {
            "text": texts,
            "relevant": relevant.to_numpy(),
            "rank": (cosines >= own[:, None]).sum(axis=1),
            "cosine": own,
            "top": list(np.sort(cosines, axis=1)[:, -K:]),
        }
    )


def one_seed(model, passages, questions, seed, tested, **options):
    """Calibrate on answerable questions alone, and measure three rules on other questions."""
    shuffled = questions.sample(frac=1, random_state=seed)
    labelled = shuffled.dropna(subset="relevant")[:LABELLED]
    others = shuffled.drop(labelled.index)[:tested]
    gate = gatecal.calibrate(labelled[["text", "relevant"]], pool=passages, embed=model, seed=seed, **options).gate
    selected = [[passage.id for passage in gate.select(text)] for text in others["text"]]
    retrieved = labelled[labelled["rank"] <= K]
    misses = binomial.allowed_errors(len(retrieved), FRR, 0.95)
    fixed_k = np.sort(retrieved["rank"])[-1 - misses]
    floor = np.sort(retrieved["cosine"])[misses]
    rules = {
        "a certified fixed k": (np.full(len(others), fixed_k), others["rank"] <= fixed_k),
        "a certified cut on the cosine": ((np.stack(others["top"]) >= floor).sum(axis=1), others["cosine"] >= floor),
        "the gate": (
            np.array(list(map(len, selected))),
            np.array([wanted in ids for wanted, ids in zip(others["relevant"], selected, strict=True)]),
        ),
    }
    answerable = others["relevant"].notna()
    return [
        {
            "rule": rule,
            "kept": counts[answerable].mean(),
            "lost": 1 - stays[answerable & (others["rank"] <= K)].mean(),
            "refused": pd.Series(counts[~answerable] == 0).mean(),
        }
        for rule, (counts, stays) in rules.items()
    ]


def report(title, model, passages, questions, seeds, tested, **options):
    runs = pd.DataFrame(
        [found for seed in range(seeds) for found in one_seed(model, passages, questions, seed, tested, **options)]
    )
    print(f"\n{title}\n| rule | passages kept | questions that lose theirs | seeds over 5% | unanswerable, refused |")
    for rule, rows in runs.groupby("rule", sort=False):
        kept, lost, refused = (rows[name].astype(float).dropna().median() for name in ("kept", "lost", "refused"))
        share = "" if np.isnan(refused) else f"{refused:.0%}"
        print(f"| {rule} | {kept:.2f} | {lost:.1%} | {(rows['lost'] > FRR).sum()} of {seeds} | {share} |")


def kept(model):
    report("All passages", model, *squad(model), seeds=20, tested=1000)


def refused(model):
    passages, questions = squad(model, removed=1 / 3)
    few = questions[:730]  # The cross-encoder is slow.
    report("A third of the passages removed", model, passages, few, seeds=9, tested=None)
    with stored_cross_scores():
        report(f"With {CROSS_ENCODER}", model, passages, few, 9, None, second_stage={"model": CROSS_ENCODER})


def time(model):
    passages, questions = squad(model)
    labelled = questions[:LABELLED]
    context = gatecal.calibrate(labelled[["text", "relevant"]], pool=passages, embed=model).gate
    queries = labelled[["text"]].assign(label=(labelled["rank"] == 1).astype(int))
    pool = gatecal.calibrate(queries, pool=passages, embed=model, allow_truncated=True).gate
    model.remembers = False
    times = [(timed(context.select, text), timed(pool.ask, text)) for text in questions["text"][-400:]]
    model.remembers = True
    row("select against ask", *np.median(times, axis=0) * 1000, target=1.5, unit="ms")


def main(names):
    with scratch() as folder:
        model = StoredModel(folder)
        for measure in (kept, refused, time):
            if measure.__name__ in names or not names:
                measure(model)


if __name__ == "__main__":
    main(sys.argv[1:])
