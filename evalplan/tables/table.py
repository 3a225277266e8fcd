"""A table from a file or a DataFrame, whose columns can be read as text, numbers or dates."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.tables import cells, documents, formats, limits
from evalplan.tables.layout import find_column, resolve_column_names
from evalplan.tables.sources import WORKBOOK_SUFFIXES
lazy from evalplan.tables.conversion import collect_stream
lazy from evalplan.tables.streams import open_stream


@dataclass(frozen=True)
class Table:
    """Unparsed cells. The index of `frame` gives each row's location in `source`.

    `semicolons` is true for a semicolon-delimited file, in which a point may group thousands.
    """

    frame: pd.DataFrame
    source: str
    semicolons: bool = False

    def format_location(self, position: int | np.integer) -> str:
        """Return the location of a row for an error message, such as `runs.csv, row 3`."""
        row = self.frame.index[position]
        return f"{self.source}, {row if isinstance(row, str) else f'row {row}'}"

    def take(self, rows: np.ndarray) -> Table:
        return self if rows.all() else replace(self, frame=self.frame[rows])

    def require_columns(self, *names: str) -> None:
        for name in names:
            if name not in self.frame:
                raise InputError(
                    f"{self.source}: no column {name!r}. The columns are "
                    f"{format_list(self.frame.columns, 20) or 'none'}. If it has another name, "
                    f'map it with `columns={{"{name}": "YOURS"}}`.'
                )

    def parse_text(self, name: str) -> pd.Categorical:
        """Return a column as trimmed text, missing where empty."""
        return to_categorical(self.frame[name])

    def parse_ids(self, name: str) -> pd.Categorical:
        """Return a column as text, and raise InputError if a cell is empty."""
        ids = self.parse_text(name)
        if (empty := ids.isna()).any():
            raise InputError(f"{self.format_location(empty.argmax())}: {name} is empty.")
        return ids

    def parse_verdicts(self, name: str) -> np.ndarray:
        return self.parse_column(name, cells.parse_verdicts)

    def parse_numbers(self, name: str, *, whole: bool = False) -> np.ndarray:
        return self.parse_column(
            name, lambda texts: cells.parse_numbers(texts, whole=whole, semicolons=self.semicolons)
        )

    def parse_times(self, name: str) -> pd.DatetimeIndex:
        column = self.frame[name]
        if pd.api.types.is_datetime64_any_dtype(column):
            return pd.DatetimeIndex(pd.to_datetime(column.array, utc=True)).as_unit("us")
        return self.parse_column(name, cells.parse_times)

    def parse_column(self, name: str, parser: Callable[[list[str]], Any]) -> Any:
        """Apply `parser` to the column's distinct texts, and return its result for each row."""
        column = self.parse_text(name)
        try:
            return parser([*column.categories.tolist(), ""])[column.codes]  # Empty has code -1.
        except cells.CellError as error:
            location = self.format_location(np.argmax(column == error.text))
            raise InputError(f"{location}: {name} is {error}") from None


def to_categorical(column: pd.Series) -> pd.Categorical:
    """Return trimmed text, missing where empty, with categories in order of appearance."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(cells.to_text)  # Or else True and 1 would be one value.
    codes, values = column.factorize()
    values = pd.Index(np.asarray(values)) if values.dtype == object else values
    if isinstance(values, pd.CategoricalIndex):
        values = values.categories[values.codes]
    if values.inferred_type == "string":
        texts = values.str.strip()
    else:
        texts = pd.Index([cells.to_text(value) for value in values.array], dtype=str)
    merged, names = texts.where(texts != "").factorize()
    if len(names) < len(values):
        codes = np.append(merged, -1)[codes]
    return pd.Categorical.from_codes(codes, names.astype(str), validate=False)


def unify_spellings(column: pd.Series, *, any_case: bool = False) -> pd.Categorical:
    """Return text in which Unicode-equivalent values take their first spelling."""
    text = column.array if isinstance(column.dtype, pd.CategoricalDtype) else to_categorical(column)
    names = text.categories
    keys = names.str.normalize("NFKC").str.casefold() if any_case else names.str.normalize("NFC")
    if keys.is_unique:
        return text
    codes = np.append(keys.factorize()[0], -1)[text.codes]
    return pd.Categorical.from_codes(codes, names[~keys.duplicated()])


def read_table(
    source: str | Path | pd.DataFrame,
    known: Collection[str] = (),
    *,
    columns: Mapping[str, str] | None = None,
) -> Table:
    """Read one CSV, TSV, JSON Lines, JSON, Parquet or .xlsx file, or take a DataFrame.

    The `known` column names locate the header, and are matched whatever their case and spacing.
    `columns` maps some of them to the user's own names. Empty rows are left out.
    """
    if isinstance(source, pd.DataFrame):
        table = Table(formats.number_rows(source), "the DataFrame")
    else:
        table = _read_file(Path(source), [*known, *(columns or {}).values()])
    header = [cells.to_text(name) for name in table.frame.columns]
    names = resolve_column_names(header, known, columns, table.source)
    frame = table.frame.set_axis(names, axis="columns")
    frame = frame.loc[:, frame.columns != ""] if "" in names else frame
    limits.check_limit(table.source, len(frame), limits.ROWS, "rows")
    is_filler = find_filler_rows(frame, dict(zip(names, header, strict=True)))
    table = replace(table, frame=frame).take(~is_filler)
    if table.frame.empty:
        raise InputError(f"{table.source}: there are no rows below the header.")
    return table


def _read_file(path: Path, expected: Collection[str]) -> Table:
    documents.check_size(path, limits.TABLE_BYTES)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return Table(formats.read_json_array(path), str(path))
    if suffix in WORKBOOK_SUFFIXES:
        return Table(formats.read_workbook(path, expected), str(path))
    stream = open_stream(path, expected)
    if stream.is_nested:  # Callers get nested JSON values as dictionaries and lists.
        return Table(formats.read_records(documents.read_json_lines(path), path), str(path))
    return Table(collect_stream(stream), str(path), stream.semicolons)


def find_filler_rows(frame: pd.DataFrame, header: Mapping[str, str]) -> np.ndarray:
    """Return a mask of the empty rows, and of the header's repeats in concatenated files."""
    is_filler = np.ones(len(frame), dtype=bool)
    for name in frame:
        column = to_categorical(frame[name] if is_filler.all() else frame[name][is_filler])
        is_filler[is_filler] = column.isna() | column.isin([header[name], f"\ufeff{header[name]}"])
        if not is_filler.any():
            break
    return is_filler


def match_rows(frame: pd.DataFrame, where: Mapping[str, object] | None, source: str) -> np.ndarray:
    """Return a mask of the rows that match `where`, and raise InputError if none does."""
    if not isinstance(where, Mapping | None):
        raise InputError(f'expected a mapping such as `where={{"system": "NAME"}}`, not {where!r}.')
    keep = np.ones(len(frame), dtype=bool)
    for key, value in (where or {}).items():
        name = find_column(frame.columns, key)
        if name is None:
            raise InputError(
                f"{source}: no column {key!r} to filter by. "
                f"The columns are {format_list(frame.columns, 20)}."
            )
        column, text = to_categorical(frame[name]), cells.to_text(value)
        if text.casefold() in ("true", "false"):
            is_match = column.isin([text, text.lower(), text.title(), text.upper()])
        else:
            is_match = column == text if text else column.isna()
        if not (keep & is_match).any():
            values = format_list(column[keep].dropna().unique(), 40)
            raise InputError(f"{source}: no row has {name}={text}. Its values are: {values}.")
        keep &= is_match
    return keep


def concat_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate rows, keeping dtypes. A flag that a frame lacks is false in its rows."""
    if len(frames) == 1:
        return frames[0].reset_index(drop=True)
    dtypes = {name: frame[name].dtype for frame in frames for name in frame}
    columns = {}
    for name, dtype in dtypes.items():
        missing = False if pd.api.types.is_bool_dtype(dtype) else None
        parts = [
            frame[name] if name in frame else pd.Series(missing, frame.index, dtype)
            for frame in frames
        ]
        if isinstance(dtype, pd.CategoricalDtype):
            columns[name] = pd.api.types.union_categoricals(parts)
        else:
            columns[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(columns)
