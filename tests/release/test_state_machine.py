"""Whatever happens to a project, `status`, `Gate` and `apply` agree, and none accepts against the evidence."""

import shutil
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from gatecal import Gate, GatecalError, Project
from gatecal.release.announcing import tell_services
from gatecal.release.promotion import promote
from tests.helpers import Folder
from tests.topics import give_labels, items, requests

pytestmark = [pytest.mark.filterwarnings("ignore::gatecal.GatecalWarning"), pytest.mark.xdist_group("verdict")]

QUESTIONS = requests(60, "fresh")
STATE_FILES = ("facts.json", "promotions.jsonl", "labelling/labels.jsonl")


class Router(RuleBasedStateMachine):
    """`is_refuted` and `damaged` are the model: what has happened, whatever gatecal has made of it."""

    def __init__(self, folder, seen):
        super().__init__()
        self.folder = folder
        self.project = Project(folder.file)
        self.running = Gate.open(folder.file, "g")
        self.seen = seen
        self.earlier_inputs = []
        self.is_refuted = False
        self.damaged = {}
        self.steps = 0

    def remember_the_inputs(self):
        self.steps += 1
        self.earlier_inputs.append(
            {path: path.read_bytes() for path in (self.folder.file, self.folder.path / "pool.csv")}
        )

    @rule(count=st.sampled_from([5, 200]))
    def edit_the_pool(self, count):
        self.remember_the_inputs()
        self.folder.write(
            "pool.csv", pd.concat([self.folder.read("pool.csv")[count:], items(count, f"new {self.steps}")])
        )

    @rule(count=st.sampled_from([1, 12]))
    def withdraw_answers(self, count):
        self.remember_the_inputs()
        pool = self.folder.read("pool.csv")
        gone = sorted(set(pool["answer"]))[:-2][:count]
        self.folder.write("pool.csv", pool[~pool["answer"].isin(gone)])

    @rule(swap=st.sampled_from([("0.05", "0.049"), ('embed"', 'embed_anew"')]))
    def change_the_target_or_the_model(self, swap):
        self.remember_the_inputs()
        self.folder.edit(*(swap if swap[0] in self.folder.file.read_text() else reversed(swap)))

    @precondition(lambda self: self.earlier_inputs)
    @rule()
    def undo_a_change(self):
        for path, content in self.earlier_inputs.pop().items():
            path.write_bytes(content)

    @rule(count=st.sampled_from([1, 60]))
    def label(self, count):
        with suppress(GatecalError):
            give_labels(self.folder, count)

    @rule(label=st.sampled_from(["wrong", "skipped"]))
    def fail_an_audit(self, label):
        with suppress(GatecalError):
            self.is_refuted |= self.project.label("g", audit=True, count=10, ask=lambda *_: label).taken == 10

    @rule()
    def run(self):
        if "labelling/labels.jsonl" in self.damaged:  # no run can bring a label back
            with pytest.raises(GatecalError, match="backup"):
                self.folder.calibrate()
            (self.folder.store / "gates/g/labelling/labels.jsonl").write_bytes(self.damaged["labelling/labels.jsonl"])
        self.folder.calibrate()
        self.damaged = {}

    @precondition(lambda self: not self.damaged)
    @rule(position=st.sampled_from([0, -1]))
    def roll_back_or_promote(self, position):
        with self.folder.workspace() as workspace:
            records = workspace.records("g")
            oldest_first = sorted(map(records.load, records.ids()), key=lambda record: record.created_at)
            promote(workspace, "g", oldest_first[position])

    @precondition(lambda self: not self.damaged)
    @rule(name=st.sampled_from(STATE_FILES), keeps=st.sampled_from([None, 0, -5]))
    def damage_a_file(self, name, keeps):
        path = self.folder.store / "gates/g" / name
        self.damaged[name] = path.read_bytes()
        path.unlink() if keeps is None else path.write_bytes(self.damaged[name][:keeps])

    @invariant()
    def all_agree_after_a_look(self):
        with self.folder.workspace() as workspace:
            tell_services(workspace, "g", recheck=False)
        (status,) = self.project.status().gates
        try:
            applied = list(self.project.apply("g", QUESTIONS.to_frame())["action"])
        except GatecalError:
            assert status.health == "broken"
            applied = ["escalate"] * len(QUESTIONS)
        for gate in (self.running, Gate.open(self.folder.file, "g")):
            outcomes = gate.ask_many(QUESTIONS)
            assert [outcome.action for outcome in outcomes] == applied
            assert (gate.health, gate.health.summary) == (status.health, status.summary)
            assert (gate.stale, gate.health.next_step) == (status.reasons, status.next_step)
        if self.is_refuted or self.damaged:
            assert "accept" not in applied
            assert status.health == "broken"
        answers = set(self.folder.read("pool.csv")["answer"])
        assert {outcome.answer for outcome in outcomes if outcome.action == "accept"} <= answers
        self.seen.update([status.health, status.state, *status.reasons])


@pytest.mark.slow
def test_edits_labels_audits_rollbacks_and_damage(certified, tmp_path_factory):
    def fresh_router():
        folder = Folder(shutil.copytree(certified.path, tmp_path_factory.mktemp("machine") / "project"))
        return Router(folder.edit('publish = "out"', ""), seen)

    seen = set()
    few = settings(max_examples=12, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(fresh_router, settings=few)
    assert seen >= {"ok", "attention", "broken", "holding", "audit", "damaged", "model", "corpus"}
