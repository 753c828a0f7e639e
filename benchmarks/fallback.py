"""CLINC150's in-scope queries, sent to an empty cache whose fallback knows the true intent. No person labels anything.

Each escalated query joins the pool. After every 250 requests, the gate is run if a sensor would run it.
"""

import random
import sys
import warnings
from collections import deque

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.projects import calibrate, scratch
from gatecal import Gate
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.announcing import tell_services
from gatecal.release.changes import reasons_against
from gatecal.serving import checking

BETWEEN_LOOKS = 250
PROJECT = """
[models.model]
backend = "function"
name = "benchmarks.changing:first"
[pools.cache]
data = "pool.csv"
[gates.gate]
kind = "pool"
pool = "cache"
in_pool = "mask"
traffic = "log"
labels_from = "fallback"
target = { error = 0.05 }
"""
# From whether the gate's answer is right and a random number, whether feedback comes; and after how many requests.
FEEDBACK = {
    "at once": (lambda right, luck: True, 0),
    "500 requests late": (lambda right, luck: True, 500),
    "lost for 2%": (lambda right, luck: luck > 0.02, 0),
    "only where the answer was right": (lambda right, luck: right, 0),
    "on half of the requests": (lambda right, luck: luck > 0.5, 0),
}


def look(folder):
    """Returns whether it ran the gate."""
    with Workspace(ProjectFile.load(folder)) as workspace:
        records = workspace.records("gate")
        last = records.facts().last_run
        is_due = not last or bool(reasons_against(workspace, "gate", records.load(last.record)))
    if is_due:
        calibrate(folder)
    with Workspace(ProjectFile.load(folder)) as workspace:
        tell_services(workspace, "gate", recheck=False)
    return is_due


def simulate(requests, statistic, feedback, seed):
    gives, delay = FEEDBACK[feedback]
    checking.chance = random.Random(seed)
    requests = requests.sample(frac=1, random_state=seed).assign(luck=np.random.default_rng(seed).random(len(requests)))
    served, waiting = [], deque()
    with scratch() as folder:
        (folder / "gatecal.toml").write_text(f'{PROJECT}statistic = "{statistic}"')
        (folder / "pool.csv").write_text("text,answer\n")
        runs = look(folder)
        gate = Gate.open(folder / "gatecal.toml", "gate", log=folder / "log")
        for start in range(0, len(requests), BETWEEN_LOOKS):
            rows = requests[start : start + BETWEEN_LOOKS]
            outcomes = pd.DataFrame(gate.ask_many(rows["text"]), rows.index)
            rows = rows.assign(id=outcomes["id"], hit=outcomes["action"] == "accept")
            served.append(rows := rows.assign(right=outcomes["answer"] == rows["answer"]))
            missed = rows[~rows["hit"]]
            missed[["text", "answer"]].to_csv(folder / "pool.csv", mode="a", header=False, index=False)
            waiting.extend((start + delay, row) for row in missed.itertuples() if gives(row.right, row.luck))
            while waiting and waiting[0][0] <= start:
                _, row = waiting.popleft()
                gate.feedback(row.id, answer=row.answer)
            gate.flush()
            runs += look(folder)
    rows = pd.concat(served)
    wrong = 1 - rows["right"][rows["hit"]].mean() if rows["hit"].any() else 0
    return rows["hit"].mean(), rows["hit"][-len(rows) // 4 :].mean(), wrong, runs


def print_row(name, runs):
    answered, at_the_end, _, count = np.median(runs, axis=0)
    print(
        f"| {name} | {answered:.0%} | {at_the_end:.0%} | {max(run[2] for run in runs):.1%} | {count:.0f} |", flush=True
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 3)
    queries = datasets.clinc("train", "test")
    print("medians: answered | in the last quarter | of them wrong, in the worst seed | runs")
    for statistic in ("support", "learned", "top1"):
        print_row(statistic, [simulate(queries, statistic, "at once", seed) for seed in seeds])
    for feedback in list(FEEDBACK)[1:]:
        print_row(f"support, feedback {feedback}", [simulate(queries, "support", feedback, seed) for seed in seeds])
