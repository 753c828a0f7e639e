"""Files as tracing tools, spreadsheets, chats and data sets give them."""

import io
import json
import re
import subprocess
import tarfile

import pandas as pd
import pytest

from gatecal import Project, calibrate
from gatecal.errors import InputError
from tests.helpers import LETTERS_MODEL, example, letters

PAIRS = example("pairs")[["text_a", "text_b", "label"]][:150].replace("cafe", "café", regex=True)
TEXTS = ["text_a", "text_b"]


def record_of(data, **keys):
    return calibrate(data, embed=letters, **keys).record["id"]


def with_cells(wrap):
    return PAIRS.assign(**{side: PAIRS[side].map(lambda text: json.dumps(wrap(text))) for side in TEXTS})


@pytest.mark.parametrize("name", ["quoted.csv", "quoted.xlsx"])
def test_json_strings_in_cells_are_their_texts(tmp_path, name):
    rows = with_cells(str)
    (rows.to_csv if name.endswith("csv") else rows.to_excel)(tmp_path / name, index=False)
    assert record_of(tmp_path / name) == record_of(PAIRS)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}],
        lambda text: {"model": "small", "messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]},
        lambda text: {"args": [], "kwargs": {"question": text}},
    ],
)
def test_other_json_is_refused_with_the_path_that_reads_it(tmp_path, wrap):
    with_cells(wrap).to_csv(file := tmp_path / "trace.csv", index=False)
    with pytest.raises(InputError, match="row 2: the text_a column holds JSON") as refusal:
        record_of(file)
    path = re.search(r'text_a = "text_a(.*?)"', str(refusal.value))[1]
    assert record_of(file, columns={side: side + path for side in TEXTS}) == record_of(PAIRS)
    assert record_of(file, columns={side: f"{side}.as_typed()" for side in TEXTS}) == record_of(with_cells(wrap))


def test_a_few_quoted_texts_keep_their_quotes(tmp_path):
    rows = PAIRS.assign(text_a=PAIRS["text_a"].mask(PAIRS.index % 3 == 0, '"' + PAIRS["text_a"] + '"'))
    rows.to_csv(tmp_path / "some.csv", index=False)
    assert record_of(tmp_path / "some.csv") == record_of(rows) != record_of(PAIRS)


TABLE = "id,text_a,text_b,price\n1,red hat,a red hat,3.5\n2,blue cup,green fork,12\n3,old map,an old map,7\n"


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (TABLE + "Total,,,22.5\n", 3),
        (TABLE + "Grand total:,,,\n,,,\n", 3),
        (TABLE.replace("price\n", "price\n,,,EUR\n"), 3),
        (f"```csv\n{TABLE}```\n", 3),
        ("text_a,text_b\nred hat,a red hat\nTotal,Sum\n", 2),
        ("text_a,text_b,price\nred hat,a red hat,5\nTotal,100,3\nhat,cap,1\n", 3),
    ],
)
def test_totals_units_and_fences_are_no_rows(folder, content, rows):
    folder.write("pairs.csv", PAIRS)
    folder.configure(f'{LETTERS_MODEL}[gates.g]\nkind = "pair"\ndata = "pairs.csv"').calibrate()
    (file := folder.path / "new.csv").write_text(content)
    assert len(Project(folder.file).apply("g", file)) == rows


def archive(path, *names):
    content = PAIRS.to_csv(index=False).encode()
    with tarfile.open(path, "w:gz") as packed:
        for name in names:
            (member := tarfile.TarInfo(name)).size = len(content)
            packed.addfile(member, io.BytesIO(content))
    return path


def test_an_archive_with_one_table_is_that_table(tmp_path):
    one = archive(tmp_path / "one.tar.gz", "./set/README.txt", "./set/._pairs.csv", "./set/pairs.csv")
    assert record_of(one) == record_of(PAIRS)
    with pytest.raises(InputError, match=r"holds the tables train\.csv, test\.csv"):
        record_of(archive(tmp_path / "two.tgz", "train.csv", "test.csv"))
    with pytest.raises(InputError, match="file_bytes"):
        record_of(one, limits={"file_bytes": one.stat().st_size + 1})
    one.write_bytes(one.read_bytes()[:-300])
    with pytest.raises(InputError, match="Check that it is whole"):
        record_of(one)


def test_the_step_that_is_named_for_line_aligned_files_reads_them(folder):
    (folder.path / "my set").mkdir()
    for name, column in (("seq.in", "text"), ("label", "answer")):
        (folder.path / "my set" / name).write_text("\n".join(example("faq")[column]) + "\n")
    folder.write("queries.csv", example("queries")[::2])
    folder.configure(
        f'{LETTERS_MODEL}[pools.p]\ndata = "my set"\n[gates.g]\nkind = "pool"\npool = "p"\ndata = "queries.csv"'
    )
    with pytest.raises(InputError) as refusal:
        folder.calibrate()
    subprocess.run(str(refusal.value).split("`")[1], shell=True, cwd=folder.path, check=True)
    assert folder.edit("my set", "rows.tsv").calibrate()["pool_size"] == 180


def test_an_object_of_queries_and_their_ids_is_a_table_of_judgements(folder):
    for name, side in (("queries.csv", "text_a"), ("corpus.csv", "text_b")):
        folder.write(name, pd.DataFrame({"id": [f"{side}{i}" for i in PAIRS.index], "text": PAIRS[side]}))
    relevant = {f"text_a{i}": [f"text_b{i}"] for i in PAIRS.index[PAIRS["label"] == 1]}
    graded = {f"text_a{i}": {f"text_b{i}": 0} for i in PAIRS.index[PAIRS["label"] == 0]}
    for name, content in (("qrels-1.json", relevant), ("qrels-0.json", graded)):
        (folder.path / name).write_text(json.dumps(content, indent=1))
    keys = 'data = "qrels-*.json"\njoin = { text_a = "queries.csv", text_b = "corpus.csv" }'
    record = folder.configure(f'{LETTERS_MODEL}[gates.g]\nkind = "pair"\n{keys}').calibrate()
    assert record["operating_point"] == calibrate(PAIRS, embed=letters).record["operating_point"]
