"""The joint errors of a judge and its yardstick, as the counts that a power analysis needs.

The yardstick is the rater on whose scale a regression is specified: the expensive judge, or else
the reference.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from evalplan.judges.encoding import FAIL, PASS
from evalplan.judges.stored import StoredModel
from evalplan.stats.confusion import (
    MISSING,
    ConfusionPosterior,
    SamplingDesign,
    fit_confusion_posterior,
)
from evalplan.stats.kappa import divide_or_nan

OUTCOME_COUNT = 4  # A joint outcome is 2 × the yardstick's verdict + the judge's verdict.
MIN_PAIRED_CASES = 30  # With fewer, a 4 × 4 transition matrix is mostly noise.
STORED_DIGITS = 3  # Keeps the committed record readable, and equal across platforms.
# The reference's labels of the first and the second answer of each transition.
TRANSITIONS = {"stayed_bad": (FAIL, FAIL), "broke": (PASS, FAIL), "stayed_good": (PASS, PASS)}

YardstickRole = Literal["reference", "expensive judge", "itself"]
_OutcomeLength = Field(min_length=OUTCOME_COUNT, max_length=OUTCOME_COUNT)
_OutcomeCounts = Annotated[list[Annotated[float, Field(ge=0)]], _OutcomeLength]
_TransitionCounts = Annotated[list[_OutcomeCounts], _OutcomeLength]


class JointConfusionCounts(StoredModel):
    """Effective counts of answers by joint outcome.

    The outcomes are, in order: both raters fail the answer, only the judge passes it, only the
    yardstick passes it, and both pass it.

    Attributes:
        yardstick: Which rater the yardstick is.
        bad: The counts of the answers that the reference fails.
        good: The counts of the answers that the reference passes.
        stayed_bad: The counts of pairs of answers to one case that the reference both fails, with
            the first answer's outcome as the row. None if there are too few such pairs.
        broke: The same where the reference passes the first answer and fails the second.
        stayed_good: The same where the reference passes both.
    """

    yardstick: YardstickRole
    bad: _OutcomeCounts
    good: _OutcomeCounts
    stayed_bad: _TransitionCounts | None = None
    broke: _TransitionCounts | None = None
    stayed_good: _TransitionCounts | None = None

    def with_kappa(self, kappa: float) -> JointConfusionCounts:
        """Return the counts of a judge that agrees at `kappa` and has the reference's pass rate."""
        yardstick_counts = np.reshape([self.bad, self.good], (2, 2, 2)).sum(axis=2)
        pass_rate = yardstick_counts[PASS].sum() / yardstick_counts.sum()
        false_pass, false_fail = (1 - kappa) * pass_rate, (1 - kappa) * (1 - pass_rate)
        judge_rates = np.array([[1 - false_pass, false_pass], [false_fail, 1 - false_fail]])
        bad, good = (yardstick_counts[:, :, None] * judge_rates[:, None, :]).reshape(2, -1).tolist()
        role: YardstickRole = "expensive judge" if self.yardstick == "itself" else self.yardstick
        return JointConfusionCounts(yardstick=role, bad=bad, good=good)


def count_joint_outcomes(
    reference: np.ndarray,
    verdicts: np.ndarray,
    design: SamplingDesign,
    *,
    yardstick: np.ndarray | Literal["reference", "itself"] = "reference",
    cases: np.ndarray | None = None,
) -> JointConfusionCounts:
    """Count the joint outcomes of encoded verdicts.

    Args:
        reference: The reference's verdicts.
        verdicts: The judge's verdicts.
        design: How the items were sampled.
        yardstick: The expensive judge's verdicts, or which of the other two raters it is.
        cases: The code of the case that each item answers, if known.
    """
    role: YardstickRole = "expensive judge"
    if isinstance(yardstick, str):
        role, yardstick = yardstick, reference if yardstick == "reference" else verdicts
    is_judged = (yardstick != MISSING) & (verdicts != MISSING)
    outcomes = np.where(is_judged, 2 * yardstick + verdicts, MISSING)
    is_used = is_judged & (reference != MISSING) & (design.weights > 0)
    weights = design.compute_weights(is_used)[is_used]
    confusion = fit_confusion_posterior(reference, outcomes, design, (2, OUTCOME_COUNT))

    sample_sizes = np.bincount(reference[is_used], minlength=2).astype(float)
    is_clustered = design.clusters is not None and len(set(design.clusters[is_used])) < len(weights)
    if is_clustered or np.ptp(weights) > 0:
        sample_sizes = np.clip(_compute_effective_sample_sizes(confusion), 0, sample_sizes)
    rates = divide_or_nan(confusion.proportions, confusion.proportions.sum(axis=1, keepdims=True))
    bad, good = (np.nan_to_num(rates) * sample_sizes[:, None]).round(STORED_DIGITS).tolist()

    transitions = {}
    if cases is not None:
        used = reference[is_used], outcomes[is_used], cases[is_used]
        transitions = _count_transitions(*used, weights)
    return JointConfusionCounts(yardstick=role, bad=bad, good=good, **transitions)


def _compute_effective_sample_sizes(confusion: ConfusionPosterior) -> np.ndarray:
    """Return for each reference label the independent items that give the same variance."""
    pass_rates = confusion.draws[..., PASS::2].sum(axis=-1) / confusion.draws.sum(axis=-1)
    mean = pass_rates.mean(axis=0)
    # The variance of a beta posterior from n items and one pseudo-item is p(1 − p) / (n + 2).
    return mean * (1 - mean) / pass_rates.var(axis=0) - 2


def _count_transitions(
    reference: np.ndarray, outcomes: np.ndarray, cases: np.ndarray, weights: np.ndarray
) -> dict[str, list[list[float]]]:
    """Return the effective counts from drawing a case, and then two distinct answers to it."""
    sums, sums_of_squares = np.zeros((2, 2, cases.max() + 1, OUTCOME_COUNT))
    np.add.at(sums, (reference, cases, outcomes), weights)
    np.add.at(sums_of_squares, (reference, cases, outcomes), weights**2)
    answer_counts = np.bincount(cases)
    has_pairs = answer_counts > 1
    sums, sums_of_squares = sums[:, has_pairs], sums_of_squares[:, has_pairs]
    case_weights = sums.sum(axis=(0, 2))
    pair_weights = case_weights**2 - sums_of_squares.sum(axis=(0, 2))
    case_factors = case_weights / answer_counts[has_pairs] / pair_weights

    transitions = {}
    for name, (first, second) in TRANSITIONS.items():
        pairs = sums[first, :, :, None] * sums[second, :, None, :]
        if first == second:  # An answer is not paired with itself.
            pairs -= sums_of_squares[first, :, :, None] * np.eye(OUTCOME_COUNT)
        pairs *= case_factors[:, None, None]
        case_totals = pairs.sum(axis=(1, 2))
        if np.count_nonzero(case_totals) >= MIN_PAIRED_CASES:
            counts = pairs.sum(axis=0) * case_totals.sum() / (case_totals @ case_totals)
            transitions[name] = np.abs(counts).round(STORED_DIGITS).tolist()
    return transitions
