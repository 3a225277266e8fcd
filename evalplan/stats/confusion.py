"""The posterior distribution of a confusion matrix, and the intervals of its statistics.

For a simple random sample the posterior is a Dirichlet distribution. With weights, clusters or
strata it is a Bayesian bootstrap (Rubin, 1981). All seeds are fixed, so equal labels give equal
intervals.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from evalplan.errors import InputError
from evalplan.stats.intervals import Interval

MISSING = -1  # The code of an absent label.
TAIL_PROBABILITY = 0.025  # Of each end of a 95% interval.
DRAW_COUNT = 4000  # The Monte Carlo error of an endpoint is then 1% of the interval's width.
PRIOR_COUNT = 2.0  # Pseudo-items over all cells: Jeffreys' prior for a 2 × 2 matrix.
# The central 95% of the draws undercovers when a label is rare. Each tail is reduced by
# TAIL_REDUCTION up to RARE_LABEL_COUNT items of that label, and in inverse proportion beyond.
TAIL_REDUCTION, RARE_LABEL_COUNT = 0.01, 30
MAX_CLUSTER_GROUPS = 400  # Further clusters are pooled at random, which preserves the variance.
MAX_VARIANCE_INFLATION = 20  # Applies only to two clusters, whose weights would underflow.
MAX_UNLABELLED_STRATA_FRACTION = 0.02  # Bounds the bias from omitting strata without labels.


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its interval."""

    value: float
    interval: Interval


@dataclass(frozen=True)
class SamplingDesign:
    """How the items were sampled.

    Attributes:
        weights: The sampling weight of each item.
        clusters: The cluster of each item, coded from 0, or None if the items are independent.
        strata: The stratum of each item, coded from 0, or None if the sample is not stratified.
        stratum_sizes: The number of items of each stratum in the population.
    """

    weights: np.ndarray
    clusters: np.ndarray | None = None
    strata: np.ndarray | None = None
    stratum_sizes: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> SamplingDesign:
        """Return the design of the items in `rows`."""
        clusters = None if self.clusters is None else self.clusters[rows]
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, weights=self.weights[rows], clusters=clusters, strata=strata)

    def take_subgroup(self, rows: np.ndarray, is_labelled: np.ndarray) -> SamplingDesign:
        """Return the design of a subgroup, whose own stratum sizes are unknown."""
        return SamplingDesign(self.compute_weights(is_labelled), self.clusters).take(rows)

    def compute_weights(self, is_labelled: np.ndarray) -> np.ndarray:
        """Return the weights of the labelled items, post-stratified to `stratum_sizes`."""
        weights, sizes = self.weights * is_labelled, self.stratum_sizes
        if self.strata is None or sizes is None:
            return weights
        totals = np.bincount(self.strata, weights, len(sizes))
        unlabelled_fraction = sizes[totals == 0].sum() / sizes.sum()
        if unlabelled_fraction > MAX_UNLABELLED_STRATA_FRACTION:
            raise InputError(
                f"{unlabelled_fraction:.0%} of the items have a pattern of verdicts that no "
                "labelled item has, so any estimate would be biased. Label more of a chosen slice, "
                "from the top of its sheet."
            )
        return weights * (sizes / np.where(totals > 0, totals, 1))[self.strata]


@dataclass(frozen=True)
class ConfusionPosterior:
    """A confusion matrix, with the reference's labels as rows, and draws from its posterior.

    Attributes:
        proportions: The weighted fraction of the items in each cell.
        draws: A stack of `DRAW_COUNT` such matrices.
        min_label_count: The number of items that have the reference's rarest label.
    """

    proportions: np.ndarray
    draws: np.ndarray
    min_label_count: float

    @classmethod
    def from_counts(cls, counts: np.ndarray) -> ConfusionPosterior:
        """Return the posterior for a simple random sample. `counts` may be fractional."""
        concentration = counts + PRIOR_COUNT / counts.size
        draws = np.random.default_rng(0).standard_gamma(concentration, (DRAW_COUNT, *counts.shape))
        draws /= draws.sum(axis=(1, 2), keepdims=True)
        return cls(counts / counts.sum(), draws, float(counts.sum(axis=1).min()))

    def estimate(self, statistic: Callable[[np.ndarray], np.ndarray]) -> Estimate:
        """Return a statistic of the matrix with its 95% interval."""
        rarity = RARE_LABEL_COUNT / max(self.min_label_count, RARE_LABEL_COUNT)
        tail_probability = TAIL_PROBABILITY - TAIL_REDUCTION * rarity
        value = float(statistic(self.proportions))
        return Estimate(value, compute_interval(value, statistic(self.draws), tail_probability))


def compute_interval(
    value: float, draws: np.ndarray, tail_probability: float = TAIL_PROBABILITY
) -> Interval:
    """Return the equal-tailed interval of `draws`, extended to contain `value` unless it is NaN."""
    low, high = np.quantile(draws[np.isfinite(draws)], [tail_probability, 1 - tail_probability])
    return Interval(float(np.fmin(low, value)), float(np.fmax(high, value)))


def fit_confusion_posterior(
    reference: np.ndarray,
    verdicts: np.ndarray,
    design: SamplingDesign,
    shape: tuple[int, int] = (2, 2),
) -> ConfusionPosterior:
    """Cross-tabulate two arrays of label codes, leaving out items where either is `MISSING`."""
    is_labelled = (reference != MISSING) & (verdicts != MISSING) & (design.weights > 0)
    if not is_labelled.any():
        raise InputError("No item has both a verdict and a reference label.")
    design = replace(design, weights=design.compute_weights(is_labelled)).take(is_labelled)
    reference, verdicts = reference[is_labelled], verdicts[is_labelled]
    cells, cell_count = reference * shape[1] + verdicts, shape[0] * shape[1]
    bootstrap = _BayesianBootstrap(cells, design.clusters)

    if design.strata is None or design.stratum_sizes is None:
        draws = bootstrap.draw_totals(design.weights, np.full(cell_count, PRIOR_COUNT / cell_count))
    else:
        draws = np.zeros((DRAW_COUNT, cell_count))
        for stratum in np.unique(design.strata):
            is_member = design.strata == stratum
            # Strata are defined by verdicts, so the prior (half an item) has only those observed.
            frequencies = np.bincount(verdicts[is_member], minlength=shape[1]) / is_member.sum()
            prior = np.tile(frequencies, shape[0]) / (2 * shape[0])
            totals = bootstrap.draw_totals(design.weights * is_member, prior)
            stratum_size = bootstrap.rng.standard_gamma(design.stratum_sizes[stratum], DRAW_COUNT)
            draws += totals * (stratum_size / totals.sum(axis=1))[:, None]
    draws /= np.einsum("ij->i", draws)[:, None]
    return ConfusionPosterior(
        np.bincount(cells, design.weights, cell_count).reshape(shape) / design.weights.sum(),
        draws.reshape(-1, *shape),
        float(np.bincount(reference, minlength=shape[0]).min()),
    )


class _BayesianBootstrap:
    """Draws of each cell's total weight, in which the items of a cluster share one multiplier."""

    def __init__(self, cells: np.ndarray, clusters: np.ndarray | None) -> None:
        self.rng = np.random.default_rng(0)
        self.cells = cells
        self.clusters = None
        if clusters is None:
            return
        names, codes = np.unique(clusters, return_inverse=True)
        if len(names) < len(codes):
            self.clusters = codes
            self.groups = self.rng.permutation(len(names))[codes] % MAX_CLUSTER_GROUPS
            self.multipliers = draw_cluster_multipliers(len(names))

    def draw_totals(self, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return draws × cells of total weights. `prior` counts each cell's pseudo-items."""
        cell_count = len(prior)
        prior_weight = weights @ weights / weights.sum()  # The size-biased mean weight.
        if self.clusters is None:
            # One gamma variate for each cell, with the mean and variance of its items' sum.
            mean = np.bincount(self.cells, weights, cell_count) + prior * prior_weight
            variance = np.bincount(self.cells, weights**2, cell_count) + prior * prior_weight**2
            scale = np.divide(variance, mean, out=np.ones(cell_count), where=mean > 0)
            return self.rng.standard_gamma(mean / scale, (DRAW_COUNT, cell_count)) * scale

        indexes, group_count = self.groups * cell_count + self.cells, self.multipliers.shape[1]
        totals = np.bincount(indexes, weights, group_count * cell_count).reshape(-1, cell_count)
        # Pseudo-items are clustered too, so their weight is scaled by the observed design effect.
        proportions = totals.sum(axis=0) / weights.sum()
        impurity = 1 - proportions @ proportions
        if np.isclose(impurity, 0):
            cluster_weight = (np.bincount(self.clusters, weights) ** 2).sum() / weights.sum()
        else:
            residuals = totals - np.outer(totals.sum(axis=1), proportions)
            cluster_weight = (residuals**2).sum() / impurity / weights.sum()
        prior_counts = self.rng.standard_gamma(prior, (DRAW_COUNT, cell_count))
        return self.multipliers @ totals + prior_counts * max(prior_weight, cluster_weight)


@lru_cache(maxsize=2)
def draw_cluster_multipliers(cluster_count: int) -> np.ndarray:
    """Return draws × groups of weights of mean 1, overdispersed to match Student's t interval."""
    degrees_of_freedom, quantile = max(cluster_count - 1, 1), 1 - TAIL_PROBABILITY
    t_to_z = special.stdtrit(degrees_of_freedom, quantile) / special.ndtri(quantile)
    variance = min(t_to_z**2 * (1 + 1 / degrees_of_freedom), MAX_VARIANCE_INFLATION)
    shape = DRAW_COUNT, min(cluster_count, MAX_CLUSTER_GROUPS)
    return np.random.default_rng(1).gamma(1 / variance, variance, shape)
