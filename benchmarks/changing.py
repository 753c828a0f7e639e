"""A month of changes to a pool, with no label after day 0, through a published gate.

python -m benchmarks.changing [SEEDS]
"""

import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import gatecal
from benchmarks import datasets
from benchmarks.projects import calibrate, scratch
from gatecal.encoders.backends import DEFAULT_MODEL, model_settings
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import tell_services
from gatecal.release.looking import look_at
from gatecal.stats.rise import rate_has_risen
from gatecal.store.artifacts import Store

SECOND_MODEL = "intfloat/e5-small-v2"
DAYS = 30
LABELS = 500
POOL = 2500
LOG = 4000
REQUESTS = 3000
PROJECT = """
[project]
publish = "out"
[models.m]
backend = "function"
name = "benchmarks.changing:first"
[pools.items]
data = "pool.csv"
turnover = {turnover}
[gates.gate]
kind = "pool"
pool = "items"
traffic = "log.csv"
statistic = "{statistic}"
target = {{ error = 0.05 }}
"""


@cache
def _encoder(name, **keys):
    return model_settings({"name": name, **keys}).locate(Path()).today(Store.temporary()).load(), {}


def _remembered(texts, name, **keys):
    """The real model, which embeds each text once for all days and seeds."""
    encoder, known = _encoder(name, **keys)
    if new := list(dict.fromkeys(text for text in texts if text not in known)):
        known.update(zip(new, encoder.encode(new).vectors, strict=True))
    return np.array([known[text] for text in texts])


def first(texts):
    return _remembered(texts, DEFAULT_MODEL)


def second(texts):
    return _remembered([f"query: {text}" for text in texts], SECOND_MODEL, backend="sentence-transformers")


def clinc():
    rows = datasets.clinc("train", "val", "test", "oos_train", "oos_val", "oos_test")
    return rows.assign(answerable=rows["label"] == 1)


def banking():
    rows = pd.concat([datasets.banking("train"), datasets.banking("test")])
    return rows.assign(answerable=True)


class Month:
    """A router has answers in its pool. A cache has none, and an item is right if it has the request's intent."""

    def __init__(self, folder, rows, seed, is_cache):
        self.folder = folder
        self.is_cache = is_cache
        self.random = np.random.default_rng(seed)
        rows = rows.assign(text=rows["text"].str.strip()).drop_duplicates("text").sample(frac=1, random_state=seed)
        self.intent = rows.set_index("text")["answer"]
        self.requests = rows[LOG : LOG + REQUESTS]
        items = rows[LOG + REQUESTS :].query("answerable")
        self.pool = items[:POOL]
        self.spare = items[POOL:]
        rows[:LOG][["text"]].to_csv(folder / "log.csv", index=False)
        self.write_pool()
        keys = {"turnover": "true", "statistic": "top1"} if is_cache else {"turnover": "false", "statistic": "support"}
        (folder / "gatecal.toml").write_text(PROJECT.format(**keys))

    def write_pool(self):
        self.pool[["text"] if self.is_cache else ["text", "answer"]].to_csv(self.folder / "pool.csv", index=False)

    def label(self):
        project = gatecal.Project(self.folder)
        left = LABELS
        while left and len(rows := project.label("gate", count=min(left, 110))):
            served = rows["nearest"].map(self.intent) if self.is_cache else rows["served_answer"]
            project.label("gate", take=rows.assign(label=rows["text"].map(self.intent) == served))
            left -= len(rows)

    def replace(self, count):
        """A cache loses its oldest items, and a router any."""
        leaving = np.arange(count) if self.is_cache else self.random.choice(len(self.pool), count, replace=False)
        self.pool = pd.concat([self.pool.iloc[np.delete(np.arange(len(self.pool)), leaving)], self.spare[:count]])
        self.spare = self.spare[count:]

    def delete(self, answer):
        self.pool = self.pool[self.pool["answer"] != answer]
        self.spare = self.spare[self.spare["answer"] != answer]

    def day(self):
        """What the daemon does, and then what a service does with the requests."""
        self.write_pool()
        with Workspace(ProjectFile.load(self.folder)) as workspace:
            is_due = look_at(workspace, "gate").verdict.state != "fresh"
        if is_due:
            calibrate(self.folder)
        with Workspace(ProjectFile.load(self.folder)) as workspace:
            found = tell_services(workspace, "gate", recheck=False)[0]
        encoder = second if ":second" in found.record.space_version else first
        outcomes = pd.DataFrame(
            gatecal.Gate.open(self.folder / "out" / "gate", encoder=encoder).ask_many(self.requests["text"])
        )
        accepted = (outcomes["action"] == "accept").to_numpy()
        served = outcomes["nearest"][accepted].map(self.intent) if self.is_cache else outcomes["answer"][accepted]
        gone = outcomes["nearest" if self.is_cache else "answer"][accepted]
        return {
            "coverage": accepted.mean(),
            "error": (served.to_numpy() != self.requests["answer"].to_numpy()[accepted]).sum() / max(accepted.sum(), 1),
            "deleted": (~gone.isin(self.pool["text" if self.is_cache else "answer"])).sum(),
            "holding": found.verdict.state == "holding",
        }


def month(rows, scenario, seed):
    with scratch() as folder:
        world = Month(folder, rows, seed, is_cache=scenario == "cache")
        world.label()
        days = [world.day()]
        for day in range(1, DAYS + 1):
            world.replace(-(-POOL // DAYS) if world.is_cache else POOL // 100)
            if day == 10 and not world.is_cache:
                world.delete(world.pool["answer"].iloc[0])
            if day == 15 and scenario == "new model":
                path = folder / "gatecal.toml"
                path.write_text(path.read_text().replace(":first", ":second"))
            days.append(world.day())
    return pd.DataFrame(days)


def summary(days):
    start = days["coverage"][0]
    later = days[1:]
    if not start:
        return f"{LABELS} labels certified no cut on day 0"
    return (
        f"day 0 {start:.1%}; worst day {later['coverage'].min() / start:.1%} of that; "
        f"{(later['coverage'] == 0).sum()} days with no cut, {later['holding'].sum()} holding, "
        f"{(later['error'] > 0.05).sum()} above the target (worst {later['error'].max():.1%}); "
        f"{later['deleted'].sum()} deleted answers served"
    )


def labels_until_the_audit_fails(rate, runs=2000):
    """After up to 5,000 healthy labels, at an error of 4%."""
    random = np.random.default_rng(0)
    for _ in range(runs):
        healthy = (random.random(random.integers(5000)) < 0.04).tolist()
        rows = iter(healthy + (random.random(5000) < rate).tolist())
        rate_has_risen(rows, 0.05, 0.95)
        if (used := 5000 - len(list(rows))) > 0:
            yield used


def audit_figures():
    random = np.random.default_rng(1)
    alarms = np.mean([rate_has_risen((random.random(10_000) < 0.05).tolist(), 0.05, 0.95) for _ in range(2000)])
    print(f"audit: false alarms in 10,000 labels {alarms:.1%}")
    for rate in (0.1, 0.2, 0.5):
        used = list(labels_until_the_audit_fails(rate))
        print(f"audit at {rate:.0%}: fails after a median of {np.median(used):.0f} labels, mean {np.mean(used):.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gatecal.GatecalWarning)
    sys.modules["benchmarks.changing"] = sys.modules[__name__]  # so that the project's model shares this cache
    audit_figures()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        for name, rows in (("CLINC150", clinc()), ("BANKING77", banking())):
            for scenario in ("router", "new model", "cache"):
                days = month(rows, scenario, seed)
                print(f"{name}, {scenario}, seed {seed}: {summary(days)}", flush=True)
