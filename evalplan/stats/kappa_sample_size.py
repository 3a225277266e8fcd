"""Sample sizes for claims about Cohen's kappa between two pass/fail raters of equal pass rate."""

import bisect
import math

import numpy as np
from scipy import special

from evalplan.stats.confusion import ConfusionPosterior
from evalplan.stats.intervals import Interval
from evalplan.stats.kappa import compute_kappa, compute_kappa_influence, compute_kappa_variance

MIN_LABEL_COUNT = 10  # Below it, the prior determines the interval.
MAX_LABEL_COUNT = 1_000_000  # Bounds the search, far above any labelling budget.


def build_expected_proportions(kappa: float, pass_rate: float) -> np.ndarray:
    """Return the confusion matrix of two raters who agree at `kappa` and both pass `pass_rate`."""
    discordant = pass_rate * (1 - pass_rate) * (1 - kappa)
    return np.array(
        [[1 - pass_rate - discordant, discordant], [discordant, pass_rate - discordant]]
    )


def solve_label_count(
    kappa: float, pass_rate: float, *, floor: float | None, width: float | None, power: float
) -> int | None:
    """Return the minimum sample size at which the posterior interval meets the goals.

    The expected sample must give an interval no wider than `width`, and the sample at the
    1 − `power` quantile of kappa must give one above `floor`. None means that
    `MAX_LABEL_COUNT` is too small.
    """
    proportions = build_expected_proportions(kappa, pass_rate)
    # The most likely deviation of the proportions that raises kappa by one standard deviation.
    deviation = proportions * compute_kappa_influence(proportions, np.eye(2))
    deviation /= math.sqrt(compute_kappa_variance(proportions, np.eye(2)))

    def meets_goals(n: int) -> bool:
        expected_counts = n * proportions
        if width is not None and np.ptp(_compute_kappa_interval(expected_counts)) > width:
            return False
        adverse_counts = expected_counts - special.ndtri(power) * math.sqrt(n) * deviation
        return floor is None or _compute_kappa_interval(np.maximum(adverse_counts, 0)).low > floor

    n = bisect.bisect_left(range(MAX_LABEL_COUNT), True, lo=MIN_LABEL_COUNT, key=meets_goals)
    return n if n < MAX_LABEL_COUNT else None


def compute_donner_sample_size(
    null_kappa: float, true_kappa: float, pass_rate: float, *, alpha: float, power: float
) -> float:
    """Return the size for Donner and Eliasziw's (1992) two-sided goodness-of-fit test."""

    def compute_trinomial(kappa: float) -> np.ndarray:
        proportions = build_expected_proportions(kappa, pass_rate)
        return np.array([proportions[0, 0], 2 * proportions[0, 1], proportions[1, 1]])

    null, alternative = compute_trinomial(null_kappa), compute_trinomial(true_kappa)
    noncentrality = special.chndtrinc(special.chdtri(1, alpha), 1, 1 - power)
    return float(noncentrality / ((alternative - null) ** 2 / null).sum())


def compute_cantor_sample_size(
    null_kappa: float, true_kappa: float, pass_rate: float, *, alpha: float, power: float
) -> float:
    """Return the size for Cantor's (1996) one-sided large-sample test."""
    variances = [
        compute_kappa_variance(build_expected_proportions(kappa, pass_rate), np.eye(2))
        for kappa in (null_kappa, true_kappa)
    ]
    quantiles = special.ndtri([1 - alpha, power])
    return float((quantiles @ np.sqrt(variances) / (true_kappa - null_kappa)) ** 2)


def _compute_kappa_interval(counts: np.ndarray) -> Interval:
    return ConfusionPosterior.from_counts(counts).estimate(compute_kappa).interval
