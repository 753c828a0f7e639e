"""`deduplicate` keeps its labels in a file, and goes on from there."""

import csv
import shutil

import pandas as pd
import pytest

import gatecal
from benchmarks import people
from gatecal import GatecalError
from gatecal.api.label_file import Draw, LabelFile
from gatecal.errors import GatecalWarning
from gatecal.labels.entries import RIGHT, Entry

pytestmark = pytest.mark.xdist_group("label file")

ROWS = people.made_up(400).rows
BUDGET = 190


class Labeller:
    """It slips the first time that it sees some pairs, and may be interrupted."""

    def __init__(self, stops_at=None):
        self.stops_at = stops_at
        self.asked = []

    def __call__(self, a, b):
        if len(self.asked) == self.stops_at:
            self.stops_at = None
            raise KeyboardInterrupt
        self.asked.append(pair := (a["id"], b["id"]))
        slips = len(self.asked) % 41 == 0 and self.asked.count(pair) == 1
        return (a["thing"] == b["thing"]) != slips


def run(path, label, rows=ROWS, budget=BUDGET):
    return gatecal.deduplicate(rows, fields=people.FIELDS, label=label, labels=path, budget=budget)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    result = run(path, label := Labeller())
    assert result.verdict == "certified"
    return path, result, label.asked


@pytest.fixture
def saved(whole, tmp_path):
    return shutil.copy(whole[0], tmp_path / "labels.csv")


def test_an_interrupted_call_goes_on_to_the_same_result_after_a_spreadsheet_has_saved_its_file(whole, tmp_path):
    _, expected, asked = whole
    path = tmp_path / "labels.csv"
    with pytest.raises(KeyboardInterrupt):
        run(path, label := Labeller(stops_at=127))
    sheet = pd.read_csv(path).sort_values("id_b").rename(columns=str.title).assign(Note="é")
    sheet.iloc[:, ::-1].to_csv(path, sep=";", index=False, encoding="cp1252", errors="replace")
    result = run(path, label)
    assert label.asked == asked
    assert result.rows.equals(expected.rows)
    assert result.record["queue"] == expected.record["queue"]
    assert pd.read_csv(path, sep=";", encoding="latin-1")["Note"].count() == 127


def test_each_label_is_in_the_file_before_the_next_question(tmp_path):
    seen = []
    run(path := tmp_path / "new/labels.csv", lambda *_: seen.append(len(pd.read_csv(path))), budget=4)
    assert seen == [0, 1, 2, 3]


def test_labels_go_on_certifying_after_the_table_has_changed(whole, saved):
    _, before, asked = whole
    rows = pd.concat([ROWS, people.made_up(6, seed=9).rows.assign(id=list("uvwxyz"), thing=range(-6, 0))])
    rows.loc[rows["id"] == asked[0][0], "surname"] = "Edited"
    with pytest.warns(GatecalWarning, match="labels are about rows whose id or fields have changed"):
        result = run(saved, label := Labeller(), rows, BUDGET + 20)
    assert result.verdict == "certified"
    assert result.record["queue"]["teaching"] <= before.record["queue"]["teaching"]
    unedited = [pair for pair in asked if asked[0][0] not in pair]
    first_looks = pd.read_csv(saved).query("not drawn.str.contains('/q')")
    assert not first_looks["queue_id"].duplicated().any()
    assert len(label.asked) <= 20 + len(asked) - len(unedited)


@pytest.mark.parametrize("copies_a_draw", [False, True])
def test_rows_that_were_added_by_hand_settle_their_pairs_and_certify_nothing(saved, copies_a_draw):
    sheet = pd.read_csv(saved, dtype=str)
    pairs = ROWS.merge(ROWS, on="thing", suffixes=("_a", "_b")).query("id_a < id_b")[["id_a", "id_b"]].assign(label=1)
    drawn = sheet[sheet["drawn"].str.startswith("certify")].iloc[0]
    pairs = pairs[(pairs["id_a"] != drawn["id_a"]) & (pairs["id_a"] != drawn["id_b"])]
    (pairs.assign(queue_id=drawn["queue_id"], drawn=drawn["drawn"]) if copies_a_draw else pairs).to_csv(
        saved, index=False
    )
    result = run(saved, None, budget=0)
    assert result.verdict != "certified"
    assert result.labels.empty
    assert (result.rows["action"] == "accept").sum() > 0.95 * ROWS["thing"].duplicated().sum()


def test_a_corrected_label_stands_and_nothing_is_asked_again(saved):
    sheet = pd.read_csv(saved, dtype=str)[:40]
    sheet.loc[0, "label"] = "skip"
    sheet.to_csv(saved, index=False)
    result = run(saved, None, budget=0)
    assert len(result.labels) == len(sheet)
    assert result.labels.set_index("queue_id")["label"][sheet["queue_id"][0]] == "skip"


def test_the_prompt_undoes_labels_also_of_the_round_before(tmp_path, monkeypatch):
    def labels_after(keys, path):
        pressed = iter(keys)
        monkeypatch.setattr("builtins.input", lambda _: next(pressed))
        return run(path, None).labels

    straight = labels_after("n" * 22 + "q", tmp_path / "a.csv")
    undone = labels_after("u" + "ny" * 10 + "y" + "u" * 21 + "n" * 22 + "q", tmp_path / "b.csv")
    assert undone.equals(straight)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_a_line_that_was_cut_short_costs_no_other_label(tmp_path):
    draws = [Draw(Entry(f"q{n}", "train", {"id_a": "=1", "id_b": 'a,"b"\nc'}), "x") for n in range(2)]
    file = LabelFile(path := tmp_path / "labels.csv", ["id_a", "id_b"])
    file.append(draws[0], RIGHT)
    whole = path.read_bytes()
    last = whole.splitlines()[1]
    for cut in range(len(last)):
        path.write_bytes(whole + last[:cut])
        file.append(draws[1], RIGHT)
        assert [Draw.of(cells).offer.queue_id for _, cells in LabelFile(path, []).rows] == ["q0", "q1"]
    assert next(csv.reader([last.decode()]))[2] == "'=1"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("people.csv", "id,name\n1,Ann\n", "is no file of labels"),
        ("labels.xlsx", "", r"End its name with \.csv"),
        ("labels.csv", "id_a,id_b,label\n1,2,perhaps\n", "row 2: 'perhaps' is no label"),
        ("labels.csv", 'id_a,id_b,label\n"1,2,1\n1,3,1\n', "row 2: a quote is not closed"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(GatecalError, match=message):
        run(path, None, ROWS[:20])
    assert path.read_text() == text
