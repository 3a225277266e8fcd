"""Excel output in which text stays text."""

import io
from collections.abc import Collection
from pathlib import Path

import pandas as pd
lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
lazy from openpyxl.styles import Alignment, Font

MAX_CELL_CHARACTERS = 32_767  # Excel's limit.
TRUNCATION_MARK = " [truncated]"
NARROW_WIDTH, WIDE_WIDTH = 18, 60  # In characters: an id, and a readable line of prose.


def write_workbook(path: Path, table: pd.DataFrame, wide_columns: Collection[str] = ()) -> Path:
    """Save `table` as an .xlsx file with a frozen header. No cell is a formula."""
    workbook = Workbook()
    sheet = workbook.active
    rows = [table.columns, *table.astype(object).where(table.notna(), None).to_numpy()]
    for row_number, row in enumerate(rows, 1):
        for column_number, value in enumerate(row, 1):
            cell = sheet.cell(row_number, column_number)
            cell.value = _fit_cell(value) if isinstance(value, str) else value
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            if isinstance(value, str):
                # openpyxl takes text that starts with = for a formula, and #N/A for an error.
                cell.data_type, cell.quotePrefix = "s", True
    for cell in sheet[1]:
        cell.font = Font(bold=True)
        width = WIDE_WIDTH if cell.value in wide_columns else NARROW_WIDTH
        sheet.column_dimensions[cell.column_letter].width = width
    sheet.freeze_panes = "A2"
    workbook.save(buffer := io.BytesIO())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(buffer.getvalue())
    return path


def _fit_cell(text: str) -> str:
    text = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text)
    if len(text) <= MAX_CELL_CHARACTERS:
        return text
    return text[: MAX_CELL_CHARACTERS - len(TRUNCATION_MARK)] + TRUNCATION_MARK
