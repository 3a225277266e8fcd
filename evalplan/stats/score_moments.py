"""The means and covariances of several raters' scores on 0–1, and their posterior.

The posterior is a Bayesian bootstrap (Rubin, 1981) with fixed seeds, so equal scores give equal
intervals. Rater 0 is the reference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evalplan.errors import InputError
from evalplan.stats.confusion import (
    MAX_CLUSTER_GROUPS,
    TAIL_PROBABILITY,
    TAIL_REDUCTION,
    Estimate,
    SamplingDesign,
    compute_interval,
    draw_cluster_multipliers,
)
from evalplan.stats.intervals import Interval
from evalplan.stats.kappa import divide_or_nan

VARIANCE_DIGITS = 12  # A constant column must have a variance of exactly 0.
# A small sample can lack the rare gross errors that dominate a squared difference. One end of each
# interval therefore adds this many items that the raters score at random ends of the scale.
INDEPENDENT_ITEM_COUNT = 1.0
# The central 95% of the draws undercovers in a small sample of skewed scores. Each tail is reduced
# by TAIL_REDUCTION up to this many items, and in inverse proportion beyond.
SMALL_SAMPLE_COUNT = 100


@dataclass(frozen=True)
class ScoreMoments:
    """The weighted means of all products of 1 and the raters' scores, or a stack of them."""

    products: np.ndarray

    def get_mean(self, rater: int) -> np.ndarray:
        return self.products[..., 0, rater + 1] / self.products[..., 0, 0]

    def compute_covariance(self, first: int, second: int) -> np.ndarray:
        product = self.products[..., first + 1, second + 1] / self.products[..., 0, 0]
        return np.round(product - self.get_mean(first) * self.get_mean(second), VARIANCE_DIGITS)

    def compute_variance(self, rater: int) -> np.ndarray:
        return self.compute_covariance(rater, rater)

    def compute_shift(self, rater: int = 1) -> np.ndarray:
        """Return the rater's mean score minus the reference's."""
        return self.get_mean(rater) - self.get_mean(0)

    def compute_kappa(self, rater: int = 1) -> np.ndarray:
        """Return quadratic kappa, which is Lin's (1989) concordance correlation coefficient."""
        spread = self.compute_variance(0) + self.compute_variance(rater)
        expected = np.round(spread + self.compute_shift(rater) ** 2, VARIANCE_DIGITS)
        return divide_or_nan(2 * self.compute_covariance(0, rater), expected)

    def compute_slope(self, rater: int = 1) -> np.ndarray:
        """Return the least-squares slope on the reference. For verdicts, it is Youden's index."""
        return divide_or_nan(self.compute_covariance(0, rater), self.compute_variance(0))

    def compute_error_variance(self, rater: int = 1) -> np.ndarray:
        """Return the variance around the least-squares line on the reference."""
        explained = np.nan_to_num(self.compute_slope(rater)) * self.compute_covariance(0, rater)
        return np.maximum(self.compute_variance(rater) - explained, 0)

    def predict_scores(self, reference: np.ndarray, rater: int = 1) -> np.ndarray:
        """Return the rater's scores on that line."""
        slope = np.nan_to_num(self.compute_slope(rater))
        return self.get_mean(rater) + slope * (reference - self.get_mean(0))


@dataclass(frozen=True)
class ScorePosterior:
    """Moments with draws from their posterior.

    Attributes:
        moments: The weighted moments of the items.
        draws: A stack of draws, each with a total weight of 1.
        item_weights: For each draw, the weight of one further independent item.
    """

    moments: ScoreMoments
    draws: ScoreMoments
    item_weights: np.ndarray

    def add_item(self, products: np.ndarray) -> Self:
        """Return the posterior whose draws have one more item, with these products."""
        added = self.item_weights[:, None, None] * products
        return replace(self, draws=ScoreMoments(self.draws.products + added))

    def add_independent_item(self) -> Self:
        """Return the posterior with an item that each rater gives 0 or 1, independently."""
        means = np.append(1, np.full(len(self.moments.products) - 1, 0.5))
        products = np.outer(means, means) + np.diag(means < 1) / 4
        return self.add_item(INDEPENDENT_ITEM_COUNT * products)

    def estimate(self, statistic: Callable[[ScoreMoments], np.ndarray]) -> Estimate:
        """Return a statistic with its 95% interval, the union of those with and without a prior."""
        value = float(statistic(self.moments))
        stacks = statistic(self.draws), statistic(self.add_independent_item().draws)
        reduction = TAIL_REDUCTION * min(SMALL_SAMPLE_COUNT * self.item_weights.mean(), 1)
        tail = TAIL_PROBABILITY - reduction
        ends = [compute_interval(value, each, tail) for each in stacks if np.isfinite(each).any()]
        return Estimate(value, Interval(float(np.min(ends)), float(np.max(ends))))


def multiply_scores(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return for each item the matrix of all products of 1 and its scores."""
    terms = np.column_stack([np.ones(len(scores[0])), *scores])
    return terms[:, :, None] * terms[:, None, :]


def fit_score_posterior(scores: Sequence[np.ndarray], design: SamplingDesign) -> ScorePosterior:
    """Return the posterior of the raters' `scores`, leaving out items on which any is NaN."""
    is_used = ~np.isnan(np.asarray(scores)).any(axis=0) & (design.weights > 0)
    if not is_used.any():
        raise InputError("No item has both a score and a reference label.")
    weights = design.compute_weights(is_used)[is_used]
    weights, design = weights / weights.sum(), design.take(is_used)
    products = weights[:, None, None] * multiply_scores([each[is_used] for each in scores])

    clusters = np.arange(len(weights)) if design.clusters is None else design.clusters
    names, codes = np.unique(clusters, return_inverse=True)
    rng, multipliers = np.random.default_rng(0), draw_cluster_multipliers(len(names))
    groups = rng.permutation(len(names))[codes] % MAX_CLUSTER_GROUPS
    totals = np.zeros((multipliers.shape[1], *products.shape[1:]))
    np.add.at(totals, groups, products)
    # Strata are resampled together, which ignores the gain from their known sizes.
    draws = np.tensordot(multipliers, totals, 1)
    draws /= draws[:, :1, :1]
    item_weights = rng.exponential(weights @ weights, len(draws))
    return ScorePosterior(ScoreMoments(products.sum(axis=0)), ScoreMoments(draws), item_weights)
