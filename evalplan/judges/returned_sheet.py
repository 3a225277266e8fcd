"""A sheet that comes back from a labeller, joined to the verdicts in its slice manifest."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.judges.columns import list_judges
from evalplan.judges.slices import Slice
from evalplan.readers.values import is_outcome
from evalplan.tables.layout import find_column
from evalplan.tables.table import Table

LABEL_COLUMN = "human"
# The apostrophe that `write_csv` adds. Some spreadsheets keep it when they save, and some do not.
FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@])")
INTEGER = re.compile(r"[+-]?\d+")


def find_manifest(source: object) -> Slice | None:
    """Return the manifest that `evalplan slice` wrote beside the sheet `source`, or None."""
    if not isinstance(source, str | Path) or not Path(source).is_file():
        return None
    path = Path(source).with_suffix(".json")
    if path == Path(source) or not path.is_file():
        return None
    with path.open("rb") as file:  # Another JSON file of that name is not an error.
        return Slice.load(path) if b'"evalplan slice"' in file.read(256) else None


def is_sheet(table: Table, subset: Slice) -> bool:
    """Return whether `table` lacks the verdicts that the manifest holds."""
    if subset.rows is None or {"judge", "label"} <= set(table.frame):
        return False
    return not any(find_column(table.frame, name) for name in list_judges(subset.rows)[1:])


def restore_ids(
    table: Table, column: str, expected: Collection[str], *, is_complete: bool = True
) -> Table:
    """Return `table` with each value of `column` spelled as in `expected`, where one matches.

    A spreadsheet can keep the apostrophe before a formula character, and can read 007 as 7.
    The latter is undone only if `is_complete`, because otherwise 7 could be another item.
    """
    if column not in table.frame:
        return table
    known = set(expected)
    keys = Counter(map(_normalize_id, known))
    unambiguous = {key: x for x in known if is_complete and keys[key := _normalize_id(x)] == 1}

    def restore(text: str) -> str:
        if text in known:
            return text
        unescaped = FORMULA_ESCAPE.sub("", text)
        return unescaped if unescaped in known else unambiguous.get(_normalize_id(text), text)

    restored = pd.Series(table.parse_text(column), table.frame.index).astype(object)
    return replace(
        table, frame=table.frame.assign(**{column: restored.map(restore, na_action="ignore")})
    )


def join_sheet(table: Table, subset: Slice) -> Table:
    """Return the sheet's labels beside the manifest's verdicts. A deleted row has no label."""
    assert subset.rows is not None
    hidden = subset.rows
    keys = [name for name in ("item_id", "criterion") if name in hidden]
    table.require_columns(*keys)
    for name in keys:
        table = restore_ids(table, name, hidden[name].dropna())
    shown = [find_column(table.frame, name) for name in subset.text_columns]
    added = [name for name in table.frame if name not in (*keys, *shown, *hidden)]
    added = [name for name in added if FORMULA_ESCAPE.sub("", name) not in subset.text_columns]
    _check_labels(table, added, hidden)

    table.parse_ids("item_id")  # Refuses a label whose id is empty.
    indexes = _build_index(hidden, keys).get_indexer(_build_index(table.frame, keys))
    if (indexes < 0).any():
        position = np.argmax(indexes < 0)
        key = ", ".join(map(repr, table.frame[keys].iloc[position]))
        raise InputError(
            f"{table.format_location(position)}: {key} is not in the slice manifest. "
            "Give `subset` the manifest of this sheet. If the spreadsheet changed the id, as it "
            "does one that looks "
            "like a date, correct it, and next time write the sheet as .xlsx."
        )
    returned = hidden.iloc[indexes].set_axis(table.frame.index)
    returned = pd.concat([table.frame[added], returned], axis="columns")
    deleted = hidden[~np.isin(np.arange(len(hidden)), indexes)]
    return replace(table, frame=pd.concat([returned, deleted.set_axis(["?"] * len(deleted))]))


def _check_labels(table: Table, names: Sequence[str], hidden: pd.DataFrame) -> None:
    """Refuse a sheet without labels, or a label in words that the judges do not use."""
    if not (name := find_column(names, LABEL_COLUMN)):
        return
    labels = pd.Series(table.parse_text(name)).astype(object)
    if labels.isna().all() and all(table.parse_text(each).isna().all() for each in names):
        raise InputError(f"{table.source}: the column {name} is empty. Fill it in, from the top.")
    values = pd.Series(hidden[list_judges(hidden)[1:]].to_numpy().ravel()).dropna()
    classes = sorted({value for value in values if isinstance(value, str)})
    for position, text in labels.dropna().drop_duplicates().items():
        if not classes and not is_outcome(text.casefold()):
            raise InputError(
                f"{table.format_location(position)}: {name} is {text!r:.80}. "
                "Write pass, fail or a score, or leave it empty."
            )
    if classes and not set(labels.dropna().str.casefold()) & set(classes):
        raise InputError(f"{table.source}: {name} must hold the classes {format_list(classes)}.")


def _build_index(frame: pd.DataFrame, keys: list[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(frame[keys].astype(object).fillna(""))


def _normalize_id(text: str) -> str:
    text = unicodedata.normalize("NFC", FORMULA_ESCAPE.sub("", text))
    return str(Decimal(text)) if INTEGER.fullmatch(text) else text
