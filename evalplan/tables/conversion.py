"""Conversion from Polars to pandas through NumPy. Polars' own conversion requires pyarrow."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from evalplan.tables import limits
from evalplan.tables.streams import Stream


def collect_stream(stream: Stream) -> pd.DataFrame:
    """Return all rows, indexed by row number. Text is categorical, so each value is parsed once."""
    row_numbers, batches, size = [], [], 0
    # A column has its own dictionary, whose codes then fit the column's distinct values.
    dtypes = [pl.Categorical(pl.Categories.random()) for _ in stream.header]
    row_count = 0
    for numbers, cells in stream.read_batches():
        row_count, size = row_count + len(cells), size + int(cells.estimated_size())
        limits.check_limit(stream.source, row_count, limits.ROWS, "rows")
        limits.check_limit(stream.source, size, limits.TABLE_BYTES, "bytes when unpacked")
        row_numbers.append(numbers)
        # Polars would take a name such as "*" for a pattern.
        cells.columns = [str(index) for index in range(cells.width)]
        batches.append(
            cells.select(
                pl.nth(index).cast(dtypes[index] if dtype == pl.String else dtype)
                for index, dtype in enumerate(cells.dtypes)
            )
        )
    if not row_count:
        return pd.DataFrame(columns=list(stream.header))
    frame = to_pandas(pl.concat(batches)).set_axis(list(stream.header), axis="columns")
    numbers = pl.concat(row_numbers)
    is_contiguous = numbers[-1] - numbers[0] + 1 == row_count
    return frame.set_axis(
        pd.RangeIndex(numbers[0], numbers[-1] + 1) if is_contiguous else numbers.to_numpy()
    )


def to_pandas(frame: pl.DataFrame) -> pd.DataFrame:
    """Convert `frame`. Integers with nulls become nullable integers, and times are in UTC."""
    return pd.DataFrame({column.name: _convert_column(column) for column in frame}, copy=False)


def _convert_column(column: pl.Series) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum):
        values = column.unique(maintain_order=True).drop_nulls()
        physical = values.to_physical().to_numpy()
        null_code = int(physical.max(initial=0)) + 1
        codes = np.full(null_code + 1, -1, np.int32)
        codes[physical] = np.arange(len(values))
        indices = column.to_physical().cast(pl.UInt32).fill_null(null_code).to_numpy()
        categories = pd.Index(values.to_list(), dtype=str)
        return pd.Categorical.from_codes(codes[indices], categories, validate=False)
    if dtype == pl.String:
        return pd.array(column.to_list(), dtype=str)
    if isinstance(dtype, pl.Datetime):
        times = pd.DatetimeIndex(column.to_numpy())
        return (times.tz_localize("UTC") if dtype.time_zone else times).array
    if dtype.is_integer() and dtype != pl.Int128:
        integers = column.fill_null(0).to_numpy(writable=True)
        mask = column.is_null().to_numpy()
        return pd.arrays.IntegerArray(integers, mask) if mask.any() else integers
    if dtype.is_float() or (dtype == pl.Boolean and not column.has_nulls()):
        return column.to_numpy(writable=True)
    return pd.Series(column.to_list(), dtype=object)
