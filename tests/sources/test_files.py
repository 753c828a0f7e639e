"""Files as people save them give the rows of a clean one, or a message that names the cause."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatecal.base.texts import clean
from gatecal.errors import InputError
from gatecal.kinds.registry import KINDS
from gatecal.sources.read import read_table
from gatecal.sources.rules.built_in import validate
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import Limits, TableSpec

HEADER = ["text_a", "text_b", "label"]
ROWS = [["NA", "null", 1], ["None", "007", 0], ['say "hi", then; go', "two\nlines", 1], ["café", "1.50", 0]]


def spec_of(path, content, kind="pair", limits=None, **source):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return TableSpec(
        path.parent,
        TableSettings(data=path.name, **source),
        *KINDS[kind].roles(False, labelled=True),
        limits=limits or Limits(),
    )


def rows_of(spec):
    table = read_table(spec)
    validate(table)
    return table.frame.sort_values("row")[list(spec.required)].to_numpy().tolist()


def delimited(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def workbook(*rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(content)
    return content.getvalue()


def relabelled(yes, no):
    return [[a, b, yes if label else no] for a, b, label in ROWS]


OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAME = {
    "comma.csv": delimited(),
    "semicolon.csv": delimited(delimiter=";"),
    "tab.tsv": delimited(delimiter="\t"),
    "tab.csv": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "bom.csv": "\ufeff" + delimited(quoting=csv.QUOTE_ALL),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "cr.csv": delimited().replace("\n", "\r"),
    "header.csv": delimited(header=[" Text A", "TEXT_B ", "Label"]),
    "empty-rows.csv": "\n" + delimited([ROWS[0], [], ["", "", ""], *ROWS[1:], [" "]]),
    "extra-columns.csv": delimited([[7, *row, ""] for row in ROWS], ["", *HEADER, "slice"]),
    "true.csv": delimited(relabelled("TRUE", "False")),
    "yes.csv": delimited(relabelled(" Yes", "no")),
    "float.csv": delimited(relabelled("1.0", "0.0")),
    "numpy.csv": "# " + delimited(relabelled("1.000000e+00", "0E+00")),
    "title.csv": "sep=;\nLabelled pairs, March;;\n\n" + delimited(delimiter=";"),
    "decomposed.csv": delimited().replace("é", "e\u0301"),
    "pairs.CSV.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps([{**row, "label": bool(row["label"])} for row in OBJECTS], indent=1),
    "array.json.gz": gzip.compress(json.dumps(OBJECTS).encode()),
    "book.xlsx": workbook(["Labelled pairs"], [], HEADER, *relabelled(True, 0.0)),
    "table.parquet": pd.DataFrame(relabelled(True, False), columns=HEADER).to_parquet(),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows_and_the_same_key(tmp_path, name):
    spec = spec_of(tmp_path / name, SAME[name])
    assert rows_of(spec) == ROWS
    assert read_table(spec).key == read_table(spec_of(tmp_path / "clean.csv", delimited(ROWS[::-1]))).key


def test_a_named_encoding_no_header_and_a_folder(tmp_path):
    assert rows_of(spec_of(tmp_path / "a.txt", delimited(delimiter="\t").encode("utf-16"), encoding="utf-16")) == ROWS
    spec = spec_of(tmp_path / "b.csv", delimited(header=None, delimiter=";"), header=False)
    assert rows_of(spec) == ROWS
    (tmp_path / "parts").mkdir()
    for name in ("comma.csv", "array.json", ".hidden.csv"):
        (tmp_path / "parts" / name).write_text(SAME.get(name, "junk"))
    assert len(read_table(TableSpec(tmp_path, TableSettings(data="parts"), spec.required, ())).frame) == 8


@pytest.mark.parametrize(
    "texts", [['"opens', 'closes"'], ['"Hello" he said', '5" nail'], ['"', '"'], ['"whole"', "plain"]]
)
def test_a_tsv_without_quoting_loses_and_merges_nothing(tmp_path, texts):
    for rows in ([[texts[0], "b", 1], ["c", "d", 0], [texts[1], "f", 1]], [[*texts, 1], ["c", "d", 0]]):
        assert (
            rows_of(spec_of(tmp_path / "raw.tsv", "\n".join("\t".join(map(str, row)) for row in [HEADER, *rows])))
            == rows
        )


def pairs_of(alphabet):
    text = st.text(alphabet, min_size=1, max_size=8).map(clean).filter(bool)
    return st.lists(st.tuples(text, text), min_size=2, max_size=6).map(
        lambda pairs: [[a, b, i % 2] for i, (a, b) in enumerate(pairs)]
    )


@settings(max_examples=300)
@given(
    pairs_of("ab \",;\n'é0="),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_a_csv_writer_wrote_reads_back(tmp_path_factory, rows, delimiter, quoting, line_end):
    content = delimited(rows, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    assert rows_of(spec_of(tmp_path_factory.getbasetemp() / "written.csv", content)) == rows


@settings(max_examples=300)
@given(pairs_of('ab ",'))
def test_no_unquoted_tsv_loses_a_row(tmp_path_factory, rows):
    content = "\n".join("\t".join(map(str, row)) for row in [HEADER, *rows])
    found = read_table(spec_of(tmp_path_factory.getbasetemp() / "raw.tsv", content)).frame.sort_values("row")
    # A cell that happens to be well quoted may lose those quotes, but never a letter.
    assert [[a.replace('"', "").strip(), label] for a, _, label in rows] == [
        [a.replace('"', "").strip(), label] for a, label in zip(found["text_a"], found["label"], strict=True)
    ]


@given(
    st.binary(max_size=60), st.sampled_from(["csv", "tsv", "jsonl", "json", "xlsx", "parquet", "csv.gz"]), st.booleans()
)
def test_junk_gives_a_message_and_no_crash(tmp_path_factory, junk, suffix, with_header):
    with pytest.raises(InputError):
        rows_of(
            spec_of(tmp_path_factory.getbasetemp() / f"junk.{suffix}", b"text_a,text_b,label\n" * with_header + junk)
        )


def test_decimal_commas(tmp_path):
    assert rows_of(spec_of(tmp_path / "s.csv", "score;label\n0,815;1\n1,000;1\n-2,5E-1;0,0\n", "scores")) == [
        [0.815, 1],
        [1, 1],
        [-0.25, 0],
    ]


REFUSED = {
    "row 2: '1,234' may hold a decimal comma": ("s.csv", "score;label\n1,234;1\n2,500;0\n"),
    "row 2 has 3 cells": ("s.csv", "score,label\n0,8,1\n0,2,0\n"),
    "row 3: '81%' is not a number": ("s.csv", "score,label\n0.2,0\n81%,1\n"),
    "row 4: 'Total' is not a number": ("s.csv", "score,label\n0.2,0\n0.8,1\nTotal,1\n"),
    "row 5: unknown label '2'.*totals row": ("s.csv", "score,label\n0.2,0\n0.8,1\n0.9,1\n1.9,2\n"),
    "row 3: the score is empty, NaN or infinite": ("s.csv", "score,label\n0.2,0\ninf,1\n"),
    "row 2: the score is empty": ("s.csv", "score,label\n,0\n0.5,1\n"),
    "no negative rows": ("s.csv", "score,label\n0.2,1\n"),
    "row 2: a quote is not closed": ("s.csv", 'score,label\n"0.2,0\n0.8,1\n'),
    "2 columns are named 'score'": ("s.csv", "score,score,label\n1,2,1\n"),
    "not UTF-8.*encoding": ("s.csv", "score,label,note\n0.2,0,café\n".encode("cp1252")),
    "not UTF-8 text": ("s.csv", "score,label\n0.2,0\n".encode("utf-16-le")),
    "line 2 is not valid JSON": ("s.jsonl", '{"score": 1, "label": 1}\n{"score": \n'),
    "cannot be read as .gz": ("s.csv.gz", gzip.compress(b"score,label\n" + b"0.2,0\n" * 999)[:-9]),
    "the file is empty": ("s.csv", ""),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_cause_is_named(tmp_path, message):
    name, content = REFUSED[message]
    with pytest.raises(InputError, match=f"^{name}.*{message}"):
        rows_of(spec_of(tmp_path / name, content, "scores"))


@pytest.mark.parametrize("name", ["comma.csv", "array.json.gz", "book.xlsx", "table.parquet"])
@pytest.mark.parametrize("limit", [{"rows": 3}, {"text_length": 10}, {"file_bytes": 70}], ids=str)
def test_limits(tmp_path, name, limit):
    with pytest.raises(InputError, match=f"limits.{next(iter(limit))}"):
        read_table(spec_of(tmp_path / name, SAME[name], limits=Limits(**limit)))


def test_a_small_archive_that_unpacks_to_one_huge_line_is_refused_early(tmp_path):
    with pytest.raises(InputError, match=r"limits\.text_length"):
        read_table(spec_of(tmp_path / "bomb.csv.gz", gzip.compress(b"a" * 10**7) * 3000))


@pytest.mark.parametrize(
    ("content", "broken"),
    [
        ("0.1,0\n0.9,1", set()),
        ("0.1,0\n0.9,1\n0.5,maybe", {"known_labels"}),
        ("0.1,0\n,1", {"finite_scores"}),
        ("0.1,0\ninf,1", {"finite_scores"}),
        ("0.1,1\n0.9,1", {"both_classes_present"}),
    ],
)
def test_each_rule_names_its_own_fault(tmp_path, content, broken):
    table, failed = read_table(spec_of(tmp_path / "s.csv", f"score,label\n{content}\n", "scores")), set()
    try:
        validate(table)
    except InputError as error:
        failed = {check.name for check in error.checks if not check.passed}
    assert failed == broken
