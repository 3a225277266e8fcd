"""The test of whether two versions of a judge have equivalent error rates."""

import bisect
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from evalplan.stats.confusion import Estimate
from evalplan.stats.paired_rates import PairedDifference

DriftDecision = Literal["holds", "drifted", "undecided"]
DriftDirection = Literal["more lenient", "harsher", "more accurate", "less accurate", "different"]

LABEL_STEP = 10  # The forecast of further labels is too rough for a finer resolution.
MIN_SAMPLE_GROWTH = 0.1  # A smaller addition is not worth another round of labelling.
MAX_SAMPLE_GROWTH = 1000  # Beyond it, the change is practically equal to the tolerance.


@dataclass(frozen=True)
class RateChange:
    """How often each version agrees with the reference on one of the reference's labels.

    For scores, it is one statistic of each version, and `p_value` is from the bootstrap.

    Attributes:
        items: The number of such items that both versions graded.
        old: The old version's rate.
        new: The new version's rate.
        change: `new` minus `old`. Its interval leaves out alpha at each end.
        tolerance: The equivalence margin.
        p_value: Of McNemar's exact two-sided test.
        decision: The decision on this rate alone.
    """

    items: int
    old: float
    new: float
    change: Estimate
    tolerance: float
    p_value: float
    decision: DriftDecision


@dataclass(frozen=True)
class ScoreChanges:
    """The changes between two versions of a judge that gives scores, on 0–1.

    Attributes:
        mean: In its mean score.
        slope: In its slope on the reference, the fraction of a true drop that it reports.
        error: In the standard deviation of its scores around that line.
    """

    mean: RateChange
    slope: RateChange
    error: RateChange


@dataclass(frozen=True)
class EquivalenceTest:
    """Two one-sided tests (Schuirmann, 1987) on specificity and on sensitivity.

    Attributes:
        alpha: The maximum rate of a false "holds", and of a false "drifted".
        has_reference: If False, the old version is the reference, and its own rates are 1.
        rate_count: The number of rates, which share alpha by Bonferroni's correction.
    """

    alpha: float
    has_reference: bool
    rate_count: int = 2

    def decide_rate(self, difference: PairedDifference, tolerance: float) -> RateChange:
        change, rate_alpha = difference.estimate(self.alpha), self.alpha / self.rate_count
        if self.has_reference:
            has_drifted = difference.p_value < rate_alpha
        else:  # Any disagreement lowers a rate of 1, so only one beyond the tolerance counts.
            low, high = difference.estimate(rate_alpha / 2).interval
            has_drifted = high < -tolerance or low > tolerance
        decision: DriftDecision = "drifted" if has_drifted else "undecided"
        return RateChange(
            items=difference.item_count,
            old=difference.old,
            new=difference.new,
            change=change,
            tolerance=tolerance,
            p_value=difference.p_value,
            decision="holds" if max(map(abs, change.interval)) < tolerance else decision,
        )

    def decide_drift(self, rates: list[RateChange], pass_rate: PairedDifference) -> DriftDecision:
        decisions = {rate.decision for rate in rates}
        if decisions == {"holds"}:
            return "holds"
        has_shifted = not self.has_reference and pass_rate.p_value < self.alpha / self.rate_count
        return "drifted" if has_shifted or "drifted" in decisions else "undecided"

    def classify_direction(
        self, rates: list[RateChange], pass_rate: PairedDifference
    ) -> DriftDirection:
        """Return the direction of a drift. `rates` is specificity, then sensitivity."""
        if not self.has_reference:
            if pass_rate.p_value >= self.alpha:
                return "different"
            return "more lenient" if pass_rate.value > 0 else "harsher"
        specificity_sign, sensitivity_sign = (
            np.sign(rate.change.value) if rate.p_value < self.alpha else 0 for rate in rates
        )
        if specificity_sign == sensitivity_sign:
            return "more accurate" if specificity_sign > 0 else "less accurate"
        return "harsher" if specificity_sign > sensitivity_sign else "more lenient"

    def classify_score_direction(self, changes: ScoreChanges) -> DriftDirection:
        """Return the direction of a drift in scores, from the changes that decided it."""
        mean, slope, error = changes.mean, changes.slope, changes.error
        if mean.decision == "drifted" or "drifted" not in (slope.decision, error.decision):
            return "more lenient" if mean.change.value > 0 else "harsher"
        if not self.has_reference:
            return "different"
        # The signal-to-noise ratios, cross-multiplied because an error can be 0.
        return "more accurate" if slope.new * error.old > slope.old * error.new else "less accurate"

    def solve_additional_labels(
        self, rates: list[RateChange], label_count: int, power: float
    ) -> int | None:
        """Return the further labels that give a decision with `power`, at the observed rates.

        This is a normal approximation. It is None if a rate has no items, or no size suffices.
        """
        if not all(rate.items for rate in rates):
            return None
        z_holds, z_drifted = special.ndtri([1 - self.alpha, 1 - self.alpha / self.rate_count / 2])
        changes = np.abs([rate.change.value for rate in rates])
        tolerances = np.array([rate.tolerance for rate in rates])
        current_errors = np.array([np.ptp(rate.change.interval) for rate in rates]) / (2 * z_holds)
        margins = np.array([tolerances + changes, tolerances - changes])
        drift_effects = changes if self.has_reference else changes - tolerances

        def is_sufficient(additional_count: int) -> bool:
            errors = current_errors * math.sqrt(label_count / (label_count + additional_count))
            # "holds" needs both ends of both intervals within the tolerance; "drifted", one rate.
            end_powers = special.ndtr(margins / errors - z_holds)
            holds_power = np.maximum(end_powers.sum(axis=0) - 1, 0).prod()
            drifted_power = 1 - special.ndtr(z_drifted - drift_effects / errors).prod()
            return bool(max(holds_power, drifted_power) >= power)

        min_count = LABEL_STEP * math.ceil(round(MIN_SAMPLE_GROWTH * label_count, 6) / LABEL_STEP)
        counts = range(min_count, MAX_SAMPLE_GROWTH * label_count, LABEL_STEP)
        index = bisect.bisect_left(counts, True, key=is_sufficient)
        return counts[index] if index < len(counts) else None
