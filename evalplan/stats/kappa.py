"""Agreement coefficients and error rates of a confusion matrix.

Each function takes `proportions`: a matrix that sums to 1, with the reference's labels as rows and
the judge's as columns. All but the variances also take a stack of such matrices. In a 2 × 2 matrix,
index 0 is a failure and index 1, a pass, is the positive class.
"""

import numpy as np

from evalplan.errors import InputError

DISTANCE_EXPONENTS = {"linear": 1, "quadratic": 2}
WEIGHTING_SCHEMES = ("unweighted", *DISTANCE_EXPONENTS)


def build_agreement_weights(scores: np.ndarray, scheme: str) -> np.ndarray:
    """Return the weight of each pair of `scores`: 1 if equal, and 0 at the maximum distance."""
    if scheme not in WEIGHTING_SCHEMES:
        raise InputError(f"`scheme` must be one of {', '.join(WEIGHTING_SCHEMES)}, not {scheme!r}.")
    if scheme == "unweighted":
        return np.eye(len(scores))
    distances = np.abs(np.subtract.outer(scores, scores))
    return 1 - (distances / distances.max()) ** DISTANCE_EXPONENTS[scheme]


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_kappa(proportions: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return Cohen's kappa (1960), or with `weights` the weighted kappa (1968).

    It is NaN where the disagreement expected by chance is 0.
    """
    penalties = 1 - (np.eye(proportions.shape[-1]) if weights is None else weights)
    rows, columns = _compute_marginals(proportions)
    observed = np.einsum("...ij,ij->...", proportions, penalties)
    expected = ((rows @ penalties) * columns).sum(axis=-1)
    return 1 - divide_or_nan(observed, expected)


def compute_kappa_influence(proportions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the influence function of kappa at each cell, centered on its mean."""
    rows, columns = _compute_marginals(proportions)
    marginal_weights = np.add.outer(weights @ columns, rows @ weights)
    influence = weights - (1 - compute_kappa(proportions, weights)) * marginal_weights
    influence = divide_or_nan(influence, rows @ (1 - weights) @ columns)
    return influence - (proportions * influence).sum()


def compute_kappa_variance(proportions: np.ndarray, weights: np.ndarray) -> float:
    """Return the large-sample variance of kappa for one item (Fleiss, Cohen and Everitt, 1969)."""
    return float((proportions * compute_kappa_influence(proportions, weights) ** 2).sum())


def compute_ac1(proportions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Gwet's AC1 (2008), which is called AC2 unless `weights` is the identity."""
    prevalence = sum(_compute_marginals(proportions)) / 2
    expected = _compute_ac1_factor(weights) * np.sum(prevalence * (1 - prevalence), axis=-1)
    return (np.einsum("...ij,ij->...", proportions, weights) - expected) / (1 - expected)


def compute_ac1_variance(proportions: np.ndarray, weights: np.ndarray) -> float:
    """Return the large-sample variance of AC1 for one item (Gwet, 2008)."""
    rows, columns = _compute_marginals(proportions)
    prevalence, factor = (rows + columns) / 2, _compute_ac1_factor(weights)
    chance_term = factor * (2 - np.add.outer(prevalence, prevalence))
    influence = weights - (1 - compute_ac1(proportions, weights)) * chance_term
    influence /= 1 - factor * prevalence @ (1 - prevalence)
    return float((proportions * (influence - (proportions * influence).sum()) ** 2).sum())


def compute_raw_agreement(proportions: np.ndarray) -> np.ndarray:
    """Return the fraction of items on which the two labels are equal."""
    return np.einsum("...ii->...", proportions)


def compute_sensitivity(proportions: np.ndarray) -> np.ndarray:
    """Return the fraction of the reference's passes that the judge passes."""
    return divide_or_nan(proportions[..., 1, 1], compute_reference_pass_rate(proportions))


def compute_specificity(proportions: np.ndarray) -> np.ndarray:
    """Return the fraction of the reference's failures that the judge fails."""
    return divide_or_nan(proportions[..., 0, 0], proportions[..., 0, 0] + proportions[..., 0, 1])


def compute_youden_index(proportions: np.ndarray) -> np.ndarray:
    """Return Youden's index (1950): the fraction of a true drop that the judge reports."""
    return compute_sensitivity(proportions) + compute_specificity(proportions) - 1


def compute_reference_pass_rate(proportions: np.ndarray) -> np.ndarray:
    return proportions[..., 1, 0] + proportions[..., 1, 1]


def compute_pass_rate_shift(proportions: np.ndarray) -> np.ndarray:
    """Return the judge's pass rate minus the reference's."""
    return proportions[..., 0, 1] - proportions[..., 1, 0]


def _compute_marginals(proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # On a stack of small matrices, einsum is several times faster than sum.
    return np.einsum("...ij->...i", proportions), np.einsum("...ij->...j", proportions)


def _compute_ac1_factor(weights: np.ndarray) -> float:
    return float(weights.sum() / (len(weights) * (len(weights) - 1)))
