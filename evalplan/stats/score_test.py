"""The stratified score test for a drop in the suite's mean.

Its variance is estimated under the hypothesis. For verdicts against one baseline run, it is close
to Tango's test for paired proportions (1998, Statistics in Medicine 17).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from evalplan.parameters import Parameters
from evalplan.stats.distributions import (
    bin_scores,
    compute_mean,
    compute_variance,
    fit_constrained_mle,
)
from evalplan.stats.intervals import Interval
from evalplan.stats.strata import Strata


@dataclass(frozen=True, eq=False)
class StratifiedSample:
    """A candidate's scores by stratum. Leading axes are separate candidates.

    Attributes:
        strata: The baseline.
        weights: Each stratum's fraction of the suite, as the sample estimates it.
        trial_counts: The effective number of equally weighted trials in each stratum.
        pmf: The observed distribution in each stratum.
        baseline_mean: The baseline's mean score on the same weights.
    """

    strata: Strata
    weights: np.ndarray
    trial_counts: np.ndarray
    pmf: np.ndarray
    baseline_mean: np.ndarray | float

    @classmethod
    def from_counts(cls, strata: Strata, level_counts: np.ndarray) -> StratifiedSample:
        """From strata × levels of counts. A stratum without a trial is estimated as unchanged."""
        counts = level_counts.sum(axis=-1)
        unchanged = bin_scores(strata.baseline_mean, level_counts.shape[-1])
        pmf = np.where(
            counts[..., None] > 0, level_counts / counts[..., None].clip(1e-9), unchanged
        )
        return cls(strata, strata.weights, counts, pmf, strata.mean_score)

    @classmethod
    def from_cases(
        cls,
        strata: Strata,
        label: np.ndarray,
        weights: np.ndarray,
        baseline_means: np.ndarray,
        level_counts: np.ndarray,
    ) -> StratifiedSample:
        """From each sampled case's stratum, sampling weight, baseline mean and level counts.

        A case without a trial is left out.
        """
        repeats = level_counts.sum(axis=-1)
        weights, repeats = weights * (repeats > 0), repeats.clip(1e-9)
        case_pmf = level_counts / repeats[..., None]
        membership = np.eye(len(strata.size))[label] * weights[..., None]

        def sum_by_stratum(values: np.ndarray) -> np.ndarray:
            return (values[..., None, :] @ membership)[..., 0, :]

        stratum_weight = membership.sum(axis=-2)
        denominator = stratum_weight.clip(1e-100)
        pmf = np.swapaxes(membership, -1, -2) @ case_pmf / denominator[..., None]
        pmf[..., 0] += stratum_weight == 0
        case_variance = sum_by_stratum(compute_mean(case_pmf) ** 2) / denominator
        trial_counts = compute_effective_sample_size(
            case_count=stratum_weight**2 / sum_by_stratum(weights).clip(1e-100),
            repeats=sum_by_stratum(weights).clip(1e-100)
            / sum_by_stratum(weights / repeats).clip(1e-100),
            sampling_fraction=(membership > 0).sum(axis=-2) / strata.size * strata.has_repeats,
            trial_variance=compute_variance(pmf),
            case_variance=(case_variance - compute_mean(pmf) ** 2).clip(0),
        )
        total = weights.sum(axis=-1).clip(1e-100)
        baseline_mean = (weights * baseline_means).sum(axis=-1) / total
        return cls(strata, stratum_weight / total[..., None], trial_counts, pmf, baseline_mean)

    @property
    def drop(self) -> np.ndarray:
        return self.baseline_mean - (self.weights * compute_mean(self.pmf)).sum(axis=-1)

    def compute_z(self, drop: ArrayLike) -> np.ndarray:
        """Return the standard errors by which the observed drop exceeds `drop`."""
        mean = self.baseline_mean - np.asarray(drop)
        fitted = fit_constrained_mle(self.pmf, self.trial_counts, self.weights, mean)
        step = np.where(self.trial_counts > 1e-6, self.weights / self.trial_counts.clip(1e-6), 0)
        fitted_mean, trial_variance = compute_mean(fitted), compute_variance(fitted)
        parts = step * self.weights * trial_variance
        variance = parts.sum(axis=-1) + 1e-30
        gap = ((step > 0) * self.weights * (fitted_mean - compute_mean(self.pmf))).sum(axis=-1)
        # The continuity correction is half a trial, less for scores that are not all 0 or 1.
        discreteness = trial_variance / (fitted_mean * (1 - fitted_mean)).clip(1e-30)
        correction = (parts * step * discreteness.clip(max=1)).sum(axis=-1) / variance / 2
        # Under the hypothesis, the candidate's extra failures show the baseline's noise as well.
        variance = variance + self.strata.compute_irreducible_variance(fitted_mean)
        variance = variance + np.maximum(gap, 0) * self.strata.estimate_baseline_bias(fitted_mean)
        return np.sign(gap) * np.maximum(np.abs(gap) - correction, 0) / np.sqrt(variance)

    def compute_p_value(self) -> np.ndarray:
        """Return the one-sided p-value for no drop."""
        return special.ndtr(-self.compute_z(0.0))

    def test(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return whether it rejects no drop at `alpha`, and the target drop at 1 − `power`."""
        drops = np.reshape([0, parameters.regression], (2, *[1] * np.ndim(self.drop)))
        null, alternative = self.compute_z(drops)
        return special.ndtr(-null) <= parameters.alpha, special.ndtr(
            -alternative
        ) >= parameters.power

    def compute_interval(self, error_rate: float = 0.05) -> Interval:
        """Return the drops that the two-sided test does not reject, for a single candidate."""
        critical, estimate = -special.ndtri(error_rate / 2), float(self.drop)
        inside, outside = np.full(2, estimate), np.array([-1.0, 0.0]) + self.baseline_mean
        for _ in range(3):  # Each iteration narrows both ends 48-fold, in one vectorized call.
            grid = np.linspace(inside, outside, 49)
            is_rejected = np.abs(self.compute_z(grid)) > critical
            is_rejected[0], is_rejected[-1] = False, True
            first = is_rejected.argmax(axis=0)
            inside, outside = grid[first - 1, [0, 1]], grid[first, [0, 1]]
        return Interval(min(float(outside[0]), estimate), max(float(outside[1]), estimate))

    def approximate_power(self, alpha: float) -> np.ndarray:
        """Return the probability of an alarm if `pmf` were the true distribution.

        The statistic is taken as normal, with the mean and the spread that it shows when the
        observed drop moves by one standard error. That fails when hardly any trial is expected to
        change, so the probability of observing half a trial's drop is an upper bound.
        """
        counts = np.maximum(self.trial_counts, 1)
        own = (self.weights**2 * compute_variance(self.pmf) / counts).sum(axis=-1) + 1e-30
        shift = np.multiply.outer([-1, 1], np.sqrt(own))
        pmf = fit_constrained_mle(
            self.pmf, counts, self.weights, self.baseline_mean - self.drop - shift
        )
        low, high = replace(self, pmf=pmf).compute_z(0.0)
        spread = (
            (high - low)
            / 2
            * np.sqrt(1 + self.strata.compute_irreducible_variance(compute_mean(self.pmf)) / own)
        )
        z = ((high + low) / 2 + special.ndtri(alpha)) / (spread + 1e-6)
        half_trial = (self.weights / self.trial_counts.clip(1e-6)).min(axis=-1) / 2
        return special.ndtr(np.minimum(z, (self.drop - half_trial) / np.sqrt(own)))


def compute_effective_sample_size(
    *,
    case_count: np.ndarray,
    repeats: np.ndarray,
    sampling_fraction: np.ndarray,
    trial_variance: np.ndarray,
    case_variance: np.ndarray,
) -> np.ndarray:
    """Return the number of independent trials whose mean is as precise as a two-stage sample's.

    Repeats count in full only to the extent that the sample covers the stratum (Cochran 1977,
    section 10.3). For the rest, the variance of the cases' means decides. One is added to each sum
    of squares, so that a few cases cannot show that repeats are worth much.
    """
    ratio = (case_count * case_variance + 1) / (case_count * trial_variance + 1)
    ratio = ratio.clip(1 / repeats, 1)
    return case_count / ((1 - sampling_fraction) * ratio + sampling_fraction / repeats)
