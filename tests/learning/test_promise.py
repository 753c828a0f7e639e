"""The promise, against traffic that reads the budget before it decides whether the gate's answer will be wrong."""

import math
from collections import deque
from functools import cache

import numpy as np
import pytest

from gatecal.learning.budget import Budget
from gatecal.learning.events import Check, Checked, Served, Tick
from gatecal.learning.terms import Terms

RUNS = 2000
# A high share of checks makes the allowance small, so that a run can pass it within a few hundred requests.
TERMS = Terms(error=0.1, check_share=0.25, feedback_minutes=0.5)
REQUESTS = 600  # one a second
# From the balance as a share of the full one, the number of the request and a random number: whether it is wrong.
TRAFFIC = {
    "always wrong": lambda share, number, luck: luck < 1,
    "wrong while checks are rare": lambda share, number, luck: share > 0.6,
    "wrong whenever it serves": lambda share, number, luck: share * TERMS.full >= 1,
    "a little over the target": lambda share, number, luck: luck < 1.5 * TERMS.error,
    "in bursts": lambda share, number, luck: (number % 200 < 60) & (luck < 0.9),
}
# After how many requests feedback comes, and the share of the wrong checks on which it never does.
FEEDBACK = {"prompt": (0, 0.0), "late": (10, 0.0), "missing": (0, 0.5)}
PATIENCE = int(60 * TERMS.feedback_minutes)


def simulate(traffic, feedback, runs, requests=REQUESTS, cost=TERMS.cost):
    """All runs at once. Gives each one's worst excess over the target, less what is unchecked, and its last balance."""
    delay, lost = FEEDBACK[feedback]
    # The real formulas, at a thousandth of a unit.
    chances, costs = _priced(cost)
    balance, excess, worst = np.full(runs, TERMS.full), np.zeros(runs), np.zeros(runs)
    answered, overdue = deque(), deque()
    for number, (luck, draw, loss) in enumerate(_luck(runs, requests)):
        if len(overdue) == PATIENCE:
            paid = np.minimum(due := overdue.popleft(), balance.clip(0))
            balance, excess = balance - paid, excess - (due - paid)
        step = (balance.clip(0) * 1000).astype(int)
        is_wrong, is_checked = traffic(balance / TERMS.full, number, luck), draw < chances[step]
        balance = np.minimum(balance + TERMS.error * ~is_checked, TERMS.full)
        excess += (is_wrong & ~is_checked) - TERMS.error
        owed = costs[step] * (is_wrong & is_checked)
        overdue.append(owed * (loss < lost))
        answered.append((owed * (loss >= lost), is_checked & ~is_wrong))
        if len(answered) > delay:
            charge, is_right = answered.popleft()
            balance = balance - charge + TERMS.error * (is_right & (balance < 1))
        worst = np.maximum(worst, excess)
    return worst, balance


@cache
def _priced(cost):
    chances = np.array([TERMS.chance(step / 1000) for step in range(int(TERMS.full * 1000) + 1)])
    return chances, np.array([cost(chance) for chance in chances])


@cache
def _luck(runs, requests):
    return np.random.default_rng(0).random((requests, 3, runs), np.float32)


def share_over(traffic, feedback, **planted):
    delay, lost = FEEDBACK[feedback]
    worst, _ = simulate(TRAFFIC[traffic], feedback, RUNS, **planted)
    return (worst > TERMS.allowance() + (PATIENCE if lost else delay)).mean()


@pytest.mark.parametrize("feedback", FEEDBACK)
@pytest.mark.parametrize("traffic", TRAFFIC)
def test_few_runs_pass_the_allowance(traffic, feedback):
    assert share_over(traffic, feedback) <= TERMS.risk


@pytest.mark.parametrize("feedback", FEEDBACK)
def test_a_wrong_check_that_costs_too_little_is_caught(feedback):
    assert share_over("always wrong", feedback, cost=lambda chance: TERMS.cost(chance) / 4) > TERMS.risk


@pytest.mark.parametrize("check_share", [0.01, 0.05, 0.25])
@pytest.mark.parametrize("share", [0.1, 0.4, 1])
def test_a_wrong_request_is_a_fair_bet(check_share, share):
    terms = Terms(check_share=check_share)
    chance = terms.chance(share * terms.full)
    mean = (1 - chance) * math.exp(terms.rate) + chance * math.exp(-terms.rate * terms.cost(chance))
    assert mean == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("feedback", FEEDBACK)
@pytest.mark.parametrize("traffic", ["a little over the target", "in bursts"])
def test_the_arrays_do_what_the_budget_does(traffic, feedback):
    delay, lost = FEEDBACK[feedback]
    budget, waiting = Budget(TERMS), deque()
    for number, (luck, draw, loss) in enumerate(_luck(1, REQUESTS)[:, :, 0]):
        budget.apply(Tick(number))
        is_wrong = TRAFFIC[traffic](budget.balance / TERMS.full, number, luck)
        check = Check(number, str(number), budget.chance) if draw < budget.chance else None
        budget.apply(check or Served(number))
        waiting.append([Checked(number, check, not is_wrong)] if check and not (is_wrong and loss < lost) else [])
        if len(waiting) > delay:
            budget.apply(*waiting.popleft())
    assert budget.balance == pytest.approx(simulate(TRAFFIC[traffic], feedback, 1)[1][0], abs=0.02)
