"""A judge's bias between the systems that it grades."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from evalplan.stats.confusion import MISSING, SamplingDesign
from evalplan.stats.kappa import divide_or_nan
from evalplan.stats.score_moments import fit_score_posterior

HOMOGENEITY_ALPHA = 0.01  # Strict, because a rejection disqualifies the judge from gating.
MODEL_FAMILY_PATTERNS = {
    "GPT": r"gpt(?!-?(j|neo|4all))|davinci|(^|[^a-z0-9])o[134]($|[^a-z0-9])",
    "Claude": r"claude|sonnet|haiku|opus",
    "Gemini": r"gemini|gemma|palm",
    "Llama": r"(?<!o)llama",
    "Mistral": r"mistral|mixtral|ministral",
    "Qwen": r"qwen",
    "DeepSeek": r"deepseek",
    "Grok": r"grok",
    "Falcon": r"falcon",
}


@dataclass(frozen=True)
class SystemErrorRates:
    """A judge on one system. `bias` is its pass rate minus that from its pooled error rates.

    For scores, `bias` is its mean residual from the pooled line, and both rates are NaN.
    """

    system: str
    items: int
    sensitivity: float
    specificity: float
    bias: float


@dataclass(frozen=True)
class SystemComparison:
    """A test of a judge's error rates for homogeneity across systems.

    Attributes:
        is_homogeneous: False if the test rejects and `bias_range` exceeds the tolerance.
        p_value: Of Pearson's chi-squared test, within the reference's passes and failures.
        bias_range: The largest drop that the judge would report between two equal systems.
        rows: The error rates on each system.
    """

    is_homogeneous: bool
    p_value: float
    bias_range: float
    rows: tuple[SystemErrorRates, ...]


def compare_systems(
    reference: np.ndarray,
    verdicts: np.ndarray,
    weights: np.ndarray,
    systems: np.ndarray,
    *,
    tolerance: float,
) -> SystemComparison | None:
    """Test for equal error rates. Return None if the labels cover fewer than two systems."""
    is_used = (reference != MISSING) & (verdicts != MISSING) & (weights > 0) & pd.notna(systems)
    system_codes, names = pd.factorize(systems[is_used], sort=True)
    if len(names) < 2:
        return None
    cells, weights = 2 * system_codes + reference[is_used], weights[is_used]
    # Each is systems × reference labels.
    totals, passes, sums_of_squares = (
        np.bincount(cells, values, 2 * len(names)).reshape(-1, 2)
        for values in (weights, weights * verdicts[is_used], weights**2)
    )
    rates = divide_or_nan(passes, totals)
    pooled_rates = divide_or_nan(passes.sum(axis=0), totals.sum(axis=0))
    effective_counts = divide_or_nan(totals**2, sums_of_squares)
    terms = divide_or_nan(
        effective_counts * (rates - pooled_rates) ** 2, pooled_rates * (1 - pooled_rates)
    )
    degrees_of_freedom = np.maximum(np.isfinite(terms).sum(axis=0) - 1, 0).sum()
    p_value = special.chdtrc(degrees_of_freedom, np.nansum(terms)) if degrees_of_freedom else 1.0

    biases = np.nansum(passes - totals * pooled_rates, axis=1) / totals.sum(axis=1)
    rows = tuple(
        SystemErrorRates(
            str(name), int(count), float(true_pass), float(1 - false_pass), float(bias)
        )
        for name, count, (false_pass, true_pass), bias in zip(
            names, np.bincount(system_codes), rates, biases, strict=True
        )
    )
    return _decide_homogeneity(rows, p_value, tolerance)


def compare_system_scores(
    reference: np.ndarray,
    scores: np.ndarray,
    design: SamplingDesign,
    systems: np.ndarray,
    *,
    tolerance: float,
) -> SystemComparison | None:
    """Test for equal mean residuals by analysis of variance. None with fewer than two systems."""
    is_scored = ~np.isnan(reference + scores)
    weights = design.compute_weights(is_scored)
    is_used = (weights > 0) & pd.notna(systems)
    codes, names = pd.factorize(systems[is_used], sort=True)
    if not 2 <= len(names) < len(codes):
        return None
    moments = fit_score_posterior([reference, scores], design).moments
    residuals, weights = (scores - moments.predict_scores(reference))[is_used], weights[is_used]
    totals = np.bincount(codes, weights)
    biases = np.bincount(codes, weights * residuals) / totals
    effective_counts = totals**2 / np.bincount(codes, weights**2)
    between_count, within_count = len(names) - 1, len(codes) - len(names)
    between = effective_counts @ (biases - np.average(biases, weights=effective_counts)) ** 2
    within = np.average((residuals - biases[codes]) ** 2, weights=weights) * len(codes)
    statistic = between / between_count / max(within / within_count, np.finfo(float).eps)
    rows = tuple(
        SystemErrorRates(str(name), int(count), np.nan, np.nan, float(bias))
        for name, count, bias in zip(names, np.bincount(codes), biases, strict=True)
    )
    return _decide_homogeneity(
        rows, special.fdtrc(between_count, within_count, statistic), tolerance
    )


def _decide_homogeneity(
    rows: tuple[SystemErrorRates, ...], p_value: float, tolerance: float
) -> SystemComparison:
    bias_range = float(np.ptp([row.bias for row in rows]))
    is_homogeneous = bool(p_value >= HOMOGENEITY_ALPHA or bias_range <= tolerance)
    return SystemComparison(is_homogeneous, float(p_value), bias_range, rows)


def find_same_family(judge: str, systems: list[str]) -> tuple[str, ...]:
    """Return the systems whose names are in the model family of `judge`."""
    families = _match_families(judge)
    return tuple(name for name in systems if name == judge or families & _match_families(name))


def _match_families(model: str) -> set[str]:
    patterns = MODEL_FAMILY_PATTERNS.items()
    return {family for family, pattern in patterns if re.search(pattern, model.lower())}
