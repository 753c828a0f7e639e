"""The test of shifted traffic, against SciPy's."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from gatecal.stats.shift import traffic_shifts


@pytest.mark.parametrize("sizes", [(30, 60), (300, 1000), (10_000, 4000)])
@pytest.mark.parametrize("shift", [0, 0.1, 0.3, 0.6, 3, 100])
@pytest.mark.parametrize("decimals", [0, 9])
def test_it_agrees_with_scipy_and_exactly_so_where_an_alarm_is_near(sizes, shift, decimals):
    random = np.random.default_rng(0)
    before = random.normal(size=sizes[0]).round(decimals)
    after = random.normal(shift, size=sizes[1]).round(decimals)
    found = traffic_shifts({"scores": before}, {"scores": after})["scores"]
    expected = ks_2samp(before, after, method="asymp")
    assert found.size == expected.statistic
    assert found.p_value == pytest.approx(expected.pvalue, rel=1e-9 if expected.pvalue < 1e-4 else 0.1, abs=1e-200)
