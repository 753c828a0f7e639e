"""No exception loses a label, wherever it is raised."""

from dataclasses import dataclass

import pandas as pd
import pytest

import gatecal
from benchmarks import people
from gatecal import GatecalError, Project
from gatecal.api import deduplicating, labelling
from gatecal.kinds.table.training import PairTraining
from gatecal.labels.dispatcher import Dispatcher

PEOPLE = people.made_up(200)


@dataclass(frozen=True)
class FrozenError(Exception):
    pass


class ErrorWithAResult(Exception):
    result = property(lambda _: "its own")


class Labeller:
    """It keeps its answers. At call `fails_at`, it raises `failure` or returns it."""

    def __init__(self, fails_at=None, failure=None):
        self.fails_at, self.failure, self.given = fails_at, failure, {}

    def __call__(self, a, b):
        if len(self.given) + 1 == self.fails_at:
            if isinstance(self.failure, BaseException):
                raise self.failure
            return self.failure
        self.given[frozenset((a["id"], b["id"]))] = is_same = a["thing"] == b["thing"]
        return is_same


def error_of(label, kind, **options):
    with pytest.raises(kind) as caught:
        gatecal.deduplicate(PEOPLE.rows, fields=PEOPLE.fields, label=label, **options)
    return caught.value


def answers_in(sheet):
    return {frozenset((row.id_a, row.id_b)): str(row.label) == "1" for row in sheet.itertuples()}


def fail_once(monkeypatch, owner, name, after):
    """Ctrl-C comes just before that method, or just after it."""
    method = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, method)
        if after:
            method(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize(
    ("fails_at", "failure", "kind"),
    [
        (1, TimeoutError(), TimeoutError),
        (30, TimeoutError(), TimeoutError),
        (8, KeyboardInterrupt(), KeyboardInterrupt),
        (8, SystemExit(1), SystemExit),
        (8, StopIteration(), StopIteration),
        (8, FrozenError(), FrozenError),
        (8, ErrorWithAResult(), GatecalError),
        (8, "maybe", GatecalError),
    ],
)
def test_an_error_of_the_labeller_has_the_result_so_far(fails_at, failure, kind):
    label = Labeller(fails_at, failure)
    result = error_of(label, kind).result
    assert answers_in(result.labels) == label.given
    assert result.record["queue"]["labelled"] == fails_at - 1
    assert len(result.rows) == len(PEOPLE.rows)


@pytest.mark.parametrize("after", [False, True])
def test_ctrl_c_while_labels_are_stored_keeps_each_once(monkeypatch, after):
    fail_once(monkeypatch, Dispatcher, "take", after)
    result = error_of(label := Labeller(), KeyboardInterrupt).result
    assert result.record["queue"]["labelled"] == len(label.given) > 0


def test_labels_outlive_a_fit_that_keeps_failing(monkeypatch, tmp_path):
    label = Labeller()
    fit = PairTraining._fit
    with monkeypatch.context() as patch:
        patch.setattr(PairTraining, "_fit", lambda *given: 1 / 0 if len(label.given) > 25 else fit(*given))
        result = error_of(label, ZeroDivisionError).result
    assert answers_in(result.labels) == label.given
    result.to_project(tmp_path / "project", "g").label("g", export=tmp_path / "labels.csv")
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == len(label.given) + 1


def test_labels_outlive_a_full_disk(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Dispatcher, "take", full)
    assert answers_in(error_of(label := Labeller(), OSError).result.labels) == label.given != {}


def test_labels_outlive_an_error_after_the_last_one(monkeypatch):
    fail_once(monkeypatch, deduplicating, "build_record", after=False)
    assert error_of(Labeller(), KeyboardInterrupt, budget=9).result.record["queue"]["labelled"] == 9


@pytest.fixture
def project(folder):
    folder.write("people.csv", PEOPLE.rows)
    return Project(folder.configure(f'[gates.g]\nkind = "table"\nrows = "people.csv"\nfields = {PEOPLE.fields}').file)


def test_an_error_of_a_projects_labeller_says_what_is_stored(project):
    answers = iter(["right", "wrong"])
    with pytest.raises(StopIteration) as caught:
        project.label("g", ask=lambda *_: next(answers))
    assert caught.value.result.labelled == 2


@pytest.mark.parametrize("after", [False, True])
def test_ctrl_c_just_after_a_key_keeps_its_label(project, monkeypatch, tmp_path, after):
    fail_once(monkeypatch, labelling.Labeller, "_give", after)
    with pytest.raises(KeyboardInterrupt):
        project.label("g", ask=lambda *_: "right")
    assert project.label("g", export=tmp_path / "labels.csv").rows == 1
    assert pd.read_csv(tmp_path / "labels.csv")["corrects"].isna().all()
