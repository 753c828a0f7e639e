"""Traffic in which a few texts are most of the requests, from a log through its labels to the served gate.

python -m benchmarks.zipf [SEEDS]
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gatecal
from benchmarks.projects import calibrate

PROJECT = """
[models.angles]
backend = "function"
name = "benchmarks.zipf:embed"
[pools.items]
data = "pool.csv"
[gates.g]
kind = "pool"
pool = "items"
traffic = "log"
beta = 1
target = { error = 0.05 }
"""


def embed(texts):
    """A text that ends in a number has that cosine with the pool's one item."""
    cosines = np.array([float(text.split()[-1]) if text.startswith("request ") else 1.0 for text in texts])
    return np.c_[cosines, np.sqrt(1 - cosines**2)]


class Served(NamedTuple):
    coverage: float
    error: float


class Traffic(NamedTuple):
    texts: pd.DataFrame  # with each one's `score`, whether its answer is `right`, and its `share` of the requests
    seed: int

    TEXTS = 3000

    @classmethod
    def of(cls, seed):
        """Errors grow rarer with the score, and one in a hundred of the best texts is wrong all the same."""
        random = np.random.default_rng(seed)
        scores = random.uniform(0.2, 0.98, cls.TEXTS).round(6)
        right = random.random(cls.TEXTS) < 0.99 / (1 + np.exp(-25 * (scores - 0.5)))
        texts = [f"request {number} {score:.6f}" for number, score in enumerate(scores)]
        return cls(pd.DataFrame({"text": texts, "score": scores, "right": right}), seed).weighted(
            np.arange(1, cls.TEXTS + 1) ** -1.0
        )

    def weighted(self, weights):
        return self._replace(texts=self.texts.assign(share=weights / weights.sum()))

    def requests(self, count):
        return np.random.default_rng([self.seed, count]).choice(self.texts["text"], count, p=self.texts["share"])

    def judge(self, rows):
        return rows["text"].map(self.texts.set_index("text")["right"])

    def project(self, folder, requests):
        (folder / "log").mkdir(parents=True)
        pd.DataFrame({"text": self.requests(requests)}).to_csv(folder / "log" / "first.csv", index=False)
        (folder / "pool.csv").write_text("text,answer\nthe item,the answer\n")
        (folder / "gatecal.toml").write_text(PROJECT)
        return gatecal.Project(folder)

    def served(self, gate):
        """The true figures of what the gate does with every text."""
        accepted = self.texts["share"] * [one.action == "accept" for one in gate.ask_many(self.texts["text"])]
        return Served(accepted.sum(), accepted[~self.texts["right"]].sum() / (accepted.sum() or 1))


def served_errors(folder, seed):
    traffic = Traffic.of(seed)
    project = traffic.project(folder, requests=5000)
    for count in (60, 150, 150, 150):
        rows = project.label("g", count=count)
        if len(rows):
            project.label("g", take=rows.assign(label=traffic.judge(rows)))
    calibrate(folder, "g")
    return traffic.served(project.gate("g"))


if __name__ == "__main__":
    warnings.simplefilter("ignore", gatecal.GatecalWarning)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 300)
        found = pd.DataFrame(served_errors(Path(scratch, str(seed)), seed) for seed in seeds)
    print(f"missed 5% in {(found['error'] > 0.05).sum()} of {len(found)} seeds; worst error {found['error'].max():.1%}")
    print(f"median coverage {found['coverage'].median():.1%}; no cut in {(found['coverage'] == 0).sum()} seeds")
