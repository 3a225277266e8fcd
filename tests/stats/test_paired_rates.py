import numpy as np
import pytest
from scipy import stats

import evalplan as ep
from evalplan.stats.paired_rates import compare_paired_rates


def make_outcomes(increased, decreased, unchanged):
    counts = increased, decreased, unchanged
    return np.repeat([0.0, 1, 1], counts), np.repeat([1.0, 0, 1], counts)


@pytest.mark.parametrize(("increased", "decreased"), [(6, 16), (16, 6), (0, 7), (5, 5)])
def test_compare_paired_rates_matches_binomial_test(increased, decreased):
    result = compare_paired_rates(
        *make_outcomes(increased, decreased, 139 + 22 - increased - decreased), np.ones(161), None
    )
    assert result.value == pytest.approx((increased - decreased) / 161)
    assert result.p_value == pytest.approx(stats.binomtest(increased, increased + decreased).pvalue)


def test_compare_paired_rates_matches_clopper_pearson_without_changes():
    interval = compare_paired_rates(*make_outcomes(0, 0, 40), np.ones(40), None).estimate().interval
    bound = ep.exact_interval(0, 40).high
    assert interval == pytest.approx((-bound, bound), rel=0.08)


def test_compare_paired_rates_imputes_missing_outcomes_adversely():
    old, new = make_outcomes(0, 10, 90)
    complete = compare_paired_rates(old, new, np.ones(100), None).estimate()
    partial = compare_paired_rates(
        old, np.where(new == 0, np.nan, new), np.ones(100), None
    ).estimate()
    assert partial.value == 0
    assert partial.interval.low == pytest.approx(complete.interval.low)


def test_compare_paired_rates_counts_identical_cluster_once():
    old, new = make_outcomes(2, 9, 50)
    single = compare_paired_rates(old, new, np.ones(61), None)
    copies = compare_paired_rates(old.repeat(4), new.repeat(4), np.ones(244), np.arange(244) // 4)
    assert copies.p_value == pytest.approx(single.p_value)
    assert copies.estimate().interval == pytest.approx(single.estimate().interval)
