"""The power of a one-wave test: the one model behind the plan, the gate and the backtest."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from scipy.optimize import elementwise

from evalplan.config import Config
from evalplan.errors import InputError
from evalplan.parameters import DEFAULT_MAX_REPEATS, Parameters
from evalplan.regression.baseline import Baseline
from evalplan.regression.screening import MAX_BASELINE_RUNS
from evalplan.regression.subsets import SubsetDesign
from evalplan.stats.distributions import compute_mean, compute_variance, fit_constrained_mle
from evalplan.stats.power import add_churn, paired_power, solve_sample_size
from evalplan.stats.score_test import StratifiedSample
from evalplan.stats.sequential.scenarios import compute_target_variance
from evalplan.stats.strata import COLLAPSE_SEVERITY, Strata

SIMULATED_PUSHES, ERROR_QUANTILES = 3000, 60
MAX_SIMULATED_BREAKS = 40
"""From this many expected failures on, the normal approximation needs no check."""
MIN_LIMITING_FRACTION = 0.25
"""The fraction of the target variance below which the baseline's own hardly limits a push."""
MIN_USEFUL_POWER, POWER_TOLERANCE = 0.5, 0.05
"""Short of the goal, repeats are run if they reach this power, to within this of their limit."""


class PowerModel(ABC):
    """The power of a one-wave test on one suite, for the hardest drop with the assumed churn.

    Attributes:
        parameters: The goal.
        case_count: The size of the suite.
        mean_score: Its mean on 0–1.
        min_trial_count: The smallest possible design.
        max_trial_count: The largest, with repeats.
    """

    parameters: Parameters
    case_count: int
    mean_score: float
    min_trial_count: int
    max_trial_count: int

    @abstractmethod
    def compute_power(self, trial_count: ArrayLike, regression: ArrayLike) -> np.ndarray:
        """Return the power of designs of these sizes for these drops. The arguments broadcast."""

    @abstractmethod
    def resize_suite(self, case_count: int) -> PowerModel:
        """Return the model for a suite of such cases, cut or grown to `case_count`."""

    @abstractmethod
    def add_judge_noise(self, flip_rate: float) -> PowerModel:
        """Return the model under a judge that adds `flip_rate` to the suite's, with churn."""

    def estimate_power(self, trial_count: int, regression: float | None = None) -> float:
        """Return the power that may be stated for one design, by default for the target drop."""
        regression = self.parameters.regression if regression is None else regression
        return float(self.compute_power(trial_count, regression))

    @cached_property
    def required_trial_count(self) -> int | None:
        """The smallest design that has the required power, or None if none does."""
        regression, power = self.parameters.regression, self.parameters.power
        count = solve_sample_size(
            lambda counts: self.compute_power(counts, regression), power, self.max_trial_count
        )
        count = count and max(count, self.min_trial_count)
        while count and self.estimate_power(count) < power:
            is_largest = count == self.max_trial_count
            count = None if is_largest else min(math.ceil(1.03 * count), self.max_trial_count)
        return count

    @cached_property
    def useful_trial_count(self) -> int:
        """The required design, or else the whole suite with as many repeats as pay."""
        if self.required_trial_count:
            return self.required_trial_count
        counts = np.geomspace(self.case_count, self.max_trial_count, 12).round().astype(int)
        power = self.compute_power(counts, self.parameters.regression)
        is_enough = (power >= power[-1] - POWER_TOLERANCE) | (power[-1] < MIN_USEFUL_POWER)
        return int(counts[is_enough.argmax()])

    def solve_regression(self, trial_count: ArrayLike) -> np.ndarray:
        """Return the smallest drop that each design detects with the required power, or NaN."""

        def compute_excess(log_drop: np.ndarray, count: np.ndarray) -> np.ndarray:
            return self.compute_power(count.astype(int), np.exp(log_drop)) - self.parameters.power

        result = elementwise.find_root(
            compute_excess,
            (math.log(1e-4), math.log(max(0.99 * self.mean_score, 1e-4))),
            args=(np.asarray(trial_count, float),),
            tolerances={"xatol": 1e-3, "fatol": 1e-3},
        )
        return np.where(result.success, np.exp(result.x), np.nan)

    def solve_suite_size(self) -> int | None:
        """Return how large a suite of such cases must be for one trial each to have the power."""
        regression, power = self.parameters.regression, self.parameters.power
        compute = np.vectorize(lambda size: self.resize_suite(size).compute_power(size, regression))
        size = solve_sample_size(compute, power, 1000 * self.case_count, window=0)
        return size and max(size, self.case_count + 1)


@dataclass(frozen=True, eq=False)
class McNemarPowerModel(PowerModel):
    """Exact McNemar on a random subset against one run, for a suite without a history."""

    parameters: Parameters
    case_count: int
    mean_score: float
    min_trial_count: int = 1

    @property
    def max_trial_count(self) -> int:  # type: ignore[override]
        return self.case_count

    def compute_power(self, trial_count: ArrayLike, regression: ArrayLike) -> np.ndarray:
        flip_rate = add_churn(self.parameters.flip_rate, self.parameters.churn)
        regression = np.minimum(regression, 1 - flip_rate)
        return np.asarray(paired_power(trial_count, regression, flip_rate, self.parameters.alpha))

    def resize_suite(self, case_count: int) -> Self:
        return replace(self, case_count=case_count)

    def add_judge_noise(self, flip_rate: float) -> Self:
        total = float(np.clip(self.parameters.flip_rate + flip_rate, 0, 1))
        return replace(self, parameters=replace(self.parameters, flip_rate=total))


@dataclass(frozen=True, eq=False)
class StratifiedPowerModel(PowerModel):
    """`select` and then `compare`, against a history.

    Attributes:
        design: Draws the subsets.
        label: Each case's stratum.
        strata: The suite.
        max_repeats: The most trials of an average case.
    """

    parameters: Parameters
    design: SubsetDesign
    label: np.ndarray
    strata: Strata
    max_repeats: int
    _estimates: dict[tuple[int, float], float] = field(default_factory=dict, init=False)
    # It depends on `design` and `label` alone, so copies with other strata share it.
    _effective_trials: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def from_baseline(
        cls, main: Baseline, parameters: Parameters, max_repeats: int = DEFAULT_MAX_REPEATS
    ) -> Self:
        return cls(
            parameters, SubsetDesign(main), *main.stratify(parameters.flip_rate), max_repeats
        )

    def __post_init__(self) -> None:
        case_count = round(self.strata.size.sum())
        # Repeats cannot be weighed against a baseline whose own variance is unknown.
        max_repeats = self.max_repeats if self.strata.has_repeats else 1
        vars(self).update(
            case_count=case_count,
            mean_score=self.strata.mean_score,
            min_trial_count=min(self.design.min_case_count, case_count),
            max_trial_count=case_count * max_repeats,
        )

    def compute_power(self, trial_count: ArrayLike, regression: ArrayLike) -> np.ndarray:
        return (
            self._build_samples(trial_count, regression)
            .approximate_power(self.parameters.alpha)
            .min(axis=-1)
        )

    def estimate_power(self, trial_count: int, regression: float | None = None) -> float:
        """With few expected failures, power rises in steps, so a simulation checks the formula."""
        regression = self.parameters.regression if regression is None else regression
        if (key := (trial_count, regression)) not in self._estimates:
            samples = self._build_samples(trial_count, regression)
            power = samples.approximate_power(self.parameters.alpha)
            self._estimates[key] = float(power.min())
            if trial_count * regression < MAX_SIMULATED_BREAKS:
                simulated = self._simulate_power(
                    samples.trial_counts[0], samples.pmf[power.argmin()]
                )
                self._estimates[key] = min(self._estimates[key], simulated)
        return self._estimates[key]

    def resize_suite(self, case_count: int) -> Self:
        factor = case_count / self.case_count
        strata = replace(self.strata.scale_baseline(factor), size=self.strata.size * factor)
        return replace(self, strata=strata)

    def add_judge_noise(self, flip_rate: float) -> Self:
        """The judge replaces a fraction of the scores with draws from the suite's distribution."""
        strata = self.strata
        marginal = strata.weights @ strata.pmf
        between = strata.weights @ (compute_mean(strata.pmf) - compute_mean(marginal)) ** 2
        added = max(flip_rate / 2, 0)
        # `flip_rate` is net of the churn that the noise hides. Here, noisy strata hide it again.
        churn = self.parameters.churn
        added += churn * min(added / max(between - churn, 1e-9), 1)
        kept = math.sqrt(1 - added / between) if added < between else float(not added)
        mean = strata.mean_score
        if added > between:  # More noise than that moves the mean toward a coin flip's.
            coin = np.isin(np.arange(len(marginal)), [0, len(marginal) - 1]) / 2
            mixtures = np.linspace(marginal, coin, 200)
            variances = compute_variance(mixtures)
            marginal = mixtures[np.abs(variances - variances[0] - added + between).argmin()]
            mean = float(compute_mean(marginal))
        noisy = replace(
            strata,
            pmf=marginal + kept * (strata.pmf - marginal),
            baseline_mean=mean + kept * (strata.baseline_mean - strata.mean_score),
            within_variance=strata.within_variance
            + added * self.case_count / strata.baseline_trial_count,
            baseline_variance=strata.baseline_variance + added / strata.baseline_trial_count,
        )
        return replace(self, strata=noisy)

    def add_runs(self, run_count: int) -> Self:
        """Return the model after `run_count` more full runs of main, with the same run variance."""
        strata = self.strata
        if not strata.has_repeats:
            variance = strata.weights @ compute_variance(strata.pmf) / strata.baseline_trial_count
            strata = replace(strata, baseline_variance=float(variance), has_repeats=True)
        factor = 1 + run_count * self.case_count / strata.baseline_trial_count
        return replace(self, strata=strata.scale_baseline(factor))

    def solve_added_runs(self) -> int | None:
        """Return how many more full runs of main would give some design the required power.

        If one has it already, return the number that doubles the baseline, if that can matter.
        """

        def compute_max_power(run_count: int) -> float:
            model = self.add_runs(run_count)
            return model.estimate_power(model.max_trial_count)

        run_count = round(self.strata.baseline_trial_count / self.case_count)
        if (room := MAX_BASELINE_RUNS - run_count) < 1:
            return None
        if self.required_trial_count:
            fraction = self.strata.compute_irreducible_variance(
                compute_mean(self.strata.pmf)
            ) / compute_target_variance(self.parameters)
            return (
                min(run_count, room)
                if fraction > MIN_LIMITING_FRACTION or not self.strata.has_repeats
                else None
            )
        return solve_sample_size(
            np.vectorize(compute_max_power), self.parameters.power, room, window=0
        )

    def _count_effective_trials(self, trial_count: int) -> np.ndarray:
        """Return the number of equally weighted trials that each stratum's sample is worth."""
        factor = self.case_count / len(self.label)
        count = max(round(trial_count / factor), self.design.min_case_count)
        if count not in self._effective_trials:
            variance = self.design.compute_weights(count) / self.design.allocate_repeats(count)
            size = np.bincount(self.label)
            self._effective_trials[count] = size**2 / np.bincount(self.label, variance)
        return factor * self._effective_trials[count]

    def _build_samples(self, trial_count: ArrayLike, regression: ArrayLike) -> StratifiedSample:
        """Return the expected samples after a drop in each stratum alone, and then in all."""
        strata, stratum_count = self.strata, len(self.strata.size)
        sizes, index = np.unique(trial_count, return_inverse=True)
        counts = np.array([self._count_effective_trials(size) for size in sizes])
        counts = counts[index.reshape(np.shape(trial_count))][..., None, :]
        exposure = np.vstack([np.eye(stratum_count) + 1e-6, np.ones(stratum_count)])
        drops = np.asarray(regression)[..., None] + np.zeros(len(exposure))
        pmf = strata.apply_change(
            drops, self.parameters.churn, break_exposure=exposure, severity=COLLAPSE_SEVERITY
        )
        pmf = fit_constrained_mle(pmf, strata.size, strata.weights, strata.mean_score - drops)
        pmf = np.broadcast_to(pmf, np.broadcast_shapes(pmf.shape, (*counts.shape, 1)))
        return StratifiedSample(strata, strata.weights, counts, pmf, strata.mean_score)

    def _simulate_power(self, trial_counts: np.ndarray, pmf: np.ndarray) -> float:
        strata, rng = self.strata, np.random.default_rng(0)
        # Systematic rounding keeps each push's total, and each stratum's mean, as they are.
        edges = np.append(0, trial_counts.cumsum()) + rng.random((SIMULATED_PUSHES, 1))
        counts = np.diff(edges.astype(int))
        # The true mean differs from the baseline's by quantiles of the irreducible error.
        error = special.ndtri((np.arange(ERROR_QUANTILES) + 0.5) / ERROR_QUANTILES)
        mean = compute_mean(pmf) @ strata.weights + error * np.sqrt(
            strata.compute_irreducible_variance(compute_mean(pmf))
        )
        shifted = fit_constrained_mle(pmf, strata.size, strata.weights, mean)
        level_counts = rng.multinomial(counts, np.resize(shifted, (SIMULATED_PUSHES, *pmf.shape)))
        sample = StratifiedSample.from_counts(strata, level_counts.astype(float))
        return float(np.mean(sample.compute_p_value() <= self.parameters.alpha))


def build_power_model(config: Config, main: Baseline | None) -> PowerModel:
    """Return the model for a history, or without one for the suite that `config` describes."""
    if main is not None:
        return StratifiedPowerModel.from_baseline(
            main, config.get_parameters(), config.harness.max_repeats
        )
    if config.suite.cases is None:
        raise InputError(
            "there is nothing to plan: give `runs`, or a configuration with suite.cases. "
            "`evalplan plan --example` shows a worked example."
        )
    return McNemarPowerModel(config.get_parameters(), config.suite.cases, config.suite.pass_rate)
