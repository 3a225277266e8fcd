import math

import pytest

from evalplan.stats.kappa import compute_kappa
from evalplan.stats.kappa_sample_size import (
    build_expected_proportions,
    compute_cantor_sample_size,
    compute_donner_sample_size,
)


def test_build_expected_proportions_has_given_kappa_and_pass_rate():
    proportions = build_expected_proportions(0.7, 0.85)
    assert compute_kappa(proportions) == pytest.approx(0.7)
    assert proportions.sum(axis=0) == pytest.approx([0.15, 0.85])


def test_compute_donner_sample_size_matches_kappasize():
    size = compute_donner_sample_size(0.4, 0.6, 0.3, alpha=0.05, power=0.8)
    assert size == pytest.approx(190.4550, abs=5e-5)


@pytest.mark.parametrize(("null", "true", "expected"), [(0.85, 0.70, 96), (0.70, 0.85, 117)])
def test_compute_cantor_sample_size_matches_irr(null, true, expected):
    assert math.ceil(compute_cantor_sample_size(null, true, 0.5, alpha=0.05, power=0.8)) == expected
