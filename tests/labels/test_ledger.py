"""The ledger: which label stands, what a label is used for, and what becomes of a damaged file."""

import shutil

import pytest

from gatecal.errors import DamagedError
from gatecal.labels.entries import DISPUTED, RIGHT, SKIPPED, UNDONE, WRONG, Entry, Labels
from gatecal.labels.exchange import Given
from gatecal.labels.judgements import Judgements
from gatecal.labels.ledger import Ledger
from gatecal.labels.taking import take_sheet
from gatecal.release.lineage.copying import copy_store
from gatecal.store.artifacts import Store
from gatecal.store.folder import FolderStorage
from tests.helpers import ROOT


def audit_of(*names, batch=0, record="first"):
    return [Entry(name, "audit", {"text": name}, arrival=name, record=record, batch=batch) for name in names]


def errors(labels):
    return [request.is_wrong for request in labels.audited()]


def take(labels, **given):
    sheet = [Given(0, name, label, None, None, None, {"text": name}) for name, label in given.items()]
    return take_sheet(labels, sheet, "ana", "user", None)


@pytest.mark.parametrize(
    ("given", "stands"),
    [
        ([("ana", RIGHT)], RIGHT),
        ([("ana", SKIPPED)], SKIPPED),
        ([("ana", RIGHT), ("ana", WRONG)], WRONG),
        ([("ana", SKIPPED), ("ben", RIGHT)], RIGHT),
        ([("ana", RIGHT), ("ben", SKIPPED)], RIGHT),
        ([("ana", RIGHT), ("ben", WRONG)], DISPUTED),
        ([("ana", RIGHT), ("ben", WRONG), ("cy", RIGHT)], DISPUTED),
        ([("ana", RIGHT), ("ben", WRONG), ("ben", UNDONE)], RIGHT),
        ([("ana", RIGHT), ("ben", WRONG), ("cy", RIGHT, True)], RIGHT),
        ([("ana", RIGHT), ("ben", WRONG), ("cy", RIGHT, True), ("cy", UNDONE)], DISPUTED),
        ([("ana", RIGHT), ("ben", WRONG), ("ana", RIGHT, True), ("ana", UNDONE)], DISPUTED),
        ([("ana", WRONG), ("ben", UNDONE)], WRONG),
        ([("ana", WRONG), ("ana", UNDONE)], None),
    ],
)
def test_a_queue_and_an_audit_count_a_row_as_right_only_where_that_label_stands(given, stands):
    labels = Labels([Entry("q1", "certify"), *audit_of("a2")])
    for person, label, *settles in given:
        for name in ("q1", "a2"):
            labels.give(name, label, person, *settles)
    assert labels.of("q1") == stands
    assert Judgements.of(labels, "queue").right == ({"q1": stands == RIGHT} if stands else {})
    assert errors(labels) == ([stands != RIGHT] if stands else [])


@pytest.mark.parametrize(("first", "later"), [("train", "certify"), ("certify", "train")])
@pytest.mark.parametrize("is_undone", [False, True])
def test_no_draw_changes_the_use_of_a_label_that_is_known(first, later, is_undone):
    labels = Labels([Entry("q1", first, queue="one")])
    labels.give("q1", WRONG, "ana")
    if is_undone:
        labels.give("q1", UNDONE, "ana")
    labels.draw([Entry("q1", later, queue="one")])
    labels.give("q1", RIGHT, "ana")
    assert {entry.use for entry in labels.given} == {first}
    assert Judgements.of(labels, "one").certifying == (["q1"] if first == "certify" else [])


def test_a_label_that_certified_trains_in_a_later_epoch():
    labels = Labels([Entry("q1", "certify", queue="one", ends_training=True)])
    labels.give("q1", RIGHT, "ana")
    assert Judgements.of(labels, "one") == Judgements({"q1": True}, ["q1"], training_is_done=True)
    assert Judgements.of(labels, "two") == Judgements({"q1": True})


def test_a_row_that_was_never_drawn_takes_no_label():
    with pytest.raises(KeyError):
        Labels().give("q1", RIGHT, "ana")


@pytest.mark.parametrize("hard", [{"a1": SKIPPED, "a3": SKIPPED}, {}], ids=["skipped", "left out"])
def test_passing_over_the_hard_rows_does_not_flatter_an_audit(hard):
    labels = Labels(audit_of("a1", "a2", "a3", "a4"))
    take(labels, a2=RIGHT, a4=RIGHT, **hard)
    assert errors(labels) == [True, False, True, False]
    take(labels, a1=RIGHT, a2=RIGHT, a3=WRONG, a4=RIGHT)
    assert errors(labels) == [False, False, True, False]


def test_the_rest_of_a_sheet_and_the_sheets_of_others_are_not_passed_over():
    labels = Labels([*audit_of("a1", "a2", "a3"), *audit_of("a4", "a2", batch=3)])
    assert take(labels, a1=RIGHT, a2=RIGHT).passed_over == []
    assert errors(labels) == [False, False]


def test_a_request_counts_once_and_stays_whichever_record_served_it():
    labels = Labels([*audit_of("a1", "a2"), *audit_of("a2", "a3", batch=2, record="second")])
    take(labels, a1=WRONG, a2=RIGHT, a3=RIGHT)
    assert [request.record for request in labels.audited()] == ["first", "second", "second"]


def test_a_repeat_has_its_texts_label_once_the_row_that_it_waits_for_has_one():
    repeat = Entry("a1", "audit", arrival="again", is_repeat=True, waits_for="a2")
    labels = Labels([Entry("q1", "certify", label=SKIPPED, by="ana"), repeat, *audit_of("a2")])
    assert errors(labels) == []
    labels.give("a2", RIGHT, "ana")
    assert errors(labels) == [True, False]


@pytest.fixture
def ledger(tmp_path):
    found = Ledger(FolderStorage(tmp_path), "g")
    found.append(audit_of("a1", "a2"))
    found.append([Entry(name, "audit", label=WRONG, by="ana") for name in ("a1", "a2")])
    return found


def path_of(ledger):
    return ledger.journal.storage.fetch(ledger.journal.key)


def end_of(ledger):
    return path_of(ledger).parents[1] / "ledger.json"


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


LOSSES = {
    "five bytes cut": lambda path: rewrite(path, lambda content: content[:-5]),
    "last line cut": lambda path: rewrite(path, lambda content: b"".join(content.splitlines(True)[:-1])),
    "first line cut": lambda path: rewrite(path, lambda content: content.partition(b"\n")[2]),
    "emptied": lambda path: path.write_bytes(b""),
    "a label altered": lambda path: rewrite(path, lambda content: content.replace(b'"wrong"', b'"right"', 1)),
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
}


def test_it_is_read_up_to_a_position(ledger):
    assert [len(ledger.read(until).audited()) for until in (0, 2, 3, ledger.read().position)] == [0, 0, 1, 2]


def test_its_version_changes_with_each_entry_and_with_nothing_else(ledger):
    assert Ledger(ledger.journal.storage, "other").version == []
    before = ledger.version
    ledger.read()
    assert ledger.version == before
    ledger.append(audit_of("a3"))
    assert ledger.version != before


@pytest.mark.parametrize("loss", LOSSES)
def test_a_ledger_that_has_lost_labels_is_neither_read_nor_written(ledger, loss):
    before = ledger.version
    LOSSES[loss](path_of(ledger))
    assert ledger.version != before
    with pytest.raises(DamagedError, match=r"labels\.jsonl .* backup"):
        ledger.read()
    with pytest.raises(DamagedError):
        ledger.append(audit_of("a3", "a4", "a5", "a6"))


def test_an_older_copy_that_has_grown_again_is_found(ledger):
    LOSSES["last line cut"](path_of(ledger))
    ledger.journal.append([{"queue_id": "a2", "use": "audit", "label": RIGHT, "by": "ana"}])
    with pytest.raises(DamagedError, match="has lost labels"):
        ledger.read()


@pytest.mark.parametrize("damaged", [path_of, end_of])
def test_the_remedy_that_is_named_for_a_loss_works(ledger, damaged):
    LOSSES["five bytes cut"](damaged(ledger))
    with pytest.raises(DamagedError, match="delete") as raised:
        ledger.read()
    assert str(end_of(ledger)) in str(raised.value)
    end_of(ledger).unlink()
    ledger.append([Entry("a2", "audit", label=RIGHT, by="ana")])
    assert errors(ledger.read()) == [True, False]


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.7, 1])
def test_a_write_that_a_kill_tears_anywhere_is_no_dead_end(ledger, kept):
    path, end = path_of(ledger), end_of(ledger).read_bytes()
    size = path.stat().st_size
    ledger.append(audit_of("a3", "a4"))
    rewrite(path, lambda content: content[: size + round(kept * (len(content) - size))])
    end_of(ledger).write_bytes(end)
    assert errors(ledger.read()) == [True, True]
    ledger.append([*audit_of("a5"), Entry("a5", "audit", label=RIGHT, by="ana")])
    assert errors(ledger.read()) == [True, True, False]


def test_a_store_that_is_labelled_while_it_is_copied_gives_a_whole_copy(ledger, tmp_path, monkeypatch):
    source, target = Store(tmp_path), Store(tmp_path / "copy")
    source.create()
    append = FolderStorage.append

    def and_label(storage, key, content, after):
        append(storage, key, content, after)
        if not after:
            ledger.append(audit_of("a3"))

    monkeypatch.setattr(FolderStorage, "append", and_label)
    copy_store(source, target)
    assert (ledger.read().position, Ledger(target.storage, "g").read().position) == (5, 4)


def released(name, gate, tmp_path):
    shutil.copytree(ROOT / "tests" / name / "store/gates" / gate, tmp_path / "gates" / gate)
    return Ledger(FolderStorage(tmp_path), gate)


@pytest.mark.parametrize(
    ("name", "gate", "counts"),
    [
        ("store_v2_labelled", "router", (10, 0)),
        ("store_v2_holding", "router", (12, 1)),
        ("store_v2_holding", "failed", (20, 20)),
    ],
)
def test_an_earlier_releases_audit_names_its_record_and_counts_its_skip(tmp_path, name, gate, counts):
    audited = released(name, gate, tmp_path).read().audited()
    (record,) = {request.record for request in audited}
    assert (len(audited), sum(request.is_wrong for request in audited)) == counts
    assert (tmp_path / "gates" / gate / "records" / f"{record}.json").exists()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("file", ["labels.jsonl", "offers.jsonl"])
def test_an_earlier_releases_files_are_guarded_too(tmp_path, file, loss):
    ledger = released("store_v2_holding", "failed", tmp_path)
    ledger.guard()
    path = path_of(ledger).with_name(file)
    rewrite(path, lambda content: content.replace(b"topic", b"Topic", 1)) if "altered" in loss else LOSSES[loss](path)
    with pytest.raises(DamagedError):
        ledger.read()
