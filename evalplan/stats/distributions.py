"""Score distributions on a grid of levels, for each stratum of a suite.

A `pmf` has the axes (..., stratum, level). The levels are equally spaced on 0–1, so a verdict is
a score with two levels.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

VERDICT_LEVEL_COUNT = 2
SCORE_LEVEL_COUNT = 9
"""Holds a 1–5 rubric exactly, and adds a variance of at most 1/256 to any other score."""
_MIN_PROBABILITY = 1e-12
"""Lets the constrained fit put mass on a level that was not observed."""
_MULTIPLIER_RANGE, _BISECTION_STEPS = 24.0, 18
"""Of the inverse hyperbolic sine of the Lagrange multiplier. Interpolation refines the root."""
_SECULAR_STEPS = 3
"""The rational iteration converges quadratically, and is exact in one step for two levels."""


@cache
def get_levels(level_count: int) -> np.ndarray:
    return np.linspace(0, 1, level_count)


def bin_scores(scores: ArrayLike, level_count: int) -> np.ndarray:
    """Split each score between its two nearest levels, preserving its mean. NaN gives zeros."""
    distance = np.abs(np.asarray(scores, float)[..., None] - get_levels(level_count))
    return np.fmax(1 - distance * (level_count - 1), 0)


def count_levels(
    group: np.ndarray, scores: np.ndarray, weights: ArrayLike, shape: tuple[int, int]
) -> np.ndarray:
    """Return groups × levels: the weighted sum of `bin_scores` over each group's scores."""
    binned = bin_scores(scores, shape[1]) * np.asarray(weights)[..., None]
    cell = np.asarray(group, np.intp)[:, None] * shape[1] + np.arange(shape[1])
    return (
        np.bincount(cell.ravel(), binned.ravel(), shape[0] * shape[1]).reshape(shape).astype(float)
    )


def compute_mean(pmf: np.ndarray) -> np.ndarray:
    return pmf @ get_levels(pmf.shape[-1])


def compute_variance(pmf: np.ndarray) -> np.ndarray:
    return np.maximum(pmf @ get_levels(pmf.shape[-1]) ** 2 - compute_mean(pmf) ** 2, 0)


def fit_constrained_mle(
    observed: np.ndarray, trial_counts: np.ndarray, weights: np.ndarray, mean: ArrayLike
) -> np.ndarray:
    """Return the pmf that best explains `observed`, among those with this overall mean.

    This is stratified empirical likelihood (Owen 2001, "Empirical Likelihood", section 11.4) with
    both ends of the scale in the support. It is also the distribution with that mean that is the
    hardest to tell from `observed`.

    Args:
        observed: The observed pmf.
        trial_counts: The size of each stratum's sample.
        weights: Each stratum's fraction of the suite.
        mean: The suite's mean score under the constraint.
    """
    leverage = weights / np.maximum(trial_counts, 1e-4)
    leverage = leverage / np.maximum((leverage * weights).sum(axis=-1, keepdims=True), 1e-12)
    excess = (compute_mean(observed) * weights).sum(axis=-1) - mean
    shape = np.broadcast_shapes(excess.shape, leverage.shape[:-1])
    excess = np.broadcast_to(excess, shape)
    # Raising the mean is lowering it on the reversed scale.
    is_reversed = (excess < 0)[..., None, None]
    start = np.maximum(np.where(is_reversed, observed[..., ::-1], observed), _MIN_PROBABILITY)
    start = np.ascontiguousarray(np.moveaxis(start, -1, 0))
    levels = get_levels(len(start))
    target = np.where(excess < 0, 1 - np.asarray(mean), mean)

    def tilt(log_multiplier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pmf = _tilt_down(start, np.sinh(log_multiplier)[..., None] * leverage)
        return pmf, (np.tensordot(levels, pmf, 1) * weights).sum(axis=-1) - target

    low, width = np.zeros(shape), _MULTIPLIER_RANGE
    for _ in range(_BISECTION_STEPS):
        width /= 2
        low = low + width * (tilt(low + width)[1] > 0)
    (upper, above), (lower, below) = tilt(low), tilt(low + width)
    fraction = np.clip(above / np.maximum(above - below, 1e-300), 0, 1)[..., None]
    pmf = np.moveaxis(upper + fraction * (lower - upper), 0, -1)
    return np.where(is_reversed, pmf[..., ::-1], pmf)


def _tilt_down(observed: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Return observed / (offset + slope × level), with the offset that normalizes it.

    The level is the first axis here. The offset solves a secular equation, by the rational
    iteration of Bunch, Nielsen and Sorensen (1978).
    """
    lowest, rest = observed[0], observed[1:]
    poles = np.multiply.outer(get_levels(len(observed))[1:], slope) + 1e-300
    offset = np.maximum((rest - poles).max(axis=0), lowest)
    for _ in range(min(_SECULAR_STEPS, len(rest))):
        inverse = 1 / (offset + poles)
        terms = rest * inverse
        value = terms.sum(axis=0)
        distance = value / (terms * inverse).sum(axis=0)
        pole = np.maximum(distance - offset, 0)
        linear = pole - lowest - value * distance
        root = np.sqrt(linear**2 + 4 * lowest * pole)
        offset = np.where(
            linear > 0, 2 * lowest * pole / (root + np.abs(linear)), (root - linear) / 2
        )
    pmf = np.concatenate([(lowest / offset)[None], rest / (offset + poles)])
    return pmf / pmf.sum(axis=0)
