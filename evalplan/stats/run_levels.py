"""How far each run's mean is from what its cases usually score, and how much runs vary.

Arrays are runs × cases, oldest run first.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

HETEROGENEITY_ODDS = 0.25
"""The prior odds that a history's runs vary by more than their cases explain."""
HETEROGENEITY_SCALE = 0.015
"""Of the half-t prior (3 degrees of freedom) on that standard deviation."""
STEP_ODDS = 0.03
"""The prior odds of an undetected change point before any one run."""
STEP_SCALE = 0.04
"""The prior standard deviation of its size."""
_STANDARD_DEVIATIONS = np.geomspace(1e-3, 0.4, 80)


class RunMatrix(NamedTuple):
    """The weighted number of trials, and the sums of their scores and of their squared scores."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    def select(self, index: object) -> RunMatrix:
        return RunMatrix(*(each[index] for each in self))  # type: ignore[call-overload]


class RunLevels(NamedTuple):
    """For each run: its mean residual, the sampling variance of that, and its expected mean."""

    residual: np.ndarray
    variance: np.ndarray
    expected: np.ndarray


class RunVariance(NamedTuple):
    """The between-run variance, and the first run of the change that explains most of it."""

    variance: float
    step_index: int | None = None


def compute_run_levels(matrix: RunMatrix, is_reference: np.ndarray | None = None) -> RunLevels:
    """Compare each run with its cases' means over the reference runs, which default to all."""
    reference = matrix if is_reference is None else matrix.select(is_reference)
    count, total, squares = (each.sum(axis=0) for each in reference)
    mean = total / count.clip(1e-9)
    deviance = np.maximum(squares - total * mean, 0)
    counts, is_known = matrix.counts, (count > 0).astype(float)
    size = np.maximum(counts @ is_known, 1)
    expected = counts @ mean / size
    # One more flip's variance keeps a perfectly stable suite from looking certain. It is smaller
    # to the extent that the scores vary less than verdicts with the same means would.
    flip_variance = 0.5 * (deviance.sum() + 1) / ((total * (1 - mean)).sum() + 1)
    variance = (counts @ (deviance / np.maximum(count - 1, 1)) + flip_variance) / size**2
    return RunLevels(matrix.sums @ is_known / size - expected, variance, expected)


def compute_steps(residual: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each split, the later runs' mean less the earlier ones', and its variance."""
    weight = 1 / variance
    before, total = weight.cumsum()[:-1], (weight * residual).cumsum()
    after = weight.sum() - before
    return (total[-1] - total[:-1]) / after - total[:-1] / before, 1 / before + 1 / after


def estimate_run_variance(levels: RunLevels) -> RunVariance:
    """Estimate how far the next run of main may be from the baseline, beyond sampling noise.

    Three models are averaged by their posterior probabilities: no difference between runs, a normal
    random effect for each run, and one change point. The result is the square of the posterior mean
    standard deviation plus that of the posterior mean offset of the newest runs. It is continuous
    in the data, where a significance test would switch it on or off.
    """
    residual, variance, _ = levels
    if len(residual) < 2:
        return RunVariance(0.0)
    deviation = np.append(0, _STANDARD_DEVIATIONS)
    weight = 1 / (variance + deviation[:, None] ** 2)
    centered = residual - np.average(residual + 0 * weight, axis=1, weights=weight, keepdims=True)
    # The restricted likelihood, in which the common mean is integrated out.
    log_likelihood = (np.log(weight) - weight * centered**2).sum(axis=1) - np.log(
        weight.sum(axis=1)
    )
    prior = _STANDARD_DEVIATIONS / (1 + (_STANDARD_DEVIATIONS / HETEROGENEITY_SCALE) ** 2 / 3) ** 2
    random_effects = np.log(HETEROGENEITY_ODDS * prior / prior.sum())
    random_effects += (log_likelihood[1:] - log_likelihood[0]) / 2

    step, step_variance = compute_steps(residual, variance)
    shrinkage = STEP_SCALE**2 / (STEP_SCALE**2 + step_variance)
    steps = np.log(STEP_ODDS) + (np.log1p(-shrinkage) + shrinkage * step**2 / step_variance) / 2
    offset = shrinkage * step * weight[0].cumsum()[:-1] / weight[0].sum()

    posterior = special.softmax(np.concatenate([[0], random_effects, steps]))
    step_posterior = posterior[len(deviation) :]
    random_part, step_part = posterior[: len(deviation)] @ deviation, step_posterior @ offset
    step_index = int(step_posterior.argmax()) + 1 if abs(step_part) > random_part else None
    return RunVariance(float(random_part**2 + step_part**2), step_index)
