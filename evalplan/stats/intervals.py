"""Standard errors and intervals of a pass rate, and McNemar's exact test."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from evalplan.errors import InputError, check_count, check_fraction


class Interval(NamedTuple):
    """A confidence interval.

    Attributes:
        low, high: Its ends.

    Example:
        >>> ep.exact_interval(0, 12).low
        0.0
    """

    low: float
    high: float


def check_sizes(n: ArrayLike) -> np.ndarray:
    """Return `n` as an array of positive integers."""
    sizes = np.asarray(n)
    if sizes.dtype.kind not in "iuf" or not np.all(
        np.isfinite(sizes) & (sizes >= 1) & (sizes == np.round(sizes))
    ):
        raise InputError(f"`n` must be a whole number of at least 1, not {n!r}.")
    return sizes.astype(np.int64)


def unwrap_scalar(values: ArrayLike) -> Any:
    """Return a Python scalar for a zero-dimensional array, and otherwise the array."""
    values = np.asarray(values)
    return values.item() if values.ndim == 0 else values


def standard_error(
    pass_rate: float, n: ArrayLike, *, repeats: int = 1, flip_rate: float = 0.0
) -> Any:
    """Return the binomial standard error of a pass rate.

    Repeats average away only the part of the variance that comes from flips, which is
    `flip_rate / 2` (Miller 2024, "Adding Error Bars to Evals").

    Args:
        pass_rate: Of the suite.
        n: The number of independent cases, or an array of them.
        repeats: The trials of each case.
        flip_rate: The probability that two trials of a case differ.

    Returns:
        The standard error, in the shape of `n`.

    Example:
        >>> round(ep.standard_error(0.85, 400), 4)
        0.0179
    """
    variance = check_fraction("pass_rate", pass_rate, closed=True) * (1 - pass_rate)
    within = min(check_fraction("flip_rate", flip_rate, closed=True) / 2, variance)
    variance -= within * (1 - 1 / check_count("repeats", repeats))
    return unwrap_scalar(np.sqrt(variance / check_sizes(n)))


def clustered_standard_error(passed: ArrayLike, clusters: ArrayLike) -> float:
    """Return the cluster-robust standard error of a pass rate (Liang and Zeger 1986).

    This is the sandwich estimate, with the usual G / (G - 1) correction for G clusters.

    Args:
        passed: Each case's verdict. Cases with NaN are left out.
        clusters: Each case's cluster.

    Returns:
        The standard error.

    Example:
        >>> round(ep.clustered_standard_error([1, 1, 0, 0], ["a", "a", "b", "b"]), 2)
        0.5
    """
    cases = pd.DataFrame({"passed": np.asarray(passed, float), "cluster": np.asarray(clusters)})
    cases = cases.dropna(subset="passed")
    if cases["cluster"].isna().any():
        raise InputError("every case needs a cluster; give an unrelated case a cluster of its own.")
    totals = (cases["passed"] - cases["passed"].mean()).groupby(cases["cluster"]).sum()
    if len(totals) < 2:
        raise InputError(f"a standard error needs at least 2 clusters, not {len(totals)}.")
    return math.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / len(cases)


def _get_tail_probability(passes: int, n: int, confidence: float) -> float:
    if check_count("passes", passes, min_value=0) > check_count("n", n):
        raise InputError(f"`passes` must be at most n ({n}), not {passes}.")
    return (1 - check_fraction("confidence", confidence)) / 2


def wilson_interval(passes: int, n: int, confidence: float = 0.95) -> Interval:
    """Return Wilson's score interval (1927).

    Args:
        passes: The number of cases that passed.
        n: The number of cases.
        confidence: The two-sided level.

    Returns:
        The interval for the pass rate.

    Example:
        >>> [round(end, 4) for end in ep.wilson_interval(13, 16)]
        [0.5699, 0.9341]
    """
    z = -float(special.ndtri(_get_tail_probability(passes, n, confidence)))
    center = (passes + z**2 / 2) / (n + z**2)
    half_width = z * math.sqrt(passes * (n - passes) / n + z**2 / 4) / (n + z**2)
    return Interval(
        center - half_width if passes else 0.0, center + half_width if passes < n else 1.0
    )


def exact_interval(passes: int, n: int, confidence: float = 0.95) -> Interval:
    """Return Clopper and Pearson's interval (1934), whose coverage is at least `confidence`.

    Args:
        passes: The number of cases that passed.
        n: The number of cases.
        confidence: The two-sided level.

    Returns:
        The interval for the pass rate.

    Example:
        >>> round(ep.exact_interval(0, 12).high, 4)
        0.2646
    """
    tail = _get_tail_probability(passes, n, confidence)
    low = special.betaincinv(passes, n - passes + 1, tail) if passes else 0
    high = special.betaincinv(passes + 1, n - passes, 1 - tail) if passes < n else 1
    return Interval(float(low), float(high))


def compute_binomial_tail(k: ArrayLike, n: ArrayLike, probability: ArrayLike) -> np.ndarray:
    """Return the probability of `k` or more successes in `n` trials."""
    k, n = np.asarray(k), np.asarray(n)
    tail = special.betainc(np.maximum(k, 1), np.maximum(n - k + 1, 1), probability)
    return np.where(k <= 0, 1.0, np.where(k > n, 0.0, tail))


def compute_mcnemar_p_value(broke: ArrayLike, fixed: ArrayLike) -> Any:
    """Return the one-sided p-value of McNemar's exact test for more breaks than fixes."""
    return unwrap_scalar(compute_binomial_tail(broke, np.add(broke, fixed), 0.5))
