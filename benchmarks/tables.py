"""Deduplicating and linking whole tables with 300 labels: what is merged, how much of it is wrong, and the F1."""

import sys
import time

import numpy as np
import pandas as pd

import gatecal
from benchmarks import datasets, people

TABLES = {"splink-people": datasets.people, "abt-buy": datasets.abt_buy, "cora": datasets.cora}
LABELS = 300


def is_same(one, other):
    return one["thing"] == other["thing"]


def quality(table, survivors):
    """The share of the duplicates that are removed, that of the merged rows that are wrong, and the pairwise F1."""
    rows = table.rows
    is_merged = survivors.notna() if table.against is not None else survivors != rows["id"]
    things = survivors.map((rows if table.against is None else table.against).set_index("id")["thing"])
    right = int((is_merged & (things == rows["thing"])).sum())
    wrong = 1 - right / is_merged.sum() if is_merged.any() else 0
    if table.against is not None:
        matches = rows["thing"].isin(table.against["thing"]).sum()
        return right / matches, wrong, 2 * right / (is_merged.sum() + matches)

    def pairs(*groups):
        sizes = rows.groupby(list(groups)).size()
        return (sizes * (sizes - 1)).sum()

    f1 = 2 * pairs(survivors, rows["thing"]) / (pairs(survivors) + pairs(rows["thing"]))
    return right / (len(rows) - rows["thing"].nunique()), wrong, f1


def run(table, seed=0, **options):
    options = {"fields": table.fields, "against": table.against, "label": is_same, "budget": LABELS} | options
    return gatecal.deduplicate(table.rows, seed=seed, **options)


def figures(table, seed):
    started = time.monotonic()
    result = run(table, seed)
    removed, wrong, f1 = quality(table, result.rows["survivor"])
    known = result.record["table"]
    duplicates = len(table.rows) - (0 if table.against is not None else table.rows["thing"].nunique())
    return {
        "removed": removed,
        "wrong": wrong,
        "F1": f1,
        "labels": result.record["queue"]["labelled"],
        "to review": known["to_review"],
        "estimated to remain": known["remaining"],
        "remain": round(duplicates * (1 - removed)),
        "seconds": time.monotonic() - started,
        "missed": wrong > 0.05,
        "certified nothing": result.verdict != "certified",
    }


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 40)
    for name, load in (TABLES | {"made-up people with 20 duplicates": people.with_few_duplicates}).items():
        runs = pd.DataFrame([figures(load(), seed) for seed in seeds])
        found = runs.select_dtypes(np.number).median().round(3).to_dict() | runs.select_dtypes(bool).sum().to_dict()
        print(f"{name}, medians of {len(runs)} seeds: {found}", flush=True)
