"""The header row, the delimiter and the column names of a table."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalplan.errors import InputError, format_list
from evalplan.tables import limits
from evalplan.tables.documents import make_encoding_error

RUN_KEY = ("run_id", "case_id", "sample", "criterion")
RUN_COLUMNS = (
    *RUN_KEY, "passed", "score", "timestamp", "category", "cluster", "system", "judge", "cached",
)  # fmt: skip

# The characters read to find the header. No cell can then pass the csv module's own limit.
_SAMPLE_LENGTH = 2**17 - 1
_DELIMITERS = ",;\t|"
# A quoted cell under any delimiter. The end of the sample may cut off the last one.
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n\ufeff])"(?:[^"]|"")*+(?:"(?![^,;\t|\r\n])|\Z)')
_MASK = str.maketrans(dict.fromkeys(_DELIMITERS + '\r\n"', " "))
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")


@dataclass(frozen=True)
class Layout:
    """A delimited file. `header_row` counts from 1, and `data_offset` is in bytes."""

    delimiter: str
    header: tuple[str, ...]
    header_row: int
    data_offset: int


def normalize_name(name: object) -> str:
    """Return a column name without case, spaces and punctuation."""
    return _normalize_text(str(name))


@lru_cache(maxsize=limits.COLUMNS)  # Thousands of files may have the same header.
def _normalize_text(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def find_column(names: Iterable[str], target: str) -> str | None:
    """Return the member of `names` that matches `target`, or None."""
    names = list(names)
    matches = (name for name in names if normalize_name(name) == normalize_name(target))
    return target if target in names else next(matches, None)


def resolve_column_names(
    header: Sequence[str],
    known: Collection[str],
    columns: Mapping[str, str] | None,
    source: object,
) -> list[str]:
    """Return the header with `known` names in canonical spelling, and "" for columns to drop.

    `columns` maps a known name to the user's own, which then displaces a column of that name.
    """
    limits.check_limit(source, len(header), limits.COLUMNS, "columns")
    canonical = {normalize_name(name): name for name in known}
    names = [canonical.get(normalize_name(name), name.strip()) for name in header]
    mapped: dict[int, str] = {}
    for known_name, user_name in (columns or {}).items():
        if known_name not in known:
            raise InputError(
                f"{known_name!r} is not a column that can be mapped. In "
                f'`columns={{"NAME": "YOURS"}}`, NAME is one of '
                f"{format_list(known, 20)}."
            )
        if (found := find_column(header, user_name)) is not None:
            mapped[header.index(found)] = known_name
        elif known_name not in names:
            raise InputError(
                f"{source}: no column {user_name!r} to read as {known_name}. "
                f"The columns are {format_list(filter(None, header), 20)}."
            )
    names = [
        mapped.get(position, "" if name in mapped.values() else name)
        for position, name in enumerate(names)
    ]
    if repeated := [name for name in set(names) if name and names.count(name) > 1]:
        raise InputError(f"{source}: more than one column is called {min(repeated)!r}.")
    return names


def score_header(cells: Iterable[str], expected: Collection[str]) -> tuple[int, int]:
    """Return the number of `expected` names in a row, and its number of non-empty cells."""
    keys = [normalize_name(cell) for cell in cells if cell.strip()]
    return len(set(keys) & {normalize_name(name) for name in expected}), len(keys)


def detect_layout(path: Path, expected: Collection[str]) -> Layout:
    """Find the delimiter, and the header below any title rows.

    The header is the first row with the most `expected` names. Among equals, it is the one whose
    width the most rows share. Delimiters and line breaks inside quotes are ignored.
    """
    with path.open(encoding="utf-8", newline="") as file:
        try:
            sample = file.read(_SAMPLE_LENGTH)
        except UnicodeDecodeError:
            raise make_encoding_error(path) from None
    if "\0" in sample:
        raise make_encoding_error(path)
    if not sample.removeprefix("\ufeff").strip():
        raise InputError(f"{path}: the file is empty.")
    masked = _QUOTED_CELL.sub(lambda match: match[0].translate(_MASK), sample)
    lines = list(itertools.islice(_LINE.finditer(masked), 2 * limits.TITLE_ROWS))
    candidates = []
    for delimiter in _DELIMITERS:
        rows = [line[1].split(delimiter) for line in lines]
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        for index, row in enumerate(rows[: limits.TITLE_ROWS + 1]):
            name_count, cell_count = score_header(row, expected)
            candidates.append(((name_count, width_counts[len(row)], cell_count), delimiter, index))
    _, delimiter, index = max(candidates, key=lambda candidate: candidate[0])
    text = sample[slice(*lines[index].span(1))].removeprefix("\ufeff")
    try:
        header = next(csv.reader([text], delimiter=delimiter), [])
    except csv.Error as error:
        raise InputError(f"{path}, row {index + 1}: invalid quoting: {error}.") from None
    return Layout(delimiter, tuple(header), index + 1, len(sample[: lines[index].end()].encode()))
