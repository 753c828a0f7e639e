"""A queue on public logs: the coverage that so many labels certify, and how often its forecasts hold.

Each log is scored once. Every seed shuffles it anew, and labels it in sheets of 100 through the queue's own procedure.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.logs import TARGET, labelling
from benchmarks.projects import scratch
from gatecal.calibration.outlook import Outlook
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.stages.labels import queued_rows
from gatecal.stages.scores import rows_behind

STOPS = (200, 300, 400, 500)
ROUTER = '[pools.items]\ndata = "pool.csv"\n[gates.gate]\nkind = "pool"\npool = "items"\n'
PAIRS = '[gates.gate]\nkind = "pair"\n'
QUEUE = f'traffic = "log.csv"\ntarget = {{ error = {TARGET} }}\n'


def scored(folder, project, truth):
    """The log's rows, whether accepting each is right, and the gate's settings."""
    (folder / "gatecal.toml").write_text(project)
    with Workspace(ProjectFile.load(folder)) as workspace:
        inputs = workspace.inputs("gate")
        rows = queued_rows(inputs.settings, inputs.record_artifacts())
        texts = rows_behind(inputs, rows)
    known = texts.filter(like="text").merge(truth, how="left")
    right = known["answer"] == rows.rows["served_answer"].to_numpy() if "answer" in known else known["label"] == 1
    return rows, right.to_numpy(), inputs.settings


def one_seed(rows, right, settings, seed):
    order = np.random.default_rng(seed).permutation(len(rows))
    tests = dict(labelling(rows.where(order), right[order], settings, max(STOPS), 100))
    accepted = (test.ranking.rows.decisions(test.policy)[0] for test in tests.values())
    misses = any(some.any() and 1 - right[order][some].mean() > TARGET for some in accepted)
    coverage = {labels: tests[max(given for given in tests if given <= labels)].coverage for labels in (100, *STOPS)}
    forecasts = {given: Outlook(tests[given]).forecasts[-1] for given in (100, 200, 300) if given in tests}
    held = [forecast.low <= coverage[given + 200] <= forecast.high for given, forecast in forecasts.items()]
    widths = [forecast.high - forecast.low for forecast in forecasts.values()]
    return {**coverage, "missed": misses, "held": np.mean(held), "width": np.mean(widths)}


def report(name, pool, log, statistics, seeds):
    texts = [column for column in log if column.startswith("text")]
    truth = log.assign(**{column: log[column].str.strip() for column in texts}).drop_duplicates(texts)
    with scratch() as folder:
        log[texts].to_csv(folder / "log.csv", index=False)
        if pool is not None:
            pool.to_csv(folder / "pool.csv", index=False)
        for statistic in statistics:
            project = (PAIRS if pool is None else ROUTER) + QUEUE + (f'statistic = "{statistic}"' if statistic else "")
            found = scored(folder, project, truth)
            runs = pd.DataFrame([one_seed(*found, seed) for seed in range(seeds)])
            figures = [f"{runs[labels].median():.0%}" for labels in STOPS]
            figures += [f"{(runs[max(STOPS)] == 0).mean():.0%}", f"{runs['missed'].mean():.0%}"]
            figures += [f"{runs['held'].mean():.0%}", f"{100 * runs['width'].mean():.0f}"]
            print(f"| {name} | {statistic or 'cosine'} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"medians of {count} seeds after {STOPS} labels | no cut | ever missed | forecasts held | their width")
    report("CLINC150", *datasets.clinc_gate(), ("top1", "support", "learned"), count)
    report("BANKING77", *datasets.banking_gate(), ("top1", "support", "learned"), count)
    report("SICK", None, datasets.sick(), (None, "learned"), count)
