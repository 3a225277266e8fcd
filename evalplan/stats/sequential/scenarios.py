"""The pushes on which a sequential design is calibrated, as score distributions of the strata."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from evalplan.parameters import Parameters
from evalplan.stats.distributions import compute_mean, fit_constrained_mle
from evalplan.stats.strata import COLLAPSE_SEVERITY, Strata

SCENARIO_PRIOR = np.array([0.6, 0.3, 0.1])
"""Unchanged pushes, pushes with churn alone, and regressions. This steers the cost only."""
TYPICAL_SEVERITY = 0.5
"""A typical change to a score is more often large than small."""
RANDOM_SHAPE_COUNT = 16
"""Random patterns of fixes and breaks for each hypothesis, beyond the single-stratum ones."""
ATYPICAL_PRIOR = 0.03
"""The fraction of pushes that resemble none of the typical ones."""
BASELINE_TOLERANCE, MAX_BASELINE_MARGIN = 0.25, 0.1
"""All pushes share one baseline, so its error does not average out. Half of its standard error
beyond this tolerance is added to each hypothesis as a margin, in target standard errors."""
MIN_AVAILABLE_FRACTION = 0.1
"""Of the target variance, the least that is left to the push where the baseline takes the rest."""
_MIN_PROBABILITY = 1e-4
"""Keeps one unexpected score from ruling a scenario out."""


class TypicalPushes(NamedTuple):
    """Unchanged, with the assumed churn, with more churn, the target drop, and a collapse."""

    pmf: np.ndarray
    drop: np.ndarray
    prior: np.ndarray


@dataclass(frozen=True, eq=False)
class Scenarios:
    """Scenarios by row: the typical pushes, then the null hypothesis, then the alternative.

    Attributes:
        pmf: Scenarios × strata × levels.
        is_null: Whether the scenario has no drop, allowing for the baseline's error.
        is_alternative: Whether it has the target drop.
        is_unchanged: Whether it is a typical push that changes nothing.
        prior: How often it is expected.
        effort: The trials that it takes to decide, relative to an unchanged push.
    """

    pmf: np.ndarray
    is_null: np.ndarray
    is_alternative: np.ndarray
    is_unchanged: np.ndarray
    prior: np.ndarray
    effort: np.ndarray


def compute_target_variance(parameters: Parameters) -> float:
    """Return the variance of the measured drop at which a single z-test has the required power."""
    z = special.ndtri(parameters.power) - special.ndtri(parameters.alpha)
    return float(parameters.regression / z) ** 2


def compute_hypothesis_drops(
    strata: Strata, parameters: Parameters, means: np.ndarray
) -> np.ndarray:
    """Return the drops from the observed baseline that stand for the null and the alternative.

    Each moves toward the other, so that a test between them that ignores the baseline's error has
    the threshold and the sample size of one that allows for it.
    """
    target = compute_target_variance(parameters)
    used = strata.compute_irreducible_variance(means) / target
    shrinkage = 1 - np.sqrt(np.maximum(1 - used, MIN_AVAILABLE_FRACTION))
    margin = np.clip((np.sqrt(used) - BASELINE_TOLERANCE) / 2, 0, MAX_BASELINE_MARGIN)
    null = np.sqrt(target) * (margin - shrinkage * special.ndtri(parameters.alpha))
    alternative = np.sqrt(target) * (margin + shrinkage * special.ndtri(parameters.power))
    return np.array(
        [null + strata.estimate_baseline_bias(means), parameters.regression - alternative]
    )


def compute_divergence(pmf: np.ndarray, other: np.ndarray, trial_counts: np.ndarray) -> np.ndarray:
    """Return the Kullback-Leibler divergence of `other` from `pmf` for such a sample."""
    return special.rel_entr(pmf, other).sum(axis=-1) @ trial_counts


def build_typical_pushes(
    strata: Strata, parameters: Parameters, kind_prior: np.ndarray
) -> TypicalPushes:
    """Return five kinds of push × three variants for what the baseline leaves open.

    That is its own error if it has repeats, and otherwise the flip rate, whose excess acts as
    churn.
    """
    regression, churn = parameters.regression, parameters.churn
    drop = np.array([0, 0, 0, regression, 2.5 * regression])[:, None] + np.zeros(3)
    churns = np.array([0, churn, max(2 * churn, regression / 2), churn, 0])[:, None]
    prior = kind_prior[[0, 1, 1, 2, 2]] * [1, 1 / 3, 2 / 3, 0.8, 0.2]
    extra_churn = np.array([0, 0.75, 2]) * parameters.flip_rate * (not strata.has_repeats)
    variants = strata if strata.pmf_variants is None else replace(strata, pmf=strata.pmf_variants)
    pmf = variants.apply_change(drop, churns + extra_churn, severity=TYPICAL_SEVERITY)
    # Three equally likely points with the variance of the baseline's error.
    error = (
        np.sqrt(1.5 * strata.compute_irreducible_variance(compute_mean(pmf))) * strata.has_repeats
    )
    mean = strata.mean_score - drop + np.array([-1, 0, 1]) * error
    pmf = fit_constrained_mle(pmf, strata.size, strata.weights, mean)
    return TypicalPushes(pmf, drop, prior[:, None] / 3 + np.zeros(3))


def build_scenarios(
    strata: Strata,
    parameters: Parameters,
    typical: TypicalPushes,
    early: np.ndarray,
    late: np.ndarray,
    rng: np.random.Generator,
) -> Scenarios:
    """Return the typical pushes, and many changes that are each projected onto both hypotheses.

    `early` and `late` are the allocations of the first wave and of later ones, on which the nearest
    point of a hypothesis depends.
    """
    unchanged, typical_pmf = typical.pmf[0], np.concatenate(typical.pmf)
    is_near = typical.drop.ravel() <= parameters.regression
    seeds = np.concatenate(
        [typical_pmf[is_near], _draw_changes(strata, parameters, rng), unchanged]
    )
    allocation = np.tile(late, (len(seeds), 1))
    allocation[-len(unchanged) :] = early

    def project(drop: np.ndarray) -> np.ndarray:
        return fit_constrained_mle(seeds, allocation, strata.weights, strata.mean_score - drop)

    # The allowance for the baseline depends on the scenario, so the projection is made twice.
    null, alternative = project(np.array([[0], [parameters.regression]]))
    null = project(compute_hypothesis_drops(strata, parameters, compute_mean(null))[0])
    alternative = project(
        compute_hypothesis_drops(strata, parameters, compute_mean(alternative))[1]
    )
    pmf = np.maximum(np.concatenate([typical_pmf, null, alternative]), _MIN_PROBABILITY)

    near = np.flatnonzero(is_near)
    rival = np.where(typical.drop.ravel()[near, None, None] == 0, alternative[near], null[near])
    divergence = compute_divergence(typical_pmf[near], rival.clip(1e-9), late).clip(1e-9)
    effort = np.ones(len(pmf))
    effort[near] = (divergence[: len(unchanged)].mean() / divergence).clip(0.5, 4)
    kind = np.repeat([0, 1, 2], [len(typical_pmf), len(seeds), len(seeds)])
    atypical = np.full(2 * len(seeds), ATYPICAL_PRIOR / (2 * len(seeds)))
    return Scenarios(
        pmf=pmf / pmf.sum(axis=-1, keepdims=True),
        is_null=kind == 1,
        is_alternative=kind == 2,
        is_unchanged=np.arange(len(pmf)) < len(unchanged),
        prior=np.append((1 - ATYPICAL_PRIOR) * typical.prior, atypical),
        effort=effort,
    )


def _draw_changes(strata: Strata, parameters: Parameters, rng: np.random.Generator) -> np.ndarray:
    """Return the target drop in each stratum and in all, then random changes with any churn."""
    regression, stratum_count = parameters.regression, len(strata.size)
    exposure = np.vstack([np.eye(stratum_count) + 1e-6, np.ones(stratum_count)])
    changes = [
        strata.apply_change(regression, 0, break_exposure=exposure, severity=COLLAPSE_SEVERITY)
    ]
    severity = np.resize([COLLAPSE_SEVERITY, -1, COLLAPSE_SEVERITY, 0], RANDOM_SHAPE_COUNT)
    for drop in (0, regression):
        fixes, breaks = rng.gamma(0.7, size=(2, RANDOM_SHAPE_COUNT, stratum_count)) + 1e-6
        max_churn = max(min(1 - strata.mean_score, strata.mean_score - drop, strata.max_churn), 0)
        churn = max_churn * np.linspace(0, 1, RANDOM_SHAPE_COUNT) ** 2
        changes.append(
            strata.apply_change(
                drop, churn, fix_exposure=fixes, break_exposure=breaks, severity=severity
            )
        )
    return np.concatenate(changes)
