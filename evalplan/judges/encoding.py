"""Integer codes for the labels of several judges, on one shared list of levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.readers.labels import decode_labels
from evalplan.stats.confusion import MISSING

MAX_LEVELS = 21  # Fits 0–100 in steps of 5. The posterior's size is quadratic in the levels.
FAIL, PASS = 0, 1
VERDICT_NAMES = ("fail", "pass")

type Level = float | str


@dataclass(frozen=True)
class EncodedLabels:
    """Columns of labels as indexes into `levels`, with `MISSING` for an absent label."""

    columns: list[np.ndarray]
    levels: tuple[Level, ...]

    @property
    def is_pass_fail(self) -> bool:
        return self.levels == (FAIL, PASS)

    @property
    def level_names(self) -> tuple[str, ...]:
        return VERDICT_NAMES if self.is_pass_fail else tuple(map(format_level, self.levels))


def encode_labels(*columns: np.ndarray, levels: Sequence[Any] | None = None) -> EncodedLabels:
    """Encode `columns` on shared levels. `True`, `1`, `"1"` and `"pass"` are the same label."""
    factorized = [pd.factorize(column) for column in columns]
    values = [value for _, uniques in factorized for value in uniques] + list(levels or ())
    decoded = dict(zip(values, decode_labels(values), strict=True))
    column_levels = [{decoded[value] for value in uniques} - {None} for _, uniques in factorized]
    if levels is None:
        ordered_levels = _infer_levels(column_levels)
    else:
        ordered_levels = list(dict.fromkeys(decoded[level] for level in levels))
        if unknown := set().union(*column_levels) - set(ordered_levels):
            raise InputError(f"These labels are not in `levels`: {format_list(unknown)}.")
        _check_level_count(ordered_levels)
    if len(ordered_levels) == 1:  # A confusion matrix needs two levels.
        level = ordered_levels[0]
        ordered_levels.append("any other" if isinstance(level, str) else level + 1)

    codes = {level: code for code, level in enumerate(ordered_levels)} | {None: MISSING}
    encoded_columns = [
        np.array([*(codes[decoded[value]] for value in uniques), MISSING])[indexes]
        for indexes, uniques in factorized
    ]
    return EncodedLabels(encoded_columns, tuple(ordered_levels))


def encode_verdicts(*columns: np.ndarray) -> list[np.ndarray]:
    """Return `columns` as `PASS`, `FAIL` and `MISSING`. Other labels are an error."""
    encoded = encode_labels(*columns)
    if not encoded.is_pass_fail:
        raise InputError(
            f"The labels must be pass or fail, not {format_list(encoded.level_names)}. "
            "For scores, give `scale` or `threshold`. For classes, give `passing`."
        )
    return encoded.columns


def format_level(level: Level) -> str:
    return level if isinstance(level, str) else f"{level:g}"


def build_scale_levels(scale: tuple[float, float], scores: np.ndarray) -> list[float]:
    """Return the levels of `scale`: its ends, the observed `scores`, and its integers if few."""
    low, high = scale
    levels = {low, high, *scores[~np.isnan(scores)].tolist()}
    integers = range(math.ceil(low), math.floor(high) + 1)
    if len(integers) <= MAX_LEVELS and len(levels.union(integers)) <= MAX_LEVELS:
        levels.update(map(float, integers))
    return sorted(levels)


def _infer_levels(column_levels: list[set[Any]]) -> list[Any]:
    observed = set().union(*column_levels)
    if observed <= {FAIL, PASS}:
        return [float(FAIL), float(PASS)]
    levels = sorted(observed)
    _check_level_count(levels)
    is_text = isinstance(levels[0], str)
    if is_text and min(map(len, column_levels)) > 1 and not set.intersection(*column_levels):
        details = " against ".join(format_list(sorted(each)) for each in column_levels)
        raise InputError(f"The judges have no label in common: {details}.")
    return levels


def _check_level_count(levels: list[Any]) -> None:
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"There are {len(levels):,} different labels, and kappa takes at most {MAX_LEVELS}. "
            "For scores, give their range, as in `scale=(1, 5)`, or the lowest one that passes, "
            "as in `threshold=4`."
        )
