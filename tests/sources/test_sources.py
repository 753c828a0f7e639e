"""One suite over every kind of source."""

import uuid

import pandas as pd
import pyarrow as pa
import pytest

from gatecal.errors import InputError
from gatecal.sources.read import read_table
from gatecal.sources.settings import SOURCES, TableSettings, spec_of_files
from gatecal.sources.spec import Limits, TableSpec
from tests import stores

ROWS = pd.DataFrame({"Question": [" café ", "two\nlines", "NA"], "label": [1, 0, 1], "other": [1.5, 2.5, 3.5]})


def as_files(rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    return "rows.csv"


def in_store(kind):
    def data(rows, folder):
        (folder := folder / uuid.uuid4().hex).mkdir()
        store = kind(folder).put(rows)
        return store.data | (
            {"url": f"sqlite:///{store.address}"} if kind is stores.Sqlite else {"path": store.address}
        )

    return data


DATA = {
    "files": as_files,
    "frame": lambda rows, _: {"source": "frame", "table": pa.table(rows)},
    "sql": in_store(stores.Sqlite),
    "qdrant": in_store(stores.Qdrant),
    "chroma": in_store(stores.Chroma),
}


@pytest.fixture(params=[source.model_fields["source"].default for source in SOURCES])
def spec_of(request, tmp_path):
    def spec(frame, **limits):
        settings = TableSettings(data=DATA[request.param](frame, tmp_path), columns={"text": "question"})
        return TableSpec(tmp_path, settings, ("text", "label"), ("slice",), limits=Limits(**limits))

    return spec


def test_the_same_rows_give_the_same_key_in_any_order(spec_of, tmp_path):
    table = read_table(spec_of(ROWS))
    assert table.frame.sort_values("row")["text"].tolist() == ["café", "two\nlines", "NA"]
    ROWS[::-1].rename(columns={"Question": "text"}).to_parquet(tmp_path / "clean.parquet")
    assert table.key == read_table(spec_of_files("clean.parquet", "text", "label", base=tmp_path)).key


def test_the_fingerprint_changes_with_the_rows_and_not_by_itself(spec_of):
    spec = spec_of(ROWS)
    before = spec.signature()
    assert spec.signature() == before != spec_of(ROWS.assign(label=[1, 1, 0])).signature()


def test_a_missing_column_and_a_limit_are_named_with_the_source(spec_of):
    with pytest.raises(InputError, match=r"^(rows.csv|frame|table faq|collection faq.*): no column 'label'"):
        read_table(spec_of(ROWS.drop(columns="label")))
    with pytest.raises(InputError, match=r"limits\.rows"):
        read_table(spec_of(ROWS, rows=2))
