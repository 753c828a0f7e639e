"""Data sets as they are published: nested, graded, in triplets, joined by id, or as Rasa's YAML."""

import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecal import calibrate
from gatecal.errors import InputError
from gatecal.sources.formats import json_rows
from gatecal.sources.read import read_table
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import TableSpec
from tests.helpers import cli, example, left_out, letters, score_rows
from tests.sources.test_files import ROWS, rows_of, spec_of, workbook

FAQ = example("faq")["text"]
TRIPLETS = pd.DataFrame({"anchor": FAQ[:30], "positive": FAQ[:30] + " please", "negative": FAQ[100:130].to_numpy()})
PAIRS = pd.concat(
    pd.DataFrame({"text_a": FAQ[:30], "text_b": TRIPLETS[side], "label": label})
    for side, label in (("positive", 1), ("negative", 0))
)
CHATS = [
    {"messages": [{"content": "Be brief."}, {"content": a}], "data": {"b": b}, "notes": [{"same": label}]}
    for a, b, label in ROWS
]
PATHS = {"text_a": "messages[-1].content", "text_b": "data.b", "label": "notes[0].same"}


def record_id(data, **keys):
    return calibrate(data, embed=letters, **keys).record["id"]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


NESTED = {
    "chats.jsonl": lines(CHATS),
    "chats.json": json.dumps(CHATS, indent=2),
    "under-a-key.json": json.dumps({"version": "1", "tags": ["a"], "rows": CHATS}),
    "chats.parquet": pd.DataFrame(CHATS).to_parquet(),
    "cells-of-json.csv": pd.DataFrame(CHATS).map(json.dumps).to_csv(index=False),
}


@pytest.mark.parametrize("name", NESTED)
def test_a_path_picks_a_nested_value_and_nothing_nested_becomes_its_repr(tmp_path, name):
    assert rows_of(spec_of(tmp_path / name, NESTED[name], columns=PATHS)) == ROWS
    for column, kind in (("messages", "lists"), ("messages[0]", "objects"))[name.endswith(".csv") :]:
        with pytest.raises(InputError, match=f"row [12]: the text_a column holds {kind}.*path"):
            rows_of(spec_of(tmp_path / name, NESTED[name], columns={**PATHS, "text_a": column}))


def test_a_frame_with_nested_cells():
    chats = PAIRS.assign(text_a=[[{"content": text}] for text in PAIRS["text_a"]])
    assert record_id(chats, columns={"text_a": "text_a[0].content"}) == record_id(PAIRS)
    for frame in (chats, PAIRS.assign(text_a=[{"odd": 1}, *PAIRS["text_a"][1:]])):
        with pytest.raises(InputError, match="with a path"):
            record_id(frame)


def test_rows_under_a_key_or_on_a_sheet(tmp_path):
    content, positions = (
        json.dumps({"test": ROWS[:1], "splits": {"train": ROWS}}, indent=1),
        {"text_a": 1, "text_b": 2, "label": 3},
    )
    assert rows_of(spec_of(tmp_path / "a.json", content, columns=positions, table="splits.train")) == ROWS
    assert rows_of(spec_of(tmp_path / "b.jsonl", lines(ROWS), columns=positions)) == ROWS
    assert rows_of(spec_of(tmp_path / "c.xlsx", workbook(list(positions), *ROWS), table="Sheet1")) == ROWS
    for keys, message in (({}, "keys test, splits.train"), ({"table": "tets"}, "Did you mean 'test'")):
        with pytest.raises(InputError, match=message):
            rows_of(spec_of(tmp_path / "a.json", content, columns=positions, **keys))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text(), JSON), min_size=1), JSON, st.sampled_from([None, 1]), st.integers(1, 9))
def test_json_read_in_pieces_is_what_the_standard_library_reads(tmp_path_factory, rows, other, indent, piece):
    path = tmp_path_factory.getbasetemp() / "pieces.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_PIECE", piece)
        for document, table in ((rows, None), ({"before": other, "rows": rows}, "rows")):
            spec = spec_of(path, json.dumps(document, indent=indent), table=table)
            assert [row for _, row, _ in json_rows._rows(path, spec)] == rows


def test_grades_and_rows_with_no_label_yet():
    rows = score_rows(50)
    grades = ["4", "4,5", "5.0", "4.0"] * 12 + ["4", "7"] + ["2", "0", "-1", "1.99", "2.0"] * 10
    others = pd.DataFrame({"score": 0.5, "label": ["2.001", "3.999", "", "unsure"]})
    graded = calibrate(pd.concat([rows.assign(label=grades), others]), positive=">=4", negative="<= 2").record
    waiting = calibrate(pd.concat([rows, pd.DataFrame({"score": [0.1, None], "label": None})])).record
    assert graded["operating_point"] == waiting["operating_point"] == calibrate(rows).record["operating_point"]
    assert (left_out(graded), left_out(waiting)) == ({"other_label": 4}, {"other_label": 2})
    with pytest.raises(InputError, match="both positive and negative"):
        calibrate(rows.assign(label=grades), positive=">=2", negative="<3")


def test_a_triplet_is_two_pairs(tmp_path):
    TRIPLETS.rename(columns={"anchor": "Query"}).to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    renamed, columns = TRIPLETS.set_axis(["a", "b", "c"], axis=1), {"anchor": "a", "positive": "b", "negative": "c"}
    assert (
        record_id(TRIPLETS)
        == record_id(tmp_path / "t.jsonl")
        == record_id(renamed, columns=columns)
        == record_id(PAIRS)
    )


def test_beir_and_trec_are_joined_by_id(folder):
    queries, documents = (pd.Series(PAIRS[side].unique()) for side in ("text_a", "text_b"))
    ids = [
        PAIRS[side].map({text: f"{i:03}" for i, text in texts.items()})
        for side, texts in (("text_a", queries), ("text_b", documents))
    ]
    judged = list(zip(*ids, PAIRS["label"], strict=True))
    (folder.path / "qrels").mkdir()
    files = {
        "qrels/test.tsv": "query-id\tcorpus-id\tscore\n"
        + "".join(f"{a}\t{b}\t{2 * label}\n" for a, b, label in judged),
        "queries.jsonl": lines({"_id": f"{i:03}", "text": text, "metadata": {}} for i, text in queries.items()),
        "corpus.jsonl": lines(
            {"_id": f"{i:03}", "title": text.partition(" ")[0], "text": text.partition(" ")[2]}
            for i, text in documents.items()
        ),
        "trec.qrels": "".join(f"{a} 0  {b} {label}\n" for a, b, label in judged),
        "topics.tsv": "".join(f"{i:03}\t{text}\n" for i, text in queries.items()),
    }
    for name, content in files.items():
        (folder.path / name).write_text(content)
    assert record_id(folder.path) == record_id(PAIRS)
    model = '[models.m]\nbackend = "function"\nname = "tests.helpers:letters"\n'
    folder.configure(
        model
        + '[gates.g]\nkind = "pair"\ndata = "trec.qrels"\njoin = { text_a = "topics.tsv", text_b = "corpus.jsonl" }'
    )
    assert folder.calibrate()["id"] == record_id(PAIRS)
    (folder.path / "topics.tsv").write_text(files["topics.tsv"].replace("\n", "?\n", 1))
    assert folder.status()["reasons"] == ["labels"]
    assert folder.cli("report", "g", "-o", folder.path / "topics.tsv").code == 2
    (folder.path / "topics.tsv").write_text(files["topics.tsv"].replace("002\t", "999\t"))
    assert "row 3: topics.tsv has no id '002'" in folder.status()["error"]


RASA = """\ufeffversion: "3.1"
nlu:
- intent: no
  examples: |
    - no way
    -  not for [Anna](name) in [NYC]{"entity": "city", "value": "New York"}

- synonym: New York
  examples: |
    - NYC
- intent: 007
  examples:
  - text: |
      shaken [sic]
    metadata: {mood: dry}
"""


def test_rasas_training_data(tmp_path):
    (tmp_path / "nlu.yml").write_text(RASA.replace("\n", "\r\n"))
    (tmp_path / "rules.yml").write_text("rules:\n- rule: greet")
    rows = read_table(TableSpec(tmp_path, TableSettings(data="."), ("text",), ("answer",))).frame.sort_values("row")
    assert rows[["text", "answer"]].to_numpy().tolist() == [
        ["no way", "no"],
        ["not for Anna in NYC", "no"],
        ["shaken [sic]", "007"],
    ]


CAUSES = {
    "has no header.*--no-header --columns score=1,label=2": ("a.csv", "0.9,1\n0.1,0\n"),
    "has no header.*text_a=1,text_b=2,label=3": ("a.csv", "a,b,1\nc,d,0\n"),
    "no column 'text_a'": ("a.csv", "first,text_b,label\na,b,1\n"),
    "holds no table. Unpack": ("a.tar.gz", gzip.compress(bytes(1024))),
    "is an archive": ("a.zip", b"PK"),
    "its files hold one column each": ("train/seq.in", "hello"),
    r"row 2: the text_b holds half of a character, '\\ud83d'": (
        "a.jsonl",
        lines({"text_a": "a", "text_b": b, "label": 1} for b in ("b", "cut \ud83d")),
    ),
    "`slice` has 600 values in 600 rows, as an id would": ("a.csv", score_rows().assign(slice=range(600)).to_csv()),
    "is not valid YAML": ("a.yml", "nlu: ["),
}


@pytest.mark.parametrize("message", CAUSES)
def test_the_true_cause_is_named(tmp_path, message):
    name, content = CAUSES[message]
    (tmp_path / "train").mkdir()
    (tmp_path / "train/label").touch()
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        calibrate(tmp_path / name.partition("/")[0])


def test_slices_that_differ_only_in_case_get_a_warning(tmp_path):
    score_rows().assign(slice=["EN", "en", "de"] * 200).to_csv(tmp_path / "a.csv")
    assert "'EN' and 'en' differ only in letter case" in " ".join(cli("calibrate", tmp_path / "a.csv").out.split())


def test_a_deeply_nested_project_file_is_refused(folder):
    assert "too deeply" in folder.configure("a = " + "[" * 5000 + "]" * 5000).cli("status").err
