"""Formats that are read whole into Python objects: JSON arrays and workbooks."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import openpyxl

from evalplan.errors import InputError, format_list
from evalplan.tables import documents, limits
from evalplan.tables.cells import to_text
from evalplan.tables.layout import score_header
lazy from evalplan.tables.archives import Archive


def read_records(records: Iterable[tuple[int, dict[str, Any]]], source: object) -> pd.DataFrame:
    """Return (row number, JSON object) pairs as a table."""
    columns: dict[str, list[Any]] = {}
    rows: list[int] = []
    for number, record in records:
        if record.keys() != columns.keys():
            limits.check_limit(
                source, len(columns.keys() | record.keys()), limits.COLUMNS, "columns"
            )
            columns |= {name: [None] * len(rows) for name in record if name not in columns}
        for name, column in columns.items():
            column.append(record.get(name))
        rows.append(number)
    return pd.DataFrame(columns, index=rows, dtype=object)


def read_json_array(path: Path) -> pd.DataFrame:
    records = documents.read_json(path)
    if not isinstance(records, list) or not all(isinstance(row, dict) for row in records):
        raise InputError(
            f"{path}: neither a list of rows nor the results of a harness that evalplan knows. "
            "If it has one object a line, name it .jsonl."
        )
    return read_records(enumerate(records, 1), path)


def number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with any named index as columns, and with row numbers from 1."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def read_workbook(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Return the sheet that holds the table. A formula gives its saved value."""
    sheets = {}
    for title, rows in _read_sheets(path).items():
        scores = [score_header(row, expected) for row in rows[: limits.TITLE_ROWS + 1]]
        if scores:
            sheets[title] = max(scores), scores.index(max(scores)), rows
    if not sheets:
        raise InputError(f"{path}: the workbook is empty.")
    (name_count, _), header_index, rows = max(sheets.values(), key=lambda sheet: sheet[0])
    tied_titles = [title for title, (score, _, _) in sheets.items() if score[0] == name_count]
    if name_count and len(tied_titles) > 1:
        raise InputError(
            f"{path}: the sheets {format_list(tied_titles)} each hold a table. "
            "Save them as separate files."
        )
    header = rows[header_index]
    body = [(row + [""] * len(header))[: len(header)] for row in rows[header_index + 1 :]]
    return pd.DataFrame(body, np.arange(len(body)) + header_index + 2, header, dtype=object)


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    sheets: dict[str, list[list[str]]] = {}
    try:
        with Archive(path, limits.WORKBOOK_BYTES), path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                rows = sheets[sheet.title] = []
                width = 1
                for row in sheet.values:
                    width = max(width, len(row))
                    limits.check_limit(
                        path, width * (len(rows) + 1), limits.WORKBOOK_CELLS, "cells"
                    )
                    rows.append(["" if cell is None else to_text(cell) for cell in row])
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"{path}: not a readable .xlsx workbook: {error}.") from None
    return sheets
