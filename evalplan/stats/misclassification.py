"""A judge's pass rate, corrected for its misclassifications."""

from dataclasses import replace
from typing import Any

import numpy as np

from evalplan.errors import InputError, check_count
from evalplan.stats.confusion import (
    DRAW_COUNT,
    MISSING,
    ConfusionPosterior,
    Estimate,
    SamplingDesign,
    compute_interval,
    fit_confusion_posterior,
)
from evalplan.stats.kappa import (
    compute_reference_pass_rate,
    compute_sensitivity,
    compute_specificity,
    compute_youden_index,
)

JEFFREYS_PRIOR = 0.5  # Pseudo-counts of passes and of failures, as in the confusion matrix.


def compute_rogan_gladen(observed_rate: Any, sensitivity: Any, specificity: Any) -> Any:
    """Return Rogan and Gladen's (1978) estimate of the true rate. It can be outside 0–1."""
    return (observed_rate + specificity - 1) / (sensitivity + specificity - 1)


def correct_run_pass_rate(passed: int, cases: int, confusion: ConfusionPosterior) -> Estimate:
    """Return the true pass rate of an unlabelled run, given the judge's error rates."""
    if check_count("passed", passed, min_value=0) > check_count("cases", cases):
        raise InputError(f"The number passed ({passed}) exceeds the number of cases ({cases}).")
    if not confusion.estimate(compute_youden_index).interval.low > 0:
        raise InputError("This judge is not shown to beat chance, so no correction is possible.")

    def correct_rate(observed_rate: Any, proportions: np.ndarray) -> Any:
        error_rates = compute_sensitivity(proportions), compute_specificity(proportions)
        return np.clip(compute_rogan_gladen(observed_rate, *error_rates), 0, 1)

    observed_rates = np.random.default_rng(1).beta(
        passed + JEFFREYS_PRIOR, cases - passed + JEFFREYS_PRIOR, DRAW_COUNT
    )
    value = float(correct_rate(passed / cases, confusion.proportions))
    return Estimate(value, compute_interval(value, correct_rate(observed_rates, confusion.draws)))


def correct_pool_pass_rate(
    reference: np.ndarray, verdicts: np.ndarray, design: SamplingDesign
) -> Estimate:
    """Return the true pass rate of all items, of which only some need a reference label.

    The labelled items are post-stratified by verdict. For binary labels, that is the large-sample
    limit of the power-tuned prediction-powered estimate (Angelopoulos, Duchi and Zrnic, 2023).
    """
    is_judged = verdicts != MISSING
    is_labelled = is_judged & (reference != MISSING) & (design.weights > 0)
    is_simple_sample = design.strata is None and np.ptp(design.weights[is_labelled]) == 0
    has_both_verdicts = len(set(verdicts[is_labelled])) == 2
    if is_simple_sample and has_both_verdicts and is_labelled.sum() < is_judged.sum():
        cluster_size = 1 if design.clusters is None else len(verdicts) / len(set(design.clusters))
        sizes = np.bincount(verdicts[is_judged]) / cluster_size
        design = replace(design, strata=np.maximum(verdicts, 0), stratum_sizes=sizes)
    confusion = fit_confusion_posterior(reference, verdicts, design)
    return confusion.estimate(compute_reference_pass_rate)
