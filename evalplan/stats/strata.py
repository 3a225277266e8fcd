"""Cases grouped by score and cost, which reduces any change to a few score distributions.

Trials drawn from a stratum in random passes over its cases vary no more than independent draws
from its pooled distribution (Hoeffding 1963, theorem 4). So a test that holds for every pmf of the
strata holds for every change to the cases.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from evalplan.stats.allocation import allocate_with_capacity
from evalplan.stats.distributions import compute_mean, compute_variance

MAX_STRATA = 8
"""More strata leave a first wave too few trials for each."""
MIN_SPLIT_GAIN = 0.01
"""A split must lower the cost of Neyman's allocation by this fraction."""
MIN_STRATUM_FRACTION = 0.03
"""A smaller stratum would rarely be sampled."""
COLLAPSE_SEVERITY = 8.0
"""The `severity` that sends practically every changed trial to the end of the scale."""
FEW_FAILURES = 20
"""With this many chance failures, a baseline estimates its own variance to about a fifth."""
VARIANCE_FLOOR = 0.005
"""The variance that a change adds to a stable case, so that stable cases are sampled too."""


def assign_strata(case_pmf: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Return each case's stratum, from greedy splits on the expected score or on the cost.

    The splits minimize Σ size × standard deviation × √cost, whose square is proportional to the
    cost of an optimally allocated sample (Cochran 1977, "Sampling Techniques", section 5.5).
    """
    mean = compute_mean(case_pmf)
    moments = np.stack([np.ones_like(mean), mean, compute_variance(case_pmf) + mean**2, cost])

    def compute_objective(sums: np.ndarray) -> np.ndarray:
        size, first, second, total_cost = sums
        variance = np.maximum(second / size - (first / size) ** 2, 0) + VARIANCE_FLOOR
        return np.sqrt(variance * size * total_cost)

    def find_split(members: np.ndarray) -> tuple[float, np.ndarray]:
        best_gain, best_part = 0.0, members
        for feature in (mean.round(9), cost):
            order = members[np.argsort(feature[members], kind="stable")]
            sums = moments[:, order].cumsum(axis=1)
            left, right = sums[:, :-1], sums[:, -1:] - sums[:, :-1]
            gain = (
                compute_objective(sums[:, -1]) - compute_objective(left) - compute_objective(right)
            )
            gain *= np.diff(feature[order]) > 0
            gain *= np.minimum(left[0], right[0]) >= MIN_STRATUM_FRACTION * len(mean)
            if gain.max(initial=0) > best_gain:
                best_gain, best_part = gain.max(), order[gain.argmax() + 1 :]
        return best_gain, best_part

    label = np.zeros(len(mean), int)
    for new_label in range(1, MAX_STRATA):
        groups = [np.flatnonzero(label == each) for each in range(new_label)]
        gain, part = max(map(find_split, groups), key=lambda split: split[0])
        total = sum(compute_objective(moments[:, group].sum(axis=1)) for group in groups)
        if 2 * gain < MIN_SPLIT_GAIN * total:
            break
        label[part] = new_label
    return label


@dataclass(frozen=True, eq=False)
class Strata:
    """What the baseline says about each stratum, and how uncertain it is.

    Attributes:
        size: The number of cases.
        baseline_mean: The observed mean score.
        pmf: The distribution to expect from an unchanged push.
        cost: The mean cost of a trial, relative to the suite's.
        within_variance: The variance of the cases' observed means within their strata.
        baseline_variance: The sampling variance of the suite's observed mean, or an upper bound.
        baseline_trial_count: The effective number of trials behind that mean.
        run_variance: The between-run variance of the difference of a push from the baseline.
        has_repeats: Whether the baseline has the repeated trials to measure `baseline_variance`.
        pmf_variants: Three equally likely values of `pmf`, where no history shows it.
        max_churn: The most churn that the scenarios of a design cover.
    """

    size: np.ndarray
    baseline_mean: np.ndarray
    pmf: np.ndarray
    cost: np.ndarray
    within_variance: float
    baseline_variance: float
    baseline_trial_count: float
    run_variance: float
    has_repeats: bool
    pmf_variants: np.ndarray | None = None
    max_churn: float = 1.0

    @cached_property
    def weights(self) -> np.ndarray:
        return self.size / self.size.sum()

    @cached_property
    def mean_score(self) -> float:
        return float(self.baseline_mean @ self.weights)

    def scale_baseline(self, factor: float) -> Strata:
        """Return the same suite with `factor` times as many baseline trials."""
        return replace(
            self,
            baseline_variance=self.baseline_variance / factor,
            baseline_trial_count=self.baseline_trial_count * factor,
        )

    def estimate_baseline_bias(self, means: np.ndarray) -> np.ndarray:
        """Return what one more chance failure would subtract from the baseline's mean.

        A baseline with too few failures understates its own variance as well. That matters to the
        extent that its failures pass at these `means`, and fully if it has none.
        """
        failures = self.weights * (1 - self.baseline_mean)
        recovered = (means @ failures + 1e-9) / (failures.sum() + 1e-9)
        failure_count = self.baseline_variance * self.baseline_trial_count**2
        return recovered / self.baseline_trial_count / (1 + failure_count / FEW_FAILURES)

    def compute_paired_variance(self, means: np.ndarray) -> np.ndarray:
        """Return what a paired test of one trial a case allows for the baseline's noise."""
        change = self.baseline_mean - means
        between = change**2 @ self.weights - (change @ self.weights) ** 2
        return np.maximum(self.within_variance + between, 0) / self.size.sum()

    def compute_irreducible_variance(self, means: np.ndarray) -> np.ndarray:
        """Return the variance of a measured drop that no number of candidate trials removes."""
        limit = np.inf if self.has_repeats else self.compute_paired_variance(means)
        variance = np.minimum(self.baseline_variance, limit) + self.run_variance
        return np.broadcast_to(variance, means.shape[:-1])

    def apply_change(
        self,
        drop: ArrayLike,
        churn: ArrayLike,
        *,
        fix_exposure: ArrayLike = 1.0,
        break_exposure: ArrayLike = 1.0,
        severity: ArrayLike = 0.0,
    ) -> np.ndarray:
        """Return the pmf after a push adds `churn` to the mean, and subtracts that plus `drop`.

        Args:
            drop: The net drop.
            churn: The gain from fixes, up to what the suite has room for.
            fix_exposure: How likely each stratum is to be fixed, relative to the others.
            break_exposure: The same for breaks.
            severity: Where a changed trial's score lands: at 0, on any level beyond the old one;
                toward +∞, at the end of the scale; toward −∞, on the next level.
        """
        index = np.arange(self.pmf.shape[-1])
        steps = index[:, None] - index
        down = (steps > 0) * np.exp(np.asarray(severity, float)[..., None, None] * steps)
        down[..., 0, 0] = 1
        down /= down.sum(axis=-1, keepdims=True)
        gain, loss = self.pmf @ down[..., ::-1, ::-1] - self.pmf, self.pmf @ down - self.pmf
        room = compute_mean(gain) * self.weights
        fixed = allocate_with_capacity(churn, room, fix_exposure)
        amount = drop + (fixed * room).sum(axis=-1)
        broken = allocate_with_capacity(amount, -compute_mean(loss) * self.weights, break_exposure)
        pmf = np.maximum(self.pmf + fixed[..., None] * gain + broken[..., None] * loss, 0)
        return pmf / pmf.sum(axis=-1, keepdims=True)
