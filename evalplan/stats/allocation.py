"""Dividing an amount, or a whole number of trials, among groups of limited capacity."""

import numpy as np
from numpy.typing import ArrayLike


def allocate_with_capacity(
    amount: ArrayLike, capacity: np.ndarray, priority: ArrayLike = 1.0
) -> np.ndarray:
    """Return the fraction of each group's `capacity` to use so that the total is `amount`.

    Fractions are proportional to `priority` until a group is full. Groups are on the last axis.
    """
    used = np.zeros(capacity.shape)
    for _ in range(capacity.shape[-1]):  # Each iteration fills a group or reaches `amount`.
        rate = np.asarray(priority) * (used < 1)
        step = (amount - (used * capacity).sum(-1)) / np.maximum((rate * capacity).sum(-1), 1e-200)
        used = np.clip(used + rate * step[..., None], 0, 1)
    return used


def allocate_in_order(amount: float, capacity: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Return the fraction of each `capacity` to use, filling the lowest `rank` first."""
    order = np.argsort(rank, axis=-1)
    preceding = np.empty(rank.shape)
    np.put_along_axis(preceding, order, capacity[order].cumsum(axis=-1) - capacity[order], axis=-1)
    return ((amount - preceding) / capacity.clip(1e-9)).clip(0, 1)


def apportion_sample(
    total: int, proportions: np.ndarray, min_counts: np.ndarray, max_counts: np.ndarray
) -> np.ndarray:
    """Return whole numbers within the limits that add up to `total`, by Sainte-Laguë's method.

    Under that method, a larger `total` never lowers a count.
    """
    remaining = max(total - int(min_counts.sum()), 0)
    room = np.minimum(max_counts - min_counts, remaining)
    group = np.repeat(np.arange(len(proportions)), room)
    seat = np.arange(len(group)) - np.repeat(np.cumsum(room) - room - min_counts, room)
    chosen = np.argsort((seat + 0.5) / proportions[group], kind="stable")[:remaining]
    return min_counts + np.bincount(group[chosen], minlength=len(proportions))
