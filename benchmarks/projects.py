"""Throwaway projects for the benchmarks."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import GATECAL
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace
from gatecal.release.building import Run, build_record
from gatecal.release.promotion import offer

SEEDS = range(9)
DIMENSIONS = 384
POOL_GATE = '[pools.items]\ndata = "pool.csv"\n[gates.gate]\nkind = "pool"\npool = "items"\ndata = "rows.csv"\n'
PAIR_GATE = '[gates.gate]\nkind = "pair"\ndata = "rows.csv"\n'
GIVEN_VECTORS = """
[models.given]
backend = "vectors"
name = "given"
[pools.items]
data = "pool*.parquet"
[gates.gate]
kind = "pool"
pool = "items"
data = "queries.parquet"
"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="gatecal-bench-") as folder:
        yield Path(folder)


def model_table(precision):
    return f'[models.own]\nname = "{DEFAULT_MODEL}"\nprecision = "{precision}"\n'


def vector_table(matrix, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(np.ravel(matrix), matrix.shape[1])
    return pa.table({"vector": vectors, **columns})


def calibrate(folder, gate="gate"):
    with Workspace(ProjectFile.load(folder)) as workspace:
        workspace.population(gate).refresh()
        run = Run(None, "benchmark")
        return offer(workspace, gate, build_record(workspace, gate, run), run).record.json


def record_for(folder, project):
    (folder / "gatecal.toml").write_text(project)
    return calibrate(folder)


def unit_vectors(rows, seed):
    vectors = np.random.default_rng(seed).standard_normal((rows, DIMENSIONS), dtype=np.float32)
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return vectors


def write_pool(folder, pool, name="pool.parquet"):
    # Dictionary encoding is pyarrow's default and of no use for floats; the search for it only slows the writing.
    pq.write_table(vector_table(pool), folder / name, row_group_size=100_000, use_dictionary=False)


def write_vector_project(folder, pool, count):
    queries = unit_vectors(count, seed=1)
    label = np.arange(count) % 2
    queries += 0.3 * label[:, None] * pool[np.arange(count) * 7 % len(pool)]
    queries /= np.sqrt(np.vecdot(queries, queries))[:, None]
    write_pool(folder, pool)
    pq.write_table(vector_table(queries, label=label), folder / "queries.parquet")
    (folder / "gatecal.toml").write_text(GIVEN_VECTORS)
    return queries


def current_id(folder):
    return json.loads(subprocess.check_output([*GATECAL, "show", "gate", "--json"], cwd=folder))["id"]
