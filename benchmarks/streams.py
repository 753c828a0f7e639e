"""Thirty days of requests for a gate that learns from its fallback, whose answer is the published intent.

python -m benchmarks.streams MODEL SET...    embeds the sets once, into the folder that GATECAL_VECTORS names
"""

import json
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import datasets
from gatecal.base.arrays import seeded
from gatecal.encoders.backends import DEFAULT_MODEL, model_settings
from gatecal.store.artifacts import Store

DAYS = 30
MODELS = {
    "L6": {"name": DEFAULT_MODEL},
    "L12": {"name": "sentence-transformers/all-MiniLM-L12-v2", "backend": "sentence-transformers"},
}


class Stream(NamedTuple):
    """Rows are positions in `table(name)`, and so in `vectors(name)`. Days count from 1."""

    name: str
    rows: np.ndarray
    days: np.ndarray
    answers: np.ndarray  # what the fallback says to each request
    pool_rows: np.ndarray = np.zeros(0, int)


@cache
def table(name):
    """A set's texts and answers."""
    if name == "banking77":
        return pd.concat([datasets.banking("train"), datasets.banking("test")], ignore_index=True)
    return datasets.clinc("train", "test").drop(columns="label")


def intents(name):
    return np.array(table(name)["answer"], object)


@cache
def vectors(name, model="L6"):
    """A vector for each row of the set. They are kept in a file, with their texts beside them."""
    folder = Path(os.environ.get("GATECAL_VECTORS", Path(tempfile.gettempdir()) / "vectors"))
    path, texts = folder / f"{name}-{model}.npy", list(table(name)["text"])
    if not path.exists():
        found = _encoder(model).encode(texts).vectors
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(texts))
        np.save(path, found)
    return np.load(path)


@cache
def _encoder(model):
    return model_settings(MODELS[model]).locate(Path()).today(Store.temporary()).load(threads=1)


def _days(count):
    return np.arange(count) * DAYS // count + 1


def still(name, seed):
    """Every row once, in random order, sent to an empty pool."""
    rows = seeded(seed, "still").permutation(len(table(name)))
    return Stream(name, rows, _days(len(rows)), intents(name)[rows])


def month(name, seed):
    """The same, but a fifth of the intents first appear on day 10, and a tenth get a new answer from day 20."""
    random, answers = seeded(seed, "month"), intents(name)
    names = np.unique(answers)
    late, changed = (random.choice(names, round(len(names) * share), replace=False) for share in (0.2, 0.1))
    rows, days = random.permutation(len(answers)), _days(len(answers))
    early = rows[~np.isin(answers[rows], late)][: (days < 10).sum()]
    rows = np.concatenate([early, random.permutation(np.setdiff1d(rows, early))])
    answers = answers[rows]
    answers[np.isin(answers, changed) & (days >= 20)] += " (new)"
    return Stream(name, rows, days, answers)


def small(name, seed):
    """A pool of 35 intents with 15 items each, and 195 requests a day. From day 9, 30% are of 10 further intents."""
    random, answers = seeded(seed, "small"), intents(name)
    chosen = [random.permutation(np.flatnonzero(answers == one)) for one in random.permutation(np.unique(answers))[:45]]
    known, further = np.concatenate([rows[15:] for rows in chosen[:35]]), np.concatenate(chosen[35:])
    days = _days(195 * DAYS)
    is_further = (days >= 9) & (random.rand(len(days)) < 0.3)
    rows = np.where(is_further, random.choice(further, len(days)), random.choice(known, len(days)))
    return Stream(name, rows, days, answers[rows], np.concatenate([rows[:15] for rows in chosen[:35]]))


def with_noise(stream, share, seed):
    """That share of the fallback's answers is another of the stream's intents, drawn at random."""
    random = seeded(seed, "noise")
    codes, names = pd.factorize(intents(stream.name)[stream.rows])
    others = names[(codes + random.randint(1, len(names), len(codes))) % len(names)]
    return stream._replace(answers=np.where(random.rand(len(codes)) < share, others, stream.answers))


STREAMS = {
    "clinc-still": (still, "clinc150", 0),
    "banking-still": (still, "banking77", 0),
    "banking-month": (month, "banking77", 0),
    "banking-month-noise": (month, "banking77", 0.02),
    "small": (small, "clinc150", 0),
    "small-noise": (small, "clinc150", 0.03),
}


def named(name, seed):
    make, data, noise = STREAMS[name]
    return with_noise(make(data, seed), noise, seed)


def figures(stream, is_answered, answers):
    """In percent. The least day is counted from day 5."""
    return {
        "answered": 100 * is_answered.mean(),
        "least day": 100 * pd.Series(is_answered).groupby(stream.days).mean().loc[5:].min(),
        "wrong": 100 * (is_answered & (answers != stream.answers)).sum() / max(is_answered.sum(), 1),
    }


if __name__ == "__main__":
    for set_name in sys.argv[2:]:
        print(set_name, vectors(set_name, sys.argv[1]).shape, flush=True)
