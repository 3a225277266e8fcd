"""The columns of a labels table: which are judges, and what their labels mean."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.judges.encoding import FAIL, MAX_LEVELS, PASS, Level, encode_labels, format_level
from evalplan.readers.labels import ITEM_COLUMNS, decode_labels
from evalplan.tables.layout import find_column

MAX_LISTED_JUDGES = 12  # Keeps a message to about two lines.
MIN_SHARED_LABEL_FRACTION = 0.5  # A judge uses mostly the labels that the named judges use.


def list_judges(labels: pd.DataFrame) -> list[str]:
    return [name for name in labels if name not in ITEM_COLUMNS]


def find_judge(labels: pd.DataFrame, name: str | None) -> str | None:
    """Return the column of the judge `name`, ignoring case, or None if there is none."""
    return find_column(list_judges(labels), name) if name else None


def require_judge(labels: pd.DataFrame, name: str) -> str:
    """Return the column of the judge `name`, or raise an error that lists the judges."""
    if (column := find_judge(labels, name)) is None:
        judges = format_list(list_judges(labels), MAX_LISTED_JUDGES)
        raise InputError(f"The labels have no judge called {name!r}. They have {judges}.")
    return column


def find_reference(labels: pd.DataFrame, name: str | None) -> str | None:
    """Return the column `name`. The default is `human`, or else `reference`."""
    if name:
        return require_judge(labels, name)
    return find_judge(labels, "human") or find_judge(labels, "reference")


def find_unrelated_columns(labels: pd.DataFrame, judges: Iterable[str | None]) -> list[str]:
    """Return the columns that are not on the scale of `judges`, such as a confidence or a latency.

    `judges` names columns that are known to hold labels. None is skipped.
    """
    known = labels[list(dict.fromkeys(filter(None, judges)))]
    known_labels = pd.Series(known.to_numpy().ravel()).dropna().drop_duplicates()
    if known_labels.empty:
        return []
    candidates = {name: labels[name].dropna() for name in list_judges(labels) if name not in known}
    if _list_levels(known_labels) <= {FAIL, PASS}:
        return [name for name in candidates if not _list_levels(candidates[name]) <= {FAIL, PASS}]

    levels, accepted = set(known_labels), set()
    for name, column in sorted(candidates.items(), key=lambda item: item[1].nunique()):
        is_shared = column.isin(known_labels).sum() >= MIN_SHARED_LABEL_FRACTION * len(column)
        if is_shared and len(levels.union(column)) <= MAX_LEVELS:
            levels.update(column)
            accepted.add(name)
    return [name for name in candidates if name not in accepted]


def holds_verdicts(column: pd.Series) -> bool:
    return bool(column.dropna().isin([FAIL, PASS]).all())


def has_scores(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not holds_verdicts(column)


def binarize_labels(labels: pd.DataFrame, passing: Sequence[str]) -> pd.DataFrame:
    """Return `labels` with 1 for those in `passing` and 0 for others, if `passing` has any."""
    if not passing:
        return labels
    judges = list_judges(labels)
    encoded = encode_labels(*(labels[name].to_numpy() for name in judges))
    # Decoded together, so that "4" equals the score 4 and "A" equals the class "a".
    passing_levels = decode_labels([*encoded.levels, *passing])[len(encoded.levels) :]
    if not set(passing_levels) <= set(encoded.levels):
        raise InputError(
            f"`passing` has {format_list(passing)}, but not all of those are among the labels: "
            f"{format_list(map(format_level, encoded.levels), MAX_LEVELS)}."
        )
    # The last element is for the code MISSING, which is -1.
    verdicts = np.array([*(level in passing_levels for level in encoded.levels), np.nan])
    columns = zip(judges, encoded.columns, strict=True)
    return labels.assign(**{name: verdicts[codes] for name, codes in columns})


def _list_levels(column: pd.Series) -> set[Level]:
    levels = decode_labels(column.dropna().unique().tolist())
    return {level for level in levels if level is not None}
