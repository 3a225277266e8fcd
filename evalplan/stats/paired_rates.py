"""The difference between two rates on the same items, with weights, clusters and missing values."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from evalplan.stats.confusion import DRAW_COUNT, TAIL_PROBABILITY, Estimate, compute_interval
from evalplan.stats.intervals import Interval


@dataclass(frozen=True)
class PairedDifference:
    """The new rate minus the old one.

    Attributes:
        item_count: The number of items that have both outcomes.
        old: The old rate on those items.
        new: The new rate on those items.
        p_value: Of McNemar's exact two-sided test (1947), on the effective counts.
        lower_draws: Draws of the difference under the assumptions that minimize it.
        upper_draws: Draws of the difference under the assumptions that maximize it.
    """

    item_count: int
    old: float
    new: float
    p_value: float
    lower_draws: np.ndarray
    upper_draws: np.ndarray

    @property
    def value(self) -> float:
        return self.new - self.old

    def estimate(self, tail_probability: float = TAIL_PROBABILITY) -> Estimate:
        """Return the difference, with an interval that has `tail_probability` beyond each end."""
        low = compute_interval(self.value, self.lower_draws, tail_probability).low
        high = compute_interval(self.value, self.upper_draws, tail_probability).high
        return Estimate(self.value, Interval(low, high))


def compare_paired_rates(
    old: np.ndarray, new: np.ndarray, weights: np.ndarray, clusters: np.ndarray | None
) -> PairedDifference:
    """Compare two arrays of outcomes: 1, 0, or NaN where one is missing.

    Each end of the interval adds one adverse pseudo-item, as the Clopper-Pearson interval does,
    and imputes the adverse value for each missing outcome.
    """
    paired_weights = weights * ~np.isnan(old + new)
    if not paired_weights.any():
        return PairedDifference(0, math.nan, math.nan, 1.0, np.array([-1.0]), np.array([1.0]))
    changes = np.nan_to_num(new - old) * paired_weights
    # Dividing a total weight by one of these gives an effective count. Without weights and
    # clusters both are 1, and the test is exact.
    change_unit = _compute_unit_weight(changes if changes.any() else weights, clusters)
    item_unit = max(change_unit, _compute_unit_weight(weights, None))

    rng = np.random.default_rng(0)
    observed_weights = weights * ~(np.isnan(old) & np.isnan(new))

    def draw_upper_bound(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        steps = np.nan_to_num(end, nan=1) - np.nan_to_num(start, nan=0)
        increased, decreased, unchanged = (
            rng.gamma(observed_weights[steps == step].sum() / unit, unit, DRAW_COUNT)
            for step, unit in ((1, change_unit), (-1, change_unit), (0, item_unit))
        )
        increased += rng.exponential(item_unit, DRAW_COUNT)
        return (increased - decreased) / (increased + decreased + unchanged)

    return PairedDifference(
        item_count=int(np.count_nonzero(paired_weights)),
        old=float(np.average(np.nan_to_num(old), weights=paired_weights)),
        new=float(np.average(np.nan_to_num(new), weights=paired_weights)),
        p_value=_compute_two_sided_p_value(changes / change_unit),
        lower_draws=-draw_upper_bound(new, old),
        upper_draws=draw_upper_bound(old, new),
    )


def _compute_unit_weight(values: np.ndarray, clusters: np.ndarray | None) -> float:
    """Return the weight of one independent observation among the signed weights `values`."""
    cluster_sum_of_squares = 0 if clusters is None else (np.bincount(clusters, values) ** 2).sum()
    return float(max(cluster_sum_of_squares, values @ values) / np.abs(values).sum())


def _compute_two_sided_p_value(changes: np.ndarray) -> float:
    """Return McNemar's p-value. The incomplete beta function admits fractional counts."""
    min_count, max_count = sorted(np.maximum(sign * changes, 0).sum() for sign in (1, -1))
    if not max_count:
        return 1.0
    return min(1.0, 2 * float(special.betainc(max_count, min_count + 1, 0.5)))
