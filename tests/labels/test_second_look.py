"""A label that surprises the score is asked for again, and the label that stands is what counts."""

import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gatecal
from benchmarks import people
from benchmarks.logs import LOGS
from gatecal import GatecalError, Project
from gatecal.kinds.context.dispatcher import _surprising
from gatecal.kinds.table.rows import pair_ids
from gatecal.kinds.table.verdicts import read_verdicts
from gatecal.labels import second_look
from gatecal.labels.entries import DISPUTED, RIGHT, SKIPPED, UNCONFIRMED, UNDONE, WRONG, Entry, Labels, RowLabels
from gatecal.labels.exchange import Vocabulary
from gatecal.labels.judgements import Judgements
from gatecal.project.file import ProjectFile
from gatecal.stats import evidence, labelled
from tests.helpers import Folder

ROW = "q0123-456789ab"
NO_LEASES = SimpleNamespace(people=set(), is_free=lambda name, person: True)
WORDS = {"y": RIGHT, "n": WRONG, "s": SKIPPED}
PEOPLE = people.made_up(400)
THINGS = PEOPLE.rows.set_index("id")["thing"]


def looks(labels, person="ann"):
    return second_look.due(labels, {ROW}, person, NO_LEASES)


def looked_at(answers, name=ROW, **draw):
    """One row, which is given these answers for as long as it is asked for."""
    labels = Labels([Entry(name, draw.pop("use", "certify"), **draw)])
    for answer in answers:
        labels.give(name, WORDS[answer], "ann")
        if not (due := looks(labels)):
            break
        labels.draw([due[0].offer])
        name = due[0].offer.queue_id
    return labels


@pytest.mark.parametrize(
    ("answers", "is_unlikely", "stands", "is_due", "slips"),
    [
        ("n", False, WRONG, True, 0),
        ("nn", False, WRONG, False, 0),
        ("ny", False, DISPUTED, True, 0),
        ("nyy", False, RIGHT, False, 1),
        ("nyn", False, WRONG, False, 1),
        ("ns", False, WRONG, False, 0),
        ("s", False, SKIPPED, False, 0),
        ("y", True, UNCONFIRMED, True, 0),
        ("ys", True, UNCONFIRMED, False, 0),
        ("yy", True, RIGHT, False, 0),
        ("ynn", True, WRONG, False, 1),
    ],
)
def test_which_label_stands(answers, is_unlikely, stands, is_due, slips):
    labels = looked_at(answers, is_unlikely=is_unlikely)
    assert (labels.of(ROW), bool(looks(labels)), labels.slips.found) == (stands, is_due, slips)
    assert list(labels.standing()) == [ROW]
    assert Labels(labels.given).of(ROW) == stands


def test_a_ruling_outweighs_every_look_until_it_is_undone():
    labels = looked_at("nyy")
    labels.give(ROW, WRONG, "boss", settles=True)
    assert (labels.of(ROW), looks(labels)) == (WRONG, [])
    labels.give(ROW, UNDONE, "boss")
    assert labels.of(ROW) == RIGHT


def test_an_undone_look_is_asked_for_again():
    labels = looked_at("nyy")
    second = labels.given[1].queue_id
    labels.give(second, UNDONE, "ann")
    assert [look.offer.queue_id for look in looks(labels)] == [second]


def test_a_third_look_decides_between_two_people():
    labels = looked_at("y")
    labels.give(ROW, WRONG, "bob")
    (look,) = second_look.due(labels, (), "cy", NO_LEASES)
    labels.draw([look.offer])
    labels.give(look.offer.queue_id, RIGHT, "cy")
    assert labels.of(ROW) == RIGHT


def test_a_third_look_decides_between_two_passages():
    labels = Labels([Entry(ROW, "certify")])
    labels.give(ROW, RIGHT, "ann", right_answer="a slip")
    for stands in (None, "the passage"):
        (look,) = looks(labels)
        labels.draw([look.offer])
        labels.give(look.offer.queue_id, RIGHT, "ann", right_answer="the passage")
        assert labels.rows[ROW].right_answer == stands
    assert labels.slips.found == 1


def test_a_passage_surprises_where_it_would_hold_the_cut_down():
    rows = pd.DataFrame({"queue_id": range(40), "label": 1, "score": [0.01, 0.02, 0.4, *[0.9] * 37]})
    rows["scores"] = [[0.01, 0.9], [0.02, 0.001], *[[0.9, 0.4]] * 38]
    assert _surprising(rows, 0.05) == [0]


def test_an_unlikely_yes_trains_and_merges_nothing():
    found = Judgements.of(looked_at("y", use="train", is_unlikely=True), "queue")
    assert (found.right, found.states()) == ({ROW: False}, {ROW: labelled.RIGHT})


def test_a_look_comes_later_and_goes_to_another_person_and_never_keeps_anyone_waiting():
    labels = looked_at("n")
    fresh = [Entry(f"q{number}", "certify") for number in range(100)]

    def place(person, fresh):
        return [offer.about for offer in second_look.woven(fresh, looks(labels, person))].index(ROW)

    assert (place("ann", fresh), place("bob", fresh)) == (5, 0)
    labels.draw(fresh[:1])
    labels.give("q0", RIGHT, "bob")
    assert (place("ann", fresh), place("ann", [])) == (59, 0)


def share_certified(error, slips, streams=1500, rows=500):
    """How often a cut with this true error rate passes. The ledger says what stands for each run of answers."""
    runs = [f"{a}{b}{c}" for a in "yn" for b in "yn" for c in "yn"]
    stands_as_wrong = np.array([run[0] == "n" and looked_at(run).of(ROW) != RIGHT for run in runs])
    dice = np.random.default_rng(0)
    says_no = (dice.random((streams, rows, 1)) < error) != (dice.random((streams, rows, 3)) < slips)
    return evidence.is_enough(stands_as_wrong[says_no @ [4, 2, 1]], 0.05, 0.05).any(axis=1).mean()


@pytest.mark.parametrize("slips", [0, 0.03, 0.1])
def test_the_promise_holds_against_the_truth_as_far_as_the_methods_say(slips):
    assert share_certified(0.05 / ((1 - slips) * (1 - slips**2)), slips) <= 0.05


def test_the_simulation_catches_a_rule_that_lets_any_yes_stand(monkeypatch):
    monkeypatch.setattr(RowLabels, "_agreed", lambda row, votes: RIGHT if RIGHT in votes else next(iter(votes), None))
    monkeypatch.setattr(RowLabels, "wants_a_look", lambda row, surprises: len(row.given_looks) < 2)
    assert share_certified(0.05 / (0.9 * 0.99), 0.1) > 0.05


def test_a_good_cut_passes_in_spite_of_slips():
    assert share_certified(0.01, 0.03) > 0.95


def label_a_log(tmp_path, slips, sheets):
    scores, right = LOGS["router"].draw(0, 6000)
    folder = Folder(tmp_path).configure('[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget = { error = 0.05 }\n')
    folder.write("log.csv", pd.DataFrame({"id": range(6000), "truth": right * 1, "score": scores}))
    project = Project(folder.file)
    dice = np.random.default_rng(0)
    for _ in range(sheets):
        sheet = project.label("g", count=80)
        sheet["label"] = (sheet["truth"] == "1") != (dice.random(len(sheet)) < slips)
        done = project.label("g", take=sheet)
    assert project.label("g", take=sheet).taken == 0
    return folder, done


def test_a_log_is_certified_in_spite_of_slips_and_so_is_its_audit(tmp_path):
    folder, done = label_a_log(tmp_path, 0.03, 6)
    record = folder.calibrate()
    assert record["verdict"] == "certified"
    assert not LOGS["router"].misses(record["operating_point"]["t_high"])
    assert done.slip_rate == pytest.approx(0.03, abs=0.02)
    assert f"found {record['queue']['slips']} slips" in " ".join(folder.status()["notes"])
    project = Project(folder.file)
    ledger = ProjectFile.load(folder.file).labelling("g").ledger
    project.label("g", take=project.label("g", audit=True, count=8).assign(label=0))
    assert not folder.status()["checks"]["audit"]["passed"]
    for _ in range(2):
        project.label("g", take=project.label("g", audit=True, count=32).assign(label=1))
    assert not any(one.is_wrong for one in ledger.read().audited())
    assert folder.status()["checks"]["audit"]["passed"]


def test_slips_that_leave_no_room_are_named_as_the_cause(tmp_path):
    folder, done = label_a_log(tmp_path, 0.2, 5)
    assert "Slips are the cause" in done.message
    assert not done.worth_more
    folder.calibrate()
    assert "Slips are the cause" in " ".join(folder.cli("show", "g").out.split())


@pytest.fixture(scope="module")
def slipped():
    """The labeller's first answer on each pair is wrong one time in twenty."""
    dice = random.Random(0)
    seen = set()

    def label(one, other):
        is_new = (one["id"], other["id"]) not in seen
        seen.add((one["id"], other["id"]))
        return (one["thing"] == other["thing"]) != (is_new and dice.random() < 0.05)

    return gatecal.deduplicate(PEOPLE.rows, fields=PEOPLE.fields, label=label, budget=400)


def test_a_table_is_merged_in_spite_of_slips(slipped):
    merged = slipped.rows.query("action == 'accept'")
    is_right = merged["survivor"].map(THINGS) == merged["thing"]
    assert slipped.verdict == "certified"
    assert is_right.sum() >= 0.9 * THINGS.duplicated().sum()
    assert is_right.mean() >= 0.98
    assert "slips: " in repr(slipped)


def test_a_yes_on_the_least_likely_training_pairs_merges_nothing():
    result = gatecal.deduplicate(PEOPLE.rows, fields=PEOPLE.fields, label=lambda one, other: True, budget=20)
    merged = result.rows.query("action == 'accept'")
    assert (result.labels["id_a"].map(THINGS) != result.labels["id_b"].map(THINGS)).any()
    assert (merged["survivor"].map(THINGS) == merged["thing"]).all()


def test_own_verdicts_settle_their_pairs_and_certify_nothing(slipped, tmp_path):
    project = slipped.to_project(tmp_path / "project", "g")
    merged = slipped.rows.query("action == 'accept'").drop_duplicates("survivor", keep=False).iloc[0]
    alone = slipped.rows["id"][~slipped.rows["survivor"].duplicated(keep=False)]
    pairs = [(merged["survivor"], merged["id"], "no"), (alone.iloc[0], alone.iloc[-1], "yes")]
    pd.DataFrame(pairs, columns=["ID A", "id_b", "Label"]).to_excel(sheet := tmp_path / "own.xlsx", index=False)
    before = Folder(tmp_path / "project").calibrate()
    assert [project.label("g", take=sheet).taken for _ in range(2)] == [2, 0]
    after = Folder(tmp_path / "project").calibrate()
    assert (after["coverage"], after["error_rate"]) == (before["coverage"], before["error_rate"])
    survivors = project.apply("g").set_index("id")["survivor"]
    assert [survivors[one] == survivors[other] for one, other, _ in pairs] == [False, True]


def verdicts(*lines, ids=("007", "12", "012", "5", "x", "1234567890123456789"), sides=0, sources=""):
    rows = pd.DataFrame({"id": ids, "key": np.arange(len(ids), dtype=np.uint64), "side": sides, "source": sources})
    sheet = [dict(zip(("ida", "idb", "label", "sourcea"), line.split(","), strict=False)) for line in lines]
    return read_verdicts("own.csv", enumerate(sheet, 1), rows, Vocabulary({}, set))


def pair(one, other):
    return pair_ids(np.array([one]), np.array([other]))[0]


def test_repeats_swaps_and_harmless_changes_of_ids_name_one_pair():
    assert verdicts("007,5,1", "5,007,yes", "7, 5.0,TRUE", "x,nobody,") == {pair(0, 3): RIGHT}


def test_an_id_needs_its_source_only_where_it_recurs():
    table = {"ids": ("crm:1", "shop:1", "shop:2"), "sources": ("crm", "shop", "shop")}
    assert verdicts("crm:1,2,1", "1,2,0,shop", **table) == {pair(0, 2): RIGHT, pair(1, 2): WRONG}
    with pytest.raises(GatecalError, match="fits 2 rows"):
        verdicts("1,2,1", **table)


def test_a_links_ids_are_swapped_only_where_they_must_be():
    found = verdicts("1,2,1", "b,1,0", ids=("1", "2", "1", "2", "b"), sides=[0, 0, 1, 1, 1])
    assert found == {pair(0, 3): RIGHT, pair(0, 4): WRONG}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("5,x,0", "row 1 gives this pair another label"),
        ("x,nobody,1", "id_b 'nobody' is the id of no row"),
        ("x,,1", "id_b '' is the id of no row"),
        ("12.0,x,1", "fits 2 rows"),
        ("1.23457E+18,x,1", "format its column as text"),
        ("1234567890123450000,x,1", "format its column as text"),
        ("7,007,1", "the same row"),
        ("7,x,maybe", "is no label"),
    ],
)
def test_a_bad_verdict_is_refused_with_its_row(line, cause):
    with pytest.raises(GatecalError, match=f"own.csv: row 2: .*{cause}"):
        verdicts("x,5,1", line)
