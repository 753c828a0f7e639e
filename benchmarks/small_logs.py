"""Three small routers on what their real users wrote: what each way of getting labels certifies.

python -m benchmarks.small_logs [SEEDS]
"""

import random
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.logs import TARGET, advice_given, labelling
from benchmarks.projects import POOL_GATE, calibrate, record_for, scratch
from benchmarks.teaching import QUEUE, ROUTER, scored
from gatecal import Gate
from gatecal.project.file import ProjectFile
from gatecal.release.building import Run
from gatecal.release.upkeep import look_after
from gatecal.serving import learning

LABELS = 300
SHEET = 30
BETWEEN_LOOKS = 100
LEARNED = 'statistic = "learned"\n'


def by_a_queue(rows, right, settings, seed):
    """Follow the README, and then the first target that gatecal advises."""
    order = np.random.default_rng(seed).permutation(len(rows))
    log = rows.where(order), right[order]
    tests = [test for _, test in labelling(*log, settings, LABELS, SHEET)]
    advised = list(advice_given(tests))
    steps = np.sign(np.diff(advised))
    found = {"queue": tests[-1].coverage, "advice turns": np.count_nonzero(np.diff(steps[steps != 0]))}
    if not advised:
        return found
    looser = replace(settings, target=replace(settings.target, error=advised[0]))
    *_, (_, test) = labelling(*log, looser, LABELS, SHEET)
    return found | {"advised": advised[0], "at that": test.coverage, "certified at that": bool(test.coverage)}


def by_full_labels(folder, error, seed):
    return record_for(folder, f"{POOL_GATE}{LEARNED}target = {{ error = {error} }}\nseed = {seed}")["coverage"]


def by_the_fallback(pool, log, seed):
    """The log is sent once, and the published intent stands in for the fallback."""
    learning.draws = random.Random(seed)
    requests = log.sample(frac=1, random_state=seed)
    served = []
    with scratch() as folder:
        pool.to_csv(folder / "pool.csv", index=False)
        project = folder / "gatecal.toml"
        project.write_text(f'{ROUTER}traffic = "log"\nlabels_from = "fallback"\ntarget = {{ error = {TARGET} }}')
        calibrate(folder)
        gate = Gate.open(project, "gate")
        for number, (text, answer, label) in enumerate(requests[["text", "answer", "label"]].values, 1):
            outcome = gate.ask(text)
            if outcome.action == "accept":
                served.append(outcome.answer != answer)
            else:
                gate.feedback(outcome.id, answer=answer if label else None)
            if number % BETWEEN_LOOKS == 0:
                look_after(ProjectFile.load(folder), "gate", Run(None, "benchmark"))
        gate.flush()
    return {"fallback": len(served) / len(log), "of them wrong": np.mean(served) if served else np.nan}


def report(bot, seeds):
    pool, log = datasets.hint3_gate(bot)
    truth = log.assign(text=log["text"].str.strip()).drop_duplicates("text")
    with scratch() as folder:
        pool.to_csv(folder / "pool.csv", index=False)
        log[["text"]].to_csv(folder / "log.csv", index=False)
        log.assign(answer=log["answer"].where(log["label"] == 1)).to_csv(folder / "rows.csv", index=False)
        queue = scored(folder, ROUTER + QUEUE + LEARNED, truth)
        runs = pd.DataFrame(
            by_a_queue(*queue, seed)
            | {f"all labels, {error:.0%}": by_full_labels(folder, error, seed) for error in (TARGET, 0.1)}
            | by_the_fallback(pool, log, seed)
            for seed in range(seeds)
        )
    print(f"{bot}: {len(log):,} requests, of which {log['label'].mean():.0%} have an answer")
    print(runs.astype(float).agg(["median", "mean", "max"]).round(3).to_string(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in datasets.HINT3_BOTS:
        report(name, int(sys.argv[1]) if sys.argv[1:] else 9)
