"""Fitting a stopping rule's loss weights, so that no scenario exceeds its error bound."""

from dataclasses import replace

import numpy as np

from evalplan.parameters import Parameters
from evalplan.stats.sequential.rule import StoppingRule
from evalplan.stats.sequential.scenarios import SCENARIO_PRIOR, Scenarios, compute_divergence
from evalplan.stats.sequential.simulation import ErrorRates, PathSample

ATYPICAL_STRICTNESS = 3.0
"""Away from the typical pushes, the likelihood ratio must exceed this over the error bound."""
MIN_EFFECTIVE_SAMPLE_SIZE = 1000
"""Below this, adding a standard error to an estimated error rate would only fit noise."""
SMALL_ENFORCEMENT_STEPS, MAX_ENFORCEMENT_STEPS = 15, 40
"""The first steps at most treble the total loss weight, and mark no scenario as not detectable."""


def _get_error_bounds(scenarios: Scenarios, parameters: Parameters) -> np.ndarray:
    return np.where(scenarios.is_null, parameters.alpha, 1 - parameters.power)


def _get_min_loss_weights(scenarios: Scenarios, parameters: Parameters) -> np.ndarray:
    return scenarios.prior[-1] * ATYPICAL_STRICTNESS / _get_error_bounds(scenarios, parameters)


def guess_loss_weights(
    scenarios: Scenarios, parameters: Parameters, looks: np.ndarray
) -> np.ndarray:
    """Start with the most weight on the scenarios that are nearest to the typical pushes."""
    is_typical = ~(scenarios.is_null | scenarios.is_alternative)
    sample = 3 * looks[0].sum() * looks[-1] / looks[-1].sum()
    divergence = compute_divergence(scenarios.pmf[is_typical, None], scenarios.pmf, sample)
    nearness = scenarios.prior[is_typical] @ np.exp(-divergence) + 1e-12
    weights = _get_min_loss_weights(scenarios, parameters)
    for is_member, total in (
        (scenarios.is_null, SCENARIO_PRIOR[2] / parameters.alpha),
        (scenarios.is_alternative, (1 - SCENARIO_PRIOR[2]) / (1 - parameters.power)),
    ):
        weights = weights + is_member * nearness / (nearness @ is_member) * total
    return weights


def _compute_error_ratios(
    rule: StoppingRule, rates: ErrorRates, parameters: Parameters
) -> np.ndarray:
    """Return each scenario's error rate, plus one standard error, over its bound."""
    scenarios, size = rule.scenarios, rates.effective_sample_size
    type_2_error = np.where(rule.is_detectable, 1 - rates.alarm, rates.clear)
    error = np.where(scenarios.is_null, rates.alarm, type_2_error).clip(0, 1)
    error += (size > MIN_EFFECTIVE_SAMPLE_SIZE) * np.sqrt(error * (1 - error) / size)
    is_bounded = scenarios.is_null | scenarios.is_alternative
    return is_bounded * error / _get_error_bounds(scenarios, parameters)


def fit_loss_weights(
    rule: StoppingRule, paths: PathSample, parameters: Parameters, iterations: int
) -> StoppingRule:
    """Move each loss weight toward the value at which its scenario's error rate meets its bound.

    This is multiplicative dual ascent. Similar scenarios substitute for each other, so each
    hypothesis has a common step, which halves on overshooting, and small individual ones.
    """
    min_weights = _get_min_loss_weights(rule.scenarios, parameters)
    steps, previous = np.full(2, 0.6), np.zeros(2)
    for remaining in range(iterations, 0, -1):
        ratios = _compute_error_ratios(rule, paths.estimate_error_rates(rule), parameters)
        gradient, weights = np.log(ratios.clip(0.3, 3)), rule.loss_weights.copy()
        for index, members in enumerate((rule.scenarios.is_null, rule.scenarios.is_alternative)):
            common = np.average(gradient[members], weights=(weights - 0.99 * min_weights)[members])
            steps[index] = min(steps[index] * (0.5 if common * previous[index] < 0 else 1.3), 3)
            previous[index] = common
            individual = min(3, remaining / 2) * (gradient[members] - common).clip(-0.25, 0.25)
            weights[members] *= np.exp(np.clip(common * steps[index], -0.3, 0.3) + individual)
        rule = replace(rule, loss_weights=weights.clip(min_weights, 1e3))
    return rule


def enforce_error_bounds(
    rule: StoppingRule, paths: PathSample, parameters: Parameters, max_steps: int
) -> tuple[StoppingRule, ErrorRates] | None:
    """Raise loss weights and critical values until no bound is exceeded; None if that fails.

    A scenario that still lacks the power after half of `MAX_ENFORCEMENT_STEPS`
    is marked as not detectable.
    """
    for attempt in range(max_steps):
        rates = paths.estimate_error_rates(rule)
        excess = np.maximum(_compute_error_ratios(rule, rates, parameters) - 1, 0)
        if not excess.any():
            return rule, rates
        weights, z_factors = rule.loss_weights.copy(), list(rule.z_factors)
        for index, members in enumerate((rule.scenarios.is_null, rule.scenarios.is_alternative)):
            if excess[members].any():
                step = 0.01 * 1.25**attempt
                added = step * excess[members] / excess[members].sum() * weights[members].sum()
                weights[members] += np.minimum(added, weights[members] * 0.5 * (1 + attempt))
                # The weights have no effect where the z-test decides.
                z_factors[index] *= 1 + min(step / 4, 0.04)
        is_detectable = rule.is_detectable & ((excess == 0) | (attempt < MAX_ENFORCEMENT_STEPS / 2))
        rule = replace(
            rule,
            loss_weights=weights,
            is_detectable=is_detectable,
            z_factors=(z_factors[0], z_factors[1]),
        )
    return None
