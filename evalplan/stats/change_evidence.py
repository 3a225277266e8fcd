"""Tests of whether a window of runs differs from the other runs. Arrays are runs × cases.

Three tests look at the mean, at the failures of stable cases, and at each case against itself.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from evalplan.stats.intervals import compute_binomial_tail
from evalplan.stats.run_levels import RunLevels, RunMatrix, compute_run_levels

MIN_ROBUST_RUNS = 6
"""From this many runs on, successive differences can show that runs are overdispersed."""
MAX_SQUARED_DIFFERENCE = 10
"""A larger successive difference, relative to the typical one, is a step and not noise."""
BURST_Z = 2
"""The standard errors by which the dispersion of stable cases' failures must exceed 1."""
STABLE_PASS_RATE = 0.85
"""Cases that pass this often show a thin, suite-wide fault before the flaky ones do."""
CHANGED_FRACTIONS = (0.003, 0.03, 0.1, 0.3)
"""The fractions of changed cases that the per-case test tries."""
MIN_SCORE_GAP = 0.1
"""A case whose high and low scores are closer than this fraction of the scale is constant."""
_MAX_LOG_FACTOR = 80  # The exponential must fit in a float32.
_BLOCK_CELLS = 2**17  # Temporary arrays of this size stay in the CPU cache.


class BinaryMatrix(NamedTuple):
    """Whether each run has a trial of each case, and whether that passed or scored high."""

    counts: np.ndarray
    successes: np.ndarray

    def select(self, index: object) -> BinaryMatrix:
        return BinaryMatrix(*(each[index] for each in self))  # type: ignore[call-overload]


class Dispersion(NamedTuple):
    """The variance of the runs over their sampling variance, and its degrees of freedom."""

    factor: float
    degrees_of_freedom: float


class Evidence(NamedTuple):
    """For each window: the smallest p-value of the tests, and a log likelihood ratio to rank by."""

    p_value: np.ndarray
    strength: np.ndarray


def binarize_scores(scores: np.ndarray) -> BinaryMatrix:
    """Split each case's scores, NaN where absent, at the threshold of Otsu's method.

    The threshold does not depend on the order of the runs, so permutation tests stay exact.
    """
    is_present = ~np.isnan(scores)
    is_high = scores == 1
    is_graded = (is_present & ~is_high & (scores != 0)).any(axis=0)
    if is_graded.any() and len(scores) > 1:
        ordered = np.sort(scores[:, is_graded], axis=0)
        low_count = np.arange(1, len(scores), dtype=np.float32)[:, None]
        high_count = (is_present[:, is_graded].sum(axis=0, dtype=np.float32) - low_count).clip(0)
        sums = np.nancumsum(ordered, axis=0)
        gap = (sums[-1] - sums[:-1]) / high_count.clip(1) - sums[:-1] / low_count
        best = (low_count * high_count * gap**2).argmax(axis=0), np.arange(gap.shape[1])
        threshold = np.where(gap[best] >= MIN_SCORE_GAP, ordered[best], -1)
        is_high[:, is_graded] = scores[:, is_graded] > threshold
    return BinaryMatrix(is_present, is_high)


def estimate_dispersion(levels: RunLevels) -> Dispersion:
    """Estimate the dispersion from successive differences, which a few steps do not inflate."""
    if len(levels.residual) < MIN_ROBUST_RUNS:
        return Dispersion(1, np.inf)
    squares = np.diff(levels.residual) ** 2 / (levels.variance[1:] + levels.variance[:-1])
    typical = max(np.median(squares) / special.chdtri(1, 0.5), 1)
    squares = squares[squares <= MAX_SQUARED_DIFFERENCE * typical]
    if (factor := float(squares.mean())) <= 1:
        return Dispersion(1, np.inf)
    # Successive differences are correlated. Only the excess over 1 is estimated (Satterthwaite).
    return Dispersion(factor, 2 / 3 * len(squares) * (factor / (factor - 1)) ** 2)


class WindowTests:
    """The three tests on one stretch of runs. A window is tested against all the other runs."""

    def __init__(self, matrix: RunMatrix, binary: BinaryMatrix) -> None:
        self._levels, self._factors = compute_run_levels(matrix), CaseFactors(binary)
        self._failures = observed, expected = _count_stable_failures(binary)
        # A floor on the variance keeps a single failure from looking like a step.
        self._failure_dispersion = estimate_dispersion(
            RunLevels(observed - expected, np.maximum(expected, 0.5), expected)
        )

    def evaluate(self, starts: np.ndarray, ends: np.ndarray) -> Evidence:
        """Test the runs from each of `starts` up to each of `ends`."""
        mean = _test_mean(self._levels, starts, ends)
        stable = _test_stable_cases(*self._failures, self._failure_dispersion, starts, ends)
        cases = _test_cases(self._factors, starts, ends)
        # Where stable cases already fail in bursts, a bad run or two is weaker evidence than the
        # tests find: bursts have a heavy tail, and they make the cases of a run dependent.
        run_count = len(self._levels.residual)
        width = np.minimum(ends - starts, run_count - (ends - starts))
        excess = max(self._failure_dispersion.factor - 1 - BURST_Z * np.sqrt(3 / run_count), 0)
        p_value = np.minimum.reduce([mean.p_value, stable.p_value, cases.p_value])
        return Evidence(
            p_value ** (1 / (1 + excess / width**2)),
            np.maximum(mean.strength, stable.strength + cases.strength),
        )


class CaseFactors:
    """Log Bayes factors for a change in each case that has both outcomes.

    Without a change, the successes in a window are hypergeometric given the case's total. With
    one, they are taken as uniform. So each factor has mean 1 under no change.
    """

    def __init__(self, binary: BinaryMatrix) -> None:
        count, successes = (each.sum(axis=0, dtype=np.int32) for each in binary)
        self.varies = (successes > 0) & (successes < count)
        counts, successes = (each.compress(self.varies, axis=1) for each in binary)
        # Where every case ran in every run, one column of counts serves them all.
        self._counts = _accumulate(counts[:, :1] if counts.all() else counts)
        self._successes = _accumulate(successes)
        self._log_factorial = special.gammaln(np.arange(count.max(initial=0) + 1) + 1)
        self._log_total = self._log_choose(self._counts[-1], self._successes[-1])

    def compute(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return windows × varying cases."""
        count, successes = (each[ends] - each[starts] for each in (self._counts, self._successes))
        other_count, total = self._counts[-1] - count, self._successes[-1]
        log_ways = self._log_choose(count, successes)
        log_ways += self._log_choose(other_count, total - successes)
        support = np.minimum(total, count) - np.maximum(0, total - other_count) + 1
        return (self._log_total - log_ways).astype(np.float32) - np.log(support, dtype=np.float32)

    def _log_choose(self, total: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        look_up = self._log_factorial.take
        return look_up(total) - look_up(chosen) - look_up(total - chosen)


def mix_case_factors(log_factors: np.ndarray, fractions: tuple[float, ...]) -> np.ndarray:
    """Return fractions × windows: the log Bayes factor if that fraction of the cases changed."""
    bounded = np.minimum(log_factors, _MAX_LOG_FACTOR)
    factors, excess = np.exp(bounded), (log_factors - bounded).sum(axis=-1)
    return np.array([np.log(1 - each + each * factors).sum(axis=-1) + excess for each in fractions])


def _accumulate(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2... rows."""
    dtype = np.int32 if values.dtype.kind in "bi" else float
    return np.cumulative_sum(values, axis=0, dtype=dtype, include_initial=True)


def _sum_windows(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the sums inside and outside each window."""
    sums = _accumulate(values)
    inside = sums[ends] - sums[starts]
    return np.array([inside, sums[-1] - inside])


def _test_mean(levels: RunLevels, starts: np.ndarray, ends: np.ndarray) -> Evidence:
    dispersion = estimate_dispersion(levels)
    weights = _sum_windows(1 / levels.variance, starts, ends)
    inside, outside = _sum_windows(levels.residual / levels.variance, starts, ends) / weights
    z = np.abs(inside - outside) / np.sqrt(dispersion.factor * (1 / weights).sum(axis=0))
    return Evidence(2 * special.stdtr(dispersion.degrees_of_freedom, -z), z**2 / 2)


def _count_stable_failures(binary: BinaryMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's observed and expected failures of the stable cases."""
    count, successes = (each.sum(axis=0, dtype=np.int32) for each in binary)
    is_used = (successes >= STABLE_PASS_RATE * count) & (successes < count)
    counts, passes = (each.compress(is_used, axis=1) for each in binary)
    expected = np.einsum("rc,c->r", counts, 1 - successes[is_used] / count[is_used])
    return np.count_nonzero(counts & ~passes, axis=1), expected + 1e-9


def _test_stable_cases(
    observed: np.ndarray,
    expected: np.ndarray,
    dispersion: Dispersion,
    starts: np.ndarray,
    ends: np.ndarray,
) -> Evidence:
    """Test how the failures of stable cases divide between a window and the other runs."""
    factor, freedom = dispersion
    observed, expected = (
        _sum_windows(each / factor, starts, ends) for each in (observed, expected)
    )
    fraction = expected / expected.sum(axis=0)
    tail = compute_binomial_tail(observed, observed.sum(axis=0), fraction).min(axis=0)
    # The tail of Student's distribution allows for the error of the dispersion.
    p_value = 2 * special.stdtr(freedom, special.ndtri(tail.clip(1e-300, 0.5)))
    return Evidence(p_value, special.rel_entr(observed.clip(0), expected).sum(axis=0))


def _test_cases(factors: CaseFactors, starts: np.ndarray, ends: np.ndarray) -> Evidence:
    """The mean of the mixtures is an e-value, so its reciprocal is a p-value."""
    size = max(_BLOCK_CELLS // max(int(factors.varies.sum()), 1), 1)
    blocks = (slice(first, first + size) for first in range(0, len(starts), size))
    mixtures = np.hstack([
        mix_case_factors(factors.compute(starts[block], ends[block]), CHANGED_FRACTIONS)
        for block in blocks
    ])  # fmt: skip
    strength = np.logaddexp.reduce(mixtures.astype(float)) - np.log(len(CHANGED_FRACTIONS))
    return Evidence(np.exp(-strength.clip(0)), strength)
