"""A gate that learns from its fallback, served for a month of each stream. No person labels anything.

python -m benchmarks.fallback [SEEDS] [STREAM...]    a name that ends in "+" gets a new model on day 15

After every 250 requests the daemon's look is made, and the gate is run if a sensor would run it.
"""

import random
import sys
import time
import warnings
import zlib
from functools import cache

import numpy as np
import pandas as pd

from benchmarks import streams
from benchmarks.projects import calibrate, scratch
from gatecal import Gate
from gatecal.base.texts import clean
from gatecal.project.file import ProjectFile
from gatecal.release.building import Run
from gatecal.release.upkeep import look_after
from gatecal.serving import learning

BETWEEN_LOOKS = 250
IN_FLIGHT = 10  # These requests are asked together, and so miss what the others of them teach.
PROJECT = """
[models.model]
backend = "function"
name = "benchmarks.fallback:first"
[gates.gate]
kind = "pool"
traffic = "log"
labels_from = "fallback"
target = { error = 0.05 }
"""
POOL = 'pool = "items"\n[pools.items]\ndata = "pool.csv"\n'


@cache
def _known(model):
    texts = (map(clean, streams.table(name)["text"]) for name in ("banking77", "clinc150"))
    vectors = (streams.vectors(name, model) for name in ("banking77", "clinc150"))
    return {text: vector for pairs in map(zip, texts, vectors) for text, vector in pairs}


def _stored(texts, model):
    """The stored vectors. A probe text gets a vector of its own, which no request is compared with."""
    known = _known(model)
    return np.array([known[text] if text in known else _made_up(model + text) for text in texts], np.float32)


def _made_up(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=384)


def first(texts):
    return _stored(texts, "L6")


def second(texts):
    return _stored(texts, "L12")


def look(folder):
    look_after(ProjectFile.load(folder), "gate", Run(None, "benchmark"))


def serve(stream, folder, has_a_new_model):
    """Return each request's outcome."""
    table, file = streams.table(stream.name), folder / "gatecal.toml"
    table.iloc[stream.pool_rows][["text", "answer"]].to_csv(folder / "pool.csv", index=False)
    file.write_text(PROJECT + POOL * bool(len(stream.pool_rows)))
    calibrate(folder)
    gate, texts, outcomes = Gate.open(file, "gate"), list(table["text"].iloc[stream.rows]), []
    for start in range(0, len(texts), IN_FLIGHT):
        if start % BETWEEN_LOOKS == 0:
            if has_a_new_model and stream.days[start] >= 15:
                file.write_text(file.read_text().replace(":first", ":second"))
            look(folder)
        for row, outcome in enumerate(gate.ask_many(texts[start : start + IN_FLIGHT]), start):
            outcomes.append(outcome)
            if outcome.action != "accept":
                gate.feedback(outcome.id, answer=stream.answers[row])
    gate.flush()
    return pd.DataFrame(outcomes)


def figures(name, seed):
    stream = streams.named(name.rstrip("+"), seed)
    learning.draws = random.Random(seed)
    started = time.process_time()
    with scratch() as folder:
        rows = serve(stream, folder, name.endswith("+"))
    found = streams.figures(stream, (rows["action"] == "accept").to_numpy(), rows["answer"].to_numpy())
    return found | {"records": rows["record"].nunique(), "seconds": time.process_time() - started}


def main(seeds, names):
    warnings.simplefilter("ignore")
    for name in names:
        runs = pd.DataFrame(figures(name, seed) for seed in range(seeds))
        medians = ", ".join(f"{column} {value:.1f}" for column, value in runs.median().items())
        print(f"{name}: {medians}, most wrong {runs['wrong'].max():.1f}", flush=True)


if __name__ == "__main__":
    every = [name + model for name in streams.STREAMS for model in ("", "+")]
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or every)
