"""What a growing pool and a live store cost. `python -m benchmarks.speed` runs these too."""

import io
import time
from contextlib import closing, contextmanager

import numpy as np

from benchmarks import postgres
from benchmarks.measure import GATECAL, process, row, timed
from benchmarks.projects import (
    DIMENSIONS,
    GIVEN_VECTORS,
    calibrate,
    scratch,
    unit_vectors,
    write_pool,
    write_vector_project,
)

# PostgreSQL's binary COPY: a count of fields, and each field after its length.
_ROW = np.dtype(
    [
        ("fields", ">i2"),
        ("id_bytes", ">i4"),
        ("id", ">i8"),
        ("bytes", ">i4"),
        ("shape", ">i2", 2),
        ("vector", ">f4", DIMENSIONS),
    ]
)
_COPIED_AT_ONCE = 50_000


def store_size():
    def size():
        return sum(path.stat().st_size for path in (folder / ".gatecal").rglob("*") if path.is_file()) / 1e6

    pool = unit_vectors(110_000, seed=0)
    with scratch() as folder:
        write_vector_project(folder, pool[:100_000], 1_000)
        calibrate(folder)
        first = size()
        for step in range(1, 11):
            write_pool(folder, pool[: 100_000 + 1000 * step])
            calibrate(folder)
        row("the store after ten steps of 1% growth, against one version", size(), first, 1.3, "MB")


def insert(cursor, vectors, first_id=0):
    for start in range(0, len(vectors), _COPIED_AT_ONCE):
        rows = np.zeros(len(part := vectors[start : start + _COPIED_AT_ONCE]), _ROW)
        rows["fields"] = 2
        rows["id_bytes"] = 8
        rows["bytes"] = 4 + 4 * DIMENSIONS
        rows["shape"] = (DIMENSIONS, 0)
        rows["id"] = first_id + start + np.arange(len(part))
        rows["vector"] = part
        content = b"PGCOPY\n\xff\r\n\0" + bytes(8) + rows.tobytes() + b"\xff\xff"
        cursor.copy_expert("COPY items FROM STDIN (FORMAT binary)", io.BytesIO(content))
    cursor.execute("VACUUM ANALYZE items")  # or the server would do that while the clock runs


@contextmanager
def table_of(pool):
    """A project on a table of these vectors, its queries, and a cursor."""
    import psycopg2

    with postgres.server() as port, scratch() as folder:
        url = f"postgresql://gatecal@127.0.0.1:{port}/postgres"
        with closing(psycopg2.connect(url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(
                f"CREATE EXTENSION vector; CREATE TABLE items (id bigint PRIMARY KEY, vector vector({DIMENSIONS}))"
            )
            insert(cursor, pool)
            queries = write_vector_project(folder, pool[:70_000], 10_000)
            data = f'{{ source = "sql", url = "{url}", table = "items" }}'
            (folder / "gatecal.toml").write_text(
                GIVEN_VECTORS.replace('"pool*.parquet"', data) + "[project]\nsensor_interval = 1"
            )
            yield folder, queries, cursor


def pgvector_cold():
    import faiss

    def bare(column, parse):
        cursor.execute(f"SELECT id, {column} FROM items")
        index = faiss.IndexFlatIP(DIMENSIONS)
        index.add(np.array([parse(cell) for _, cell in cursor], dtype=np.float32))
        index.search(queries, 20)

    with table_of(unit_vectors(100_000, seed=0)) as (folder, queries, cursor):
        cold = process(folder, *GATECAL, "run").seconds
        as_text = timed(bare, "vector", lambda cell: np.array(cell[1:-1].split(","), dtype=np.float32))
        as_bytes = timed(bare, "vector_send(vector)", lambda cell: np.frombuffer(cell, ">f4", offset=4))
    row("cold `run` on 100,000 rows in pgvector, against psycopg2 and FAISS", cold, as_text, 1.5)
    row("the same, against a client that fetches the vectors as bytes", cold, as_bytes)


def pgvector_growth():
    from dagster import DagsterInstance, build_sensor_context
    from gatecal.pipelines import build_definitions

    def tick():
        time.sleep(1)  # or the last look would be used again
        context = build_sensor_context(instance, cursor=state[0], definitions=definitions)
        start = time.perf_counter()
        result = definitions.resolve_sensor_def("corpus_snapshot").evaluate_tick(context)
        state[:] = result.cursor, result.skip_message
        return time.perf_counter() - start

    grown = unit_vectors(1_100_000, seed=0)
    with table_of(grown[:1_000_000]) as (folder, _, cursor), DagsterInstance.ephemeral() as instance:
        cold = process(folder, *GATECAL, "run")
        definitions = build_definitions(folder / "gatecal.toml")
        state = [None]
        row("a sensor's tick on an unchanged million rows, against 2 s", np.median([tick() for _ in range(7)]), 2, 1)
        if "fresh" not in state[1]:
            raise SystemExit(f"The sensor did not look: {state[1]}")
        insert(cursor, grown[1_000_000:], first_id=1_000_000)
        row(
            "1 million rows in pgvector after 10% more, against its cold run",
            process(folder, *GATECAL, "run").seconds,
            cold.seconds,
            0.15,
        )
