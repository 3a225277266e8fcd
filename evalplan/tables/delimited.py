"""CSV and other delimited files, read in blocks of text cells."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from evalplan.errors import InputError
from evalplan.tables import documents, limits
from evalplan.tables.layout import Layout

# Large enough to amortize the per-batch overhead, and small enough to keep several in memory.
BLOCK_BYTES = 24 * 2**20


def read_batches(path: Path, layout: Layout) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """Yield the row numbers and the cells of each block below the header."""
    offset, first_row, size = layout.data_offset, layout.header_row + 1, path.stat().st_size
    schema = pl.Schema({str(index): pl.String for index in range(len(layout.header))})
    while offset < size:
        block = _read_block(path, offset, size)
        cells = _parse_regular_block(block, layout.delimiter, schema)
        if cells is None:
            rows, offset = _tokenize_rows(path, layout, offset, len(block), first_row)
            cells = pl.DataFrame(rows, schema, orient="row")
        else:
            offset += len(block)
        yield pl.int_range(first_row, first_row + len(cells), eager=True), cells
        first_row += len(cells)


def _read_block(path: Path, offset: int, size: int) -> bytes:
    """Return about BLOCK_BYTES from `offset`, up to a line break that is outside quotes."""
    with path.open("rb") as file:
        file.seek(offset + BLOCK_BYTES)
        length = min(BLOCK_BYTES + len(file.readline(limits.LINE_BYTES)), size - offset)
        file.seek(offset)
        block = file.read(length)
        if b'"' not in block:
            return block
        lines, quote_count, extra_bytes = [block], _count_byte(block, '"'), 0
        while quote_count % 2 and extra_bytes < limits.LINE_BYTES:
            if not (line := file.readline(limits.LINE_BYTES)):
                break
            lines.append(line)
            quote_count += line.count(b'"')
            extra_bytes += len(line)
        return b"".join(lines)


def _parse_regular_block(block: bytes, delimiter: str, schema: pl.Schema) -> pl.DataFrame | None:
    """Return the cells if the block is RFC 4180 text in which every row is complete."""
    if b"\r" in block and _count_byte(block, "\r") != block.count(b"\r\n"):
        return None
    if _has_long_line(block):
        return None
    try:
        cells = pl.read_csv(block, has_header=False, separator=delimiter, schema=schema)
    except pl.exceptions.PolarsError, OSError:  # Polars takes a leading "x^" for zlib data.
        return None
    if cells[:, -1].has_nulls():  # Polars pads a short row with nulls.
        delimiter_count = _count_byte(block, delimiter)
        if b'"' in block:
            quoted = cells.select(pl.all().str.count_matches(delimiter, literal=True).sum())
            delimiter_count -= sum(quoted.row(0))
        if delimiter_count != len(cells) * (len(schema) - 1):
            return None
    return cells


def _has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start >= limits.LINE_BYTES:
        if not (start := block.rfind(b"\n", start, start + limits.LINE_BYTES) + 1):
            return True
    return False


def _count_byte(block: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def _tokenize_rows(
    path: Path, layout: Layout, offset: int, min_bytes: int, first_row: int
) -> tuple[list[list[str]], int]:
    """Return the rows that cover `min_bytes` from `offset`, and the offset after them.

    Polars rejects blank lines and stray quotes, and does not say which row is malformed.
    """
    end, rows, width = offset + min_bytes, list[list[str]](), len(layout.header)
    is_exhausted = False

    def read_lines(file: io.TextIOWrapper) -> Iterator[str]:
        nonlocal offset, is_exhausted
        while line := file.readline(limits.LINE_BYTES + 1):
            try:
                byte_count = len(line.encode())
            except UnicodeEncodeError:
                raise documents.make_encoding_error(path) from None
            limits.check_limit(path, byte_count, limits.LINE_BYTES, "bytes in a row")
            offset += byte_count
            yield line
        is_exhausted = True

    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    with path.open("rb") as raw:
        raw.seek(offset)
        text = io.TextIOWrapper(raw, "utf-8", errors="surrogateescape", newline="")
        reader = csv.reader(read_lines(text), delimiter=layout.delimiter)
        for number in itertools.count(first_row):
            try:
                row = next(reader, None) if offset < end else None
            except csv.Error:
                raise InputError(
                    f"{path}, row {number}: a quote is never closed, or a cell passes the limit "
                    f"of {limits.LINE_BYTES:,} bytes."
                ) from None
            if row is None:
                break
            if is_exhausted:
                raise InputError(f"{path}, row {number}: a quote is never closed.")
            if len(row) != width and "".join(row).strip():
                raise InputError(
                    f"{path}, row {number}: {len(row)} cells where the header has {width}, in "
                    f"{layout.delimiter.join(row)!r:.80}. Look for a truncated line, or a "
                    f"{layout.delimiter!r} outside quotes."
                )
            rows.append(row if len(row) == width else [""] * width)
    return rows, offset
