"""Atomic file output."""

import uuid
from pathlib import Path

import pandas as pd


def write_text(path: str | Path, text: str) -> Path:
    """Replace `path` atomically, creating its directory if needed."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, must be written to and never replaced.
        path.write_text(text, encoding="utf-8")
        return path
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        temporary_path.write_text(text, encoding="utf-8", newline="")
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
    return path


def write_csv(path: str | Path, table: pd.DataFrame) -> Path:
    """Save `table`, with an apostrophe before any text that a spreadsheet reads as a formula."""

    def escape_formula(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    return write_text(
        path, table.map(escape_formula).rename(columns=escape_formula).to_csv(index=False)
    )
