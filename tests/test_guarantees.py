"""Each guarantee against a seeded simulation. A large fixed population stands in for real traffic."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gatecal.calibration.evidence import Evidence
from gatecal.calibration.plan import final_plan
from gatecal.config import Settings, Target
from gatecal.stats import binomial
from gatecal.stats.cuts import Goal, fit_band
from gatecal.stats.separation import Separation


def assert_at_most_five_percent(missed, what):
    print(f"{what}: missed in {np.mean(missed):.2%} of {len(missed)} samples")
    assert np.mean(missed) <= 0.05 + 2 * (0.05 * 0.95 / len(missed)) ** 0.5


@pytest.mark.parametrize("step", [None, 0.25])
@pytest.mark.parametrize(("rows", "shift"), [(59, 1), (300, 1), (2000, 2), (300, 3.5), (59, 6)])
def test_certified_cuts_miss_their_target_in_at_most_five_percent(rows, shift, step):
    random, missed = np.random.default_rng(rows), []

    def draw(mean):
        scores = random.normal(mean, 1, rows)
        return np.floor(scores / step) * step if step else scores

    for _ in range(3000):
        cuts = np.array(fit_band(Separation(draw(shift), draw(0)), Goal(0.05, 0.05))[:2])
        low, high = np.ceil(cuts / step) * step if step else cuts
        missed.append((stats.norm.sf(high) > 0.05, stats.norm.cdf(low - shift) > 0.05))
    for name, column in zip(("FAR", "FRR"), np.transpose(missed), strict=True):
        assert_at_most_five_percent(column, f"{name}, {rows} rows, shift {shift}, step {step}")


def test_the_simulation_catches_a_cut_at_the_observed_quantile():
    random, goal = np.random.default_rng(0), Goal(0.05, 0.05, empirical=True)
    cuts = [fit_band(Separation(random.normal(1, 1, 300), random.normal(0, 1, 300)), goal).t_high for _ in range(500)]
    assert np.mean(stats.norm.sf(cuts) > 0.05) > 0.4


def population(statistics, second_shift=None, separation=2.0):
    random, size = np.random.default_rng(1), 200_000
    label = random.random(size) < 0.7
    wrong = label & (random.random(size) < 0.15)
    quality = np.where(label & ~wrong, separation, np.where(wrong, 1.0, 0.0))
    columns = {name or "score": quality + random.normal(size=size) for name in statistics}
    if second_shift is not None:
        columns["second_score"] = second_shift * label + random.normal(size=size)
    rows = pd.DataFrame({**columns, "label": label, "wrong_answer": wrong, "design": random.random(size) < 1 / 3})
    return Evidence(rows, {"statistics": statistics})


def served(traffic, settings, rows, trials):
    """What the cuts from each of many samples do to the whole population, and whether they were certified."""
    random = np.random.default_rng(2)
    for _ in range(trials):
        sample = traffic.where(random.integers(len(traffic), size=rows))
        plan, design = final_plan(sample, settings), sample.mask("design")
        cuts, certified = plan.fit(sample.where(~design))
        yield traffic.outcome(cuts, plan.statistic), certified


@pytest.mark.parametrize("separation", [2, 3])  # at 2 the rate is close to its target already at the first cut
def test_the_error_target_holds_with_automatic_selection(separation):
    # Equally good statistics are the worst case for selection: it can only pick up noise.
    traffic = population(["top1", "first_contact", "entropy", "ratio", "support"], separation=separation)
    results = list(served(traffic, Settings(kind="pool", statistic="auto", target=Target(error=0.05)), 3000, 400))
    assert_at_most_five_percent([certified and outcome.rate("error") > 0.05 for outcome, certified in results], "error")
    assert sum(certified for _, certified in results) > (390 if separation == 3 else 40)


@pytest.mark.parametrize("second_shift", [0, 1, 3])
def test_the_two_stage_target_holds_end_to_end(second_shift):
    results = list(served(population([None], second_shift), Settings(kind="scores", second_stage="column"), 1500, 500))
    for rate in ("far", "frr"):
        assert_at_most_five_percent([outcome.rate(rate) > 0.05 for outcome, _ in results], f"two-stage {rate}")
    assert (np.median([outcome.undecided for outcome, _ in results]) < 0.1) == (second_shift == 3)


def test_an_audit_read_again_and_again_keeps_its_false_alarm_rate():
    random = np.random.default_rng(3)

    def ever_fails(rate):
        errors = np.cumsum(random.random(2000) < rate)
        return any(binomial.excess_at_any_look(errors[rows - 1], rows, 0.05, 0.05) for rows in range(5, 2001, 5))

    assert_at_most_five_percent([ever_fails(0.05) for _ in range(1000)], "audit")
    assert np.mean([ever_fails(0.09) for _ in range(100)]) > 0.95
