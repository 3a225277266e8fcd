import numpy as np
import pytest

import evalplan as ep
from evalplan.stats.confusion import MISSING, ConfusionPosterior, SamplingDesign
from evalplan.stats.misclassification import (
    compute_rogan_gladen,
    correct_pool_pass_rate,
    correct_run_pass_rate,
)


def test_compute_rogan_gladen_matches_epir():
    assert compute_rogan_gladen(45 / 150, 0.96, 0.89) == pytest.approx(0.223529, abs=5e-7)
    rates = np.array([6 / 151, *ep.exact_interval(6, 151)])
    expected = [-0.037334, -0.065410, 0.012882]
    assert compute_rogan_gladen(rates, 0.964, 0.927) == pytest.approx(expected, abs=5e-7)


def test_correct_run_pass_rate_covers_rate_unlike_slice():
    rng, is_covered = np.random.default_rng(0), []
    proportions = [0.15 * 0.7, 0.15 * 0.3, 0.85 * 0.04, 0.85 * 0.96]
    for counts in rng.multinomial(300, proportions, 1500):
        passed = int(rng.binomial(400, 0.6 * 0.96 + 0.4 * 0.3))
        confusion = ConfusionPosterior.from_counts(counts.reshape(2, 2))
        low, high = correct_run_pass_rate(passed, 400, confusion).interval
        is_covered.append(low <= 0.6 <= high)
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.014)  # 2.5 standard errors.


def test_correct_run_pass_rate_rejects_judge_at_chance():
    with pytest.raises(ep.InputError, match="beat chance"):
        correct_run_pass_rate(50, 100, ConfusionPosterior.from_counts(np.full((2, 2), 25)))


def test_correct_pool_pass_rate_uses_unlabelled_verdicts():
    verdicts = np.repeat([1, 1, 0, 0, 1, 0], [45, 5, 10, 40, 750, 150])
    reference = np.repeat([1, 0, 1, 0, MISSING], [45, 5, 10, 40, 900])
    estimate = correct_pool_pass_rate(reference, verdicts, SamplingDesign(np.ones(1000)))
    assert estimate.value == pytest.approx(0.8 * 0.9 + 0.2 * 0.2)
    # The standard error of the post-stratified mean, with the strata's own sampling error.
    variance = 0.8**2 * 0.09 / 50 + 0.2**2 * 0.16 / 50 + 0.7**2 * 0.16 / 1000
    assert np.ptp(estimate.interval) == pytest.approx(2 * 2.05 * np.sqrt(variance), rel=0.05)
