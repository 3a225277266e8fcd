"""The sequential paired test of a candidate against the base commit.

A pair's score is (1 + candidate − base) / 2, so the engine for a mean on 0–1 applies unchanged: the
null hypothesis is a mean of exactly one half, and every drop is halved.
"""

from dataclasses import replace

import numpy as np

from evalplan.errors import InputError
from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline
from evalplan.regression.designs import MultiWaveDesign
from evalplan.stats.distributions import SCORE_LEVEL_COUNT, bin_scores, get_levels
from evalplan.stats.sequential.design import calibrate_design
from evalplan.stats.sequential.scenarios import SCENARIO_PRIOR, compute_target_variance
from evalplan.stats.sequential.waves import MAX_MEAN_WAVES
from evalplan.stats.strata import Strata

CONFIRMATION_PRIOR = np.array([0.2, 0.15, 0.65])
"""After an alarm, most of the pushes are regressions."""
FLIP_RATE_FACTORS = np.array([0.5, 2, 5])
"""Without a history, the multiples of the assumed flip rate that the design is tuned for."""
SCORE_DEVIATIONS = np.array([0.07, 0.15, 0.28])
"""The same for scores: standard deviations of a pair's difference."""
FIRST_DAY_MEAN_WAVES = 2.25
"""Without a history, a suite may be noisier than assumed, and should still average under three."""
MAX_PAIRED_CHURN = 0.25
"""The scenarios go up to pushes that change half of all verdicts."""


def compute_pair_score(candidate: np.ndarray, base: np.ndarray) -> np.ndarray:
    return (1 + candidate - base) / 2


def get_pair_level_count(has_scale: bool) -> int:
    return SCORE_LEVEL_COUNT + 4 if has_scale else 3


def build_paired_design(
    main: Baseline | None,
    case_count: int,
    has_scale: bool,
    parameters: Parameters,
    *,
    concurrency: int,
    max_waves: int,
    can_repeat: bool,
) -> MultiWaveDesign:
    """Return the design. The history only steers the sampling, so the base may differ from it."""
    level_count, variants = get_pair_level_count(has_scale), None
    if main is None:
        label, cost = np.zeros(case_count, int), np.ones(1)
        variants = _assume_pair_pmf(parameters.flip_rate, level_count)[:, None]
        pmf = variants[1]
    else:
        label, strata = main.stratify(parameters.flip_rate)
        case_pmf, cost = main.estimate_case_pmf(parameters.flip_rate), strata.cost
        levels = get_levels(case_pmf.shape[1])
        binned = bin_scores(compute_pair_score(levels[:, None], levels), level_count)
        joint = np.array(
            [case_pmf[label == each].T @ case_pmf[label == each] for each in range(len(cost))]
        )
        pmf = np.tensordot(joint, binned) / strata.size[:, None]
    strata = Strata(
        size=np.bincount(label),
        baseline_mean=np.full(len(cost), 0.5),
        pmf=pmf,
        cost=cost,
        within_variance=0.0,
        baseline_variance=0.0,
        baseline_trial_count=1e12,
        run_variance=0.0,
        has_repeats=True,
        pmf_variants=variants,
        max_churn=MAX_PAIRED_CHURN / 2,
    )
    halved = replace(parameters, regression=parameters.regression / 2, churn=parameters.churn / 2)
    sequential = calibrate_design(
        strata,
        halved,
        # Twice the pairs that a fixed test needs if every pair differs.
        max_trial_count=case_count + can_repeat * int(0.5 / compute_target_variance(halved)),
        concurrency=concurrency,
        max_waves=max_waves,
        prior=SCENARIO_PRIOR if main is None else CONFIRMATION_PRIOR,
        max_mean_waves=FIRST_DAY_MEAN_WAVES if main is None else MAX_MEAN_WAVES,
    )
    if sequential is None:
        raise InputError(
            f"no paired test has `alpha={parameters.alpha:g}` and this power. Raise `alpha`."
        )
    return MultiWaveDesign(label, strata, sequential)


def _assume_pair_pmf(flip_rate: float, level_count: int) -> np.ndarray:
    """Return three distributions of an unchanged pair, from steady to noisy."""
    if level_count == 3:
        flips = np.clip(FLIP_RATE_FACTORS * flip_rate, 1e-3, 0.5)
        return np.column_stack([flips / 2, 1 - flips, flips / 2])
    # Laplace distributions, since a judge's score is mostly steady and now and then far off.
    difference = np.linspace(-1, 1, 201)
    density = np.exp(-np.sqrt(2) * np.abs(difference) / SCORE_DEVIATIONS[:, None])
    return (
        density / density.sum(axis=1, keepdims=True) @ bin_scores((1 + difference) / 2, level_count)
    )
