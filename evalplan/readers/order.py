"""The chronological order of runs, from every date that their files show."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.readers.column_names import is_text_name, split_words
from evalplan.readers.dates import (
    PLACEHOLDER_YEAR,
    extract_dates,
    is_date,
    is_time_of_day,
    parse_readings,
)
from evalplan.readers.run_files import RUN_COLUMNS
from evalplan.tables import cells
from evalplan.tables.sources import make_natural_sort_key

_DATE_WORDS = {"date", "day", "datum", "fecha"}
_TIME_WORDS = _DATE_WORDS | {
    "time", "timestamp", "datetime", "ts", "at", "when", "created", "start", "started", "finished",
}  # fmt: skip
_START_WORDS = {"start", "started", "created"}
# This many distinct values are enough to tell what a column holds.
_EXAMPLE_COUNT = 100


@dataclass(frozen=True)
class RunOrder:
    """The run ids, oldest first, and where their dates came from.

    Attributes:
        run_ids: The ids in order.
        source: The column or "file name" whose dates gave the order, or None if there are none.
        starts: The start of each run, by id, where a source other than `timestamp` settles it.
    """

    run_ids: pd.Index
    source: str | None = None
    starts: pd.Series | None = None


@dataclass(frozen=True)
class _Dates:
    """The start of each run by one source. If not `is_exact`, only their order is known."""

    source: str
    starts: pd.Series
    is_exact: bool = True


def find_run_order(rows: pd.DataFrame, file_names: Mapping[str, str], location: str) -> RunOrder:
    """Order runs by `timestamp`, then other date columns, dates in ids and dates in file names.

    Each source dates the runs that those before it do not, and breaks their ties. A run without a
    date stays after the run that it followed.

    Raises:
        InputError: The dates are ambiguous, or two columns give different orders.
    """
    run_ids = rows["run_id"].cat.categories
    if len(run_ids) == 1:
        return RunOrder(run_ids)
    sources = []
    if "timestamp" in rows:
        starts = rows.groupby("run_id", observed=False)["timestamp"].min().set_axis(run_ids)
        sources.append(_Dates("timestamp", starts))
    finders = (
        lambda: _find_date_columns(rows, location),
        lambda: _find_dates_in_names("run_id", run_ids.to_series(), location),
        lambda: _find_dates_in_names(
            "file name", run_ids.to_series().map(file_names.get), location
        ),
    )
    for find_dates in finders:
        try:
            sources += [] if _is_total_order(sources) else find_dates()
        except InputError:
            # Unclear dates are an error, unless they would only refine an order that is known.
            if not any(source.starts.nunique() > 1 for source in sources):
                raise
    if not any(source.starts.nunique() > 1 for source in sources):
        return RunOrder(run_ids)
    primary = next(source for source in sources if source.starts.nunique() > 1)
    starts = primary.starts
    for source in sources:
        starts = starts.fillna(source.starts) if source.is_exact and primary.is_exact else starts
    keys = pd.concat(
        [starts, *(source.starts for source in sources)], axis="columns", ignore_index=True
    )
    is_inferred = primary.is_exact and [source.source for source in sources] != ["timestamp"]
    return RunOrder(
        _sort_run_ids(keys, is_file_order=not file_names),
        primary.source,
        starts if is_inferred else None,
    )


def _is_total_order(sources: Sequence[_Dates]) -> bool:
    if not sources:
        return False
    keys = pd.concat([source.starts for source in sources], axis="columns", ignore_index=True)
    return bool(keys.notna().any(axis="columns").all() and not keys.duplicated().any())


def _sort_run_ids(keys: pd.DataFrame, *, is_file_order: bool) -> pd.Index:
    """Sort by `keys`. Ties go by the numbers in their ids, or else in the direction of the file."""
    is_dated = keys[0].notna()
    # Undated files that sort first precede every dated one, whose names may not be in order.
    keys = keys.ffill().bfill() if is_file_order else keys.ffill().fillna(keys.min())
    if is_file_order and is_dated.all() and keys[0].is_monotonic_decreasing:
        keys = keys[::-1]
    ranks = keys.groupby(list(keys), dropna=False).ngroup().sort_values(kind="stable")
    run_ids: list[str] = []
    for _, group in itertools.groupby(ranks.index, ranks.to_dict().get):
        tied = list(group)
        is_numbered = len(tied) > 1 and len({re.sub(r"\d+", "0", run_id) for run_id in tied}) == 1
        run_ids += (
            sorted(tied, key=make_natural_sort_key)
            if is_numbered and is_dated[tied].all()
            else tied
        )
    return pd.Index(run_ids, dtype=keys.index.dtype)


def _find_date_columns(rows: pd.DataFrame, location: str) -> list[_Dates]:
    """Return the extra columns that date the runs, the times of day last."""
    dates, clocks = [], []
    names = rows.select_dtypes("category").columns.difference(RUN_COLUMNS)
    for name in sorted(names, key=lambda name: _START_WORDS.isdisjoint(split_words(name))):
        column = rows[name].array
        examples = column.categories[:_EXAMPLE_COUNT].tolist()
        if not (examples := [text for text in examples if text.casefold() not in cells.NO_VERDICT]):
            continue
        if _TIME_WORDS.intersection(split_words(name)) and all(map(is_time_of_day, examples)):
            clocks.append(name)
        elif _holds_dates(name, examples) and not _describes_cases(rows, name):
            texts = column.categories.tolist()
            dates.append(_date_runs(name, texts, column.codes, rows["run_id"], location))
    for first, second in itertools.combinations(dates, 2):
        _check_same_order(first, second, location)
    for name in clocks if dates or "timestamp" in rows else ():
        times = pd.to_datetime(
            f"{PLACEHOLDER_YEAR}-01-01 " + rows[name].cat.categories,
            format="mixed",
            utc=True,
            errors="coerce",
        )
        dates.append(
            _Dates(
                name,
                _find_starts(times, rows[name].cat.codes.to_numpy(), rows["run_id"]),
                is_exact=False,
            )
        )
    return dates


def _holds_dates(name: str, examples: list[str]) -> bool:
    words = set(split_words(name))
    if name.casefold() in ("date", "datetime"):
        return True  # Its values must be read or reported.
    if is_text_name(name):
        return False
    flags = {"named_time": bool(words & _TIME_WORDS), "named_date": bool(words & _DATE_WORDS)}
    return sum(is_date(text, **flags) for text in examples) > len(examples) / 2


def _describes_cases(rows: pd.DataFrame, column: str) -> bool:
    """Return whether each case has one value in every run, as the date of a question would."""
    pairs = rows[["case_id", column]].dropna().drop_duplicates()
    run_counts = rows.groupby("case_id", observed=True)["run_id"].nunique()
    return pairs["case_id"].is_unique and run_counts.max() > 1 and pairs[column].nunique() > 1


def _find_dates_in_names(source: str, names: pd.Series, location: str) -> list[_Dates]:
    """Return the dates in run ids or file names, except one that all of them share."""
    found = [list(extract_dates(name)) if isinstance(name, str) else [] for name in names]
    shared = set.intersection(*map(set, found))
    texts = [next((text for text in dates if text not in shared), "") for dates in found]
    if len(set(texts) - {""}) < 2:
        return []
    runs = pd.Series(pd.Categorical(names.index, names.index))
    return [_date_runs(source, texts, np.arange(len(texts)), runs, location)]


def _date_runs(
    source: str, texts: list[str], codes: np.ndarray, runs: pd.Series, location: str
) -> _Dates:
    """Return the start of each run, where row i has the date `texts[codes[i]]`."""
    try:
        readings = [_find_starts(times, codes, runs) for times in parse_readings(texts)]
    except cells.CellError as error:
        raise InputError(
            f"{location}: {source} gives the order of the runs, but has {error}"
        ) from None
    if len(readings) == 1:
        return _Dates(source, readings[0], is_exact=readings[0].min().year != PLACEHOLDER_YEAR)
    agree = readings[0].rank().equals(readings[1].rank())
    for starts in readings:
        if agree or starts.dropna().is_monotonic_increasing:
            return _Dates(source, starts, is_exact=False)
    raise InputError(
        f"{location}: the order of the runs is ambiguous, because the day or the month may come "
        f"first in {source}, as in {max(texts)!r}. Write dates as YYYY-MM-DD."
    )


def _find_starts(times: pd.DatetimeIndex, codes: np.ndarray, runs: pd.Series) -> pd.Series:
    row_times = pd.Series(times.as_unit("us").take(codes, fill_value=pd.NaT, allow_fill=True))
    return row_times.groupby(runs.array, observed=False).min().set_axis(runs.cat.categories)


def _check_same_order(first: _Dates, second: _Dates, location: str) -> None:
    pairs = pd.DataFrame({"first": first.starts, "second": second.starts}).dropna()
    if not pairs.sort_values(["first", "second"])["second"].is_monotonic_increasing:
        raise InputError(
            f"{location}: the columns {first.source!r} and {second.source!r} give different orders "
            'of the runs. Name the time of the run with `columns={"timestamp": "YOURS"}`.'
        )
