import json

import pytest

from gatecal.learning.budget import DAY, HOUR, Budget
from gatecal.learning.events import Check, Checked, Served, Tick, in_order
from gatecal.learning.terms import Terms

TERMS = Terms()
COST = TERMS.cost(0.05)


def drawn(budget, count, at=0):
    checks = [Check(at, f"{at}-{number}", budget.chance) for number in range(count)]
    budget.apply(*checks)
    return checks


def answer(budget, checks, right):
    budget.apply(*(Checked(check.at, check, right) for check in checks))


def test_the_default_terms_give_the_published_figures():
    assert (TERMS.full, TERMS.allowance(), COST) == pytest.approx((116.3, 290.4, 23.25), abs=0.05)


@pytest.mark.parametrize("terms", [{"error": 0}, {"risk": 1}, {"check_share": 0}, {"check_share": 1.1}])
def test_impossible_terms_are_refused(terms):
    with pytest.raises(ValueError, match=next(iter(terms))):
        Terms(**terms)


@pytest.mark.parametrize("balance", [1, 5, 30, 69])
def test_a_gate_in_doubt_checks_just_enough_to_risk_a_third(balance):
    assert TERMS.cost(TERMS.chance(balance)) == pytest.approx(balance / 3)


def test_under_one_it_serves_nothing():
    assert TERMS.chance(0.99) == 1


def test_answers_fill_it_no_further_than_full():
    budget = Budget(TERMS)
    answer(budget, drawn(budget, 1), right=False)
    budget.apply(Served(0, 100))
    assert budget.balance == pytest.approx(TERMS.full - COST + 5)
    budget.apply(Served(0, 1000))
    assert budget.balance == TERMS.full


def test_late_feedback_leaves_a_debt_which_right_checks_repay():
    budget = Budget(TERMS)
    answer(budget, drawn(budget, 10), right=False)
    assert budget.balance == pytest.approx(-TERMS.full)
    answer(budget, drawn(budget, 2300, at=1), right=True)
    assert budget.chance == 1
    answer(budget, drawn(budget, 100, at=2), right=True)
    assert 1 <= budget.balance < 1.05


def test_overdue_checks_empty_it_without_debt_and_are_reported():
    budget = Budget(TERMS)
    drawn(budget, 10)
    budget.apply(Served(0, 1000), Tick(HOUR - 1))
    assert budget.balance == TERMS.full
    budget.apply(Tick(HOUR))
    assert budget.balance == 0
    assert budget.period().unchecked == pytest.approx(190)
    assert budget.period().error_bound == pytest.approx((10 * COST + TERMS.slack) / 1000)
    assert budget.period().error is None


@pytest.mark.parametrize(("right", "balance"), [(True, TERMS.full), (False, -TERMS.full)])
def test_feedback_after_its_time_is_refunded_or_charged_in_full(right, balance):
    budget = Budget(TERMS)
    checks = drawn(budget, 10)
    budget.apply(Tick(HOUR))
    answer(budget, checks, right)
    assert budget.balance == pytest.approx(balance)
    assert budget.period().unchecked == pytest.approx(0)


def test_only_the_first_feedback_on_a_check_counts():
    budget = Budget(TERMS)
    answer(budget, drawn(budget, 1) * 3, right=False)
    assert budget.balance == pytest.approx(TERMS.full - COST)


def test_new_terms_do_not_fill_it_and_still_price_an_earlier_draw():
    budget = Budget(TERMS)
    answer(budget, drawn(budget, 4), right=False)
    budget.apply(Terms(check_share=0.01), Terms(check_share=0.2))
    assert budget.balance == pytest.approx(COST)
    budget.apply(check := Check(0, "late", 0.05), Checked(0, check, False))
    assert budget.balance == pytest.approx(0)


def test_a_clock_that_runs_ahead_does_not_put_off_the_deadline():
    budget = Budget(TERMS)
    budget.apply(Tick(0), Check(365 * DAY, "a", 0.05), Tick(HOUR))
    assert budget.balance == pytest.approx(TERMS.full - COST)


def test_feedback_from_a_slow_clock_comes_after_its_check():
    check = Check(100, "a", 0.05)
    assert in_order([Checked(41, check, True), Served(101), check]) == [check, Checked(41, check, True), Served(101)]


def test_an_error_belongs_to_the_period_of_its_request():
    budget = Budget(TERMS)
    (check,) = drawn(budget, 1)
    budget.apply(Served(0, 380), Served(DAY, 1000), Checked(DAY, check, False))
    assert budget.period(0, DAY).error == pytest.approx(0.05)
    assert budget.period(DAY).error_bound == pytest.approx(TERMS.slack / 1000)


def hourly_events(days):
    for hour in range(24 * days):
        at = hour * HOUR
        yield from (Tick(at), Served(at, 300), check := Check(at, str(hour), 0.05), Check(at, f"{hour}!", 1))
        if hour % 5:
            yield Checked(at, check, hour % 3 > 0)


def test_it_resumes_from_json_as_if_it_had_never_stopped():
    steady, resumed = Budget(TERMS), Budget(TERMS)
    for number, event in enumerate(hourly_events(40)):
        steady.apply(event)
        resumed.apply(event)
        if number % 397 == 0:
            resumed = Budget.resume(json.loads(json.dumps(resumed.state())))
    assert resumed.state() == steady.state()


def test_a_year_leaves_a_small_state_that_counts_every_answer():
    budget = Budget(TERMS)
    budget.apply(*hourly_events(365))
    assert len(json.dumps(budget.state())) < 70_000
    assert budget.period().served == 365 * 24 * 300
