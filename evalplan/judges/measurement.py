"""The errors of one judge against the reference, on verdicts or on scores."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from evalplan.judges.encoding import PASS
from evalplan.judges.fitness import MAX_RELATIVE_BIAS, JudgeStatistics, Statistics
from evalplan.judges.joint_counts import count_joint_outcomes
from evalplan.judges.score_statistics import ScoreStatistics, compare_score_errors
from evalplan.judges.systems import SystemComparison, compare_system_scores, compare_systems
from evalplan.stats.confusion import (
    MISSING,
    ConfusionPosterior,
    Estimate,
    SamplingDesign,
    fit_confusion_posterior,
)
from evalplan.stats.kappa import compute_pass_rate_shift, compute_youden_index
from evalplan.stats.misclassification import correct_pool_pass_rate
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior

# The expensive judge's labels, or which of the other two raters the yardstick is.
type Yardstick = np.ndarray | Literal["reference", "itself"]


class StudyContext(NamedTuple):
    """The sampling design, the target drop, and each item's case code and system, if known."""

    design: SamplingDesign
    regression: float
    cases: np.ndarray | None = None
    systems: np.ndarray | None = None


class JudgeErrors(NamedTuple):
    """The attributes of `Fitness` that do not depend on the suite."""

    youden_index: Estimate
    shift: Estimate
    error_variance: float | None
    pass_rate: float
    corrected_pass_rate: Estimate
    systems: SystemComparison | None
    label_count: int
    statistics: Statistics
    confusion: ConfusionPosterior | None


def measure_verdict_errors(
    reference: np.ndarray, verdicts: np.ndarray, context: StudyContext, yardstick: Yardstick
) -> JudgeErrors:
    """Return the errors of encoded `verdicts`."""
    design, systems = context.design, None
    weights = design.compute_weights((reference != MISSING) & (verdicts != MISSING))
    confusion = fit_confusion_posterior(reference, verdicts, design)
    youden_index, shift = map(confusion.estimate, (compute_youden_index, compute_pass_rate_shift))
    if context.systems is not None:
        tolerance = MAX_RELATIVE_BIAS * context.regression
        systems = compare_systems(
            reference, verdicts, weights, context.systems, tolerance=tolerance
        )
    counts = count_joint_outcomes(
        reference, verdicts, design, yardstick=yardstick, cases=context.cases
    )
    if _is_simple_sample(design, weights):
        pass_rate = verdicts[verdicts != MISSING].mean()  # Unlabelled items count too.
    else:
        pass_rate = confusion.proportions[:, PASS].sum()
    return JudgeErrors(
        youden_index=youden_index,
        shift=shift,
        error_variance=None,
        pass_rate=float(pass_rate),
        corrected_pass_rate=correct_pool_pass_rate(reference, verdicts, design),
        systems=systems,
        label_count=int(np.count_nonzero(weights)),
        statistics=JudgeStatistics(counts=counts, **_get_bounds(youden_index, shift, systems)),
        confusion=confusion,
    )


def measure_score_errors(
    reference: np.ndarray, scores: np.ndarray, context: StudyContext, yardstick: Yardstick
) -> JudgeErrors:
    """Return the errors of `scores` on 0–1."""
    design, systems = context.design, None
    posterior = fit_score_posterior([reference, scores], design)
    slope, shift = map(posterior.estimate, (ScoreMoments.compute_slope, ScoreMoments.compute_shift))
    if context.systems is not None:
        tolerance = MAX_RELATIVE_BIAS * context.regression
        systems = compare_system_scores(
            reference, scores, design, context.systems, tolerance=tolerance
        )
    errors = compare_score_errors(reference, scores, design, yardstick)
    return JudgeErrors(
        youden_index=slope,
        shift=shift,
        error_variance=float(posterior.moments.compute_error_variance()),
        pass_rate=float(posterior.moments.get_mean(1)),
        corrected_pass_rate=posterior.estimate(lambda moments: moments.get_mean(0)),
        systems=systems,
        label_count=int(np.count_nonzero(design.weights * ~np.isnan(reference + scores))),
        statistics=ScoreStatistics(errors=errors, **_get_bounds(slope, shift, systems)),
        confusion=None,
    )


def _is_simple_sample(design: SamplingDesign, weights: np.ndarray) -> bool:
    return design.strata is None and bool(np.ptp(weights[weights > 0]) == 0)


def _get_bounds(
    youden_index: Estimate, shift: Estimate, systems: SystemComparison | None
) -> dict[str, Any]:
    """Return the tier rule's inputs, rounded as the record stores them so that a plan agrees."""
    is_known = not math.isnan(youden_index.value)
    return {
        "min_youden_index": round(youden_index.interval.low, 3) if is_known else 0,
        "max_shift": round(max(map(abs, shift.interval)), 4),
        "is_homogeneous": systems is None or systems.is_homogeneous,
    }
