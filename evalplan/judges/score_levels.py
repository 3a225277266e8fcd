"""Scores on 0–1 as the units and the levels of their scale."""

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.judges.encoding import EncodedLabels, format_level
from evalplan.parameters import Scale
from evalplan.readers.labels import decode_labels
from evalplan.stats.confusion import MISSING

MAX_ROUNDED_LEVELS = 11  # A scale of 0 to 10. A larger confusion table does not fit a page.
DEFAULT_ROUNDED_LEVELS = 5  # For a scale without few integers, such as 0 to 1 or 0 to 100.
SCORE_DIGITS = 9  # Removes the rounding error of the conversion to 0–1 and back.


def check_scale(name: str, scores: np.ndarray, scale: Scale) -> Scale:
    """Return `scale`, or raise an error that names a score of the column `name` outside it."""
    if (is_outside := (scores < scale.low) | (scores > scale.high)).any():
        raise InputError(
            f"{name} has the label {format_level(scores[is_outside][0])}, which is outside "
            f"`scale=({scale.low:g}, {scale.high:g})`."
        )
    return scale


def to_unit_scores(name: str, values: np.ndarray, scale: Scale) -> np.ndarray:
    """Return the scores `values` on 0–1, with NaN for a missing one."""
    codes, uniques = pd.factorize(values)
    decoded = decode_labels(uniques.tolist())
    if any(isinstance(value, str) for value in decoded):
        raise InputError(f"`scale` needs scores, but {name} holds named classes.")
    scores = np.array([*decoded, None], float)[codes]  # A missing value has the code -1.
    return (scores - check_scale(name, scores, scale).low) / scale.span


def restore_units(scores: np.ndarray, scale: Scale) -> np.ndarray:
    """Return scores on 0–1 in the units of `scale`."""
    return np.round(scale.low + scale.span * scores, SCORE_DIGITS)


def round_scores(scores: np.ndarray, scale: Scale) -> EncodedLabels:
    """Encode raters × items of scores on 0–1 as the nearest of a few equally spaced levels."""
    has_integers = scale.low % 1 == scale.high % 1 == 0 and 1 < scale.span < MAX_ROUNDED_LEVELS
    level_count = int(scale.span) + 1 if has_integers else DEFAULT_ROUNDED_LEVELS
    codes = np.nan_to_num(np.floor(scores * (level_count - 1) + 0.5), nan=MISSING).astype(int)
    levels = restore_units(np.linspace(0, 1, level_count), scale)
    return EncodedLabels(list(codes), tuple(levels.tolist()))
