"""Each guarantee against a seeded simulation. Beside each, a planted fault shows that it can fail."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from gatecal.calibration.certify import certify
from gatecal.record.settings import Settings, Target
from gatecal.scoring.scored_rows import ScoredRows
from gatecal.scoring.split_scorer import make_plan
from gatecal.stats.cuts import Goal, Rows, Sample, fit_band
from gatecal.stats.decision_counts import DecisionCounts
from gatecal.stats.error_rate import negative_weight
from gatecal.stats.rise import rate_has_risen
from gatecal.stats.separation import Separation
from gatecal.stats.shift import traffic_shifts
from tests.helpers import SAMPLES, assert_at_most_five_percent, assert_no_step_is_miswired, is_above_five_percent

pytestmark = pytest.mark.slow


def misses_of_a_band(rows, shift, step, goal, samples):
    """For FAR and for FRR, whether the true rate is above 5%."""
    random = np.random.default_rng(rows)

    def draw(mean):
        scores = random.normal(mean, 1, rows)
        return np.floor(scores / step) * step if step else scores

    cuts = np.array([fit_band(Sample(Separation(draw(shift), draw(0))), goal)[:2] for _ in range(samples)])
    low, high = (np.ceil(cuts / step) * step if step else cuts).T
    return {"FAR": ndtr(-high) > 0.05, "FRR": ndtr(low - shift) > 0.05}


@pytest.mark.parametrize("step", [None, 0.25])
@pytest.mark.parametrize(("rows", "shift"), [(59, 1), (300, 1), (2000, 2), (300, 3.5), (59, 6)])
def test_certified_cuts_miss_their_target_in_at_most_five_percent(rows, shift, step):
    for name, missed in misses_of_a_band(rows, shift, step, Goal(0.05, 0.05), 3000).items():
        assert_at_most_five_percent(missed, f"{name}, {rows} rows, shift {shift}, step {step}")


def test_planted_cuts_at_93_percent_confidence_or_at_the_observed_quantile_are_caught():
    for name, missed in misses_of_a_band(2000, 2, None, Goal(0.05, 0.05, confidence=0.93), 3000).items():
        assert is_above_five_percent(missed, f"planted {name}")
    assert np.mean(misses_of_a_band(300, 1, None, Goal(0.05, 0.05, empirical=True), 500)["FAR"]) > 0.4


def population(statistics, second_shift=None, separation=2.0):
    """It stands in for real traffic."""
    random, size = np.random.default_rng(1), 200_000
    label = random.random(size) < 0.7
    wrong = label & (random.random(size) < 0.15)
    quality = np.where(label & ~wrong, separation, np.where(wrong, 1.0, 0.0))
    columns = {name or "score": quality + random.normal(size=size) for name in statistics}
    if second_shift is not None:
        columns["second_score"] = second_shift * label + random.normal(size=size)
    rows = pd.DataFrame({**columns, "label": label, "wrong_answer": wrong, "trains": random.random(size) < 1 / 3})
    return ScoredRows(rows, {"statistics": statistics})


def served(traffic, settings, rows, trials=SAMPLES):
    """What the cuts from each of many samples do to the whole population, and whether they were certified."""
    random = np.random.default_rng(2)
    by_statistic = {name: replace(traffic, statistic=name) for name in traffic.meta["statistics"]}
    for _ in range(trials):
        sample = traffic.where(random.integers(len(traffic), size=rows))
        plan, sample = make_plan(sample, settings)
        certificate = certify(sample.certifying(plan.selection), plan)
        yield by_statistic[sample.statistic].outcome(certificate.policy), certificate.meets_goal


def misses_with_selection(separation, confidence, trials):
    # Equally good statistics are the worst case for selection: it can only pick up noise.
    traffic = population(["top1", "first_contact", "entropy", "ratio", "support"], separation=separation)
    settings = Settings(kind="pool", statistic="auto", target=Target(far=None, error=0.05, confidence=confidence))
    results = list(served(traffic, settings, 3000, trials))
    return [is_certified and counts.rate("error") > 0.05 for counts, is_certified in results], [
        one[1] for one in results
    ]


@pytest.mark.parametrize("separation", [2, 3])  # at 2 the rate is close to its target already at the first cut
def test_the_error_target_holds_with_automatic_selection(separation):
    missed, certified = misses_with_selection(separation, 0.95, 400)
    # The certifying rows are apart from those that choose, so the bound itself is that of the test further down.
    assert_no_step_is_miswired(missed, "error")
    assert np.mean(certified) > (0.975 if separation == 3 else 0.1)


def test_a_planted_fault_after_selection_is_caught():
    assert is_above_five_percent(misses_with_selection(3, 0.5, 60)[0], "planted error")


@pytest.mark.parametrize("second_shift", [0, 1, 3])
def test_the_two_stage_target_holds_end_to_end(second_shift):
    results = list(served(population([None], second_shift), Settings(kind="scores", second_stage="column"), 1500))
    for rate in ("far", "frr"):
        assert_at_most_five_percent([outcome.rate(rate) > 0.05 for outcome, _ in results], f"two-stage {rate}")
    assert (np.median([outcome.undecided for outcome, _ in results]) < 0.1) == (second_shift == 3)


def test_a_planted_fault_in_two_stages_is_caught():
    settings = Settings(kind="scores", second_stage="column", target=Target(confidence=0.7))
    results = list(served(population([None], 1), settings, 1500, 200))
    for rate in ("far", "frr"):
        assert is_above_five_percent([outcome.rate(rate) > 0.05 for outcome, _ in results], f"planted two-stage {rate}")


def misses_of_the_error_bound(goal, rows, labelled, real, shift, noise, wrong, weighs=True):
    """A share `noise` of the high-scoring rows are negatives; a share `wrong` of the positives get a wrong answer."""
    random = np.random.default_rng(rows)
    lures = labelled / (1 - labelled) * noise / (1 - noise)  # the share of the negatives that score like positives
    nothing = np.zeros(rows, dtype=bool)
    missed = []
    for _ in range(SAMPLES):
        is_positive = random.random(rows) < labelled
        scores = random.normal(size=rows) + shift * (is_positive | (random.random(rows) < lures))
        wrong_answer = is_positive & (random.random(rows) < wrong)
        stated = real if weighs and real != labelled else None
        goal = goal._replace(negative_weight=negative_weight(is_positive.sum(), (~is_positive).sum(), stated))
        band = fit_band(Rows(scores, is_positive, wrong_answer, nothing, nothing).sample(), goal)
        counts = DecisionCounts.of(scores >= band.t_high, scores < band.t_low, is_positive, wrong_answer)
        low, high = ndtr(np.array([0, shift]) - band.t_high)
        negatives, positives = (1 - real) * ((1 - lures) * low + lures * high), real * high
        true_rate = (negatives + wrong * positives) / (negatives + positives)
        missed.append(true_rate > counts.bounds(goal, band.error_bound)["error"])
    return missed


@pytest.mark.parametrize(
    "goal",
    [Goal(None, 0.05, 0.05), Goal(0.05, 0.05), Goal(0.01, 0.05, 0.05), Goal(None, 0.05, 0.05, empirical=True)],
    ids=str,
)
@pytest.mark.parametrize(
    ("rows", "labelled", "real", "shift", "noise", "wrong"),
    [
        (1000, 0.5, 0.5, 2.5, 0, 0),
        (3000, 0.7, 0.7, 2, 0.002, 0.02),
        (4000, 0.05, 0.05, 3.5, 0.002, 0),  # rare positives
        (2000, 0.7, 0.7, 5, 0.0505, 0),  # no cut meets the target, and each comes as close as can be
        (4000, 0.5, 0.1, 4, 0, 0),
        (4000, 0.5, 0.3, 3, 0, 0.03),
        (2000, 0.3, 0.7, 2.5, 0, 0.03),
    ],
)
def test_the_error_bound_holds_at_the_chosen_cut_and_the_real_mix(goal, rows, labelled, real, shift, noise, wrong):
    missed = misses_of_the_error_bound(goal, rows, labelled, real, shift, noise, wrong)
    assert_at_most_five_percent(missed, f"error bound, {goal[:3]}, {rows} rows, {labelled} and {real} positives")


def test_a_planted_bound_that_ignores_a_slightly_other_mix_is_caught():
    missed = misses_of_the_error_bound(Goal(None, 0.05, 0.05), 1000, 0.5, 0.45, 2.5, 0, 0, weighs=False)
    assert is_above_five_percent(missed, "planted error bound")


def misses_over_slices(sizes, samples):
    """For FAR and for FRR, whether the true rate is above its bound; and whether each sample was certified."""
    random = np.random.default_rng(4)
    shares, offsets = np.array(sizes) / sum(sizes), np.linspace(0, 2, len(sizes))
    missed, certified = [], []
    for _ in range(samples):
        part, is_positive = random.choice(len(sizes), 2 * sum(sizes), p=shares), random.random(2 * sum(sizes)) < 0.5
        scores = random.normal(size=len(part)) + offsets[part] + 2 * is_positive
        rows = pd.DataFrame({"score": scores, "label": is_positive, "slice": part.astype(str)})
        evidence = ScoredRows(rows, {"statistics": [None]})
        certificate = certify(evidence, make_plan(evidence, Settings(kind="scores"))[0], per_slice=True)
        low, high = np.transpose([certificate.policy.cuts_for(str(i))[:2] for i in range(len(sizes))])
        rates = shares @ ndtr(offsets - high), shares @ ndtr(low - offsets - 2)
        missed.append([rate > certificate.bounds[name] for name, rate in zip(("far", "frr"), rates, strict=True)])
        certified.append(certificate.meets_goal)
    return dict(zip(("FAR", "FRR"), np.transpose(missed), strict=True)), certified


@pytest.mark.parametrize("sizes", [[100] * 10, [60] * 5 + [20] * 5, [400, 40, 3], [60, 1000]], ids=str)
def test_slices_with_cuts_of_their_own_keep_the_target_together(sizes):
    misses, certified = misses_over_slices(sizes, SAMPLES)
    for name, missed in misses.items():
        assert_at_most_five_percent(missed, f"{name} bound over slices of {sizes}")
    assert np.mean(certified) > 0.8


def test_a_planted_bound_that_ignores_how_many_slices_were_fitted_is_caught(monkeypatch):
    bounds = DecisionCounts.bounds
    monkeypatch.setattr(DecisionCounts, "bounds", lambda counts, goal, least, parts: bounds(counts, goal, least))
    for name, missed in misses_over_slices([100] * 10, 200)[0].items():
        assert is_above_five_percent(missed, f"planted {name} over slices")


def test_an_early_error_does_not_end_the_search():
    """Where the first cut's rows hold an error, a later start still finds a cut that accepts much."""
    random, coverage = np.random.default_rng(6), []
    for _ in range(300):
        is_positive = random.random(1000) < 0.7
        scores = random.normal(size=1000) + 2.5 * is_positive
        is_positive[np.argsort(-scores)[random.integers(50)]] = False
        band = fit_band(Sample(Separation.of(scores, is_positive)), Goal(None, 0.05, 0.05))
        coverage.append(np.mean(scores >= band.t_high))
    assert np.mean(np.array(coverage) > 0.5) > 0.9


def test_the_audit_notices_a_doubled_rate_after_any_history_with_few_false_alarms():
    random = np.random.default_rng(3)

    def alarms(*parts, confidence=0.95):
        errors = np.concatenate([random.random(rows) < rate for rows, rate in parts]).tolist()
        return rate_has_risen(rows := iter(errors), 0.05, confidence), len(errors) - len(list(rows))

    assert_at_most_five_percent([alarms((10_000, 0.05))[0] for _ in range(SAMPLES)], "audit")
    assert is_above_five_percent([alarms((10_000, 0.05), confidence=0.85)[0] for _ in range(500)], "planted audit")
    for healthy in (0, 5000):
        ends = [alarms((healthy, 0.04), (5000, 0.1))[1] - healthy for _ in range(500)]
        print(
            f"after {healthy} healthy labels, a doubled rate takes a median of {np.median(ends)}, mean {np.mean(ends)}"
        )
        assert np.median(ends) <= 400


def test_unchanged_traffic_seldom_ever_warns():
    def signals(rows):
        scores = random.normal(size=rows)
        return {
            "scores": scores,
            "share escalated": 1.0 * (abs(scores) < 0.5),
            "text length": random.poisson(40, rows) * 1.0,
        }

    random, warned = np.random.default_rng(4), []
    for _ in range(40):
        before = signals(300)
        warned.append(any(shift.matters for _ in range(48) for shift in traffic_shifts(before, signals(300)).values()))
    assert_no_step_is_miswired(warned, "traffic over 48 looks")
