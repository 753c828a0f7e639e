import numpy as np
import pytest

from gatecal.learning.calibration import LEAST, WINDOW, Calibrator, Example
from gatecal.learning.disagreement import disagreement
from gatecal.learning.logistic import sigmoid
from gatecal.learning.terms import Terms

TERMS = Terms()


def scores(count, noise=0.0, slope=1.0, seed=0):
    """One signal, as a scores gate has, and whether accepting is right."""
    random = np.random.default_rng(seed)
    score = random.normal(4, 3, count)
    return 1000 - 50 * score[:, None], random.random(count) < (1 - noise) * sigmoid(slope * score)


def fitted(signals, right, weights=None):
    calibrator = Calibrator()
    for example in map(Example, signals, right, np.ones(len(right)) if weights is None else weights):
        calibrator.learn(example)
    calibrator.refit()
    return calibrator


def error_at(calibrator, balance):
    signals, right = scores(100_000, seed=1)
    return 1 - right[calibrator.probability(signals) >= calibrator.cut(TERMS, balance)].mean()


def test_nothing_reaches_the_cut_before_enough_feedback():
    assert fitted(*scores(LEAST - 1)).cut(TERMS, TERMS.full) == np.inf


@pytest.mark.parametrize(("balance", "error"), [(TERMS.full, 0.04), (0, 0.0275), (-500, 0.0275)])
def test_the_cut_follows_the_budget(balance, error):
    assert error_at(fitted(*scores(WINDOW)), balance) == pytest.approx(error, abs=0.006)


def test_checks_stand_for_the_requests_that_were_served():
    signals, right = scores(15_000)
    chances = np.where(signals[:, 0] < 950, 0.05, 1)
    seen = np.random.default_rng(2).random(len(right)) < chances
    assert error_at(fitted(signals[seen], right[seen], 1 / chances[seen]), TERMS.full) == pytest.approx(0.04, abs=0.01)


def test_a_low_budget_whose_aim_is_out_of_reach_is_no_dead_end():
    calibrator = fitted(np.ones((1000, 1)), np.arange(1000) % 30 > 0)
    assert TERMS.aim(0) < 1 - calibrator.probability(np.ones((1, 1)))[0] < TERMS.aim(TERMS.full)
    assert calibrator.probability(np.ones((1, 1)))[0] >= calibrator.cut(TERMS, 0)


def test_easy_traffic_does_not_let_a_likely_wrong_answer_pass():
    signals, right = scores(WINDOW, slope=3)
    calibrator = fitted(signals, right, np.where(signals[:, 0] < 900, 5, 1))
    assert calibrator.probability(np.array([[1025.0]]))[0] < calibrator.cut(TERMS, TERMS.full)


def test_a_useless_score_accepts_nothing():
    assert fitted(*scores(1000, slope=0)).cut(TERMS, TERMS.full) == np.inf


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_signal_that_is_no_number_neither_trains_nor_passes(value):
    signals, right = scores(500)
    signals[0] = value
    assert (fitted(signals, right).probability(signals[:2]) > 0).tolist() == [False, True]


def test_only_recent_feedback_is_fitted_on():
    signals, right = scores(2 * WINDOW)
    whole, recent = fitted(signals, right), fitted(signals[WINDOW:], right[WINDOW:])
    assert np.array_equal(whole.probability(signals), recent.probability(signals))


@pytest.mark.parametrize("noise", [0, 0.02, 0.08, 0.2])
def test_the_fallbacks_disagreement_is_found(noise):
    found = disagreement(fitted(*scores(WINDOW, noise)))
    assert found.rate == pytest.approx(noise, abs=0.021)
    assert found.is_too_high(TERMS) == (noise > TERMS.error)


def test_a_weak_score_is_not_blamed_on_the_fallback():
    assert not disagreement(fitted(*scores(WINDOW, slope=0.15))).is_too_high(TERMS)


def test_the_target_that_is_named_works():
    signals, right = scores(WINDOW, noise=0.08)
    calibrator = fitted(signals, right)
    terms = Terms(error=disagreement(calibrator).workable_error)
    assert (calibrator.probability(signals) >= calibrator.cut(terms, terms.full)).mean() > 0.6
