"""Decoding the cells of names, verdicts, scores, dollars and seconds."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.tables import cells
from evalplan.tables.table import Table, unify_spellings

_CURRENCY = re.compile(r"US\$|USD|\$", re.IGNORECASE)
_SECONDS_SUFFIX = re.compile(r"(?<=\d)\s*(s|secs?|seconds?)$", re.IGNORECASE)
_DURATION = re.compile(r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?|(\d+(\.\d+)? ?(h|min|ms|m|s) ?)+")


def unify_names(column: pd.Series, *, ignore_case: bool = False) -> pd.Categorical:
    """Return `column` with the most frequent spelling of each name, whatever the row order."""
    unified = unify_spellings(column, any_case=ignore_case)
    if len(unified.categories) == column.nunique():
        return unified
    names = column.astype("category").cat.remove_unused_categories()
    counts = names.value_counts().to_dict()
    order = sorted(
        names.cat.categories,
        key=lambda name: (-counts[name], not unicodedata.is_normalized("NFC", name), name),
    )
    return unify_spellings(names.cat.reorder_categories(order), any_case=ignore_case)


def decode_outcomes(texts: Sequence[str], *, semicolons: bool = False) -> np.ndarray:
    """Return one (verdict, number) row for each text, with NaN for what the text is not.

    Raises:
        CellError: A text is not a verdict, a number or a spelling of "no verdict".
    """
    outcomes = np.full((len(texts), 2), np.nan)
    number_indices = []
    for index, text in enumerate(texts):
        if (verdict := cells.WORDS.get(text.casefold())) is not None:
            outcomes[index, 0] = verdict
        elif cells.is_number(text):
            number_indices.append(index)
        else:
            cause = "which is neither a verdict nor a number. Leave it empty for no verdict."
            raise cells.CellError(text, cause)
    number_texts = [texts[index] for index in number_indices]
    outcomes[number_indices, 1] = cells.parse_numbers(number_texts, semicolons=semicolons)
    return outcomes


def is_outcome(text: str) -> bool:
    """Return whether `decode_outcomes` accepts `text`."""
    return text.casefold() in cells.WORDS or cells.is_number(text)


def parse_outcomes(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the verdicts that `column` spells as words, and its numbers."""
    if (numbers := _get_finite_floats(table, column)) is not None:
        return np.full(len(numbers), np.nan), numbers
    verdicts, numbers = table.parse_column(column, decode_outcomes).T
    return verdicts, numbers


def parse_dollars(table: Table) -> np.ndarray:
    """Return the column `dollars`, which may have a currency symbol: `$0.01`, `0,01 USD`."""

    def decode(texts: list[str]) -> np.ndarray:
        return _decode_numbers(texts, [_CURRENCY.sub("", text) for text in texts], table)

    numbers = _get_finite_floats(table, "dollars")
    numbers = table.parse_column("dollars", decode) if numbers is None else numbers
    return _check_non_negative(table, "dollars", numbers)


def parse_seconds(table: Table) -> np.ndarray:
    """Return the column `seconds`, which may have a unit: `1,5 s`, `250ms`, `0:01:30`."""

    def decode(texts: list[str]) -> np.ndarray:
        bare = [_SECONDS_SUFFIX.sub("", text) for text in texts]
        durations = {
            index: text for index, text in enumerate(texts) if _is_duration(bare[index], text)
        }
        bare = ["" if index in durations else text for index, text in enumerate(bare)]
        seconds = _decode_numbers(texts, bare, table)
        seconds[list(durations)] = pd.to_timedelta(list(durations.values())).total_seconds()
        return seconds

    numbers = _get_finite_floats(table, "seconds")
    numbers = table.parse_column("seconds", decode) if numbers is None else numbers
    return _check_non_negative(table, "seconds", numbers)


def _is_duration(bare: str, text: str) -> bool:
    return not cells.is_number(bare) and bool(_DURATION.fullmatch(text))


def _decode_numbers(texts: list[str], bare: list[str], table: Table) -> np.ndarray:
    """Parse `bare`, which is `texts` without their units. An error quotes the original text."""
    bare = [text.strip() for text in bare]
    try:
        return cells.parse_numbers(bare, semicolons=table.semicolons)
    except cells.CellError as error:
        error.text = texts[bare.index(error.text)]
        raise


def _get_finite_floats(table: Table, column: str) -> np.ndarray | None:
    """Return a column that is already numeric, so that it is not converted to text and back."""
    values = table.frame[column]
    if not (values.dtype == np.float64 or pd.api.types.is_integer_dtype(values)):
        return None
    numbers = values.to_numpy(float, na_value=np.nan)
    return None if np.isinf(numbers).any() else numbers


def _check_non_negative(table: Table, column: str, numbers: np.ndarray) -> np.ndarray:
    if (is_negative := numbers < 0).any():
        raise InputError(f"{table.format_location(is_negative.argmax())}: {column} is negative.")
    return numbers
