"""The power of a regression test whose verdicts come from an imperfect judge."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from scipy import optimize

from evalplan.config import Config
from evalplan.parameters import Parameters
from evalplan.regression.power import McNemarPowerModel, PowerModel
from evalplan.stats.confusion import TAIL_PROBABILITY
from evalplan.stats.intervals import Interval
from evalplan.stats.power import add_churn

COLLAPSE_DROP = 0.2  # The drop that a smoke test must detect: a plainly broken system.
ASSUMED_SUITE_SIZE = 2000  # Large, so that an unknown suite size does not disqualify a judge.
MAX_CASES = 20_000  # Bounds the search for a suite size, far above a typical suite.
INTERPOLATION_POINT_COUNT = 40  # Adjacent sizes then differ by 30% at most.
MIN_TARGET_DROP = 1e-4  # For a judge that may pass on nothing of a drop.
QUANTILE_GROUP_COUNT = 8  # The posterior is averaged in this many groups, not draw by draw.


class Noise(Protocol):
    """A judge's errors on verdicts or on scores. Each implementation is a frozen dataclass."""

    @property
    def is_two_stage(self) -> bool: ...

    def transform(
        self, drop: float, flip_rate: float, pass_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the judge's drop and flip rate, given the yardstick's."""


@dataclass(frozen=True)
class PowerSetting:
    """The suite and the goal of a power analysis, on the yardstick's scale.

    Attributes:
        cases: The size of the suite, or None if it is unknown.
        pass_rate: The baseline's pass rate.
        flip_rate: The fraction of verdicts that change under the null hypothesis, with churn.
        regression: The drop to detect.
        alpha: The maximum type I error rate.
        power: The minimum probability of detecting `regression`.
        history_model: The plan's power model, if the suite has a history of runs.
    """

    cases: int | None
    pass_rate: float
    flip_rate: float
    regression: float
    alpha: float
    power: float
    history_model: PowerModel | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_config(
        cls,
        config: Config,
        cases: int | None,
        pass_rate: float,
        flip_rate: float,
        history_model: PowerModel | None = None,
    ) -> PowerSetting:
        """Combine the goal of `config` with a suite whose `flip_rate` excludes churn."""
        goal = config.goal
        flip_rate = add_churn(flip_rate, goal.churn)
        return cls(
            cases, pass_rate, flip_rate, goal.regression, goal.alpha, goal.power, history_model
        )

    def build_mcnemar_model(self) -> McNemarPowerModel:
        """Return the model of a comparison with one baseline run."""
        parameters = Parameters(
            self.regression, self.alpha, self.power, churn=0, flip_rate=self.flip_rate
        )
        return McNemarPowerModel(parameters, self.cases or ASSUMED_SUITE_SIZE, self.pass_rate)


@dataclass(frozen=True, eq=False)
class JudgedPowerModel(PowerModel):
    """A suite's power model under a judge, averaged over the posterior of the judge's errors.

    Each `regression` is on the yardstick's scale. For the yardstick itself, the model equals
    `suite_model`.

    Attributes:
        noise: The judge's errors.
        setting: The suite under the yardstick.
        suite_model: The power on that suite under the yardstick.
    """

    noise: Noise
    setting: PowerSetting
    suite_model: PowerModel

    def __post_init__(self) -> None:
        for name in (
            "parameters",
            "case_count",
            "mean_score",
            "min_trial_count",
            "max_trial_count",
        ):
            vars(self)[name] = getattr(self.suite_model, name)

    @classmethod
    def from_setting(cls, noise: Noise, setting: PowerSetting) -> Self:
        # Two stages compare with one baseline run, whatever the history.
        history_model = None if noise.is_two_stage else setting.history_model
        return cls(noise, setting, history_model or setting.build_mcnemar_model())

    def with_noise(self, **changes: Any) -> Self:
        """Return the model with these fields of `noise` replaced."""
        return self.from_setting(replace(self.noise, **changes), self.setting)  # type: ignore[type-var]

    def with_regression(self, regression: float) -> Self:
        """Return the model whose solvers target `regression`."""
        parameters = replace(self.parameters, regression=regression)
        return replace(self, suite_model=replace(self.suite_model, parameters=parameters))  # type: ignore[type-var]

    def resize_suite(self, case_count: int) -> Self:
        return replace(self, suite_model=self.suite_model.resize_suite(case_count))

    def add_judge_noise(self, flip_rate: float) -> Self:
        return replace(self, suite_model=self.suite_model.add_judge_noise(flip_rate))

    def compute_power(self, trial_count: ArrayLike, regression: ArrayLike) -> np.ndarray:
        trial_counts, regressions = np.broadcast_arrays(trial_count, regression)
        power = np.zeros(regressions.shape)
        for value in np.unique(regressions).tolist():
            is_selected, groups = regressions == value, self._group_draws(value)
            for drop, flip_rate in groups:
                model = self._apply_flip_rate(flip_rate)
                power[is_selected] += model.compute_power(trial_counts[is_selected], drop) / len(
                    groups
                )
        return power

    def estimate_power(self, trial_count: int, regression: float | None = None) -> float:
        """The suite's own correction of the formula is applied once, at the posterior mean."""
        regression = self.parameters.regression if regression is None else regression
        drop, flip_rate = np.mean(self._group_draws(regression), axis=0).tolist()
        model = self._apply_flip_rate(flip_rate)
        correction = model.estimate_power(trial_count, drop) - model.compute_power(
            trial_count, drop
        )
        return max(float(self.compute_power(trial_count, regression) + correction), 0.0)

    def estimate_power_interval(self, trial_count: int) -> Interval:
        """Return the power at the ends of the 95% interval of the judge's errors."""
        draws = self._rank_draws(self.parameters.regression)
        tail_count = round(TAIL_PROBABILITY * len(draws))
        powers = (
            self._apply_flip_rate(flip_rate).estimate_power(trial_count, drop)
            for drop, flip_rate in draws[[tail_count, -tail_count]].tolist()
        )
        return Interval(*sorted(powers))

    @cached_property
    def cases_needed(self) -> int | None:
        """`required_trial_count`, or else the size of a suite that would do, up to `MAX_CASES`."""
        if isinstance(self.suite_model, McNemarPowerModel):
            return self.resize_suite(max(self.case_count, MAX_CASES)).required_trial_count
        if self.required_trial_count:
            return self.required_trial_count
        size = self.solve_suite_size()
        return size if size and size <= MAX_CASES else None

    def interpolate_trial_count(self) -> float:
        """Return a fast approximation of the trials that reach the required power, or NaN."""
        max_count = self.max_trial_count if self.setting.history_model else MAX_CASES
        counts = np.geomspace(self.min_trial_count, max_count, INTERPOLATION_POINT_COUNT).round()
        powers = self.compute_power(counts.astype(int), self.parameters.regression)
        return float(
            np.interp(self.parameters.power, np.maximum.accumulate(powers), counts, right=np.nan)
        )

    def predict_drop(self) -> float:
        """Return the expected size of the target regression on the judge's scale."""
        return float(self._rank_draws(self.parameters.regression)[:, 0].mean())

    def solve_target_drop(self) -> float:
        """Return the drop for which a design has the required power on average over the posterior.

        It is below `predict_drop` to the extent that the judge's error rates are uncertain.
        """
        parameters, mean = self.parameters, max(self.predict_drop(), MIN_TARGET_DROP)
        drops = self._rank_draws(parameters.regression)[:, 0]
        z_alpha, z_power = special.ndtri([1 - parameters.alpha, parameters.power])

        def compute_surplus(target: float) -> float:
            power = special.ndtr((z_alpha + z_power) * drops / target - z_alpha)
            return power.mean() - parameters.power + 1e-9

        if compute_surplus(mean) >= 0:
            return mean
        if compute_surplus(MIN_TARGET_DROP) <= 0:
            return MIN_TARGET_DROP
        target = optimize.brentq(compute_surplus, MIN_TARGET_DROP, mean)
        return round(target, 4)  # So that every platform calibrates the same gate.

    def predict_suite_model(self) -> PowerModel:
        """Return the suite's model with the judge's expected noise, for drops on its own scale."""
        return self._apply_flip_rate(self._rank_draws(self.parameters.regression)[:, 1].mean())

    def predict_flip_rate(self) -> float:
        """Return the judge's expected flip rate under the null hypothesis."""
        return float(self._rank_draws(0)[:, 1].mean())

    def _apply_flip_rate(self, flip_rate: float) -> PowerModel:
        excess = flip_rate - self.setting.flip_rate
        return self.suite_model.add_judge_noise(excess) if excess else self.suite_model

    def _rank_draws(self, regression: float) -> np.ndarray:
        """Return rows of (drop, flip rate), in ascending order of signal-to-noise ratio."""
        setting = self.setting
        drops, flip_rates = self.noise.transform(regression, setting.flip_rate, setting.pass_rate)
        ratios = drops / np.sqrt(drops + flip_rates + np.finfo(float).tiny)
        return np.column_stack([drops, flip_rates])[np.argsort(ratios)]

    def _group_draws(self, regression: float) -> list[list[float]]:
        draws = self._rank_draws(regression)
        groups = np.array_split(draws, min(QUANTILE_GROUP_COUNT, len(draws)))
        return [group.mean(axis=0).tolist() for group in groups]
