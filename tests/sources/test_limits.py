"""Small files that unpack to far more. Each is read, or refused, under a cap on memory."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import pool_rows, score_rows

pytestmark = pytest.mark.slow

PROGRAM = """
import json, resource, sys
import gatecal, gatecal.api.calibration, openpyxl, faiss
with open("/proc/self/status") as status:
    size = next(int(line.split()[1]) for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (size * 1024 + int(sys.argv[3]) * 2**20,) * 2)
try:
    print(gatecal.calibrate(sys.argv[1], **json.loads(sys.argv[2])).verdict)
except gatecal.GatecalError as error:
    print(error)
"""
LONG = "word " * 100_000


def capped(path, megabytes=700, **keys):
    command = [sys.executable, "-c", PROGRAM, path, json.dumps(keys), str(megabytes)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env={"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def packed(opening, repeated):
    """4 GB, in about 4 MB."""
    return gzip.compress(opening.encode()) + gzip.compress(repeated.encode() * (10**7 // len(repeated))) * 400


def repeated_text(**columns):
    table = pa.table({**score_rows(3000), **columns})
    pq.write_table(table, content := io.BytesIO(), compression="zstd", store_schema=False)
    return content.getvalue()


def one_text():
    return pa.DictionaryArray.from_arrays(np.zeros(6000, np.int32), [LONG])


def book(change=lambda sheet: None, rows=300):
    (sheet := (workbook := openpyxl.Workbook()).active).append(["score", "label"])
    for row in score_rows(rows).itertuples(index=False):
        sheet.append(row)
    change(sheet)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def format_last_column(sheet):
    for row in range(1, sheet.max_row + 1):
        sheet.cell(row, 16_384).number_format = "0.0"


def cut_sheet():
    with zipfile.ZipFile(io.BytesIO(book())) as whole, zipfile.ZipFile(content := io.BytesIO(), "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: -2000 if "worksheets" in name else None])
    return content.getvalue()


CASES = {
    "used.parquet": (lambda: repeated_text(slice=one_text()), "limits.file_bytes"),
    "unused.parquet": (lambda: repeated_text(note=one_text()), "certified"),
    "text.json.gz": (lambda: packed('[{"score": 1, "label": "', "a"), "limits.text_length"),
    "spaces.json.gz": (lambda: packed("[", " "), "limits.text_length"),
    "rows.json.gz": (lambda: packed("[", '{"a": 1},'), "no column"),
    "quote.csv.gz": (lambda: packed('score,label\n0.5,"', "a" * 99 + "\n"), "row 2: a quote is not closed"),
    "long.csv.gz": (lambda: packed("score,label,slice\n", "0.5,1," + "a" * 4_999_993 + "\n"), "limits.text_length"),
    "wide.xlsx": (lambda: book(format_last_column, 4500), "certified"),
    "cut.xlsx": (cut_sheet, "Check that it is whole"),
    "keys.jsonl": (
        lambda: "".join(
            json.dumps({"score": i % 2 + i / 1e5, "label": i % 2, f"key{i}": 1}) + "\n" for i in range(100_000)
        ).encode(),
        "certified",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_small_file_takes_little_memory(tmp_path, name):
    make, expected = CASES[name]
    (tmp_path / name).write_bytes(make())
    assert expected in capped(tmp_path / name, limits={"file_bytes": 10**9} if name.endswith("parquet") else {})


@pytest.mark.parametrize("statistic", ["top1", "entropy"])
def test_a_large_k_takes_little_memory(tmp_path, statistic):
    random = np.random.default_rng(0)
    for name, rows in (("pool", pool_rows(5000)), ("queries", score_rows(100))):
        vectors = pd.Series(list(random.normal(size=(len(rows), 128)).astype(np.float32)))
        rows.filter(["label"]).assign(vector=vectors).to_parquet(tmp_path / f"{name}.parquet")
    found = capped(tmp_path / "queries.parquet", 1200, pool=str(tmp_path / "pool.parquet"), k=1000, statistic=statistic)
    assert found.strip() in ("certified", "uninformative")
