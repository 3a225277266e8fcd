"""JSON Lines files, read in blocks of text cells."""

import codecs
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from evalplan.tables import documents, limits
from evalplan.tables.cells import to_text
from evalplan.tables.prefetch import prefetch_items

# glibc reuses allocations below 32 MiB, and maps each larger one anew, with its page faults.
BLOCK_BYTES = 24 * 2**20
# Compiling a pattern for the known keys takes as long as parsing about this many lines.
_MIN_LINES_FOR_PATTERN = 500
_STRING = r'"(?:[^"\\]|\\.)*"'


def find_complete_size(path: Path) -> int:
    """Return the size of the file without a truncated last object, as a killed writer leaves."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if file.read(1) in b"\r\n":
            return size
        file.seek(max(size - limits.LINE_BYTES, 0))
        last_line = file.read().splitlines()[-1]
    try:
        json.loads(last_line)
    except ValueError, RecursionError:
        if last_line.lstrip().startswith(b"{"):
            return size - len(last_line)
    return size


def read_first_keys(path: Path) -> tuple[str, ...]:
    """Return the keys of the first line, or none if it is not a JSON object."""
    with path.open("rb") as file:
        try:
            record = json.loads(file.readline(limits.LINE_BYTES))
        except ValueError, RecursionError:
            return ()
    return tuple(record) if isinstance(record, dict) else ()


def find_keys(path: Path, byte_count: int) -> tuple[tuple[str, ...], bool]:
    """Return the keys of all lines in order of appearance, and whether any value is nested."""
    keys: dict[str, None] = {}
    is_nested = False
    blocks = (_split_lines(block, path, row) for row, _, block in _read_blocks(path, byte_count))
    for lines in prefetch_items(blocks) if byte_count > BLOCK_BYTES else blocks:
        sample_size = 1
        while len(lines):
            if keys and len(lines) > _MIN_LINES_FOR_PATTERN:
                pattern = _make_line_pattern(list(keys), is_nested)
                lines = lines.filter(~pl.col("line").str.contains(pattern))
            for number, line in lines.head(sample_size).iter_rows():
                record = documents.parse_json_line(line, path, number)
                keys |= dict.fromkeys(record)
                is_nested |= any(isinstance(value, dict | list) for value in record.values())
                limits.check_limit(path, len(keys), limits.COLUMNS, "columns")
            lines = lines.slice(sample_size)
            sample_size *= 8  # Lines that never match are then searched only a few times.
    return tuple(keys), is_nested


def _make_line_pattern(keys: Sequence[str], is_nested: bool) -> str:
    """Return a regular expression that only matches objects whose keys are all in `keys`."""
    value = rf'{_STRING}|[^"\[\]{{}},:\s]+'
    if is_nested:
        inner = rf'{_STRING}|[^"\[\]{{}}]'
        value += rf"|[\[{{](?:{inner}|[\[{{](?:{inner})*[\]}}])*[\]}}]"
    names = "|".join(pl.escape_regex(json.dumps(key, ensure_ascii=False)) for key in keys[:100])
    return rf"^\{{(?:(?:{names}): ?(?:{value}),? ?)*\}}$"


def read_batches(
    path: Path, byte_count: int, keys: Sequence[str]
) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """Yield the row numbers and the cells of each block. A nested value is its JSON text."""
    schema = pl.Schema(dict.fromkeys(keys, pl.String))
    for first_row, line_count, block in _read_blocks(path, byte_count if keys else 0):
        try:
            cells = pl.scan_ndjson(block, schema=schema).collect(engine="in-memory")
        except pl.exceptions.PolarsError:
            # Polars rejects the NaN that Python writes, and does not say which row is malformed.
            lines = _split_lines(block, path, first_row)
            records = (documents.parse_json_line(line, path, n) for n, line in lines.iter_rows())
            rows = [[_format_value(record.get(key)) for key in keys] for record in records]
            cells = pl.DataFrame(rows, schema, orient="row")
        if len(cells) == line_count:
            yield pl.int_range(first_row, first_row + len(cells), eager=True), cells
        else:
            yield _split_lines(block, path, first_row)["number"], cells


def _format_value(value: object) -> str:
    text = json.dumps(value) if isinstance(value, bool | dict | list) else to_text(value)
    return text.encode(errors="replace").decode()  # JSON allows lone surrogates.


def _read_blocks(path: Path, byte_count: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield the first line number, the line count and the text of each block of whole lines."""
    first_row = 1
    with path.open("rb") as file:
        offset = len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0
        while offset < byte_count:
            file.seek(offset + BLOCK_BYTES)
            rest = len(file.readline(limits.DOCUMENT_BYTES))
            file.seek(offset)
            block = file.read(length := min(BLOCK_BYTES + rest, byte_count - offset))
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield first_row, (line_count := _count_lines(block)), block
            offset += length
            first_row += line_count


def _count_lines(block: bytes) -> int:
    newline_count = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return int(newline_count) + (not block.endswith(b"\n"))


def _split_lines(block: bytes, path: Path, first_row: int) -> pl.DataFrame:
    """Return the `number` and the `line` of each line that is not blank."""
    try:
        lines = pl.scan_lines(block, row_index_name="number", row_index_offset=first_row)
        is_blank = pl.col("line").str.strip_chars_start() == ""
        return lines.filter(~is_blank).cast({"number": pl.Int64}).collect()
    except pl.exceptions.ComputeError:
        raise documents.make_encoding_error(path) from None
