"""The verdict as a table, in memory."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatecal
from gatecal.record.facts import Facts, Hold, LastRun, Upkeep
from gatecal.record.learning import BudgetFacts, FallbackNoise, Learning, Savings
from gatecal.record.schema import QueueProgress, Record
from gatecal.release.situations import Situation
from gatecal.release.verdict import Caller, decide
from tests.helpers import score_rows

TODAY = ["inputs", "rules"]
EARLIER = ["other inputs", "rules"]
CORPUS = {"corpus": "a row was edited"}
HELD = {"stale": CORPUS, "holds": ["corpus"], "hold": Hold(labels_needed=14, labels_are_offered=True)}
WAITING = LastRun(result="candidate", record="next", why_waiting="It is weak.", is_holding=True, attempt=TODAY)
UNLABELLED = QueueProgress(rows=3000, labelled=0, outdated=0, read=0, next_coverage=None, next_needs=None)
REFUSED = LastRun(result="refused", message="Row 3 of secret.csv says: hello", attempt=TODAY)


@pytest.fixture(scope="module")
def record():
    return Record.of(gatecal.calibrate(score_rows()).record)


def verdict(record, caller=None, of_the_record=None, **facts):
    record = record and replace(record, **(of_the_record or {}))
    return decide("g", Facts(**{"record": record and record.id, "attempt": TODAY, **facts}), record, caller or Caller())


def learning(balance=100, coverage=0.8, is_noisy=False, **known):
    """Returns the facts and the record of a gate that learns."""
    flags = {"has_served": True, "is_sure_of_nothing": False, "lacks_feedback": False, "run_is_due": None} | known
    noise = FallbackNoise(rate=0.1, low=0.08, high=0.12, is_too_high=is_noisy, workable_error=0.19)
    fitted = Learning(
        position=0, forgettings=0, tested=0, remembered=0, learned_answers=0, has_answers=True, noise=noise
    )
    return {
        "budget": BudgetFacts(state={"balance": balance}, read={}, looks=1, log="log", **flags),
        "of_the_record": {"learning": fitted, "coverage": coverage},
    }


# The facts; then the situation, the state, whether it serves, the exit status, and the reasons for a run.
TABLE = [
    ({}, "OK", "fresh", True, 0, []),
    ({"stale": {"labels": "new labels"}}, "RUN_DUE", "stale", True, 1, ["labels"]),
    ({"stale": {"withdrawn": "an answer is gone"}}, "RUN_DUE", "stale", True, 1, ["withdrawn"]),
    ({"stale": CORPUS}, "STOPPED", "stale", False, 1, ["corpus"]),
    (HELD, "RUN_DUE", "stale", True, 1, ["corpus"]),
    (HELD | {"last_run": WAITING, "candidate_lacks": []}, "HOLDING", "holding", True, 0, []),
    (HELD | {"last_run": WAITING, "candidate_lacks": ["labels"]}, "HOLDING", "holding", True, 0, ["corpus"]),
    (HELD | {"last_run": WAITING, "candidate_lacks": ["corpus"]}, "RUN_DUE", "stale", True, 1, ["corpus"]),
    ({"last_run": replace(WAITING, attempt=EARLIER)}, "OK", "fresh", True, 0, ["recovery"]),
    (HELD | {"is_pinned": True}, "PINNED", "holding", True, 0, []),
    ({"stale": {"model": "another model"}, "is_pinned": True}, "STOPPED", "stale", False, 1, []),
    ({"stale": {"audit": "an audit failed"}}, "AUDIT_FAILED", "stale", False, 1, []),
    (HELD | {"stale": CORPUS | {"audit": "an audit failed"}}, "AUDIT_FAILED", "stale", False, 1, ["corpus"]),
    ({"stale": {"damaged": "a file is lost"}}, "DAMAGED", "stale", False, 1, ["damaged"]),
    ({"stale": {"published": "it is behind"}}, "UNPUBLISHED", "stale", True, 1, []),
    ({"has_unreadable_inputs": True, "attempt": None}, "UNREADABLE_INPUTS", "stale", True, 1, ["unreadable"]),
    ({"findings": {"audit": "warning"}}, "AUDIT_ABOVE_TARGET", "fresh", True, 1, []),
    ({"findings": {"audit_file": "inconclusive"}}, "AUDIT_INCONCLUSIVE", "fresh", True, 0, []),
    ({"findings": {"promise": "failed"}, "promise_failed_at": "2027"}, "PROMISE_BROKEN", "fresh", True, 1, ["promise"]),
    ({"findings": {"audit_file": "unchecked"}}, "UNCHECKED", "fresh", True, 1, []),
    ({"findings": {"no_regression": "warning"}}, "REGRESSED", "fresh", True, 0, []),
    ({"findings": {"require": "failed"}}, "BREAKS_REQUIRE", "fresh", True, 1, []),
    ({"findings": {"traffic": "warning"}}, "TRAFFIC_SHIFTED", "fresh", True, 0, []),
    ({"stale": {"labels": "new labels"}, "last_run": REFUSED}, "RUN_FAILED", "stale", True, 1, []),
    ({"last_run": replace(REFUSED, attempt=EARLIER)}, "OK", "fresh", True, 0, ["recovery"]),
    ({"last_run": replace(REFUSED, attempt=EARLIER), "has_todays_pool": False}, "OK", "fresh", True, 0, []),
    ({"upkeep": Upkeep(has_failed_assets=True)}, "OK", "fresh", True, 0, ["recovery"]),
    ({"of_the_record": {"verdict": "provisional"}}, "PROVISIONAL", "fresh", True, 0, []),
    ({"of_the_record": {"coverage": 0, "queue": UNLABELLED}}, "NOT_BEGUN", "fresh", True, 0, []),
    ({"of_the_record": {"coverage": 0}}, "ACCEPTS_NOTHING", "fresh", True, 0, []),
    ({"of_the_record": {"coverage": 0}, "has_accepted": True}, "STOPPED_ACCEPTING", "fresh", True, 1, []),
    ({"of_the_record": {"error_rate": 1}}, "MOSTLY_WRONG", "fresh", True, 0, []),
    ({"overdue_at": 1, "caller": Caller(now=2)}, "DAEMON_STOPPED", "fresh", True, 0, []),
    ({"overdue_at": 1, "pool": "today's", "caller": Caller(now=2)}, "STOPPED", "stale", False, 1, []),
    ({"caller": Caller(behind="its place is down.")}, "BEHIND", "fresh", True, 0, []),
    (
        {
            "stale": {"labels": "new labels"},
            "last_run": LastRun(result="candidate", record="next", attempt=TODAY),
            "candidate_lacks": [],
        },
        *("CANDIDATE_WAITS", "stale", True, 1, []),
    ),
    (learning(run_is_due="its feedback has grown"), "OK", "fresh", True, 0, ["memory"]),
    (learning() | {"stale": CORPUS, "holds": ["corpus"]}, "RUN_DUE", "stale", True, 1, ["corpus"]),
    (learning(coverage=0, has_served=False) | {"has_accepted": True}, "LEARNING", "fresh", True, 0, []),
    (learning(coverage=0, has_served=False) | {"caller": Caller(spending=(100, True))}, "OK", "fresh", True, 0, []),
    (learning(balance=-5), "BUDGET_EMPTY", "fresh", True, 1, []),
    (learning() | {"caller": Caller(spending=(0, True))}, "BUDGET_EMPTY", "fresh", True, 1, []),
    (learning(balance=0, lacks_feedback=True), "FEEDBACK_MISSING", "fresh", True, 1, []),
    (learning(lacks_feedback=True), "FEEDBACK_LATE", "fresh", True, 0, []),
    (learning(is_sure_of_nothing=True), "SURE_OF_NOTHING", "fresh", True, 1, []),
    (learning(recent_savings=Savings(answered=500, judge_calls=2000)), "COSTS_MORE", "fresh", True, 0, []),
    (learning(is_noisy=True), "FALLBACK_TOO_NOISY", "fresh", True, 0, []),
    (learning() | {"caller": Caller(log_problem="the disk is full")}, "NO_LOG", "stale", False, 1, []),
    ({"caller": Caller(outage="the model 'm' does not answer")}, "MODEL_UNAVAILABLE", "fresh", True, 1, []),
]


@pytest.mark.parametrize(("facts", "situation", "state", "serves", "status", "run_for"), TABLE)
def test_the_table(record, facts, situation, state, serves, status, run_for):
    found = verdict(record, **facts)
    assert (found.situation.name, found.state, found.serves) == (situation, state, serves)
    assert (found.exit_status, found.run_for) == (status, run_for)


def test_the_table_has_every_situation():
    assert {row[1] for row in TABLE} == {situation.name for situation in Situation} - {"MISSING"}


def test_a_gate_without_a_record_needs_a_run():
    found = verdict(None)
    assert (found.state, found.health, found.serves, found.run_for) == ("missing", "attention", False, ["missing"])


@pytest.mark.parametrize(
    ("facts", "caller", "serves"),
    [
        (HELD, Caller(has_its_pool=False), False),
        ({"stale": {"withdrawn": "an answer is gone"}}, Caller(has_its_pool=False), False),
        ({"stale": {"model": "another model"}}, Caller(knows_its_model=True), True),
        ({"stale": {"model": "other vectors"}, "has_foreign_vectors": True}, Caller(knows_its_model=True), False),
        ({}, Caller(mismatches={"settings": "metric changed"}), False),
        ({"since_replaced": CORPUS}, Caller(), True),
        ({"since_replaced": CORPUS}, Caller(has_its_pool=False), False),
    ],
)
def test_what_a_caller_knows_of_itself(record, facts, caller, serves):
    assert verdict(record, caller, **facts).serves == serves


@pytest.mark.parametrize("reason", ["audit", "damaged", "withdrawn"])
def test_a_service_that_stays_behind_hears_what_is_found_against_the_next_record(record, reason):
    own = Facts(record=record.id, promotion=1).overtaken_by(Facts(record="next", promotion=2, stale={reason: "so"}))
    assert not decide("g", own, record, Caller()).serves


def test_a_failed_runs_message_is_not_published():
    facts = Facts(last_run=REFUSED, upkeep=Upkeep(reach={"model": "secret"}))
    assert "secret" not in str(facts.for_services())


REASONS = ("model", "corpus", "growth", "withdrawn", "labels", "settings", "audit", "damaged", "published")
CAUSES = st.sampled_from(["", "a cause", "A cause. Its remedy."])
CALLERS = st.builds(
    Caller,
    has_its_pool=st.booleans(),
    knows_its_model=st.booleans(),
    mismatches=st.dictionaries(st.sampled_from(["model", "corpus", "growth", "settings"]), CAUSES),
    **dict.fromkeys(["behind", "log_problem", "outage"], st.none() | CAUSES),
)
FACTS = st.fixed_dictionaries(
    {
        "stale": st.dictionaries(st.sampled_from(REASONS), st.just("something has happened")),
        "holds": st.lists(st.sampled_from(REASONS[:4]), unique=True),
        "findings": st.dictionaries(
            st.sampled_from(["audit", "audit_file", "promise", "traffic", "no_regression"]),
            st.sampled_from(["warning", "inconclusive", "unchecked"]),
        ),
        "last_run": st.sampled_from([None, WAITING, REFUSED, replace(REFUSED, attempt=EARLIER)]),
        "candidate_lacks": st.sampled_from([None, [], ["labels"], ["model"]]),
        "is_pinned": st.booleans(),
        "has_unreadable_inputs": st.booleans(),
    }
)


@settings(max_examples=500)
@given(facts=FACTS, caller=CALLERS)
def test_whatever_the_facts(record, facts, caller):
    found = verdict(record, caller, **facts)
    if {"audit", "damaged"} & set(facts["stale"]):
        assert not found.serves
    if "audit" in facts["stale"]:
        assert found.called(record) == "refuted"
    if not found.serves:
        assert (found.health, found.exit_status) == ("broken", 1)
    if found.health == "ok":
        assert not found.reasons
    assert ". " not in found.summary
    assert found.next_step.endswith(".")
    assert "None" not in found.summary + found.next_step
