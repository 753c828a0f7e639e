"""What learned scores decide, and their errors on rows that were used for neither fitting nor certifying."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.projects import PAIR_GATE, POOL_GATE, SEEDS, record_for
from gatecal import Project
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace

_TARGET = 0.05
_HELD_OUT = 0.25
_ERROR_GATE = POOL_GATE + "target = { error = 0.05 }\n"
_LEARNED = 'statistic = "learned"\n'


def splits(rows):
    return [np.random.default_rng(seed).random(len(rows)) >= _HELD_OUT for seed in SEEDS]


def with_all_rows(folder, rows, project, figure):
    rows.to_csv(folder / "rows.csv", index=False)
    found = [record_for(folder, f"{project}seed = {seed}")[figure] for seed in SEEDS]
    return f"{np.median(found):.1%} ({min(found):.0%} to {max(found):.0%})"


def held_out(folder, rows, project):
    """For each seed, the decided rows that its calibration never saw."""
    for seed, fitting in zip(SEEDS, splits(rows), strict=True):
        rows[fitting].to_csv(folder / "rows.csv", index=False)
        record_for(folder, f"{project}seed = {seed}")
        yield Project(folder).apply("gate", rows[~fitting])


def summary(rates):
    return f"{np.mean(rates):.1%}, above 5% in {sum(rate > _TARGET for rate in rates)} of {len(rates)} seeds"


def print_router(name, runs):
    """`runs` holds, for each seed, which held-out rows were accepted and for which that would be wrong."""
    coverage = np.median([accepted.mean() for accepted, _ in runs])
    print(f"  {name}: coverage {coverage:.1%}, error {summary([wrong[accepted].mean() for accepted, wrong in runs])}")


def tuned_cut(scores, wrong):
    """The loosest threshold at which these rows show at most 5% wrong."""
    order = np.argsort(-scores)
    within = np.flatnonzero(wrong[order].cumsum() <= _TARGET * np.arange(1, len(order) + 1))
    return scores[order[within[-1]]] if len(within) else np.inf


def alternatives(folder, pool, queries):
    with Workspace(ProjectFile.load(folder)) as workspace:
        texts = pd.concat([pool["text"], queries["text"]]).str.strip().tolist()
        vectors = workspace.engine.encoder(workspace.models.of_gate("gate")).encode(texts).vectors
    answers = pool["answer"].to_numpy(str)
    right = np.where(queries["label"], queries["answer"], "").astype(str)
    np.savez(folder / "in.npz", vectors=vectors, item_answers=answers, answers=right, fitting=splits(queries))
    alone = [
        sys.executable,
        "-m",
        "uv",
        "run",
        "--quiet",
        "--isolated",
        "--no-project",
        "--with",
        "semantic-router==1.1.1",
    ]
    subprocess.run(
        [*alone, Path(__file__).with_name("semantic_router_fit.py"), "in.npz", "out.npz"], cwd=folder, check=True
    )
    found = np.load(folder / "out.npz")
    wrong = found["served"] != right
    runs = []
    for scores, rows in zip(found["confidences"], splits(queries), strict=True):
        runs.append((scores[~rows] >= tuned_cut(scores[rows], wrong[rows]), wrong[~rows]))
    print_router("semantic-router's fit, with a tuned threshold", runs)
    similarities = vectors[len(pool) :] @ vectors[: len(pool)].T
    scores = similarities.max(axis=1)
    served = answers[similarities.argmax(axis=1)]
    runs = []
    for rows in splits(queries):
        cuts = {name: tuned_cut(scores[own := rows & (served == name)], (served != right)[own]) for name in set(served)}
        runs.append(((scores >= [cuts[name] for name in served])[~rows], (served != right)[~rows]))
    print_router("a tuned threshold for each route", runs)


def learned(folder):
    for name, (pool, queries) in {"CLINC150": datasets.clinc_gate(), "BANKING77": datasets.banking_gate()}.items():
        pool.to_csv(folder / "pool.csv", index=False)
        print(f"{name}, coverage at a certified 5% error:")
        for label, keys in {
            "auto": 'statistic = "auto"\n',
            "top1, per_answer": "per_answer = true\n",
            "learned": _LEARNED,
        }.items():
            print(f"  {label}: {with_all_rows(folder, queries, _ERROR_GATE + keys, 'coverage')}", flush=True)
        print("  on a held-out quarter:")
        runs = [
            (rows["action"] == "accept", (rows["served_answer"] != rows["answer"]) | (rows["label"] == 0))
            for rows in held_out(folder, queries, _ERROR_GATE + _LEARNED)
        ]
        print_router("learned", runs)
        alternatives(folder, pool, queries)
    for name, rows in {"SICK": datasets.sick(), "PAWS": datasets.paws(4000)}.items():
        print(f"{name}, undecided at 5% and 5%:")
        for label, keys in {"cosine": "", "learned": _LEARNED}.items():
            print(f"  {label}: {with_all_rows(folder, rows, PAIR_GATE + keys, 'ambiguity_fraction')}", flush=True)
        decided = list(held_out(folder, rows, PAIR_GATE + _LEARNED))
        for rate, label, action in (("FAR", 0, "accept"), ("FRR", 1, "reject")):
            rates = [(rows["action"][rows["label"] == label] == action).mean() for rows in decided]
            print(f"  {rate} on a held-out quarter: {summary(rates)}")
