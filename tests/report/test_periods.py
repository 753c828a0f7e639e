"""Days are pooled until their errors say something."""

from datetime import date, timedelta

from gatecal.labels.entries import Audited
from gatecal.learning.tally import Tally
from gatecal.learning.terms import Terms
from gatecal.report import charts
from gatecal.report.learning import errors_by_period
from gatecal.report.production import audits_by_period

TERMS = Terms()


def day(number):
    return date(2026, 3, 1) + timedelta(number)


def audited(number, rows, wrong=0):
    return [Audited(row < wrong, f"{day(number)}T10:00:00Z", str(row), "r") for row in range(rows)]


def periods_of(requests):
    return audits_by_period(requests, set(requests), 0.05)


def served(number, answers, wrong=0):
    tally = Tally(TERMS.slack, served=answers, checks=3, verdicts=3, wrong=wrong, cost=wrong)
    return charts.Day(day(number), answers, TERMS.full, tally)


def test_days_with_three_audited_requests_are_pooled():
    periods = periods_of([request for number in range(60) for request in audited(number, 3)])
    assert [period.days for period in periods] == ["2026-03-01 to 2026-03-24", "2026-03-25 to 2026-04-29"]
    assert sum(period.rows for period in periods) == 180
    assert max(period.estimate.high for period in periods) <= 0.05


def test_a_few_audited_requests_get_no_bar():
    (period,) = periods_of(audited(0, 3))
    assert "too few to tell" in period.cells()
    assert charts.of_errors([period.estimate], 0.05, "errors", "interval") is None


def test_a_bad_last_day_is_not_averaged_away():
    periods = periods_of(audited(0, 500) + audited(1, 10, wrong=6))
    assert [(period.rows, period.wrong) for period in periods] == [(500, 0), (10, 6)]


def test_the_days_of_a_gate_that_learns_are_pooled_until_their_bound_is_near_the_target():
    periods = errors_by_period([served(number, 60) for number in range(70)], TERMS)
    assert len(periods) == 2
    assert sum(tally.served for _, tally in periods) == 4200
    assert max(estimate.high for estimate, _ in periods) <= 0.1


def test_a_day_with_three_checks_gets_no_bar_and_a_bad_day_does():
    assert [estimate.is_telling for estimate, _ in errors_by_period([served(0, 60)], TERMS)] == [False]
    periods = errors_by_period([served(0, 5000), served(1, 300, wrong=150)], TERMS)
    assert [(estimate.rate, estimate.is_telling) for estimate, _ in periods] == [(0, True), (0.5, True)]
