"""Parquet files, read in batches of typed cells."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from evalplan.errors import InputError

# Large enough to amortize the per-batch overhead, and small enough to keep several in memory.
BATCH_ROWS = 250_000


def read_header(path: Path) -> tuple[str, ...]:
    with _translate_errors(path):
        return tuple(_scan_file(path).collect_schema())


def read_batches(path: Path) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """Yield the row numbers and the cells of each batch."""
    first_row = 1
    with _translate_errors(path):
        for cells in _scan_file(path).collect_batches(chunk_size=BATCH_ROWS):
            yield pl.int_range(first_row, first_row + len(cells), eager=True), cells
            first_row += len(cells)


def _scan_file(path: Path) -> pl.LazyFrame:
    """Scan `path`. A pandas index is a column if it has a name, and is dropped otherwise."""
    path = path.resolve()
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    with path.open("rb") as file:
        metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    for index in metadata.get("index_columns", ()):
        # pandas stores a range index only in the metadata.
        if isinstance(index, dict) and index["name"] not in (None, *scan.collect_schema()):
            values = index["start"] + index["step"] * pl.int_range(pl.len())
            scan = scan.with_columns(values.alias(index["name"]))
    return scan.select(pl.exclude(r"^__index_level_\d+__$"))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None
