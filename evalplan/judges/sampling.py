"""The sampling design of labelled items, from their weights, their clusters or a chosen slice."""

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.judges.slices import Slice
from evalplan.stats.confusion import SamplingDesign


def build_sampling_design(
    ids: pd.Index,
    is_labelled: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
    subset: Slice | None = None,
) -> SamplingDesign:
    """Return the design of aligned items. Items outside `subset` have a weight of 0."""
    if subset is None:
        return SamplingDesign(_parse_weights(weights, is_labelled, ids), encode_clusters(clusters))
    if not isinstance(subset, Slice):
        raise InputError("`subset` must be a Slice, from choose_slice() or Slice.load().")
    if weights is not None:
        raise InputError("Give `weights` or `subset`, not both: a slice has its own weights.")
    indexes = pd.Index(map(str, subset.ids)).get_indexer(ids.astype(str))
    if absent := sorted(set(range(len(subset.ids))) - set(indexes)):
        raise InputError(
            f"The items {format_list(subset.ids[index] for index in absent)} of `subset` are not "
            "among the verdicts, which must be indexed by item id."
        )
    strata = np.unique(subset.strata, return_inverse=True)[1]
    slice_weights = np.array(subset.weights)
    return SamplingDesign(
        weights=np.where(indexes >= 0, slice_weights[indexes], 0),
        clusters=encode_clusters(clusters),
        strata=strata[indexes],
        stratum_sizes=np.bincount(strata, slice_weights),
    )


def encode_clusters(names: np.ndarray | None) -> np.ndarray | None:
    """Return codes that do not depend on row order. An item without a name is its own cluster."""
    if names is None:
        return None
    codes, uniques = pd.factorize(names, sort=True)
    return np.where(codes < 0, len(uniques) + np.arange(len(codes)), codes)


def _parse_weights(values: np.ndarray | None, is_labelled: np.ndarray, ids: pd.Index) -> np.ndarray:
    """Return weights scaled to a maximum of 1. Only labelled items need one."""
    if values is None:
        return np.ones(len(is_labelled))
    weights = np.where(is_labelled, pd.to_numeric(values, errors="coerce"), 0).astype(float)
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if is_invalid.any():
        index = int(np.argmax(is_invalid))
        item = f"number {index + 1}" if isinstance(ids, pd.RangeIndex) else ids[index]
        value = "missing" if pd.isna(values[index]) else values[index]
        raise InputError(f"The weight of item {item} is {value}. It must be a number, 0 or more.")
    if is_labelled.any() and not weights.any():
        raise InputError("Every labelled item has a weight of 0.")
    return weights / (weights.max(initial=0) or 1)
