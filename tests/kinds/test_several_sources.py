"""Several sources as one table, and the filled rows that come out."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest

import gatecal
from benchmarks import people
from gatecal import GatecalError, Project
from gatecal.kinds.table.as_it_came import AsItCame, one_column
from gatecal.kinds.table.filling import filled_from_duplicates, filled_from_matches
from gatecal.kinds.table.rows import survivor_ranks
from tests.helpers import Folder

pytestmark = [pytest.mark.filterwarnings("ignore::gatecal.errors.StaleGateWarning"), pytest.mark.xdist_group("several")]

PEOPLE = people.made_up(400).rows
CRM = PEOPLE[:200].assign(id=range(200), card=np.arange(200) + 2**60)
SHOP = PEOPLE[200:].assign(id=range(200)).drop(columns="city").rename(columns=str.upper).iloc[:, ::-1]
THINGS = pd.Series(list(PEOPLE["thing"]), [f"{name}:{row}" for name in ("crm", "shop") for row in range(200)])


def table(id_column="id", fields=(), **columns):
    cells = pd.DataFrame(columns)
    return AsItCame(cells, cells[id_column], None, True, id_column, list(fields), {})


def test_a_survivor_keeps_its_values_and_gets_the_surest_duplicates_others():
    rows = table(
        id=[1, 2, 3, 4],
        name=["Ann", "Anne", "Bo", "An"],
        phone=[" ", "N/A", "N/A", "555"],
        note=[None, "unknown", None, ""],
        age=pd.array([None, 31, None, 32], "Int64"),
        tags=[[], ["a"], [], ["b"]],
    )
    found = filled_from_duplicates(rows, np.array([-1, 0, -1, 0]), np.arange(4))
    assert found.iloc[0].tolist() == [1, "Ann", "555", "unknown", 31, ["a"], [2, 4]]
    assert found.loc[2, ["phone", "merged_ids"]].tolist() == ["N/A", []]
    assert found.dtypes[:-1].tolist() == rows.cells.dtypes.tolist()


def test_a_linked_row_is_filled_from_its_match_under_either_name():
    ours = table(fields=["surname"], id=[1, 2], surname=["", ""], City=["", "Rome"], age=[30, 40])
    theirs = table("ref", ["last"], ref=["m"], last=["Lee"], city=["Oslo"], age=["31"], club=["chess"])
    found = filled_from_matches(ours, theirs, np.array([0, -1]))
    assert found.to_numpy().tolist() == [[1, "Lee", "Oslo", 30, ["m"]], [2, "", "Rome", 40, []]]
    assert found["age"].dtype == int


@pytest.mark.parametrize("other", [[None], [0.5], ["x"]])
def test_a_large_whole_number_is_not_rounded_beside_another_sources_cells(other):
    assert one_column([pd.Series([2**60 + 1]), pd.Series(other)])[0] == 2**60 + 1


def test_ids_that_begin_with_their_source_still_rank_as_numbers():
    assert survivor_ranks(pd.Series(["a:10", "a:9", "b:1"]), np.ones(3)).tolist() == [1, 0, 2]


@pytest.fixture(scope="module")
def result():
    sources = {"crm": CRM, "shop": SHOP}
    return gatecal.deduplicate(sources, fields=people.FIELDS, label=lambda a, b: a["thing"] == b["thing"], budget=200)


def test_two_frames_with_the_same_ids_and_other_columns_are_merged(result):
    rows = result.rows
    assert list(rows) == [*CRM, "source", "survivor", "score", "action"]
    assert rows["id"].tolist() == [*range(200)] * 2
    assert rows["card"][:200].tolist() == CRM["card"].tolist()
    accepted = rows[rows["action"] == "accept"]
    assert len(accepted) > 0.8 * PEOPLE["thing"].duplicated().sum()
    assert (accepted["survivor"].map(THINGS) == accepted["thing"]).mean() > 0.95


def test_the_merged_rows_account_for_every_row_once(result):
    merged = result.merged
    names = [*(merged["source"] + ":" + merged["id"].astype(str)), *merged["merged_ids"].explode().dropna()]
    assert sorted(names) == sorted(THINGS.index)
    has_a_crm_row = (merged["source"] == "crm") | merged["merged_ids"].astype(str).str.contains("crm")
    assert (merged["card"].notna() == has_a_crm_row).all()


@pytest.mark.slow
def test_a_project_of_several_sources_writes_asks_and_follows_each(result, tmp_path):
    project = result.to_project(tmp_path, "g")
    folder = Folder(tmp_path)
    assert project.apply("g", merged=True)["merged_ids"].tolist() == result.merged["merged_ids"].tolist()
    for suffix, read in {"csv": pd.read_csv, "xlsx": pd.read_excel}.items():
        assert folder.cli("apply", "g", "--merged", "-o", tmp_path / f"out.{suffix}").code == 0
        assert read(tmp_path / f"out.{suffix}")["merged_ids"].map(json.loads).tolist() == list(
            result.merged["merged_ids"]
        )
    assert "would be overwritten" in folder.cli("apply", "g", "--merged", "-o", tmp_path / "rows-2.parquet").err
    known = CRM.dropna().iloc[0]
    assert THINGS[project.gate("g").ask(known[people.FIELDS].to_dict()).answer] == known["thing"]
    assert set(project.label("g", count=5)["id_a"]) <= set(THINGS.index)
    pd.concat([SHOP, SHOP[:1].assign(ID=999)]).to_parquet(tmp_path / "rows-2.parquet")
    assert "1 new or edited rows" in folder.cli("status").out


def test_files_of_any_format_and_a_database_are_one_table(tmp_path):
    CRM[:20].to_csv(tmp_path / "a.csv", sep=";", index=False)
    SHOP[:20].to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    CRM[20:40].drop(columns=["id", "card"]).to_excel(tmp_path / "c.xlsx", index=False)
    (tmp_path / "none.csv").write_text("id,surname\n")
    with sqlite3.connect(tmp_path / "d.db") as database:
        CRM[40:60].to_sql("people", database, index=False)
    database.close()
    files = [tmp_path / name for name in ("a.csv", "b.jsonl", "c.xlsx", "none.csv")]
    sql = {"source": "sql", "url": f"sqlite:///{tmp_path}/d.db", "table": "people"}
    rows = gatecal.deduplicate([*files, sql], budget=0).rows
    assert rows["source"].value_counts().to_dict() == dict.fromkeys(["a.csv", "b.jsonl", "c.xlsx", "table5"], 20)
    assert rows["surname"].fillna("").tolist() == list(
        pd.concat([PEOPLE[:20], PEOPLE[200:220], PEOPLE[20:60]])["surname"].fillna("")
    )


@pytest.mark.parametrize(
    ("rows", "fields", "message"),
    [
        ([CRM, SHOP], ["surname", "cty"], "no source has a column 'cty'"),
        ([CRM, SHOP], ["city"], "table2 .frame.: it has none of the fields 'city'"),
        (["a.csv", "a.csv"], None, "a.csv is listed twice"),
        ([CRM, "gone.csv"], None, "gone.csv: there is no such data file"),
    ],
)
def test_sources_that_cannot_be_meant_are_refused(rows, fields, message):
    with pytest.raises(GatecalError, match=message):
        gatecal.deduplicate(rows, fields=fields, budget=0)


def test_an_error_names_the_source_that_has_it(tmp_path):
    (tmp_path / "shop.csv").write_bytes("id,surname\n1,Zoë".encode("cp1252"))
    with pytest.raises(GatecalError, match=r"^\S*shop.csv: the file is not UTF-8"):
        gatecal.deduplicate([CRM, tmp_path / "shop.csv"], fields=["surname"], budget=0)


def test_only_a_table_gate_has_merged_rows(folder):
    folder.write("scores.csv", pd.DataFrame({"score": np.linspace(0, 1, 400), "label": np.arange(400) >= 200}))
    folder.configure('[gates.g]\nkind = "scores"\ndata = "scores.csv"').calibrate()
    with pytest.raises(GatecalError, match="--merged is for a table gate"):
        Project(folder.file).apply("g", merged=True)
