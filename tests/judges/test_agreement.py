import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import evalplan as ep
from evalplan.stats.kappa_sample_size import build_expected_proportions

# The examples of R's irrCAC vignettes, and of SAS as recorded in the tests of statsmodels.
IRRCAC = [[13, 0, 0], [0, 20, 7], [0, 4, 56]]
SAS = [[0, 4, 1], [0, 8, 0], [0, 1, 5]]


def expand_counts(table):
    """Return the judge's labels and the reference's, from counts with the reference as rows."""
    reference, judge = np.divmod(np.repeat(np.arange(np.size(table)), np.ravel(table)), len(table))
    return judge, reference


@pytest.mark.parametrize(
    ("table", "scheme", "kappa", "error", "digits"),
    [
        (IRRCAC, "unweighted", 0.7964094, 0.05891072, 7),
        (IRRCAC, "quadratic", 0.8921569, 0.03535151, 7),
        (SAS, "unweighted", 0.4842, 0.1380, 4),
        (SAS, "linear", 0.4701, 0.1457, 4),
    ],
)
def test_agreement_kappa_matches_irrcac_and_sas(table, scheme, kappa, error, digits):
    result = ep.agreement(*expand_counts(table), scheme=scheme)
    observed = result.kappa, result.kappa_standard_error
    assert observed == pytest.approx((kappa, error), abs=0.5 * 10**-digits)


def test_agreement_standard_error_gives_sas_wald_interval():
    result = ep.agreement(*expand_counts(SAS))
    ends = result.kappa + np.array([-1, 1]) * 1.959964 * result.kappa_standard_error
    assert ends == pytest.approx([0.2137, 0.7547], abs=5e-5)


@pytest.mark.parametrize(
    ("scheme", "value", "error"),
    [("unweighted", 0.8493305, 0.04321747), ("quadratic", 0.9402369, 0.01792019)],
)
def test_agreement_ac1_matches_irrcac(scheme, value, error):
    result = ep.agreement(*expand_counts(IRRCAC), scheme=scheme)
    assert (result.ac1.value, result.ac1_standard_error) == pytest.approx((value, error), abs=5e-8)


@pytest.mark.parametrize("scheme", [None, "linear", "quadratic"])
def test_agreement_with_weights_matches_scikit_learn(scheme):
    rng = np.random.default_rng(0)
    a, weights = rng.integers(4, size=200), rng.random(200)
    b = np.where(rng.random(200) < 0.6, a, rng.integers(4, size=200))
    observed = ep.agreement(a, b, weights, scheme=scheme or "unweighted").kappa
    assert observed == pytest.approx(cohen_kappa_score(a, b, weights=scheme, sample_weight=weights))


def test_agreement_is_undefined_for_constant_labels():
    result = ep.agreement([1] * 6, [1] * 6)
    assert math.isnan(result.kappa)
    assert result.agreement.value == 1
    assert result.agreement.interval == pytest.approx((0.6097, 1), abs=5e-5)
    assert result.interval.low < 0.1 < 0.8 < result.interval.high
    assert result.to_dict()["kappa"] is None


def test_agreement_depends_only_on_weight_ratios():
    a, b, weights = [1, 1, 0, 0, 1], [1, 0, 0, 1, 1], np.array([4, 1, 3, 1, 1])
    assert ep.agreement(a, b).kappa == pytest.approx(0.1667, abs=5e-5)
    assert ep.agreement(a, b, weights).kappa == pytest.approx(0.5833, abs=5e-5)
    scaled = ep.agreement(a, b, 1e200 * weights)
    assert scaled.interval == pytest.approx(ep.agreement(a, b, weights).interval)


def test_agreement_keeps_distance_of_unused_level():
    result = ep.agreement([1, 2, 5, 5, 2, 1], [2, 2, 5, 2, 1, 1], scheme="quadratic")
    assert result.kappa == pytest.approx(0.6292, abs=5e-5)


def test_agreement_requires_order_of_text_levels():
    a, b = ["low", "mid", "top", "top"], ["mid", "mid", "top", "low"]
    with pytest.raises(ep.InputError, match="in order"):
        ep.agreement(a, b, scheme="linear")
    ordered = ep.agreement(a, b, scheme="linear", levels=["mid", "low", "top"])
    assert ordered.kappa == cohen_kappa_score(a, b, weights="linear", labels=["mid", "low", "top"])


def test_agreement_uses_second_argument_as_reference():
    result = ep.agreement(*expand_counts([[6, 4], [9, 81]]))
    assert result.confusion.tolist() == [[6, 4], [9, 81]]
    observed = result.specificity.value, result.sensitivity.value, result.shift.value
    assert observed == pytest.approx((0.6, 0.9, -0.05))


def test_agreement_counts_missing_labels():
    result = ep.agreement([True, "FAIL", None, "1", np.nan, 0], [1, 0, 1, "pass", 0, pd.NA])
    assert (result.kappa, result.items) == (1, 3)
    assert (result.missing_verdicts, result.missing_references) == (2, 1)


def test_agreement_normalizes_unicode_labels():
    result = ep.agreement(["R\u00e9ussi", "rat\u00e9"], ["re\u0301ussi", "rate\u0301"])
    assert (result.kappa, len(result.levels)) == (1, 2)


def test_agreement_aligns_series_by_id():
    a = pd.Series([1, 0, 1, 0], list("abcd"))
    assert ep.agreement(a, a[::-1]).kappa == 1


def test_agreement_breaks_down_by_group():
    a, b = expand_counts([[20, 5], [7, 68]])
    by = pd.DataFrame({"category": np.arange(100) % 2, "criterion": "tone"})
    groups = ep.agreement(a, b, by=by).groups
    expected = [cohen_kappa_score(a[rows], b[rows]) for rows in (np.s_[::2], np.s_[1::2], np.s_[:])]
    assert [group.kappa.value for group in groups] == pytest.approx(expected)


@pytest.mark.parametrize(("n", "pass_rate", "kappa"), [(30, 0.95, 0.88), (50, 0.85, 0.5)])
def test_agreement_interval_covers_small_imbalanced_samples(n, pass_rate, kappa):
    rare_cells = itertools.product(range(15), range(13), range(13))
    tables = np.array([(*counts, n - sum(counts)) for counts in rare_cells if sum(counts) <= n])
    proportions = build_expected_proportions(kappa, pass_rate).ravel()
    probabilities = stats.multinomial.pmf(tables, n, proportions)
    # The coverage is exact, except that the omitted tables all count as misses.
    coverage = 0
    for table, probability in zip(tables, probabilities, strict=True):
        if probability > 3e-5:
            low, high = ep.agreement(*expand_counts(table.reshape(2, 2))).interval
            coverage += probability * (low <= kappa <= high)
    assert coverage >= 0.945


def test_agreement_counts_identical_cluster_once():
    a, b = expand_counts([[20, 8], [7, 65]])
    copies = np.repeat(a, 5), np.repeat(b, 5)
    once, clustered = ep.agreement(a, b), ep.agreement(*copies, clusters=np.arange(500) // 5)
    assert clustered.interval == pytest.approx(once.interval, abs=0.02)
    assert np.ptp(clustered.interval) > 2 * np.ptp(ep.agreement(*copies).interval)


def measure_clusters(agreement_rates):
    """Return the agreement on clusters of 1,000 items that have these raw agreement rates."""
    reference = np.resize([0, 1], 1000 * len(agreement_rates))
    agrees = (np.arange(1000) < 1000 * np.c_[agreement_rates]).ravel()
    clusters = np.arange(len(reference)) // 1000
    return ep.agreement(np.where(agrees, reference, 1 - reference), reference, clusters=clusters)


def test_agreement_matches_t_interval_on_ten_clusters():
    rates = np.linspace(0.5, 0.86, 10)
    expected = stats.t.interval(0.95, 9, rates.mean(), stats.sem(rates))
    assert np.ptp(measure_clusters(rates).agreement.interval) == pytest.approx(
        np.ptp(expected), rel=0.12
    )


def test_agreement_flags_few_clusters():
    assert measure_clusters(np.linspace(0.6, 0.9, 9)).has_few_clusters
    assert not measure_clusters(np.linspace(0.6, 0.9, 10)).has_few_clusters


def test_agreement_flags_imbalanced_labels():
    assert ep.agreement(*expand_counts([[2, 3], [3, 92]])).is_imbalanced
    assert not ep.agreement(*expand_counts([[47, 3], [3, 47]])).is_imbalanced


def test_agreement_widens_interval_by_kish_factor():
    a, b = expand_counts([[200, 80], [70, 650]])
    weights = np.resize([1, 9], 1000)
    widths = [np.ptp(ep.agreement(a, b, each).interval) for each in (weights, None)]
    assert widths[0] / widths[1] == pytest.approx(np.sqrt(41) / 5, abs=0.06)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 0], [1]), "`a` has 2, `b` has 1"),
        ((None, [1]), "`a` must be a list"),
        (([], []), "No item"),
        (([1, None], [None, 1]), "No item"),
        (([1, 0], [1, 0], [1, -1]), "item number 2 is -1"),
        (([1, 0], [1, 0], [1, np.nan]), "item number 2"),
        (([1, 0], [1, 0], pd.Series([1, None], ["x", "y"])), "item y is missing"),
        (([1, 0], ["good", "bad"]), "no label in common"),
        ((np.linspace(0, 1, 50), np.linspace(0, 1, 50)), "50 different labels"),
        (([[1, 0]], [[1, 0]]), "one value per item"),
    ],
)
def test_agreement_rejects_invalid_input(arguments, message):
    with pytest.raises(ep.InputError, match=message):
        ep.agreement(*arguments)
