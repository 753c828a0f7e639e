"""Each statistic against an independent oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from gatecal.record.policy import Cuts
from gatecal.record.schema import printed_cut
from gatecal.stats import binomial
from gatecal.stats.cuts import Goal, Sample, fit_band
from gatecal.stats.error_rate import Accepted, sequence
from gatecal.stats.floor import permuted_auc
from gatecal.stats.rounding import decimals_for
from gatecal.stats.separation import Separation

tied = st.lists(st.integers(0, 12).map(lambda n: n / 8), min_size=1, max_size=150)
spread = st.lists(st.floats(-5, 5, width=32), min_size=1, max_size=150)
samples = st.one_of(st.tuples(tied, tied), st.tuples(spread, spread)).map(
    lambda pair: [np.array(side) for side in pair]
)


def labelled(positives, negatives):
    return np.r_[np.ones(len(positives)), np.zeros(len(negatives))], np.r_[positives, negatives]


@given(samples)
def test_auc_roc_and_equal_error_agree_with_scikit_learn(sample):
    classes, (labels, scores) = Separation(*sample), labelled(*sample)
    far, tpr, thresholds = (values[1:] for values in roc_curve(labels, scores, drop_intermediate=False))
    assert classes.auc().value == pytest.approx(roc_auc_score(labels, scores))
    np.testing.assert_allclose(classes.rates(thresholds), (far, 1 - tpr), atol=1e-12)
    rate, threshold = classes.equal_error()
    at_threshold = classes.rates(threshold)
    assert abs(at_threshold[0] - at_threshold[1]) == pytest.approx(np.abs(far - (1 - tpr)).min())
    assert rate == pytest.approx(np.mean(at_threshold))


def test_the_auc_interval_agrees_with_a_bootstrap():
    random = np.random.default_rng(0)
    positives, negatives = random.normal(1, 1, 400).round(1), random.normal(0, 1, 250).round(1)
    resampled = [
        stats.mannwhitneyu(random.choice(positives, 400), random.choice(negatives, 250)).statistic / 100_000
        for _ in range(1500)
    ]
    assert Separation(positives, negatives).auc()[1:] == pytest.approx(
        np.quantile(resampled, [0.025, 0.975]), abs=0.004
    )


@pytest.mark.parametrize("rows", [1, 58, 59, 93, 298, 299, 1000, 4498])
@pytest.mark.parametrize(("rate", "confidence"), [(0.05, 0.95), (0.01, 0.95), (0.1, 0.99)])
def test_allowed_errors_agree_with_mapie(rows, rate, confidence):
    observed = (np.arange(rows + 1) - 1e-6).clip(0) / rows  # MAPIE rounds rows * rate up
    p_values = compute_hoeffding_bentkus_p_value(observed, rows, rate, binary=True).ravel()
    assert binomial.allowed_errors(rows, rate, confidence) == max(np.flatnonzero(p_values <= 1 - confidence), default=0)


@pytest.mark.parametrize(("errors", "rows"), [(0, 1), (0, 59), (3, 40), (38, 1000), (7, 7)])
def test_bounds_and_p_values_agree_with_scipy(errors, rows):
    exact = stats.binomtest(errors, rows, alternative="less").proportion_ci(0.95, "exact").high
    assert binomial.upper_bound(errors, rows, 0.95) == pytest.approx(exact)
    assert binomial.excess_p_value(errors, rows, 0.05) == pytest.approx(
        stats.binomtest(errors, rows, 0.05, "greater").pvalue
    )


def test_rows_needed():
    assert [binomial.rows_needed(*case, 0.95) for case in ((0, 0.05), (0, 0.01), (1, 0.05))] == [59, 299, 93]


@pytest.mark.parametrize("rate", [0.05, 0.01, 0.2])
def test_the_advised_number_of_rows_has_its_power(rate):
    rows = binomial.rows_for_power(rate / 2, rate, 0.95)
    allowed = max(k for k in range(rows) if stats.binom.cdf(k, rows, rate) <= 0.05)
    assert 0.9 <= stats.binom.cdf(allowed, rows, rate / 2) < 0.92


def test_the_error_bound_agrees_with_scipy_and_scales_the_odds_of_a_negative():
    exact = stats.binomtest(7, 207, alternative="less").proportion_ci(0.95, "exact").high
    assert Accepted(200, 4, 3).bound(0.95) == pytest.approx(exact)
    assert Accepted(200, 7, 0, weight=9).bound(0.95) == pytest.approx(9 * exact / (9 * exact + 1 - exact))


@given(st.integers(1, 200_000), st.sampled_from([0.2, 0.05, 0.001]))
def test_the_sequence_spends_the_risk_once_and_starts_where_a_test_can_first_succeed(rows, rate):
    counts, shares = np.transpose(sequence(rows, rate, 0.95))
    assert (np.diff(counts) > 0).all()
    assert counts[-1] == rows
    assert sum(shares) == pytest.approx(1)
    assert counts[0] == rows or (1 - rate) ** counts[0] <= 0.05 * shares[0]
    assert counts[0] <= np.ceil(np.log(0.02) / np.log(1 - rate))


@given(samples, st.sampled_from([1e-9, 1e-3, 1, 1e7]), st.sampled_from([0, 0.999]))
def test_a_printed_cut_decides_every_row_like_the_exact_one(sample, scale, offset):
    positives, negatives = (offset + scale * side for side in sample)
    cuts, scores = fit_band(Sample(Separation(positives, negatives)), Goal(0.3, 0.3))[:2], np.r_[positives, negatives]
    for cut in cuts:
        assert ((scores >= float(printed_cut(cut, decimals_for((cuts, scores))))) == (scores >= cut)).all()


@given(samples, st.sampled_from([0.01, 0.05, 0.3]), st.booleans())
def test_cuts_keep_to_their_counts_and_sit_on_no_score(sample, rate, empirical):
    positives, negatives = sample
    low, high, _ = fit_band(Sample(Separation(*sample)), Goal(rate, rate, empirical=empirical))

    def allowed(rows):
        certified = [k for k in range(rows) if stats.binom.cdf(k, rows, rate) <= 0.05]
        return int(rate * rows + 1e-9) if empirical else max(certified, default=0)

    assert low <= high
    assert (negatives >= high).sum() <= allowed(len(negatives))
    assert (positives < low).sum() <= allowed(len(positives))
    assert not np.isin([low, high], np.r_[positives, negatives]).any()
    if low < high:  # the next looser cut would let one too many through
        assert (negatives >= max(negatives[negatives < high])).sum() > allowed(len(negatives))
        assert (positives <= min(positives[positives >= low])).sum() > allowed(len(positives))


@pytest.mark.parametrize(
    ("positives", "negatives", "goal", "expected"),
    [
        ([3, 6, 9], [1, 2, 5], Goal(0.05, 0.05), (2.5, 5.5)),
        ([6, 8, 9], [1, 2, 4], Goal(0.4, 0.4, empirical=True), (5, 5)),  # the gap's midpoint
        ([1, 4, 7, 8], [0, 2, 3, 9], Goal(0.25, 0.25, empirical=True), (3.5, 3.5)),
        ([0, 5, 8, 9], [1, 2, 4, 9], Goal(0.5, 0.5, empirical=True), (4.75, 4.75)),  # crossed at 6.5 and 3
        ([0, 4, 6, 9], [1, 2, 4, 9], Goal(0.5, 0.5, empirical=True), (3, 3)),  # their midpoint, 4, is a score
    ],
)
def test_cuts_worked_by_hand(positives, negatives, goal, expected):
    assert fit_band(Sample(Separation(np.array(positives, float), np.array(negatives, float))), goal)[:2] == expected


def test_a_cut_just_above_the_highest_score_is_above_it_in_float32_too():
    high = fit_band(Sample(Separation(np.array([0.5]), np.array([0.2, 1.0]))), Goal(0.05, 0.05)).t_high
    assert 1 < np.float32(high) < 1 + 1e-6


def test_the_permuted_floor_matches_the_null_distribution():
    scores, labels = np.random.default_rng(0).normal(size=600), np.arange(600) < 200
    assert permuted_auc(scores, labels, 0) == pytest.approx(
        (0.5, 0.5 + 1.96 * (601 / (12 * 200 * 400)) ** 0.5), abs=0.01
    )


def test_boundaries_and_directions():
    scores = np.array([0.1, 0.3, 0.5, 0.7, 0.9, np.nan, np.inf, -np.inf])
    assert [np.flatnonzero(mask).tolist() for mask in Cuts(0.3, 0.7).decide(scores)] == [[3, 4], [0]]
    assert [np.flatnonzero(mask).tolist() for mask in Cuts(0.3, 0.7, True).decide(scores)] == [[0, 1], [4]]
