import numpy as np
import pytest
from scipy import optimize

from evalplan.stats.allocation import allocate_with_capacity, apportion_sample
from evalplan.stats.distributions import bin_scores, compute_mean, fit_constrained_mle


def test_bin_scores_preserves_the_mean():
    scores = np.random.default_rng(0).random(50)
    assert compute_mean(bin_scores(scores, 9)) == pytest.approx(scores)
    assert bin_scores([np.nan, 1], 2).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("level_count", [2, 5])
@pytest.mark.parametrize("mean", [0.2, 0.55, 0.9])
def test_fit_constrained_mle_matches_a_general_optimizer(level_count, mean):
    rng = np.random.default_rng(level_count)
    counts = rng.integers(1, 9, (3, level_count)).astype(float)
    counts[0, 0] = counts[1, -1] = 0  # The fit may have to use a level that was not observed.
    weights, sizes = np.array([0.5, 0.3, 0.2]), counts.sum(axis=1)
    reference = optimize.minimize(
        lambda flat: -counts.ravel() @ np.log(flat),
        np.full(counts.size, 1 / level_count),
        bounds=[(1e-9, 1)] * counts.size,
        constraints=[
            {"type": "eq", "fun": lambda flat: flat.reshape(counts.shape).sum(axis=1) - 1},
            {
                "type": "eq",
                "fun": lambda flat: compute_mean(flat.reshape(counts.shape)) @ weights - mean,
            },
        ],
        tol=1e-12,
    )
    fitted = fit_constrained_mle(counts / sizes[:, None], sizes, weights, mean)
    assert fitted.ravel() == pytest.approx(reference.x, abs=2e-4)


def test_allocate_with_capacity_moves_the_excess_to_other_groups():
    used = allocate_with_capacity(5, np.array([1.0, 4, 4]), np.array([10, 1, 1]))
    assert used == pytest.approx([1, 0.5, 0.5])


def test_apportion_sample_respects_the_limits():
    counts = apportion_sample(
        10, np.array([8.0, 1.9, 0.1]), np.array([0, 0, 1]), np.array([6, 9, 9])
    )
    assert counts.tolist() == [6, 3, 1]
