"""The sample sizes at which a push may be tested, and their allocation to the strata."""

import numpy as np
from scipy import special

from evalplan.stats.allocation import apportion_sample
from evalplan.stats.distributions import fit_constrained_mle
from evalplan.stats.strata import Strata

LOOK_COUNT = 32
LOOK_SPACING_EXPONENT = 1.5
"""Puts more of the looks at small sizes, where most pushes stop."""
ALLOCATION_ITERATIONS = 8
"""Damped multiplicative updates. The cost is flat near the optimum."""


def optimize_allocation(
    strata: Strata, pmf: np.ndarray, rival_means: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Return the proportions of trials that tell these pushes from their rivals most cheaply.

    A push's expected cost is inversely proportional to its divergence per dollar from the nearest
    distribution with the rival mean (Chernoff 1959, "Sequential Design of Experiments"). At the
    optimum, every stratum adds the same divergence per dollar. Cheap strata therefore get more
    trials only for as long as a drop cannot hide in the expensive ones.
    """
    proportions = strata.weights
    for iteration in range(ALLOCATION_ITERATIONS):
        rival = fit_constrained_mle(pmf, proportions, strata.weights, rival_means)
        divergence = special.rel_entr(pmf, rival.clip(1e-12)).sum(axis=-1).clip(1e-12)
        gain = prior / (divergence @ proportions) ** 2 @ divergence / strata.cost
        gain /= gain @ (proportions * strata.cost) / (proportions @ strata.cost)
        proportions = proportions * gain.clip(0.1, 10) ** (0.5 / np.sqrt(1 + iteration))
        proportions /= proportions.sum()
    return proportions


def list_looks(
    first_size: float,
    last_size: float,
    early: np.ndarray,
    late: np.ndarray,
    max_counts: np.ndarray,
    concurrency: int,
) -> np.ndarray:
    """Return looks × strata of cumulative trials, whose allocation moves from `early` to `late`."""
    spacing = np.linspace(0, 1, LOOK_COUNT) ** LOOK_SPACING_EXPONENT
    sizes = first_size * (last_size / first_size) ** spacing
    sizes = np.minimum(np.ceil(sizes / concurrency - 1e-9) * concurrency, max_counts.sum())
    looks = [np.zeros(len(early), int)]
    for size in np.unique(sizes.astype(int)):
        blend = min(1.0, 1.5 * first_size / size) ** 2
        proportions = blend * early + (1 - blend) * late
        looks.append(apportion_sample(size, proportions, looks[-1], max_counts))
    return np.array(looks[1:])
