"""`read_usage`: ledgers, tables, spans and harness files as one stream of validated events."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import pandas as pd
import polars as pl

from evalplan import harnesses
from evalplan.errors import InputError, format_list
from evalplan.readers.span_files import is_span_export
from evalplan.readers.usage_columns import (
    EVENT_COLUMNS,
    KNOWN_COLUMNS,
    LEDGER_COLUMNS,
    TEXT_COLUMNS,
    UsageSchema,
    infer_schema,
    is_usage_object,
)
from evalplan.readers.usage_duplicates import CallDeduplicator, find_copied_files
from evalplan.readers.usage_events import add_default_columns, parse_events
from evalplan.readers.usage_tokens import find_separate_reasoning
from evalplan.tables.cells import to_text
from evalplan.tables.conversion import to_pandas
from evalplan.tables.json_lines import find_complete_size, read_first_keys
from evalplan.tables.layout import find_column
from evalplan.tables.scan import (
    Batch,
    TableScan,
    iterate_batches,
    scan_file,
    scan_stream,
    scan_table,
)
from evalplan.tables.sources import (
    JSON_LINES_SUFFIXES,
    TEXT_SUFFIXES,
    Paths,
    derive_run_ids,
    expand_paths,
)
from evalplan.tables.streams import open_json_lines
from evalplan.tables.table import Table, read_table
lazy from evalplan.readers import spans

# Up to this size the events are parsed at once and kept, so `read_usage` reports any bad row.
MAX_CACHED_BYTES = 8 * 2**20
# The number of values that the error for an unmatched `where` lists.
_MAX_LISTED_VALUES = 40


@dataclass(frozen=True)
class SourceNotes:
    """What was left out of the usage.

    Attributes:
        torn_files: Files whose truncated last line was skipped.
        copied_files: Files that were skipped as copies of others.
        duplicate_calls: The number of rows that were skipped for a repeated `call_id`.
        unused_time_columns: Columns that look like times, in tables without a `timestamp`.
    """

    torn_files: tuple[Path, ...] = ()
    copied_files: tuple[Path, ...] = ()
    duplicate_calls: int = 0
    unused_time_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Part:
    scan: TableScan
    default_run_id: str | None
    path: Path | None = None

    @cached_property
    def schema(self) -> UsageSchema:
        return _infer_cached_schema(self.scan.names)


_infer_cached_schema = cache(infer_schema)


class Usage:
    """Model calls, as `read_usage` returns them. Large files are streamed on each use.

    Args:
        parts: The tables to read.
        where: The values that a call must have, by column.

    Attributes:
        source: The files, for messages.
        byte_count: Their total size.
        notes: What was left out. `duplicate_calls` is known after the first use.

    Example:
        >>> usage = ep.read_usage(ep.example_path("usage.parquet"), {"run_id": "night-11-01"})
        >>> usage.to_frame()["role"].unique().tolist()
        ['judge']
    """

    def __init__(
        self, parts: Sequence[_Part], source: str, where: Mapping[str, str], notes: SourceNotes
    ) -> None:
        self._parts, self._where, self.source, self.notes = parts, where, source, notes
        self.byte_count = sum(part.path.stat().st_size for part in parts if part.path)
        is_small = self.byte_count <= MAX_CACHED_BYTES
        self._cached_events = list(self._stream_events()) if is_small else None

    def __repr__(self) -> str:
        return f"Usage({self.source})"

    def to_frame(self) -> pd.DataFrame:
        """Return every event, with times in UTC and NaN for an unknown token count."""
        events = pl.concat(
            add_default_columns(batch).select(EVENT_COLUMNS) for batch in self.iterate_events()
        )
        counts = [name for name in ("input_tokens", "output_tokens") if events[name].has_nulls()]
        return to_pandas(
            events.with_columns(
                pl.col(counts).cast(pl.Float64), pl.col("timestamp").dt.replace_time_zone("UTC")
            )
        )

    def iterate_events(self) -> Iterator[pl.DataFrame]:
        """Yield non-empty batches of events, with the columns that `parse_events` describes."""
        return self._stream_events() if self._cached_events is None else iter(self._cached_events)

    def _stream_events(self) -> Iterator[pl.DataFrame]:
        deduplicator, is_empty = CallDeduplicator(), True
        for batch, events in self._parse_batches():
            masks = [
                _match_value(_get_filter_column(batch, events, name), value)
                for name, value in self._where.items()
            ]
            masks += [events["call_count"] > 0] if "call_count" in events else []
            events = deduplicator.drop_duplicates(events.filter(*masks) if masks else events)
            if len(events):
                is_empty = False
                yield events
        self.notes = replace(self.notes, duplicate_calls=deduplicator.duplicate_count)
        if is_empty:
            raise InputError(f"{self.source}: {self._explain_empty_result()}")

    def _parse_batches(self) -> Iterator[tuple[Batch, pl.DataFrame]]:
        for _, group in itertools.groupby(self._parts, lambda part: part.scan.names):
            parts = list(group)
            schema, scans = parts[0].schema, [part.scan for part in parts]
            run_ids = pl.Series([part.default_run_id for part in parts], dtype=pl.String)
            separate_keys = _find_separate_reasoning_keys(scans, schema)
            for batch in iterate_batches(scans):
                is_separate = bool(separate_keys) and (
                    _make_model_keys(batch, schema).is_in(separate_keys)
                )
                yield batch, parse_events(batch, schema, run_ids, is_separate)

    def _explain_empty_result(self) -> str:
        values = defaultdict[str, set[str]](set)
        for batch, events in self._parse_batches() if self._where else ():
            for name in self._where:
                distinct = _get_filter_column(batch, events, name).drop_nulls().unique()
                values[name].update(distinct.sort().head(_MAX_LISTED_VALUES + 1))
        if not values:
            return "no model calls are recorded here."
        causes = [
            f"The values of {name} include: {', '.join(sorted(texts)[:_MAX_LISTED_VALUES])}."
            if texts
            else f"No row has {name}."
            for name, texts in values.items()
        ]
        condition = " and ".join(f"{name}={value}" for name, value in self._where.items())
        return f"no row has {condition}. {' '.join(causes)}"


def read_usage(
    source: Paths | pd.DataFrame | Usage,
    where: Mapping[str, object] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
) -> Usage:
    """Read model calls from ledgers, tables, console exports, spans or harness files.

    Args:
        source: A DataFrame, or files, directories and globs.
        where: Keep only the rows with these values, such as `{"role": "judge"}`.
        columns: Your name for each standard column, such as `{"model": "engine"}`.

    Returns:
        The calls, for `cost` and `plan`. `to_frame()` gives them as a DataFrame.

    Raises:
        InputError: A column is missing or a row is invalid. Above 8 MiB of files, rows are
            validated when the calls are first used.

    Example:
        >>> import pandas as pd
        >>> row = {"model": "gpt-5", "prompt_tokens": 900, "completion_tokens": 40}
        >>> ep.read_usage(pd.DataFrame([row])).to_frame()["input_tokens"].tolist()
        [900]
    """
    if not isinstance(where, Mapping | None):
        raise InputError(f'expected a mapping such as `where={{"role": "judge"}}`, not {where!r}.')
    if isinstance(source, Usage):
        if where or columns:
            raise InputError("Give `where` and `columns` with the files, not with a Usage object.")
        return source
    if isinstance(source, pd.DataFrame):
        name, torn_files = "the DataFrame", list[Path]()
        parts = [_Part(_scan_frame(source, name, columns), "run")]
    else:
        paths = expand_paths(source)
        name = format_list(paths, 3)
        parts, torn_files = _open_files(paths, columns)
    for part in parts:
        if missing := part.schema.find_missing_column():
            header = pd.DataFrame(columns=list(filter(None, part.scan.names)))
            Table(header, part.scan.stream.source).require_columns(missing)
    copies = find_copied_files({part.path: part.schema for part in parts if part.path})
    time_columns = {column for part in parts for column in part.schema.unused_time_columns}
    notes = SourceNotes(tuple(torn_files), tuple(copies), 0, tuple(sorted(time_columns)))
    skipped = set(copies)
    filters = {column: to_text(value) for column, value in (where or {}).items()}
    return Usage([part for part in parts if part.path not in skipped], name, filters, notes)


def _open_files(
    paths: list[Path], columns: Mapping[str, str] | None
) -> tuple[list[_Part], list[Path]]:
    """Return the parts that may hold calls, and the files whose last line is truncated."""
    paths = [path for path in paths if not harnesses.is_companion(path)] or paths
    parts, torn_files, span_paths = [], [], []
    for path, run_id in zip(paths, derive_run_ids(paths), strict=True):
        byte_count, is_torn = None, False
        if path.suffix.lower() in JSON_LINES_SUFFIXES and path.is_file():
            byte_count = find_complete_size(path)
            if is_torn := byte_count < path.stat().st_size:
                torn_files.append(path)
        if byte_count == 0:  # The writer was killed before it finished one event.
            continue
        first_keys = () if byte_count is None else read_first_keys(path)
        if byte_count and "ledger_version" in first_keys:
            # The version fixes a ledger's keys, so no pass is needed to find them.
            keys = tuple(dict.fromkeys((*LEDGER_COLUMNS, *first_keys)))
            scan = scan_stream(open_json_lines(path, byte_count, keys), KNOWN_COLUMNS, columns)
        elif is_span_export(path):
            span_paths.append(path)
            continue
        elif not is_torn and (calls := harnesses.read_usage_table(path)) is not None:
            if calls.empty:
                continue
            scan = _scan_frame(calls, str(path))
        elif byte_count:
            scan = scan_stream(open_json_lines(path, byte_count), KNOWN_COLUMNS, columns)
        else:
            scan = scan_file(path, KNOWN_COLUMNS, columns)
        if any(map(is_usage_object, scan.names)) and path.suffix.lower() not in TEXT_SUFFIXES:
            scan = scan_table(_flatten_objects(read_table(path, KNOWN_COLUMNS, columns=columns)))
        if scan.names:
            parts.append(_Part(scan, run_id, path))
    if span_paths and len(span_calls := spans.read_span_calls(span_paths)):
        scan = _scan_frame(span_calls, format_list(span_paths, 3), columns)
        assert scan.row_labels is not None
        parts.append(_Part(replace(scan, row_labels=span_calls.index[scan.row_labels - 1]), None))
    return parts, torn_files


def _scan_frame(
    frame: pd.DataFrame, source: str, columns: Mapping[str, str] | None = None
) -> TableScan:
    table = read_table(frame, KNOWN_COLUMNS, columns=columns)
    return scan_table(_flatten_objects(replace(table, source=source)))


def _flatten_objects(table: Table) -> Table:
    """Replace each column of usage objects by columns such as `usage.total_tokens`."""
    frame = table.frame
    for name in filter(is_usage_object, table.frame):
        if any(isinstance(cell, dict) for cell in frame[name]):
            records = [{name: cell} if isinstance(cell, dict) else {} for cell in frame[name]]
            counts = pd.json_normalize(records).set_axis(frame.index)
            frame = counts.combine_first(frame.drop(columns=name))
    return replace(table, frame=frame)


def _find_separate_reasoning_keys(scans: Sequence[TableScan], schema: UsageSchema) -> list[str]:
    """Return the files and models for which some row shows that output excludes reasoning."""
    if not {"reasoning_tokens", "output_tokens"} <= schema.fields.keys():
        return []
    keys: set[str] = set()
    for batch in iterate_batches(scans):
        is_separate = find_separate_reasoning(batch, schema)
        keys.update(_make_model_keys(batch, schema).filter(is_separate).unique())
    return list(keys)


def _make_model_keys(batch: Batch, schema: UsageSchema) -> pl.Series:
    models = batch.parse_text(schema.fields["model"][0]).fill_null("")
    return batch.scan_indices.cast(pl.String) + ":" + models


def _get_filter_column(batch: Batch, events: pl.DataFrame, name: str) -> pl.Series:
    """Return the text that `where` compares: the parsed value of a standard column, or the cell."""
    if column := find_column((*TEXT_COLUMNS, "status", "batch", "merged", "attempt"), name):
        return add_default_columns(events)[column].cast(pl.String)
    if column := find_column(batch.frame.columns, name):
        return batch.parse_text(column)
    return pl.Series(dtype=pl.String).clear(len(events))


def _match_value(column: pl.Series, value: str) -> pl.Series:
    if value.casefold() in ("true", "false"):
        return column.str.to_lowercase() == value.casefold()
    return column == value if value else column.is_null()
