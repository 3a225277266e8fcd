"""Alignment of per-item arguments, by item id or by position."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list

# One value for each item: a list, an array, or a Series indexed by item id.
type ItemValues = Sequence[Any] | np.ndarray | pd.Series


def align_inputs(
    required: Mapping[str, ItemValues], optional: Mapping[str, ItemValues | None]
) -> tuple[pd.Index, dict[str, np.ndarray]]:
    """Return the item ids, and an array in their order for each argument that is not None.

    Series are joined on their index. Other sequences are matched by position.
    """
    inputs = dict(required) | {name: each for name, each in optional.items() if each is not None}
    for name, values in inputs.items():
        if np.ndim(values) != 1:
            raise InputError(f"`{name}` must be a list, array or Series of one value per item.")
    series = {name: values for name, values in inputs.items() if isinstance(values, pd.Series)}
    indexes = [values.index for values in series.values()]
    if any(not index.equals(indexes[0]) for index in indexes):
        if len(series) < len(inputs):
            raise InputError("The Series differ in their ids, so every argument must be a Series.")
        return _join_series(series)

    lengths = {name: len(values) for name, values in inputs.items()}
    if len(set(lengths.values())) > 1:
        details = ", ".join(f"`{name}` has {length:,}" for name, length in lengths.items())
        raise InputError(f"Each argument needs one value per item, but {details}.")
    # Without dtype=object, NumPy converts a NaN in a list of strings to the string "nan".
    arrays = {
        name: np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
        for name, values in inputs.items()
    }
    return indexes[0] if indexes else pd.RangeIndex(max(lengths.values())), arrays


def _join_series(series: Mapping[str, pd.Series]) -> tuple[pd.Index, dict[str, np.ndarray]]:
    for name, values in series.items():
        if values.index.has_duplicates:
            duplicates = format_list(values.index[values.index.duplicated()].unique())
            raise InputError(f"`{name}` has more than one value for {duplicates}.")
    joined = pd.concat(series, axis="columns", sort=False)
    return joined.index, {name: joined[name].to_numpy() for name in series}
