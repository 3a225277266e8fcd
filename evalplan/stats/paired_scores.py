"""The changes between two versions of a rater, in its mean, slope and error, on the same items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evalplan.stats.confusion import SamplingDesign
from evalplan.stats.paired_rates import PairedDifference
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior, multiply_scores

OLD, NEW = 1, 2  # The raters' indexes after the reference.


class ScoreDifferences(NamedTuple):
    """The new version minus the old one. `error` is a standard deviation."""

    mean: PairedDifference
    slope: PairedDifference
    error: PairedDifference


def compare_paired_scores(
    reference: np.ndarray | None, old: np.ndarray, new: np.ndarray, design: SamplingDesign
) -> ScoreDifferences:
    """Compare scores on 0–1, with NaN where one is missing. Without `reference`, `old` is it.

    Each end of an interval imputes the adverse value for each missing score, and adds one adverse
    pseudo-item, as `compare_paired_rates` does.
    """
    has_reference = reference is not None
    reference = old if reference is None else reference
    reference = np.where(np.isnan(old) & np.isnan(new), np.nan, reference)
    moments = fit_score_posterior([reference, old, new], design).moments
    item_count = int((~np.isnan(reference + old + new) & (design.weights > 0)).sum())

    # The pseudo-item is the last one. Its reference score is the end with the most leverage.
    center = float(moments.get_mean(0))
    reference = np.append(reference, float(center < 0.5))
    versions = {
        OLD: np.append(old, np.nan) if has_reference else reference,
        NEW: np.append(new, np.nan),
    }

    def compare(
        statistic: Callable[[ScoreMoments, int], np.ndarray],
        impute: Callable[[int, bool], np.ndarray | float],
    ) -> PairedDifference:
        def draw_bound(raised: int) -> np.ndarray:
            filled = [
                np.where(np.isnan(scores), impute(rater, rater == raised), scores)
                for rater, scores in versions.items()
            ]
            scores = np.array([reference, *filled])
            posterior = fit_score_posterior(list(scores[:, :-1]), design)
            draws = posterior.add_item(multiply_scores(list(scores[:, -1:]))[0]).draws
            # An undefined slope, from a constant reference, bounds nothing.
            change = statistic(draws, NEW) - statistic(draws, OLD)
            return np.nan_to_num(change, nan=1 if raised == NEW else -1)

        lower, upper = draw_bound(OLD), draw_bound(NEW)
        p_value = min(1.0, 2 * float(min(np.mean(lower <= 0), np.mean(upper >= 0))))
        before, after = (float(statistic(moments, rater)) for rater in versions)
        return PairedDifference(item_count, before, after, p_value, lower, upper)

    def impute_error(rater: int, is_raised: bool) -> np.ndarray:
        fitted = moments.predict_scores(reference, rater).clip(0, 1)
        return fitted < 0.5 if is_raised else fitted

    return ScoreDifferences(
        mean=compare(ScoreMoments.get_mean, lambda _, is_raised: is_raised),
        slope=compare(
            ScoreMoments.compute_slope, lambda _, is_raised: (reference > center) == is_raised
        ),
        error=compare(
            lambda each, rater: np.sqrt(each.compute_error_variance(rater)), impute_error
        ),
    )
