"""Corrections for multiple tests."""

import numpy as np


def adjust_holm(p_values: np.ndarray, test_count: int | None = None) -> np.ndarray:
    """Return p-values that control the family-wise error rate, in the same order (Holm 1979).

    `test_count` is the size of the family, if `p_values` omits some of its tests.
    """
    order = np.argsort(p_values)
    factors = (test_count or len(order)) - np.arange(len(order))
    return np.maximum.accumulate(p_values[order] * factors).clip(max=1)[np.argsort(order)]
