"""Table files as streams of Polars batches, so that memory does not grow with the file."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from evalplan.errors import InputError
from evalplan.tables import delimited, json_lines, limits, parquet
from evalplan.tables.layout import detect_layout
from evalplan.tables.sources import JSON_LINES_SUFFIXES

_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".xml", ".eval", ".zip", ".gz")


@dataclass(frozen=True)
class Stream:
    """An open table.

    Attributes:
        read_batches: Starts a pass over the rows. Each batch is a Series of row numbers and a
            frame with one column for each name in `header`. Only Parquet cells have a type other
            than text.
        semicolons: Whether the delimiter is a semicolon.
        is_nested: Whether some cell is the JSON text of an object or an array.
    """

    source: str
    header: tuple[str, ...]
    read_batches: Callable[[], Iterator[tuple[pl.Series, pl.DataFrame]]]
    semicolons: bool = False
    is_nested: bool = False


def open_stream(path: Path, expected: Collection[str]) -> Stream:
    """Open a delimited, JSON Lines or Parquet file. The `expected` names locate the header."""
    suffix, source = path.suffix.lower(), str(path)
    if not path.is_file():
        raise InputError(f"{path}: not a regular file.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: not a table that can be read. Save it as CSV or .xlsx.")
    if suffix == ".parquet":
        return Stream(source, parquet.read_header(path), partial(parquet.read_batches, path))
    if suffix in JSON_LINES_SUFFIXES:
        return open_json_lines(path, path.stat().st_size)
    layout = detect_layout(path, expected)
    limits.check_limit(path, len(layout.header), limits.COLUMNS, "columns")
    read_batches = partial(delimited.read_batches, path, layout)
    return Stream(source, layout.header, read_batches, semicolons=layout.delimiter == ";")


def open_json_lines(path: Path, byte_count: int, keys: tuple[str, ...] | None = None) -> Stream:
    """Open the first `byte_count` bytes. Giving the `keys` saves the pass that finds them."""
    keys, is_nested = json_lines.find_keys(path, byte_count) if keys is None else (keys, False)
    read_batches = partial(json_lines.read_batches, path, byte_count, keys)
    return Stream(str(path), keys, read_batches, is_nested=is_nested)
