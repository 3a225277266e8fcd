"""Exact error rates of the test on one rate, summed over the counts of changed verdicts."""

import itertools

import numpy as np
import pytest
from scipy import stats

from evalplan.judges.equivalence import EquivalenceTest
from evalplan.stats.paired_rates import compare_paired_rates

ALPHA, TOLERANCE = 0.05, 0.15
MIN_PROBABILITY = 1e-5


def compute_max_probability(decision, n, gain_rate, loss_rate, *, has_reference=True):
    """Return the probability of `decision`, with every omitted outcome counted toward it."""
    test = EquivalenceTest(ALPHA, has_reference)
    pairs = itertools.product(range(n + 1), repeat=2)
    outcomes = np.array(
        [(gains, losses, n - gains - losses) for gains, losses in pairs if gains + losses <= n]
    )
    probabilities = stats.multinomial.pmf(
        outcomes, n, [gain_rate, loss_rate, 1 - gain_rate - loss_rate]
    )
    other_probability = 0
    for counts, probability in zip(outcomes, probabilities, strict=True):
        if probability > MIN_PROBABILITY:
            old, new = np.repeat([0.0, 1, 1], counts), np.repeat([1.0, 0, 1], counts)
            rate = test.decide_rate(compare_paired_rates(old, new, np.ones(n), None), TOLERANCE)
            other_probability += probability * (rate.decision != decision)
    return 1 - other_probability


@pytest.mark.parametrize(("n", "gain_rate"), [(150, 0.15), (40, 0.01)])
def test_decide_rate_holds_at_tolerance_at_most_alpha(n, gain_rate):
    assert 0.01 < compute_max_probability("holds", n, gain_rate, gain_rate + TOLERANCE) <= ALPHA


def test_decide_rate_drifts_without_change_at_most_half_alpha():
    assert 0.01 < compute_max_probability("drifted", 60, 0.19, 0.19) <= ALPHA / 2


def test_decide_rate_without_reference_drifts_at_tolerance_at_most_half_alpha():
    probability = compute_max_probability("drifted", 100, 0, TOLERANCE, has_reference=False)
    assert 0.002 < probability <= ALPHA / 2
