import numpy as np
import pytest
from scipy import special, stats

import evalplan as ep
from evalplan.stats.intervals import compute_mcnemar_p_value
from evalplan.stats.power import compute_repeated_regression, compute_unpaired_regression


@pytest.mark.parametrize(
    ("n", "error", "thumb", "unpaired"),
    [(80, 3.99, 11.07, 15.8), (120, 3.26, 9.04, 12.9), (400, 1.79, 4.95, 7.1)],
)
def test_standard_error_and_unpaired_drops_match_the_formulas(n, error, thumb, unpaired):
    assert round(100 * ep.standard_error(0.85, n), 2) == error
    assert 100 * ep.rule_of_thumb(0.85, n) == pytest.approx(thumb, abs=0.006)
    assert round(100 * compute_unpaired_regression(0.85, n), 1) == unpaired


@pytest.mark.parametrize(
    ("flip_rate", "at_80", "at_400", "power", "cases"),
    [
        (0, 8.26, 1.67, 0.7765, 83),
        (0.02, 10.04, 2.84, 0.6441, 106),
        (0.04, 11.33, 3.55, 0.5583, 125),
        (0.10, 14.09, 4.98, 0.4276, 187),
    ],
)
def test_paired_power_matches_reference_values(flip_rate, at_80, at_400, power, cases):
    assert np.round(100 * ep.detectable_regression([80, 400], flip_rate), 2).tolist() == [
        at_80,
        at_400,
    ]
    assert round(ep.paired_power(80, 0.08, flip_rate), 4) == power
    assert ep.required_cases(0.08, flip_rate) == cases


def test_paired_power_matches_pwrss():
    assert ep.paired_power(100, 0.1, 0.2, two_sided=True) == pytest.approx(0.373077084, abs=1e-9)
    assert ep.paired_power(100, 0.1, 0.2) == pytest.approx(0.514606143, abs=1e-9)
    assert ep.paired_power(50, 0.24, 0.16) == pytest.approx(0.839356985, abs=1e-9)
    assert ep.required_cases(0.1, 0.2, two_sided=True) == 249
    # pwrss says 200, but 199 already has the power.
    assert ep.required_cases(0.1, 0.2) == 199


@pytest.mark.parametrize("alpha", [0.3, 0.05, 1e-4])
@pytest.mark.parametrize(
    ("n", "drop", "flip_rate"), [(1, 0.5, 0.1), (37, 0.3, 0.7), (60, 0.2, 0.02)]
)
def test_paired_power_matches_enumeration(n, drop, flip_rate, alpha):
    probabilities = [flip_rate / 2 + drop, flip_rate / 2, max(1 - flip_rate - drop, 0)]
    power = sum(
        stats.multinomial.pmf([broke, fixed, n - broke - fixed], n, probabilities)
        for broke in range(1, n + 1)
        for fixed in range(n - broke + 1)
        if stats.binom.sf(broke - 1, broke + fixed, 0.5) <= alpha
    )
    assert ep.paired_power(n, drop, flip_rate, alpha) == pytest.approx(power, abs=1e-9)


@pytest.mark.parametrize(("drop", "flip_rate"), [(0.3, 0.7), (0.5, 0.4), (0.05, 0.3), (0.9, 0)])
def test_required_cases_is_the_smallest(drop, flip_rate):
    n = ep.required_cases(drop, flip_rate)
    is_enough = ep.paired_power(np.arange(1, n + 1), drop, flip_rate) >= 0.8
    assert is_enough[-1] and not is_enough[:-1].any()


def test_compute_repeated_regression_matches_miller():
    settings = {"between": 1 / 9, "alpha": 0.025, "power": 0.8}
    assert compute_repeated_regression(969, within=0, repeats=1, **settings) == pytest.approx(
        0.03, 1e-5
    )
    assert compute_repeated_regression(198, within=1 / 6, repeats=1, **settings) == pytest.approx(
        0.13273, 1e-4
    )
    assert compute_repeated_regression(198, within=1 / 6, repeats=10, **settings) == pytest.approx(
        0.07567, 1e-4
    )


def test_wilson_and_exact_intervals_match_reference_values():
    assert ep.wilson_interval(13, 16) == pytest.approx((0.5699, 0.9341), abs=5e-5)
    assert ep.wilson_interval(6, 6) == pytest.approx((0.6097, 1), abs=5e-5)
    assert ep.exact_interval(0, 12) == pytest.approx((0, 0.2646), abs=5e-5)
    assert ep.exact_interval(12, 12) == pytest.approx((0.7354, 1), abs=5e-5)
    assert ep.exact_interval(7, 30, 0.9) == pytest.approx(stats.binomtest(7, 30).proportion_ci(0.9))


def test_compute_mcnemar_p_value_matches_fagerland():
    assert 2 * compute_mcnemar_p_value(16, 6) == pytest.approx(0.052479, abs=5e-7)
    assert compute_mcnemar_p_value(0, 0) == 1


def test_clustered_standard_error_widens_for_related_cases():
    passed, clusters = [1] * 6 + [0] * 6, np.repeat(list("abcd"), 3)
    assert round(ep.clustered_standard_error(passed, clusters), 4) == 0.2887
    assert round(ep.clustered_standard_error(passed, range(12)), 4) == 0.1508


def test_standard_error_with_repeats_matches_simulation():
    rng = np.random.default_rng(0)
    rate = special.expit(rng.normal(1, 2, (20_000, 30)))
    simulated = (rng.binomial(4, rate) / 4).mean(axis=1).std()
    flip_rate = (2 * rate * (1 - rate)).mean()
    assert ep.standard_error(rate.mean(), 30, repeats=4, flip_rate=flip_rate) == pytest.approx(
        simulated, 0.02
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ep.required_cases(-0.05), "candidate better"),
        (lambda: ep.required_cases(0.0), "regression of 0"),
        (lambda: ep.required_cases(0.5, pass_rate=0.4), "pass rate is only 0.4"),
        (lambda: ep.required_cases(8), "write 0.08"),
        (lambda: ep.required_cases(1e-6), "more than 10,000,000"),
        (lambda: ep.paired_power(80, float("nan")), "between 0 and 1"),
        (lambda: ep.paired_power(80.5, 0.08), "whole number"),
        (lambda: ep.paired_power(80, 0.99), "more than 1"),
        (lambda: ep.detectable_regression(3), "no drop at all"),
        (lambda: ep.standard_error(0.85, 0), "at least 1"),
        (lambda: ep.wilson_interval(7, 6), "at most n"),
    ],
)
def test_power_functions_refuse_invalid_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
