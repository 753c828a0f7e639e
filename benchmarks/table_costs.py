"""A table gate's time and memory as the table grows, and Splink and dedupe beside it.

RIVALS_PYTHON names the python of an environment with splink, dedupe, pandas, pyarrow and BTrees<6.1.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import people, tables
from gatecal.kinds.table.layers import Layers
from gatecal.stages.graph import stored


def own(count):
    """In a process of its own, for its peak memory."""
    table = people.made_up(count)
    started = time.monotonic()
    result = tables.run(table)
    seconds = time.monotonic() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    layers = Layers.of(stored(result._store, "candidates", result.record["inputs"]["candidates"]))
    things = layers.rows["id"].map(table.rows.set_index("id")["thing"]).to_numpy()
    ends = layers.ends(0)
    reached = len(np.unique(ends[:, things[ends[0]] == things[ends[1]]]))
    reach = reached / table.rows.duplicated("thing", keep=False).sum()
    return seconds, f"{peak:.1f} GB, reach {reach:.2%}, {described(table, result.rows['survivor'])}"


def rival(name, table):
    sides = [rows for rows in (table.rows, table.against) if rows is not None]
    rows = pd.concat([rows[["id", "thing", *table.fields]].assign(side=side) for side, rows in enumerate(sides)])
    with tempfile.TemporaryDirectory() as folder:
        rows.astype({"thing": str}).to_parquet(source := Path(folder, "rows.parquet"), index=False)
        script = Path(__file__).with_name("rivals.py")
        started = time.monotonic()
        subprocess.run([os.environ["RIVALS_PYTHON"], script, name, source, source], check=True, capture_output=True)
        seconds = time.monotonic() - started
        found = pd.read_parquet(source).set_index("id")["survivor"]
    return seconds, described(table, table.rows["id"].map(found))


def described(table, survivors):
    return "removed {:.1%}, wrong {:.1%}, F1 {:.3f}".format(*tables.quality(table, survivors))


def say(what, seconds, figures):
    print(f"{what}: {seconds:.1f} s, {figures}", flush=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["growth", "rivals"]
    if "growth" in parts:
        say("Splink, 100,000", *rival("splink", people.made_up(100_000)))
        for count in (100_000, 1_000_000):
            with ProcessPoolExecutor(1) as process:
                say(f"gatecal, {count:,}", *process.submit(own, count).result())
    if "rivals" in parts:
        say("Splink, splink-people", *rival("splink", tables.TABLES["splink-people"]()))
        for name in ("splink-people", "abt-buy", "cora"):  # On patents, dedupe had not ended after 12 minutes.
            say(f"dedupe, {name}", *rival("dedupe", tables.TABLES[name]()))
