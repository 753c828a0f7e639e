"""`apply` hands back the other columns as they came, from any format to any other, or says what does not fit."""

import csv
import itertools
import json
import subprocess
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gatecal import Project
from gatecal.errors import InputError
from gatecal.sources.columns import batches
from gatecal.sources.writing import tables as writing
from tests.helpers import SCORES_GATE, Folder, pool_rows, require, score_rows

FORMATS = ["csv", "tsv", "jsonl", "parquet", "xlsx"]
KINDS = {
    "whole": st.integers(-(2**63), 2**63 - 1),
    "real": st.floats(allow_nan=False, allow_infinity=False),
    "flag": st.booleans(),
    "text": st.text("ab 0.,;\"'\né😀", min_size=1).map(lambda text: f"({text})")
    | st.sampled_from(["-0.5", "+3", "007", "NA", "null", "1e5"]),
}
TABLES = st.lists(
    st.fixed_dictionaries({name: st.none() | kind for name, kind in KINDS.items()}), min_size=1, max_size=6
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    (folder := Folder(tmp_path_factory.mktemp("carried")).configure(SCORES_GATE)).write("scores.csv", score_rows())
    folder.calibrate()
    return folder


def save(path, rows):
    if path.suffix == ".parquet":
        return pq.write_table(pa.Table.from_pylist(rows), path)
    if path.suffix == ".jsonl":
        return path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        list(map(book.active.append, cells))
        return book.save(path)
    with path.open("w", newline="") as file:
        return csv.writer(file, delimiter=",\t"[path.suffix == ".tsv"], quoting=csv.QUOTE_ALL).writerows(cells)


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=",\t"[path.suffix == ".tsv"]))


def applied(project, source, target):
    (project.path / target).unlink(missing_ok=True)
    Project(project.file).apply("g", project.path / source, project.path / target)
    return project.path / target


def expected_in(suffix, cell):
    if suffix in ("csv", "tsv"):
        return "" if cell is None else str(cell)
    if suffix == "xlsx":  # which has no empty text, and 15 digits for a whole number
        return None if cell == "" else str(cell) if type(cell) is int and abs(cell) >= 10**15 else cell
    return cell


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FORMATS, FORMATS)))
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(
    [
        {"whole": 1152921504606846977, "real": -0.5, "flag": True, "text": "-0.5"},
        dict.fromkeys(KINDS),
        {"whole": 3, "real": 0.1 + 0.2, "flag": False, "text": "007"},
    ]
)
@given(TABLES)
def test_cells_come_back_as_they_came(project, monkeypatch, source, target, rows):
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)
    if source == "xlsx":  # its numbers are doubles
        rows = [
            {**row, "whole": row["whole"] and row["whole"] % 10**9, "real": row["real"] and row["real"] % 10**9}
            for row in rows
        ]
    save(path := project.path / f"in.{source}", [{"score": 0.5, **dict(sorted(row.items()))} for row in rows])
    for came, went in zip(load(path), load(applied(project, path.name, f"out.{target}")), strict=True):
        for name in KINDS:
            expected = expected_in(target, came[name])
            assert went[name] == expected, name
            assert name == "real" or type(went[name]) is type(expected), name


@pytest.mark.parametrize("target", FORMATS)
def test_a_key_that_appears_late_is_kept(project, target):
    save(project.path / "in.jsonl", [{"score": 0.5}] * 8192 + [{"score": 0.5, "late": "here"}])
    rows = load(applied(project, "in.jsonl", f"out.{target}"))
    assert rows[-1]["late"] == "here"
    assert not rows[0].get("late")
    assert ("late" in rows[0]) == (target != "jsonl")


def test_nested_values_repeated_columns_and_formulas(project):
    row = {"tags": ["a", None], "meta": {"n": 1.5}, "mixed": 3}
    save(project.path / "in.jsonl", [{"score": 0.5, **row}, {"score": 1, "mixed": "three"}])
    assert load(applied(project, "in.jsonl", "out.jsonl"))[0].items() >= row.items()
    assert json.loads(load(applied(project, "in.jsonl", "out.csv"))[0]["meta"]) == row["meta"]
    (project.path / "in.csv").write_text("note,score,note,\na,0.5,=1+1,-1+1\n")
    names, cells = csv.reader(applied(project, "in.csv", "out.csv").read_text().splitlines())
    assert (names[:3], cells[:3]) == (["note", "note", "column_4"], ["a", "'=1+1", "'-1+1"])
    with pytest.raises(InputError, match="two columns of one name, 'note'"):
        applied(project, "in.csv", "out.jsonl")


@pytest.mark.parametrize(
    ("source", "cells", "target", "what"),
    [
        ("parquet", ["a", "x" * 40_000], "xlsx", "over 32,767 characters, as row 2"),
        ("parquet", [datetime(2026, 1, 1, tzinfo=UTC)], "xlsx", "a time with a zone"),
        ("parquet", [{"a": 1}], "xlsx", "a list or an object"),
        ("parquet", [b"\xff"], "csv", "bytes"),
        ("jsonl", [3, "three"], "parquet", "one type"),
        ("jsonl", [2.5, True], "parquet", "one type"),
        ("jsonl", ["cut \ud83d"], "csv", "half of a character"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(project, source, cells, target, what):
    save(project.path / f"in.{source}", [{"score": 0.5, "odd": cell} for cell in cells])
    with pytest.raises(InputError, match=what) as refusal:
        applied(project, f"in.{source}", f"out.{target}")
    assert "'odd'" in str(refusal.value)
    assert not (project.path / f"out.{target}").exists()


def test_more_rows_than_a_sheet_has_are_refused(project, monkeypatch):
    monkeypatch.setattr(writing, "_SHEET_ROWS", 599)
    with pytest.raises(InputError, match="over 599 rows"):
        applied(project, "scores.csv", "out.xlsx")


@pytest.mark.slow
def test_apply_works_on_a_read_only_store_whose_pool_has_grown(pool_project):
    pool_project.calibrate()
    pool_project.write("pool.parquet", pd.concat([pool_rows(), new := pool_rows(10, seed=7)]))
    mounted = subprocess.run(
        ["mount", "--bind", "-o", "ro", pool_project.store, pool_project.store], capture_output=True
    )
    require(mounted.returncode == 0, "needs the right to mount a folder read-only")
    try:
        assert Project(pool_project.file).apply("g", new)["score"].tolist() == pytest.approx([1] * 10)
        assert pool_project.status()["state"] == "fresh"
    finally:
        subprocess.run(["umount", "--lazy", pool_project.store], check=True)
