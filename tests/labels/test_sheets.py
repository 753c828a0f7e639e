"""Sheets as people really hand them back: edited, sorted, out of date, and from several people at once."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from typer.testing import CliRunner

from gatecal import GatecalError, GatecalWarning, Project
from gatecal.cli import app
from tests.helpers import LETTERS_MODEL, example

pytestmark = pytest.mark.filterwarnings("ignore:The queue began")

ROUTER = (
    '[pools.faq]\ndata = "faq.csv"\n[gates.g]\nkind = "pool"\npool = "faq"\ntraffic = "log.csv"\ntarget.error = 0.1\n'
)


@pytest.fixture
def project(folder):
    folder.write("faq.csv", example("faq"))
    folder.write("log.csv", example("queries")[["text"]].assign(note=""))
    return Project(folder.configure(LETTERS_MODEL + ROUTER).file)


def exported(project):
    path = project.path.parent / f"export-{time.monotonic_ns()}.csv"
    project.label("g", export=path)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def stored(project):
    return exported(project)["label"].tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(served_answer=[*rows["served_answer"][:-1], "the right answer"]),
        lambda rows: rows.assign(text=[*rows["text"][:-1], "another question"]),
        lambda rows: rows.sort_values("text").assign(queue_id=rows["queue_id"].to_numpy()),
    ],
    ids=["corrected answer", "edited text", "sorted without the first column"],
)
def test_a_sheet_whose_cells_are_not_those_handed_out_is_refused_whole(project, change):
    rows = project.label("g", count=10).assign(label=1)
    with pytest.raises(GatecalError, match=r"row \d+: .* was handed out with"):
        project.label("g", take=change(rows))
    assert project.label("g", take=rows.assign(note="a remark", extra=1)).taken == 10


@pytest.mark.parametrize(
    ("shown", "returned", "is_same"),
    [
        ("007", "7", True),
        ("1.50", "1,5", True),
        ("1234567890123456789", "1.23457E+18", True),
        ("1234567890123456789", "1234567890123450000", True),
        ("0.123456789012", "0.123456789", True),
        ("true", "TRUE", True),
        ("3-4", "04-Mar", True),
        ("2026-01-02T03:04:05Z", "02/01/2026 03:04", True),
        ("01/02/2026", "1/2/2026", True),
        ("NA", "", True),
        ("=1+1", "'=1+1", True),
        ("-help me", "#NAME?", True),
        ("a\r\nb  c ", "a_x000D_\nb c", True),
        ("it's café", "it\u2019s cafe\u0301", True),
        ("café 東京", "café 東京".encode().decode("cp1252", "ignore").replace("æ±", "æ\x9d±"), True),
        ("café 東京", "café ??", True),
        ("x" * 40_000, "x" * 32_767, True),
        ("東京", "大阪", False),
        ("C++", "C#", False),
        ("100001", "100002", False),
        ("0.54", "0.5", False),
        ("2026-01-02", "2026-01-03", False),
        ("billing", "", False),
        ("billing", "billing_address", False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_a_spreadsheet_does_to_a_cell_is_no_change(shown, returned, is_same):
    from gatecal.labels.spreadsheet import is_same_cell

    assert is_same_cell(returned, shown) == is_same


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl", ".parquet"])
def test_awkward_texts_come_back_through_each_format(folder, suffix):
    texts = ["=1+1", "-5", "007", "NA", "a\nb", 'say "hi"', "'quoted", "1e5", "TRUE", "3/4", "é\u200b東", "@me", "a\tb"]
    folder.write("log.csv", pd.DataFrame({"note": texts * 50, "score": range(650)}))
    project = Project(folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget.error = 0.1').file)
    count = project.label("g", sheet := folder.path / f"sheet{suffix}").rows
    name, options = {
        ".csv": ("csv", {}),
        ".tsv": ("csv", {"sep": "\t"}),
        ".xlsx": ("excel", {}),
        ".jsonl": ("json", {"orient": "records", "lines": True}),
        ".parquet": ("parquet", {}),
    }[suffix]
    rows = getattr(pd, f"read_{name}")(sheet, **options).assign(label=1)
    getattr(rows, f"to_{name}")(sheet, index=False, **options)
    assert project.label("g", take=sheet).taken == count > 30


def test_an_old_copy_undoes_no_correction(project):
    rows = project.label("g", count=2).assign(label=1)
    project.label("g", take=rows)
    before = exported(project)
    assert project.label("g", take=rows.assign(label=[0, 1])).taken == 1
    for old in (rows, before):
        with pytest.warns(GatecalWarning, match="rows 1 have been changed since"):
            assert project.label("g", take=old).taken == 0
    assert stored(project) == ["0", "1"]
    for labels in (["1", "0"], ["0", "1"], ["1", "1"]):
        project.label("g", take=exported(project).assign(label=labels))
        assert stored(project) == labels


def test_a_label_from_the_terminal_is_corrected_in_an_export(project, tmp_path):
    project.label("g", ask=lambda *_: "right", count=3)
    project.label("g", export=(sheet := tmp_path / "all.xlsx"))
    pd.read_excel(sheet).assign(label=[1, 0, 1]).to_excel(sheet, index=False)
    assert [project.label("g", take=sheet, by="lead").taken for _ in range(2)] == [1, 0]
    assert stored(project) == ["1", "0", "1"]


def test_people_who_ask_at_once_get_rows_of_their_own_until_those_run_out(project, monkeypatch):
    people = ("first", "second", "third")
    project.label("g", count=1, hours=0)
    with ThreadPoolExecutor(3) as threads:
        sheets = dict(zip(people, threads.map(lambda name: project.label("g", count=25, by=name), people), strict=True))
    every = pd.concat(sheets.values())
    assert every["queue_id"].is_unique
    assert min(map(len, sheets.values())) > 0
    assert set(sheets["first"]["queue_id"]) <= set(project.label("g", count=25, by="first")["queue_id"])
    assert "rows are with first, second, third" in " ".join(project.status().gates[0].notes)
    project.label("g", take=sheets["second"].assign(label=1))
    assert set(exported(project)["by"]) == {"second"}
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 25 * 3600)
    assert set(project.label("g", by="fourth")["queue_id"]) & set(every["queue_id"])


def test_the_terminal_holds_a_row_only_while_it_is_shown(project):
    def ask(row, _progress):
        seen.extend([row["text"], project.label("g", count=1, by="other", hours=0)["text"][0]])

    seen = []
    project.label("g", ask=ask, by="first")
    assert seen[0] != seen[1]
    assert project.label("g", count=1, by="other")["text"][0] == seen[0]


def test_a_disagreement_is_kept_reported_and_wrong_until_it_is_settled(project, folder):
    rows = project.label("g", count=3)
    project.label("g", take=rows.assign(label=[0, 1, "skip"]), by="first")
    done = project.label("g", take=rows.assign(label=1), by="second")
    assert done.disputed == 1
    assert "disagree on 1 row" in done.message + " ".join(project.status().gates[0].notes)
    sheet = exported(project)
    assert sheet[["label", "disputed"]].to_numpy().tolist() == [
        ["", "first: wrong; second: right"],
        ["1", ""],
        ["1", ""],
    ]
    assert folder.calibrate()["negative_set"]["n"] == 1
    assert project.label("g", take=sheet.assign(label=1), by="lead").disputed == 0
    with pytest.warns(GatecalWarning, match="changed since"):
        assert project.label("g", take=rows.assign(label=[0, 1, 1])[:1], by="first").disputed == 0
    assert folder.calibrate()["negative_set"]["n"] == 0


def test_label_studio_has_other_questions_skips_and_several_annotators(project, tmp_path):
    def note(person, **form):
        result = [{"from_name": name, "type": "choices", "value": {"choices": [form[name]]}} for name in form]
        return {"completed_by": person, "result": result, "was_cancelled": not form}

    project.label("g", path := tmp_path / "tasks.json", count=6)
    tasks = json.loads(path.read_text())
    notes = [
        [note(1, is_polite="yes")],
        [note(1, label="wrong", is_polite="yes")],
        [note(1, topic="billing", label="right")],
        [note(1)],
        [note(1), note(2, label="right")],
        [note(1, label="right"), note(2, label="wrong")],
    ]
    path.write_text(json.dumps([{**task, "annotations": one} for task, one in zip(tasks, notes, strict=True)]))
    with pytest.warns(GatecalWarning, match="1 annotated tasks have no answer"):
        project.label("g", take=path)
    assert stored(project) == ["0", "1", "skipped", "1", ""]
    again = set(project.label("g", count=6)["queue_id"])
    assert [task["data"]["queue_id"] in again for task in tasks] == [True] + [False] * 5


@pytest.mark.parametrize(("length", "shown"), [(3000, "the end"), (30_000, "cut here: 10,00")])
def test_the_terminal_cuts_no_text_without_a_mark(folder, length, shown):
    folder.write("log.csv", pd.DataFrame({"note": "x" * length + " the end", "score": range(100)}))
    folder.configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget.error = 0.1')
    assert shown in CliRunner().invoke(app, ["label", "g", "-p", str(folder.file)], input="q").stderr


def test_the_stores_copies_of_a_log_are_closed_to_others(project, folder):
    rows = project.label("g", count=3)
    project.label("g", take=rows.assign(label=1))
    folder.calibrate()
    text = rows["text"][0]
    holding = [path for path in folder.store.rglob("*.jsonl") if text in path.read_text()]
    holding += [path for path in folder.store.rglob("*.parquet") if text in set(pd.read_parquet(path).get("text", ()))]
    assert len(holding) == 3  # the ledger, the queue and its snapshot
    assert all(any(not parent.stat().st_mode & 0o077 for parent in path.parents[:2]) for path in holding)
