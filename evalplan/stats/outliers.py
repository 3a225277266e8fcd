"""Runs that do not represent the system: outages and reruns. Arrays are runs × cases."""

import numpy as np
import pandas as pd

from evalplan.stats.change_evidence import estimate_dispersion
from evalplan.stats.run_levels import RunLevels, RunMatrix, compute_run_levels

FULL_RUN_FRACTION = 0.8
"""The fraction of the suite that a run must cover to represent all of it."""
OUTLIER_Z = 4
"""Standard errors from the medians of the runs on both sides. Chance gives that 1 in 15,000."""
OUTLIER_WINDOW = 5
"""The number of runs on each side, so that an outage of three runs does not move their median."""
COLLAPSE_Z = 2.5
"""A run that lost half of its score has collapsed only if sampling noise cannot explain that."""
USUAL_QUANTILE = 0.8
"""The quantile of the runs that is their usual level, even if most of them have collapsed."""
MIN_CASE_FRACTION = 0.1
"""Runs of fewer of the cases do not set the usual level, however many of them there are."""
MAX_OUTAGE_RUNS = 6
"""A collapse that lasts longer is a state of the system, with a change point at each end."""
MAX_ITERATIONS = 3
"""Each iteration estimates the noise without the last one's outliers."""


def find_collapses(matrix: RunMatrix) -> np.ndarray:
    """Return the runs that lost half of their usual score."""
    is_collapsed = np.zeros(len(matrix.counts), bool)
    size, case_count = matrix.counts.sum(axis=1), np.count_nonzero(matrix.counts, axis=1)
    is_full = case_count >= MIN_CASE_FRACTION * case_count.max()
    is_full &= size >= FULL_RUN_FRACTION * np.median(size[is_full])
    for _ in range(MAX_ITERATIONS):
        levels = compute_run_levels(matrix, ~is_collapsed if is_collapsed.any() else None)
        mean = levels.residual + levels.expected
        ratio = np.quantile((mean / levels.expected.clip(1e-9))[is_full], USUAL_QUANTILE)
        usual, previous = levels.expected * ratio, is_collapsed
        is_collapsed = (mean < usual / 2) & (usual - mean > COLLAPSE_Z * np.sqrt(levels.variance))
        if np.array_equal(is_collapsed, previous):
            break
    return is_collapsed


def find_outliers(matrix: RunMatrix) -> np.ndarray:
    """Return the brief collapses that ended, and the runs that are far from those on both sides.

    The newest run is never an outlier, since nothing shows yet that it will not last.
    """
    is_collapsed = find_collapses(matrix)
    stretch = np.cumsum(~is_collapsed)
    is_brief = np.bincount(stretch, is_collapsed)[stretch] <= MAX_OUTAGE_RUNS
    is_outlier = is_collapsed & is_brief & (stretch < stretch[-1])
    rest = np.flatnonzero(~is_outlier)
    for _ in range(MAX_ITERATIONS):
        levels = compute_run_levels(matrix, ~is_outlier if is_outlier.any() else None)
        is_far = _find_far_runs(RunLevels(*(each[rest] for each in levels)))
        if np.array_equal(is_far, is_outlier[rest]):
            break
        is_outlier[rest] = is_far
    return is_outlier


def find_reruns(has_run: np.ndarray, has_failed: np.ndarray) -> np.ndarray:
    """Return the partial runs that mostly repeat the previous run's failures, which biases them."""
    size, has_failed = has_run.sum(axis=1), has_failed[:-1]
    repeats_failures = (has_run[1:] & has_failed).sum(axis=1) >= 0.9 * size[1:]
    is_partial = size[1:] < FULL_RUN_FRACTION * size[:-1]
    return np.append(False, repeats_failures & is_partial & (has_failed.sum(1) < 0.7 * size[:-1]))


def _find_far_runs(levels: RunLevels) -> np.ndarray:
    residual, error = levels.residual, np.sqrt(levels.variance * estimate_dispersion(levels).factor)
    sides = _compute_side_medians(residual)
    margin = OUTLIER_Z * np.maximum(error, _compute_side_medians(error).max(axis=0))
    return (residual < sides.min(axis=0) - margin) | (residual > sides.max(axis=0) + margin)


def _compute_side_medians(values: np.ndarray) -> np.ndarray:
    """Return the medians of the runs before and of those after each run, or NaN at the ends."""
    before, after = (
        pd.Series(each).rolling(OUTLIER_WINDOW, min_periods=1, closed="left").median().to_numpy()
        for each in (values, values[::-1])
    )
    return np.array([before, after[::-1]])
