"""One streaming pass that sums events into groups, in each of which all calls have one price."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from evalplan.costs.model_names import find_rate_name
from evalplan.costs.price_list import find_listing
from evalplan.readers.usage_columns import TOKEN_COLUMNS
from evalplan.readers.usage_events import DEFAULTS
from evalplan.tables.conversion import to_pandas
from evalplan.tables.prefetch import prefetch_items
from evalplan.tables.scan import is_constant

# A longer gap between the calls of a run is a pause. No group spans more, so none hides a pause.
PAUSE_MICROSECONDS = 600_000_000
_MINUTE_MICROSECONDS, _DAY_MINUTES = 60_000_000, 1440
_DAY_MICROSECONDS = _DAY_MINUTES * _MINUTE_MICROSECONDS
# Partial sums are merged once they have grown by this many rows, which bounds their memory.
_MERGE_ROWS = 1_000_000

PRICE_KEYS = (
    "model", "provider", "service_tier", "batch", "price_day", "minute", "size_threshold",
    "has_token_counts", "is_size_unknown", "is_lifetime_unknown", "unpriced_column",
)  # fmt: skip
_RUN_KEYS = (
    *PRICE_KEYS, "run_id", "role", "criterion", "pull_request", "merged", "status", "is_retry",
    "time_slot", "has_case",
)  # fmt: skip
TOKEN_SUMS = dict.fromkeys(("calls", *TOKEN_COLUMNS), "sum")
TIME_SUMS = dict.fromkeys(("timed_calls", "seconds"), "sum")
_RUN_AGGREGATES = {
    **TOKEN_SUMS, **TIME_SUMS,
    "first_start": "min", "last_start": "max", "last_end": "max", "first_row": "min",
}  # fmt: skip
# The value of a column that `prepare_events` leaves out.
_DEFAULTS = {
    **DEFAULTS,
    **dict.fromkeys(("minute", "size_threshold", "timed_calls"), pl.lit(0, pl.Int64)),
    **dict.fromkeys(("input_tokens", "output_tokens"), pl.lit(0, pl.Int64)),
    **dict.fromkeys(
        ("price_day", "time_slot", "first_start", "last_start", "last_end"), pl.lit(None, pl.Int64)
    ),
    **dict.fromkeys(("is_size_unknown", "is_retry", "has_case"), pl.lit(False)),
    "seconds": pl.lit(0.0),
}


@dataclass(frozen=True)
class UsageSums:
    """Sums of calls and tokens. Unknown text is "". Times are microseconds since 1970.

    Attributes:
        groups: All calls, by price, run, role, criterion, status and time slot.
        case_groups: The billed calls that name a case, by price and case.
        case_counts: The number of `cases` started and `completed`, indexed by run id.
    """

    groups: pd.DataFrame
    case_groups: pd.DataFrame
    case_counts: pd.DataFrame


class GroupSums:
    """A group-by that is fed one batch at a time. `aggregates` are `sum`, `min` or `max`."""

    def __init__(self, keys: Sequence[str], aggregates: Mapping[str, str]) -> None:
        self._keys, self._aggregates = keys, aggregates
        self._parts: list[pl.DataFrame] = []
        self._merge_at = _MERGE_ROWS

    def add_batch(self, frame: pl.DataFrame) -> None:
        if not len(frame):
            return
        self._parts.append(self._aggregate(frame))
        if sum(map(len, self._parts)) > self._merge_at:
            self._parts = [self._aggregate(pl.concat(self._parts))]
            self._merge_at = 2 * len(self._parts[0]) + _MERGE_ROWS

    def to_frame(self) -> pd.DataFrame:
        """Return the groups, with "" for missing text and NaN for missing numbers."""
        if self._parts:
            frame = self._aggregate(pl.concat(self._parts))
        else:
            row = {"calls": [0], "has_token_counts": [True], "first_row": [0]}
            frame = self._aggregate(pl.DataFrame(row)).clear()
        times = {"price_day", "time_slot", "first_start", "last_start", "last_end"}
        return to_pandas(
            frame.sort(self._keys).with_columns(
                pl.col(pl.String).fill_null(""),
                pl.col(pl.Boolean).fill_null(False),
                pl.col(times.intersection(frame.columns)).cast(pl.Float64),
            )
        )

    def _aggregate(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Group by the keys that vary. Most are constant within a batch, and hashing is slow."""
        present = [key for key in self._keys if key in frame]
        varying = [key for key in present if not is_constant(frame[key])]
        aggregates = [
            getattr(pl.col(name), method)()
            for name, method in self._aggregates.items()
            if name in frame
        ]
        rows = frame.lazy()
        sums = rows.group_by(varying).agg(aggregates) if varying else rows.select(aggregates)
        constants = {key: pl.lit(frame[key][0], frame.schema[key]) for key in present}
        columns = _DEFAULTS | constants | {name: pl.col(name) for name in sums.collect_schema()}
        names = (*self._keys, *self._aggregates)
        return (
            sums.with_columns(columns[name].alias(name) for name in names).select(names).collect()
        )


def aggregate_usage(batches: Iterable[pl.DataFrame], rate_names: Collection[str]) -> UsageSums:
    """Sum the events in `batches`. A model in `rate_names` has one price at any time and size."""
    run_sums = GroupSums(_RUN_KEYS, _RUN_AGGREGATES)
    case_sums = GroupSums((*PRICE_KEYS, "case_id"), TOKEN_SUMS)
    case_counter = _CaseCounter()
    row_count = 0
    for events in prefetch_items(batches):
        events = prepare_events(events, rate_names)
        run_sums.add_batch(events.with_columns(first_row=row_count + pl.int_range(pl.len())))
        row_count += len(events)
        if "case_id" in events:
            events = _filter_rows(events, events["has_case"])
            case_counter.add_batch(events)
            if "status" in events:
                events = _filter_rows(events, events["status"] != "cached")
            case_sums.add_batch(events)
    groups = run_sums.to_frame()
    groups["day"] = groups["time_slot"] // (_DAY_MICROSECONDS // PAUSE_MICROSECONDS)
    return UsageSums(groups, case_sums.to_frame(), case_counter.to_frame())


def _filter_rows(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    return frame if mask.all() else frame.filter(mask)


def prepare_events(events: pl.DataFrame, rate_names: Collection[str]) -> pl.DataFrame:
    """Add the keys and the summands of the groups. Columns that would be constant are left out."""

    def get_column(name: str) -> pl.Expr:
        return pl.col(name) if name in events else DEFAULTS[name]

    input_tokens, output_tokens = get_column("input_tokens"), get_column("output_tokens")
    cache_tokens = get_column("cached_input_tokens") + get_column("cache_write_tokens")
    columns = {
        "calls": get_column("call_count"),
        "has_token_counts": input_tokens.is_not_null() & output_tokens.is_not_null(),
        "input_tokens": input_tokens.fill_null(cache_tokens),
        "output_tokens": output_tokens.fill_null(0),
        "is_retry": get_column("attempt") > 1,
        "has_case": get_column("case_id").is_not_null(),
    }
    start = get_column("timestamp").to_physical()
    if "seconds" in events:
        columns["timed_calls"] = pl.col("seconds").is_not_null().cast(pl.Int64)
    if "timestamp" in events:
        duration = (get_column("seconds").fill_null(0) * 1e6).cast(pl.Int64)
        columns |= {
            "time_slot": start // PAUSE_MICROSECONDS,
            "first_start": start,
            "last_start": start,
            "last_end": start + duration,
        }

    low, high = (
        pl.col(name) if name in events else input_tokens
        for name in ("min_call_tokens", "max_call_tokens")
    )
    minute = start // _MINUTE_MICROSECONDS % _DAY_MINUTES
    has_tiers = "service_tier" in events and events["service_tier"].count() > 0
    days, minutes, min_sizes, max_sizes = [], [], [], []
    names = events.select(name for name in ("model", "provider") if name in events)
    for row in (names[:1] if all(map(is_constant, names)) else names.unique()).to_dicts():
        model, provider = row["model"] or "", row.get("provider") or ""
        is_model = pl.all_horizontal(pl.col(key).eq_missing(value) for key, value in row.items())
        has_rate = find_rate_name(rate_names, model, provider) is not None
        # The ratio of a service tier's price to the standard price comes from the dated list.
        is_dated = get_column("service_tier").is_not_null() if has_rate else pl.lit(True)
        if has_tiers or not has_rate:
            days.append(pl.when(is_model & is_dated).then(start // _DAY_MICROSECONDS))
        if not has_rate and (listing := find_listing(model, provider)):
            for threshold in listing.get_minute_thresholds():
                minutes.append((is_model & (minute >= threshold)) * threshold)
            for threshold in listing.get_size_thresholds():
                min_sizes.append((is_model & (low >= threshold)) * threshold)
                max_sizes.append((is_model & (high >= threshold)) * threshold)
    if days:
        columns["price_day"] = pl.coalesce(days)
    if minutes:
        columns["minute"] = pl.max_horizontal(*minutes, 0).cast(pl.Int64)
    if min_sizes:
        columns["size_threshold"] = pl.max_horizontal(*min_sizes, 0).cast(pl.Int64)
        columns["is_size_unknown"] = pl.max_horizontal(*max_sizes, 0) > columns["size_threshold"]
    return events.with_columns(**columns)


class _CaseCounter:
    """Counts each run's cases, keeping 12 bytes for each pair of a run and a case in a batch."""

    def __init__(self) -> None:
        # Polars keeps a dictionary's codes only while some frame uses the dictionary.
        self._dictionaries = pl.DataFrame(
            schema={name: pl.Categorical(pl.Categories.random()) for name in ("run_id", "case_id")}
        )
        self._run_ids: dict[int, str] = {}
        self._keys: list[np.ndarray] = []
        self._open_calls: list[np.ndarray] = []

    def add_batch(self, events: pl.DataFrame) -> None:
        if not len(events):
            return
        # A case is complete when as many of its calls have succeeded as were started.
        has_succeeded = pl.col("status") != "error" if "status" in events else pl.lit(True)
        rows = events.select(
            "case_id",
            run_id="run_id" if "run_id" in events else DEFAULTS["run_id"],
            open_calls=(~pl.col("is_retry")).cast(pl.Int32) - has_succeeded.cast(pl.Int32),
        )
        # A case's calls are usually adjacent, so only the first row of each sequence is hashed.
        ids = rows.select("run_id", "case_id")
        is_start = ids.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        starts = np.flatnonzero(is_start.to_numpy())
        ids = ids.filter(is_start).fill_null("").cast(self._dictionaries.schema)
        run_ids = ids["run_id"].unique()
        self._run_ids.update(zip(run_ids.to_physical(), run_ids, strict=True))
        runs, cases = (column.to_physical().to_numpy() for column in ids)
        keys, open_calls = _sum_by_key(
            runs.astype(np.int64) << 32 | cases,
            np.add.reduceat(rows["open_calls"].to_numpy(), starts),
        )
        self._keys.append(keys)
        self._open_calls.append(open_calls)

    def to_frame(self) -> pd.DataFrame:
        counts = np.zeros((2, max(self._run_ids, default=0) + 1), int)
        # Merging one partition at a time bounds the memory that sorting needs.
        partition_count = sum(map(len, self._keys)) // (4 * _MERGE_ROWS) + 1
        for partition in range(partition_count if self._keys else 0):
            masks = [keys % partition_count == partition for keys in self._keys]
            keys, open_calls = _sum_by_key(
                np.concatenate(list(map(np.compress, masks, self._keys, strict=True))),
                np.concatenate(list(map(np.compress, masks, self._open_calls, strict=True))),
            )
            counts[0] += np.bincount(keys >> 32, minlength=counts.shape[1])
            counts[1] += np.bincount(keys[open_calls <= 0] >> 32, minlength=counts.shape[1])
        index = pd.Index(self._run_ids.values(), dtype=str)
        return pd.DataFrame(counts.T[list(self._run_ids)], index, ["cases", "completed"])


def _sum_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `keys`, and the sum of `values` for each."""
    order = np.argsort(keys, kind="stable")  # Timsort, which is fast on nearly sorted keys.
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts], np.add.reduceat(values[order], starts, dtype=np.int32)
