"""Versions of a pool share their segments, and give the records that a cold run gives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, calibrate
from gatecal.errors import FindingError, InputError
from gatecal.sources.columns import batches
from gatecal.sources.formats import readers as formats
from gatecal.stages import segments
from tests.helpers import Folder, example, letters, pool_rows
from tests.stores import COLUMNS, embedded, faq, other_letters, project_on


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "MOST_ROWS", 100)
    monkeypatch.setattr(segments, "MOST_SMALL_SEGMENTS", 3)
    monkeypatch.setattr(batches, "BATCH_ROWS", 64)


def stored_rows(project):
    manifests = project.store.glob("artifacts/segments/*/manifest.json")
    return sum(json.loads(path.read_text())["meta"]["rows"] for path in manifests)


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False], ids=["given vectors", "texts"])
def test_any_history_of_a_pool_gives_the_record_of_a_cold_run(folder, tmp_path, given):
    random, rows = np.random.default_rng(0), faq().drop(columns="id")
    project = project_on(folder, "pool")
    project.edit(COLUMNS, COLUMNS if given else 'columns = { text = "question" }')
    (folder.path / "pool").mkdir()
    changes = [
        lambda: rows,
        lambda: pd.concat([rows, rows[:3]]),
        *[
            lambda: pd.concat(
                [
                    rows,
                    embedded(
                        rows.sample(4, random_state=random).assign(
                            question=lambda new: new["question"] + str(len(rows))
                        )
                    ),
                ]
            )
        ]
        * 5,
        lambda: rows.sample(frac=0.4, random_state=random),
        lambda: rows.assign(answer=""),
        lambda: rows.assign(answer=[""] * (len(rows) - 1) + ["late"]),
    ]
    for step, change in enumerate(changes):
        rows = change()
        for name, part in (("a", rows[:70]), ("b", rows[70:])):
            part.to_parquet(folder.path / f"pool/{name}.parquet")
        cold = Folder(shutil.copytree(folder.path, tmp_path / str(step), ignore=shutil.ignore_patterns(".gatecal")))
        assert project.calibrate()["id"] == cold.calibrate()["id"]
    asked = [Gate.open(one.file, "g").ask_many(example("queries")["text"][:20]) for one in (project, cold)]
    assert asked[0] == asked[1]
    assert project.cli("verify", "--deep").code == 0
    before = stored_rows(project)
    assert project.cli("prune", "--keep", "1").code == project.cli("verify", "--deep").code == 0
    assert stored_rows(project) < before


def test_growth_stores_and_reads_only_what_grew(pool_project, monkeypatch):
    pool_project.edit("pool.parquet", "pool*.parquet").calibrate()
    read, read_file = [], formats.read_file
    monkeypatch.setattr(formats, "read_file", lambda path, spec: read.append(path.name) or read_file(path, spec))
    pool_project.write("pool2.parquet", pool_rows(40, seed=5))
    assert pool_project.calibrate()["pool_size"] == 440 == stored_rows(pool_project)
    assert read == ["pool2.parquet"]
    pool_project.write("pool.parquet", pd.concat([pool_rows(10, seed=6), pool_rows()[5:]]))
    assert pool_project.calibrate()["pool_size"] == 445
    assert stored_rows(pool_project) == 450


def test_a_damaged_segment_is_named_and_rebuilt(pool_project):
    record = pool_project.calibrate()["id"]
    path = max(pool_project.store.glob("artifacts/segments/*/vectors.f32"))
    path.write_bytes(path.read_bytes()[:-4] + b"junk")
    assert pool_project.cli("verify", "--json").json["problems"] == [{"path": str(path), "problem": "altered"}]
    assert pool_project.calibrate()["id"] == record
    assert pool_project.cli("verify").code == 0


def test_an_id_that_an_older_file_has_is_refused_with_its_row(pool_project):
    pool_project.write("pool.parquet", pool_rows().assign(id=range(400)))
    pool_project.edit("pool.parquet", "pool*.parquet").calibrate()
    pool_project.write("pool2.parquet", pool_rows(2, seed=5).assign(id=[400, 17]))
    with pytest.raises(InputError, match=r"pool.parquet: rows 18 and 1 more: an id such as '17'"):
        pool_project.calibrate()
    assert stored_rows(pool_project) == 400


def test_a_few_new_rows_of_another_model_are_found_among_many_old_ones(folder):
    rows = embedded(
        pd.concat([faq().assign(question=faq()["question"] + f" {i}") for i in range(5)]).drop(columns="id")
    )
    folder.write("pool.parquet", rows)
    project_on(folder, "pool*.parquet").calibrate()
    folder.write("pool2.parquet", faq(other_letters)[:2].drop(columns="id"))
    status = folder.status()
    assert status["state"] == "fresh"
    assert "about 0.22% of the stored vectors" in status["notes"][0]
    folder.write("pool3.parquet", faq(other_letters)[2:100].drop(columns="id"))
    assert folder.status()["reasons"] == ["model"]
    assert "about 10%" in folder.status()["checks"]["binding"]["message"]


def test_labelled_vectors_are_held_against_a_named_model():
    pairs, columns = example("pairs")[:200], {"vector_a": "a", "vector_b": "b"}
    given = pairs.assign(a=list(letters(pairs["text_a"])), b=list(letters(pairs["text_b"])))
    expected = calibrate(pairs, embed=letters).record["operating_point"]
    assert calibrate(given, embed=letters, columns=columns).record["operating_point"] == expected
    with pytest.raises(FindingError, match="about 50% of the stored vectors"):
        calibrate(given.assign(b=list(other_letters(pairs["text_b"]))), embed=letters, columns=columns)
