"""Deduplicating and linking whole tables with 300 labels: what is merged, how much of it is wrong, and the F1.

It takes the number of seeds, and then the names of tables.
"""

import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd

import gatecal
from benchmarks import datasets, people
from gatecal.store.artifacts import Store

TABLES = {
    "splink-people": datasets.people,
    "abt-buy": datasets.abt_buy,
    "cora": datasets.cora,
    "patents": datasets.patents,
}
MADE_UP = {"few-duplicates": people.with_few_duplicates}
LABELS = 300
SLIPS = 0.03
LABELS_WITH_SLIPS = 350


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


def slipping(seed):
    """A labeller who is wrong now and then, whatever was said of the pair before."""
    dice = np.random.default_rng(seed)
    return lambda one, other: is_same(one, other) != (dice.random() < SLIPS)


def figures(table, seed, slips=False):
    started = time.monotonic()
    result = run(table, seed, **({"label": slipping(seed), "budget": LABELS_WITH_SLIPS} if slips else {}))
    removed, wrong, f1 = quality(table, result.rows["survivor"])
    known = result.record["table"]
    duplicates = len(table.rows) - (0 if table.against is not None else table.rows["thing"].nunique())
    remain = round(duplicates * (1 - removed))
    low, high = known.get("remaining_range") or (np.nan, np.nan)
    return {
        "removed": removed,
        "wrong": wrong,
        "F1": f1,
        "labels": len(result.labels),
        "to review": known["to_review"],
        "estimated to remain": known["remaining"],
        "at least": low,
        "at most": high,
        "remain": remain,
        "seconds": time.monotonic() - started,
        "missed": wrong > 0.05,
        "certified nothing": result.verdict != "certified",
        "range holds": low <= remain <= high,
        "embedded": any(signal["name"] == "meaning" for signal in result.record["learned"]["model"]["signals"]),
    }


@contextmanager
def keeping_pairs():
    """Neither a seed nor a label has a say in a table's pairs and their signals, so they are worked out once."""
    really_put = Store.put
    with TemporaryDirectory() as kept:

        def put(store, kind, key, build, *origin):
            def build_once(folder):
                if key not in metas:
                    metas[key] = build(folder)
                    shutil.copytree(folder, Path(kept, key))
                shutil.copytree(Path(kept, key), folder, dirs_exist_ok=True)
                return metas[key]

            return really_put(store, kind, key, build_once if key.startswith("pairs-") else build, *origin)

        metas = {}
        with mock.patch.object(Store, "put", put):
            yield


def seconds_to_the_first_question(**options):
    """The table has 10,000 rows of running text. The time is this process's, so other work does not count."""
    rows = datasets.banking("train")[:10_000]
    asked = []
    started = time.process_time()
    gatecal.deduplicate(rows, fields="text", label=lambda *_: asked.append(time.process_time()), budget=1, **options)
    return asked[0] - started


def report(name, seeds, slips):
    table = (TABLES | MADE_UP)[name]()
    runs = pd.DataFrame([figures(table, seed, slips) for seed in range(seeds)])
    found = runs.select_dtypes(np.number).median().round(3).to_dict() | runs.select_dtypes(bool).sum().to_dict()
    found["removed by the worst seed"] = round(float(runs["removed"].min()), 3)
    print(f"{name}{', with slips' * slips}, medians of {seeds} seeds: {found}", flush=True)


if __name__ == "__main__":
    with keeping_pairs():
        for name in sys.argv[2:] or TABLES | MADE_UP:
            for slips in (False, True):
                report(name, int(sys.argv[1]) if sys.argv[1:] else 20, slips)
    if not sys.argv[2:]:
        for options in ({}, {"embed": False}) * 2:
            print(f"first question with {options}: {seconds_to_the_first_question(**options):.1f} s", flush=True)
