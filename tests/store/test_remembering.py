"""A run remembers a bucket's answers. Those of different moments must not be taken for damage."""

import uuid
from dataclasses import replace

import pytest

from gatecal.errors import DamagedError
from gatecal.labels.entries import Entry
from gatecal.labels.feedback_ledger import FeedbackLedger, Head
from gatecal.labels.ledger import Ledger
from gatecal.store.bucket import BucketStorage
from gatecal.store.records import GateRecords


@pytest.fixture
def machines(tmp_path):
    url = f"memory://{uuid.uuid4().hex}"
    return BucketStorage(url, tmp_path / "one"), BucketStorage(url, tmp_path / "other")


def draw(storage, name):
    Ledger(storage, "g").append([Entry(name, "train")])


def promote(storage, name):
    records = GateRecords(storage, "g")
    facts = records.facts()
    records.promotions.append([{"record": name}])
    upkeep = replace(facts.upkeep, last_promotion=records.promotions.entries()[-1])
    records.keep(replace(facts, record=name, promotion=facts.promotion + 1, upkeep=upkeep))


def test_a_ledger_that_another_has_appended_to_has_lost_no_labels(machines):
    one, other = machines
    with one.at_rest():
        draw(one, "q1")
        draw(other, "q2")
        assert Ledger(one, "g").read().position == 2


def test_a_ledger_that_has_lost_labels_is_still_refused(machines):
    one, other = machines
    with one.at_rest():
        draw(one, "q1")
        draw(other, "q2")
        other.remove(Ledger(other, "g").journal.key)
        with pytest.raises(DamagedError, match="lost labels"):
            Ledger(one, "g").read()


def test_a_promotion_by_another_is_no_damage(machines):
    one, other = machines
    with one.at_rest():
        promote(one, "first")
        promote(other, "second")
        facts, _, damage = GateRecords(one, "g").read()
    assert damage is None
    assert facts.record == "second"


def test_a_feedback_ledger_that_another_has_moved_on_has_not_gone_backward(machines):
    one, other = machines
    with one.at_rest():
        assert FeedbackLedger(one, "g").head() is None
        FeedbackLedger(other, "g").commit(Head.beginning_with({}), [], [], kept=10)
        assert FeedbackLedger(one, "g").head(least_looks=1).looks == 1
