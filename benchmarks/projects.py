"""Throwaway projects for the benchmarks."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from gatecal.lifecycle.promotion import Run, build_record, offer
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace

SEEDS = range(9)
POOL_GATE = '[pools.items]\ndata = "pool.csv"\n[gates.gate]\nkind = "pool"\npool = "items"\ndata = "rows.csv"\n'
PAIR_GATE = '[gates.gate]\nkind = "pair"\ndata = "rows.csv"\n'
GIVEN_VECTORS = """
[models.given]
backend = "vectors"
name = "given"
[pools.items]
data = "pool.parquet"
[gates.gate]
kind = "pool"
pool = "items"
data = "queries.parquet"
"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="gatecal-bench-") as folder:
        yield Path(folder)


def vector_table(matrix, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(np.ravel(matrix), matrix.shape[1])
    return pa.table({"vector": vectors, **columns})


def calibrate(folder, gate="gate"):
    with Workspace(ProjectFile.load(folder)) as workspace:
        run = Run(None, "benchmark")
        return offer(workspace, gate, build_record(workspace, gate, run), run).record.json


def record_for(folder, project):
    (folder / "gatecal.toml").write_text(project)
    return calibrate(folder)
