"""Parsing of table columns one batch at a time, for tables that need not fit in memory.

Polars converts the plain spellings, such as `2000` and ISO 8601 times. Every other value goes to
the parsers of `Table`, together with the other such values of its file. The result therefore does
not depend on the file's size or on the order of its rows.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from evalplan.errors import InputError
from evalplan.tables import cells
from evalplan.tables.conversion import to_pandas
from evalplan.tables.layout import resolve_column_names
from evalplan.tables.prefetch import prefetch_items
from evalplan.tables.sources import WORKBOOK_SUFFIXES
from evalplan.tables.streams import Stream, open_stream
from evalplan.tables.table import Table, find_filler_rows, read_table, to_categorical

type CellType = Literal["integer", "float", "time"]

# Small files are concatenated up to this many rows, to amortize the per-batch overhead.
MIN_BATCH_ROWS = 100_000
_CARDINALITY_SAMPLE_ROWS = 1000
_DTYPES: dict[CellType, Any] = {"integer": pl.Int64, "float": pl.Float64, "time": pl.Datetime("us")}
_ISO_TIME = re.compile(
    r"^\d{4}-\d\d-\d\d"
    r"(?:([T ])\d\d:\d\d(:\d\d(?:\.(\d{3}|\d{6}|\d{9}))?)?(Z|[-+]\d\d(?::?\d\d)?)?)?$"
)


@dataclass(frozen=True, eq=False)
class TableScan:
    """A table whose columns have canonical `names`, with "" for a column that is dropped.

    `row_labels` replace row numbers in error messages. They are indexed by row number.
    """

    stream: Stream
    names: tuple[str, ...]
    row_labels: pd.Index | None = None
    _irregular: dict[tuple[str, CellType], pl.DataFrame] = field(default_factory=dict)

    def format_location(self, row_number: int) -> str:
        row = row_number if self.row_labels is None else self.row_labels[row_number]
        return f"{self.stream.source}, {row if isinstance(row, str) else f'row {row}'}"

    def parse_irregular_values(self, name: str, cell_type: CellType) -> pl.DataFrame:
        """Return the `text` and the `value` of each distinct cell that is not plain."""
        if (name, cell_type) in self._irregular:
            return self._irregular[name, cell_type]
        parts = []
        for batch in iterate_batches([self]):
            _, is_irregular = _cast_plain(batch.frame[name], cell_type, self.stream.semicolons)
            texts = format_column(batch.frame[name].filter(is_irregular))
            part = pl.DataFrame({"row": batch.row_numbers.filter(is_irregular), "text": texts})
            parts.append(part.drop_nulls().unique("text", keep="first", maintain_order=True))
        distinct = pl.concat(parts).unique("text", keep="first", maintain_order=True)
        rows = distinct["row"].to_numpy()
        index = rows if self.row_labels is None else self.row_labels[rows]
        frame = pd.DataFrame({name: distinct["text"].to_list()}, index, dtype=str)
        table = Table(frame, self.stream.source, self.stream.semicolons)
        if cell_type == "time":
            values = pl.Series(table.parse_times(name).tz_localize(None).to_numpy())
        else:
            floats = table.parse_numbers(name, whole=cell_type == "integer")
            # The caller checks the range, so a value too large for Int64 must survive the cast.
            values = pl.Series(floats.clip(-(2**62), 2**62), nan_to_null=True)
        parsed = distinct.select("text", value=values.cast(_DTYPES[cell_type]))
        return self._irregular.setdefault((name, cell_type), parsed)


class _Block(NamedTuple):
    scan_index: int
    row_numbers: pl.Series
    cells: pl.DataFrame


@dataclass(frozen=True)
class Batch:
    """Rows from `scans` that have the same columns. `scan_indices` gives the scan of each row."""

    frame: pl.DataFrame
    row_numbers: pl.Series
    scan_indices: pl.Series
    scans: Sequence[TableScan]

    def __contains__(self, name: str) -> bool:
        return name in self.frame.columns

    def refuse_rows(self, is_invalid: pl.Series, cause: str) -> None:
        """Raise InputError for the first row in which `is_invalid` is true."""
        if is_invalid.any():
            index = is_invalid.arg_true()[0]
            scan = self.scans[self.scan_indices[index]]
            raise InputError(f"{scan.format_location(self.row_numbers[index])}: {cause}")

    def parse_text(self, name: str) -> pl.Series:
        """Return a column as trimmed text, null where empty."""
        column = self.frame[name]
        sample = column.head(_CARDINALITY_SAMPLE_ROWS)
        if sample.n_unique() > _CARDINALITY_SAMPLE_ROWS // 2:  # Ids of calls or traces.
            return format_column(column)
        return map_distinct(column, format_column)

    def parse_distinct(self, name: str, parser: Callable[[str], Any], dtype: Any) -> pl.Series:
        """Apply `parser`, which may raise CellError, to each distinct text of a column."""

        def parse_values(values: pl.Series) -> pl.Series:
            return pl.Series([parser(text or "") for text in format_column(values)], dtype=dtype)

        try:
            return map_distinct(self.frame[name], parse_values)
        except cells.CellError as error:
            self.refuse_rows(
                self.parse_text(name).fill_null("") == error.text, f"{name} is {error}"
            )
            raise

    def parse_values(self, name: str, cell_type: CellType) -> pl.Series:
        """Return a column as integers, floats or naive UTC times, null where blank."""
        column = self.frame[name]
        values, is_irregular = _cast_plain(column, cell_type, self.scans[0].stream.semicolons)
        if not is_irregular.any():
            return values
        indices = is_irregular.arg_true()
        keys = pl.DataFrame({
            "scan": self.scan_indices.gather(indices), "text": format_column(column.gather(indices))
        })  # fmt: skip
        parsed = pl.concat(
            self.scans[index]
            .parse_irregular_values(name, cell_type)
            .with_columns(scan=pl.lit(index, pl.Int64))
            for index in keys["scan"].unique(maintain_order=True)
        )
        found = keys.join(parsed, ["scan", "text"], "left", maintain_order="left")
        return values.clone().scatter(indices, found["value"])


def scan_file(path: Path, known: Collection[str], columns: Mapping[str, str] | None) -> TableScan:
    """Open any file that `read_table` reads. JSON arrays and workbooks are held in memory."""
    if path.suffix.lower() in (".json", *WORKBOOK_SUFFIXES):
        return scan_table(read_table(path, known, columns=columns))
    return scan_stream(open_stream(path, [*known, *(columns or {}).values()]), known, columns)


def scan_stream(
    stream: Stream, known: Collection[str], columns: Mapping[str, str] | None
) -> TableScan:
    names = resolve_column_names(stream.header, known, columns, stream.source)
    return TableScan(stream, tuple(names))


def scan_table(table: Table) -> TableScan:
    """Return a scan of a table that is in memory."""
    frame = pl.DataFrame({name: _to_polars(table.frame[name]) for name in table.frame})
    numbers = pl.int_range(len(frame), eager=True)
    names = tuple(frame.columns)
    stream = Stream(table.source, names, lambda: iter([(numbers, frame)]), table.semicolons)
    return TableScan(stream, names, table.frame.index)


def iterate_batches(scans: Sequence[TableScan]) -> Iterator[Batch]:
    """Yield the rows of `scans` in order, without filler rows. No batch is empty."""
    for blocks in prefetch_items(_group_blocks(scans)):
        if len((batch := _concatenate_blocks(blocks, scans)).frame):
            yield batch


def _group_blocks(scans: Sequence[TableScan]) -> Iterator[list[_Block]]:
    """Yield lists of blocks that have one layout, with about MIN_BATCH_ROWS rows or more."""

    def get_layout(block: _Block) -> tuple[object, ...]:
        scan = scans[block.scan_index]
        return scan.names, scan.stream.header, scan.stream.semicolons, block.cells.schema

    blocks = (
        _Block(index, numbers, frame)
        for index, scan in enumerate(scans)
        for numbers, frame in scan.stream.read_batches()
    )
    for _, group in itertools.groupby(blocks, get_layout):
        pending, row_count = [], 0
        for block in group:
            pending.append(block)
            if (row_count := row_count + len(block.cells)) >= MIN_BATCH_ROWS:
                yield pending
                pending, row_count = [], 0
        if pending:
            yield pending


def _concatenate_blocks(blocks: Sequence[_Block], scans: Sequence[TableScan]) -> Batch:
    indices, numbers, frames = zip(*blocks, strict=True)
    scan_indices = pl.Series(np.repeat(indices, [len(each) for each in numbers]), dtype=pl.Int64)
    names, header = scans[indices[0]].names, scans[indices[0]].stream.header
    frame = pl.concat(frames, rechunk=len(frames) > 1)
    frame = frame[:, [index for index, name in enumerate(names) if name]]
    frame.columns = [name for name in names if name]
    row_numbers = pl.concat(numbers)
    fillers = _find_filler_indices(frame, dict(zip(names, map(str.strip, header), strict=True)))
    if not len(fillers):
        return Batch(frame, row_numbers, scan_indices, scans)
    is_data = ~pl.int_range(len(frame), eager=True).is_in(fillers.implode())
    return Batch(
        frame.filter(is_data), row_numbers.filter(is_data), scan_indices.filter(is_data), scans
    )


def is_constant(column: pl.Series) -> bool:
    if column.has_nulls():
        return column.null_count() == len(column)
    return column[:1].equals(column[-1:]) and (column == column[:1]).all()


def map_distinct(column: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply an elementwise `function` to the distinct values of `column` only."""
    if column.dtype.is_nested():
        return function(column)
    distinct = column[:1] if is_constant(column) else column.unique()
    results = function(distinct).alias(column.name)
    if results.equals(distinct, check_dtypes=True):
        return column
    if len(distinct) == 1:
        return results.new_from_index(0, len(column))
    return column.replace_strict(distinct, results, return_dtype=results.dtype)


def format_column(column: pl.Series) -> pl.Series:
    """Return what `cells.to_text` gives for each cell, with null for empty text."""
    if column.dtype != pl.String:
        column = pl.Series(column.name, map(cells.to_text, column.to_list()), pl.String)
    text = column.str.strip_chars()
    is_empty = text.str.len_bytes() == 0
    return text.set(is_empty, None) if is_empty.any() else text


def _to_polars(column: pd.Series) -> pl.Series:
    if pd.api.types.is_datetime64_any_dtype(column):
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("us")
        return pl.Series(times.to_numpy())
    if column.dtype in (np.int64, np.float64):
        return pl.Series(column.to_numpy(), nan_to_null=True)
    text = to_categorical(column)
    values = pl.Series([*text.categories.tolist(), None], dtype=pl.String)
    return values.gather(text.codes.astype(np.int64))  # A missing cell has the code -1.


def _find_filler_indices(frame: pl.DataFrame, header: Mapping[str, str]) -> pl.Series:
    """Return the indices of `find_filler_rows`, after a quick search for candidate rows."""
    indices = None
    for column in frame:
        if column.null_count() == len(column):
            continue
        values = column.alias("cell")
        values = values if indices is None else values.gather(indices)
        is_candidate = values.is_null()
        if column.dtype == pl.String:
            # Data never sort before "!", unless they start with white space.
            is_candidate |= (values < "!") | values.str.ends_with(header[column.name])
        elif column.dtype.is_float():
            is_candidate |= values.is_nan()
        indices = is_candidate.arg_true() if indices is None else indices.filter(is_candidate)
        if not len(indices):
            return indices
    if indices is None:
        return pl.int_range(len(frame), eager=True)
    return indices.filter(find_filler_rows(to_pandas(frame[indices]), header)).cast(pl.Int64)


def _cast_plain(
    column: pl.Series, cell_type: CellType, semicolons: bool
) -> tuple[pl.Series, pl.Series]:
    """Return the values of the plain cells, and a mask of the other cells that are not null."""
    dtype = column.dtype
    if column.null_count() == len(column):
        values = pl.Series(dtype=_DTYPES[cell_type]).clear(len(column))
    elif cell_type == "time" and isinstance(dtype, pl.Datetime | pl.Date):
        values = column.dt.epoch("us").cast(_DTYPES["time"])
    elif cell_type == "time" and dtype == pl.String:
        values = _parse_iso_times(column)
    elif cell_type == "time" or not (dtype == pl.String or dtype.is_numeric()):
        values = pl.Series(dtype=_DTYPES[cell_type]).clear(len(column))
    elif cell_type == "float" and not (semicolons and dtype == pl.String):
        values = column.cast(pl.Float64, strict=False)
        values = values if values.is_finite().all() else values.set(~values.is_finite(), None)
    else:
        values = _cast_integers(column).cast(_DTYPES[cell_type])
    return values, values.is_null() & column.is_not_null()


def _cast_integers(column: pl.Series) -> pl.Series:
    values = column.cast(pl.Int64, strict=False)
    if column.dtype != pl.String:
        return values if column.dtype.is_integer() else values.set(values != column, None)
    if values.null_count() > column.null_count():  # pandas writes a column with nulls as floats.
        return column.str.strip_suffix(".0").cast(pl.Int64, strict=False)
    return values


def _parse_iso_times(column: pl.Series) -> pl.Series:
    """Parse the ISO 8601 times, with one call for each format. Other cells are null."""
    values = pl.Series(dtype=_DTYPES["time"]).clear(len(column))
    remaining = column.drop_nulls()
    if len(remaining) and not _ISO_TIME.fullmatch(remaining[0]):
        remaining = remaining.filter(remaining.str.contains(_ISO_TIME.pattern))
    while len(remaining) and (match := _ISO_TIME.fullmatch(remaining[0])):
        separator, seconds, fraction, zone = match.groups()
        pattern = "%Y-%m-%d" + (f"{separator}%H:%M" if separator else "")
        pattern += (":%S" if seconds else "") + (f"%.{len(fraction)}f" if fraction else "")
        # A literal zone keeps Polars on its fast parser.
        pattern += zone if zone in ("Z", "+00:00") else "%#z" if zone else ""
        # The parser also accepts shorter fields, and would read 03-04-26 as the year 3.
        has_other_length = column.str.len_bytes() != len(match[0])
        texts = column.set(has_other_length, None) if has_other_length.any() else column
        parsed = texts.str.to_datetime(pattern, time_unit="us", strict=False)
        parsed = parsed.dt.replace_time_zone(None)
        if parsed.null_count() == column.null_count():
            return parsed
        null_count, values = values.null_count(), values.fill_null(parsed)
        if values.null_count() == null_count:
            break  # An invalid date, which `parse_irregular_values` reports.
        remaining = column.filter(values.is_null() & column.str.contains(_ISO_TIME.pattern))
    return values
