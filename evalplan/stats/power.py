"""The power of a comparison of two runs, and the solvers for sample size and effect size."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from scipy import optimize

from evalplan.errors import InputError, check_count, check_fraction
from evalplan.parameters import DEFAULT_ALPHA, DEFAULT_FLIP_RATE, DEFAULT_POWER, check_error_rates
from evalplan.stats.intervals import (
    check_sizes,
    compute_binomial_tail,
    standard_error,
    unwrap_scalar,
)

MAX_SAMPLE_SIZE = 10_000_000


def add_churn(flip_rate: float, churn: float) -> float:
    """Return the flip rate to plan for. A change that fixes `churn` also breaks that much more."""
    return min(flip_rate + 2 * churn, 1.0)


def rule_of_thumb(pass_rate: float, n: ArrayLike) -> Any:
    """Return the difference between two runs that teams call significant: 1.96 × √2 × SE.

    It ignores the pairing, and its test detects a true drop of this size only half the time.

    Args:
        pass_rate: Of the suite.
        n: The number of cases, or an array of them.

    Returns:
        The difference, as a fraction.

    Example:
        >>> round(ep.rule_of_thumb(0.85, 400), 4)
        0.0495
    """
    return compute_unpaired_regression(pass_rate, n, power=0.5)


def compute_unpaired_regression(
    pass_rate: float, n: ArrayLike, *, power: float = DEFAULT_POWER
) -> Any:
    """Return the drop detected by an unpaired two-sided 5% test of two pass rates."""
    z = special.ndtri(0.975) + special.ndtri(check_fraction("power", power))
    return unwrap_scalar(z * math.sqrt(2) * standard_error(pass_rate, n))


def compute_repeated_regression(
    n: ArrayLike, *, between: float, within: float, repeats: int, alpha: float, power: float
) -> Any:
    """Return the drop detected, one-sided, with `repeats` trials of each case in both runs.

    `between` is the variance of the cases' true changes, and `within` that of one trial of a case.
    This is the normal approximation of Miller 2024, "Adding Error Bars to Evals", section 5.
    """
    z = special.ndtri(power) - special.ndtri(alpha)
    variance = between + 2 * within / check_count("repeats", repeats)
    return unwrap_scalar(z * np.sqrt(variance / check_sizes(n)))


def paired_power(
    n: ArrayLike,
    regression: ArrayLike,
    flip_rate: float = DEFAULT_FLIP_RATE,
    alpha: float = DEFAULT_ALPHA,
    *,
    two_sided: bool = False,
) -> Any:
    """Return the power of McNemar's exact test (1947) on `n` cases, summed over all outcomes.

    A case is fixed with probability `flip_rate / 2`, and breaks with that plus `regression`.

    Args:
        n: The number of cases, or an array of them.
        regression: The true drop in the pass rate, or an array of them.
        flip_rate: The probability that a case's verdict differs between two runs of the same code.
            Add twice the churn to it.
        alpha: The one-sided type I error rate.
        two_sided: Whether to split `alpha` between both directions.

    Returns:
        The probability of an alarm, in the shape of the arguments.

    Example:
        >>> round(ep.paired_power(80, 0.08), 4)
        0.5583
    """
    check_fraction("alpha", alpha)
    sizes, drops = np.broadcast_arrays(check_sizes(n), np.asarray(regression))
    power = np.empty(sizes.shape)
    for drop in np.unique(drops).tolist():
        _check_change(drop, flip_rate)
        is_selected = drops == drop
        power[is_selected] = _McNemarTest(sizes[is_selected], alpha, two_sided).compute_power(
            drop, flip_rate
        )
    return unwrap_scalar(power)


def detectable_regression(
    n: ArrayLike,
    flip_rate: float = DEFAULT_FLIP_RATE,
    alpha: float = DEFAULT_ALPHA,
    power: float = DEFAULT_POWER,
) -> Any:
    """Return the smallest drop that McNemar's exact test on `n` cases detects.

    Args:
        n: The number of cases, or an array of them.
        flip_rate: The probability that a case's verdict differs between two runs of the same code.
            Add twice the churn to it.
        alpha: The one-sided type I error rate.
        power: The required probability of detection.

    Returns:
        The drop. Where none is large enough, an array has NaN, and a single size raises InputError.

    Example:
        >>> round(ep.detectable_regression(400), 4)
        0.0355
    """
    _check_change(0.0, flip_rate)
    check_error_rates(alpha, power)

    def solve(size: int) -> float:
        test = _McNemarTest(np.array([size]), alpha)
        return solve_effect_size(
            lambda drop: test.compute_power(drop, flip_rate)[0], power, 1 - flip_rate
        )

    drops = np.vectorize(solve, otypes=[float])(check_sizes(n))
    if drops.ndim == 0 and np.isnan(drops):
        raise InputError(f"with n={n!s}, no drop at all is caught with power {power:g}.")
    return unwrap_scalar(drops)


def required_cases(
    regression: ArrayLike,
    flip_rate: float = DEFAULT_FLIP_RATE,
    alpha: float = DEFAULT_ALPHA,
    power: float = DEFAULT_POWER,
    *,
    pass_rate: float = 1.0,
    two_sided: bool = False,
) -> Any:
    """Return the fewest cases on which McNemar's exact test detects `regression`.

    Args:
        regression: The drop in the pass rate, or an array of them.
        flip_rate: The probability that a case's verdict differs between two runs of the same code.
            Add twice the churn to it.
        alpha: The one-sided type I error rate.
        power: The required probability of detection.
        pass_rate: Of the suite. A larger `regression` is refused.
        two_sided: Whether to split `alpha` between both directions.

    Returns:
        The number of cases.

    Example:
        >>> ep.required_cases(0.08)
        125
    """
    check_error_rates(alpha, power)

    def solve(drop: float) -> int:
        _check_change(drop, flip_rate)
        check_detectable(drop, pass_rate)
        cases = solve_sample_size(
            lambda n: _McNemarTest(n, alpha, two_sided).compute_power(drop, flip_rate),
            power,
            MAX_SAMPLE_SIZE,
        )
        if cases is None:
            raise InputError(f"a regression of {drop:g} needs more than {MAX_SAMPLE_SIZE:,} cases.")
        return cases

    return unwrap_scalar(np.vectorize(solve, otypes=[int])(regression))


def solve_effect_size(
    compute_power: Callable[[float], float], power: float, upper_bound: float
) -> float:
    """Return the drop at which `compute_power` reaches `power`; NaN if above `upper_bound`."""
    if upper_bound <= 0 or compute_power(upper_bound) < power:
        return math.nan
    return float(
        optimize.brentq(lambda drop: compute_power(drop) - power, 0, upper_bound, xtol=1e-9)
    )


def solve_sample_size(
    compute_power: Callable[[np.ndarray], np.ndarray],
    power: float,
    upper_bound: int,
    *,
    window: int = 24,
) -> int | None:
    """Return the smallest size at which `compute_power` reaches `power`, or None if none does.

    Power is not quite monotonic, so the `window` sizes below the bisection's result are tried too.
    """

    def is_sufficient(size: int) -> bool:
        return bool(compute_power(np.array([size]))[0] >= power)

    low, high = 0, min(64, upper_bound)
    while not is_sufficient(high):
        if high == upper_bound:
            return None
        low, high = high, min(4 * high, upper_bound)
    high = bisect.bisect_left(range(high), True, low + 1, key=is_sufficient)
    # Power rises in a sawtooth, so a slightly smaller size may suffice too.
    sizes = np.arange(max(1, high - window), high + 1)
    return int(sizes[np.argmax(compute_power(sizes) >= power)])


def check_detectable(regression: float, pass_rate: float) -> None:
    if regression == 0:
        raise InputError("no number of cases catches a regression of 0.")
    if regression > check_fraction("pass_rate", pass_rate, closed=True):
        raise InputError(
            f"a regression of {regression:g} cannot happen: the pass rate is only {pass_rate:.3g}."
        )


def _check_change(regression: float, flip_rate: float) -> None:
    if isinstance(regression, float | int) and regression < 0:
        raise InputError(
            f"`regression` is {regression:g}, which makes the candidate better, so there is no "
            "drop to catch. Give the drop as a positive fraction."
        )
    check_fraction("regression", regression, closed=True)
    if regression + check_fraction("flip_rate", flip_rate, closed=True) > 1 + 1e-12:
        raise InputError(
            f"`regression` ({regression:g}) and `flip_rate` ({flip_rate:g}) add up to more than 1."
        )


class _McNemarTest:
    """McNemar's exact test at several sizes."""

    def __init__(self, sizes: np.ndarray, alpha: float, two_sided: bool = False) -> None:
        if sizes.max() > MAX_SAMPLE_SIZE:
            raise InputError(f"n must be at most {MAX_SAMPLE_SIZE:,}, not {sizes.max():,}.")
        self.sizes, self.two_sided = sizes, two_sided
        self.level = alpha / 2 if two_sided else alpha

    def compute_power(self, drop: float, flip_rate: float) -> np.ndarray:
        """Sum over the number of discordant cases. Beyond `radius`, the terms are below 1e-13."""
        discordance = min(flip_rate + drop, 1.0)
        if discordance == 0:
            return np.zeros(len(self.sizes))
        n = self.sizes[:, None]
        radius = int(8 * math.sqrt(n.max() * discordance * (1 - discordance))) + 12
        discordant = np.maximum((n * discordance).astype(int) - radius, 0) + np.arange(
            2 * radius + 1
        )
        is_possible, discordant = discordant <= n, np.minimum(discordant, n)
        log_probability = (
            special.xlogy(discordant, discordance)
            + special.xlog1py(n - discordant, -discordance)
            - special.betaln(discordant + 1, n - discordant + 1)
            - np.log(n + 1)
        )
        totals, index = np.unique(discordant, return_inverse=True)
        critical, break_probability = (
            self._find_critical_counts(totals),
            min((flip_rate / 2 + drop) / discordance, 1.0),
        )
        rejection = compute_binomial_tail(critical, totals, break_probability)
        if self.two_sided:
            rejection += compute_binomial_tail(critical, totals, 1 - break_probability)
        terms = is_possible * np.exp(log_probability) * rejection[index.reshape(discordant.shape)]
        return np.minimum(terms.sum(axis=1), 1.0)

    def _find_critical_counts(self, discordant: np.ndarray) -> np.ndarray:
        """Return the fewest breaks among `discordant` cases that are significant."""
        guess = (discordant - special.ndtri(self.level) * np.sqrt(discordant)) / 2
        critical = np.clip(np.ceil(guess).astype(int) - 2, 0, np.maximum(discordant - 1, 0))
        while (is_too_low := compute_binomial_tail(critical, discordant, 0.5) > self.level).any():
            critical += is_too_low
        return critical
