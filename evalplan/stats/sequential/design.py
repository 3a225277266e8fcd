"""A sequential design: its looks, its waves and its stopping rule, calibrated for one suite."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from evalplan.parameters import DEFAULT_MAX_WAVES, Parameters
from evalplan.stats.distributions import compute_mean, compute_variance
from evalplan.stats.sequential.calibration import (
    MAX_ENFORCEMENT_STEPS,
    SMALL_ENFORCEMENT_STEPS,
    enforce_error_bounds,
    fit_loss_weights,
    guess_loss_weights,
)
from evalplan.stats.sequential.looks import list_looks, optimize_allocation
from evalplan.stats.sequential.rule import StoppingRule
from evalplan.stats.sequential.scenarios import (
    SCENARIO_PRIOR,
    build_scenarios,
    build_typical_pushes,
    compute_hypothesis_drops,
)
from evalplan.stats.sequential.simulation import PathSample
from evalplan.stats.sequential.waves import MAX_MEAN_WAVES, WaveSchedule, select_schedule
from evalplan.stats.strata import Strata

STAGES = ((2_000, 0.1, 14), (6_000, 0.3, 14), (30_000, 0.45, 7))
"""Simulated pushes, the loss ratio down to which each is followed, and fitting iterations."""
EARLY_EMPHASIS, LATE_EMPHASIS = (1, 0.05, 0.05, 0.01), (0.4, 0.2, 0.4, 0.2)
"""Of the first four typical pushes. Early trials go where a drop would show, and later ones, which
few unchanged pushes reach, also where fixes could hide it."""
MIN_LAST_LOOK_FACTOR, MAX_LAST_LOOK_FACTOR = 1.4, 2.0
"""The last look over the fixed sample size: for typical churn in one wave, and for any in eight."""
DETECTABLE_MARGIN = 0.75
"""Power is promised where a test at the last look misses this fraction of 1 − `power` or less."""


@dataclass(frozen=True, eq=False)
class SequentialDesign:
    """A calibrated stopping rule with its operating characteristics.

    Attributes:
        schedule: Sizes the waves.
        rule: Decides at each look.
        stop_probabilities: Waves × looks: how often a typical push ends there.
        worst_case_power: For the hardest scenario, with any amount of churn.
    """

    schedule: WaveSchedule
    rule: StoppingRule
    stop_probabilities: np.ndarray
    worst_case_power: float

    def test(
        self, level_counts: np.ndarray, look: int, stopping_threshold: float
    ) -> tuple[bool, bool]:
        """Return whether strata × levels of counts stop with an alarm, and whether with "clear"."""
        evidence = self.rule.compute_evidence(level_counts[None], np.array([look]))
        (is_alarm,), (loss_ratio,) = self.rule.compare_losses(evidence)
        stops = loss_ratio <= stopping_threshold
        return bool(stops and is_alarm), bool(stops and not is_alarm)

    def find_next_look(self, level_counts: np.ndarray, look: int, wave: int) -> int:
        """Return the look for `wave`, counted from 0, of a push that is undecided at `look`."""
        evidence = self.rule.compute_evidence(level_counts[None], np.array([look]))
        loss_ratio = self.schedule.rule.compare_losses(evidence)[1]
        wave = min(wave, len(self.schedule.min_looks) - 1)
        return int(self.schedule.find_next_look(wave, np.array([look]), loss_ratio)[0])


# More threads are no faster here, and round their sums differently, which would change the design.
@threadpool_limits.wrap(limits=1, user_api="blas")
def calibrate_design(
    strata: Strata,
    parameters: Parameters,
    *,
    max_trial_count: int,
    concurrency: int,
    max_waves: int,
    prior: np.ndarray = SCENARIO_PRIOR,
    max_mean_waves: float = MAX_MEAN_WAVES,
) -> SequentialDesign | None:
    """Return a design that keeps the error bounds in every scenario, or None if none is found.

    A small simulation that visits every look finds the hardest scenarios and the best schedule. Two
    larger ones, on that schedule, then fit the loss weights.
    """
    rng = np.random.default_rng(0)
    schedule = _build_initial_schedule(
        strata, parameters, max_trial_count, concurrency, max_waves, prior, rng
    )
    rule, scenarios = schedule.rule, schedule.rule.scenarios
    for stage, (path_count, min_loss_ratio, iterations) in enumerate(STAGES):
        difficulty = np.minimum(rule.loss_weights, 1) * (
            scenarios.is_null | scenarios.is_alternative
        )
        proposal = scenarios.prior + 2 / len(difficulty) + 3 * difficulty / difficulty.sum()
        schedule = replace(schedule, rule=rule)
        paths = PathSample(schedule, proposal, path_count, min_loss_ratio, rng)
        rule = fit_loss_weights(rule, paths, parameters, iterations)
        if stage == 0:
            schedule = select_schedule(
                schedule.looks,
                rule,
                *paths.trace_loss_ratios(rule),
                strata.cost,
                max_waves,
                max_mean_waves,
            )
    calibrated = enforce_error_bounds(rule, paths, parameters, SMALL_ENFORCEMENT_STEPS)
    if calibrated is None:
        # Much larger weights would continue pushes beyond the point to which they were simulated.
        paths = PathSample(schedule, proposal, path_count // 2, 0, rng)
        calibrated = enforce_error_bounds(rule, paths, parameters, MAX_ENFORCEMENT_STEPS)
    if calibrated is None:
        return None
    rule, rates = calibrated
    power = rates.alarm[scenarios.is_alternative & ~rule.is_detectable].min(
        initial=parameters.power
    )
    return SequentialDesign(schedule, rule, paths.estimate_stop_probabilities(rule), float(power))


def _build_initial_schedule(
    strata: Strata,
    parameters: Parameters,
    max_trial_count: int,
    concurrency: int,
    max_waves: int,
    prior: np.ndarray,
    rng: np.random.Generator,
) -> WaveSchedule:
    """Return a schedule that visits every look, with a rule whose loss weights are guessed."""
    typical, regression = build_typical_pushes(strata, parameters, prior), parameters.regression
    pmf, rival_means = typical.pmf[:4, 1], strata.mean_score - regression + typical.drop[:4, 1]
    early, late = (
        optimize_allocation(strata, pmf, rival_means, np.array(emphasis))
        for emphasis in (EARLY_EMPHASIS, LATE_EMPHASIS)
    )
    scenarios = build_scenarios(strata, parameters, typical, early, late, rng)

    variance = compute_variance(scenarios.pmf) * strata.weights**2
    null, alternative = compute_hypothesis_drops(strata, parameters, compute_mean(scenarios.pmf))
    gap, z_alpha = np.maximum(alternative - null, 1e-6), -special.ndtri(parameters.alpha)
    fixed_size = ((special.ndtri(parameters.power) + z_alpha) / gap) ** 2 * (variance @ (1 / late))
    # Slightly fewer trials than must all pass to rule out the target drop.
    first_size = np.clip(
        0.9 * strata.mean_score * -np.log1p(-parameters.power) / regression, 1, max_trial_count
    )
    # With few waves, many pushes reach the last look, so it is sized for less extreme churn.
    typical_size = fixed_size[scenarios.is_alternative][: typical.drop[:4].size].max()
    room = min((max_waves - 1) / (DEFAULT_MAX_WAVES - 1), 1)
    last_size = MIN_LAST_LOOK_FACTOR * typical_size
    last_size *= (MAX_LAST_LOOK_FACTOR * fixed_size.max() / last_size) ** room
    last_size = min(max(last_size, 2 * first_size), max_trial_count)
    max_counts = strata.size + (max_trial_count - strata.size.sum())
    looks = list_looks(first_size, last_size, early, late, max_counts, concurrency)

    miss_rate = special.ndtr(z_alpha - gap / np.sqrt(variance @ (1 / looks[-1].clip(0.5))))
    is_detectable = scenarios.is_alternative & (
        miss_rate <= DETECTABLE_MARGIN * (1 - parameters.power)
    )
    loss_weights = guess_loss_weights(scenarios, parameters, looks)
    rule = StoppingRule(
        strata, parameters, scenarios, looks.sum(axis=1), max_waves, loss_weights, is_detectable
    )
    return WaveSchedule(looks, np.arange(len(looks)), 0, rule)
