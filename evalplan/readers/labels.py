"""Reading judges' labels, with one row for each label or one column for each judge."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.readers.summary_rows import find_summary_row
from evalplan.readers.values import decode_outcomes, is_outcome, unify_names
from evalplan.tables import cells
from evalplan.tables.sources import Paths, expand_paths
from evalplan.tables.table import Table, match_rows, read_table

ITEM_COLUMNS = ("category", "criterion", "cluster", "weight", "system", "case_id")
LABEL_COLUMNS = ("item_id", "judge", "label", *ITEM_COLUMNS)
# A column with more distinct words than this is free text, such as a question or a note.
MAX_CLASS_COUNT = 20


def read_labels(
    source: Paths | pd.DataFrame,
    where: Mapping[str, object] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read judges' labels into a frame that has one column for each judge.

    Args:
        source: A file, a directory, a glob, a list of those, or a DataFrame. It has the columns
            `item_id`, `judge` and `label`, or `item_id` and one column for each judge.
        where: Keeps the rows that have these values, such as `{"criterion": "tone"}`.
        columns: Maps evalplan's column names to yours, such as `{"label": "verdict"}`.

    Returns:
        A frame indexed by `item_id`, with one row for each item and criterion. The judges' columns
        come first, then any of `category`, `criterion`, `cluster`, `weight`, `system` and
        `case_id`. Pass and fail are 1.0 and 0.0, scores are numbers, and a missing label is NaN.
        If there are named classes, every label is lower-case text.

    Raises:
        InputError: A label cannot be read, or two rows conflict.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"item_id": ["a", "b"], "human": ["pass", "fail"], "small": [1, 1]})
        >>> ep.read_labels(rows).to_dict("list")
        {'human': [1.0, 0.0], 'small': [1.0, 1.0]}
    """
    return parse_labels(read_label_tables(source, columns), where)


def read_label_tables(
    source: Paths | pd.DataFrame, columns: Mapping[str, str] | None = None
) -> list[Table]:
    """Return the unparsed tables of `source`. Without an `item_id`, the `case_id` is one."""
    sources = [source] if isinstance(source, pd.DataFrame) else expand_paths(source)
    tables = [read_table(each, LABEL_COLUMNS, columns=columns) for each in sources]
    for frame in (table.frame for table in tables):
        if "item_id" not in frame and "case_id" in frame:
            frame["item_id"] = frame["case_id"]
    return tables


def parse_labels(
    tables: Sequence[Table], where: Mapping[str, object] | None = None
) -> pd.DataFrame:
    """Return the frame of `read_labels` from the result of `read_label_tables`."""
    source_name = format_list((table.source for table in tables), 3)
    rows = pd.concat(map(_melt_labels, tables), ignore_index=True)
    rows = rows[match_rows(rows.drop(columns=["_source", "_row"]), where, source_name)]
    for column in {"item_id", "judge", "category"} & set(rows):
        rows[column] = unify_names(rows[column], ignore_case=column != "item_id").astype(object)
    rows["label"] = _decode_label_column(rows)
    _check_no_summary_row(rows)
    key = ["item_id", *({"criterion"} & set(rows))]
    rows["_item"] = rows.groupby(key, sort=False, dropna=False).ngroup()
    _check_no_conflicts(rows, ["_item", "judge"], "label")
    item_columns = [name for name in ITEM_COLUMNS if name in rows and rows[name].notna().any()]
    for column in item_columns:
        _check_no_conflicts(rows, ["_item"], column)
    labels = rows.groupby(["_item", "judge"])["label"].first().unstack()[rows["judge"].unique()]
    items = rows.groupby("_item")[["item_id", *item_columns]].first()
    return labels.join(items).set_index("item_id").rename_axis(columns=None)


def decode_labels(values: Sequence[object]) -> list[float | str | None]:
    """Return the meaning of each distinct label of a set of judges, or None for no verdict.

    If every label is a verdict or a number, the meanings are floats, with 1.0 for pass and 0.0 for
    fail. Otherwise they are named classes in lower case, and "none" and "error" are classes too.

    Raises:
        InputError: A number is infinite, or its decimal mark is ambiguous.
    """
    if any(isinstance(value, Real) and math.isinf(value) for value in values):
        raise InputError("A label is infinite.")
    texts = [normalize_label(value) for value in values]
    is_text = [not isinstance(value, Real | np.bool_) for value in values]
    outcome_texts = [
        text for text, flag in zip(texts, is_text, strict=True) if flag and is_outcome(text)
    ]
    outcomes = dict(zip(outcome_texts, decode_outcomes(outcome_texts).tolist(), strict=True))
    if len(outcome_texts) == sum(is_text):
        numbers = [
            float(np.fmax(*outcomes[text])) if flag else float(value)  # type: ignore[arg-type]
            for value, text, flag in zip(values, texts, is_text, strict=True)
        ]
        return [None if math.isnan(number) else number for number in numbers]
    spellings = {text: cells.to_text(number) for text, (_, number) in outcomes.items()}
    return [None if text in cells.BLANK else spellings.get(text) or text for text in texts]


def normalize_label(label: object) -> str:
    """Return a label as text that does not depend on its case or its Unicode form."""
    return unicodedata.normalize("NFC", cells.to_text(label).casefold())


def _melt_labels(table: Table) -> pd.DataFrame:
    """Return one row for each label, with its `_source` and `_row` for error messages."""
    frame = table.frame
    table.require_columns("item_id")
    rows = pd.DataFrame({name: table.parse_text(name) for name in frame}).astype(object)
    rows = rows.assign(item_id=table.parse_ids("item_id").astype(str), _source=table.source)
    rows["_row"] = frame.index
    if "weight" in frame:
        rows["weight"] = weights = table.parse_numbers("weight")
        if (weights < 0).any():
            raise InputError(
                f"{table.format_location(np.argmax(weights < 0))}: weight is negative."
            )
    if "judge" in frame and "label" in frame and not _holds_labels(rows["judge"], rows["label"]):
        rows["judge"] = table.parse_ids("judge").astype(str)
        if reserved := set(rows["judge"]) & {"item_id", *ITEM_COLUMNS}:
            raise InputError(f"{table.source}: a judge cannot be named {min(reserved)!r}.")
        return rows
    judges = _find_judge_columns(
        rows[[name for name in frame if name not in ("item_id", *ITEM_COLUMNS)]]
    )
    if "judge" in frame and "judge" not in judges:
        table.require_columns("label")
    if not judges or ("label" in frame and len(judges) == 1):
        table.require_columns("judge", "label")
    items = rows.drop(columns=[*judges, "label"], errors="ignore")
    return pd.concat(items.assign(judge=judge, label=rows[judge]) for judge in judges)


def _holds_labels(judge: pd.Series, label: pd.Series) -> bool:
    """Return whether the column `judge` holds one judge's labels, and not the names of judges."""
    return judge.nunique() > 1 and set(judge.dropna()) == set(label.dropna())


def _find_judge_columns(candidates: pd.DataFrame) -> list[str]:
    """Return the columns whose labels are mostly verdicts, numbers or another column's classes."""
    counts = {name: candidates[name].dropna().str.casefold().value_counts() for name in candidates}
    classes = {
        name: {text for text in counts[name].index if not is_outcome(text)} for name in counts
    }
    column_counts = Counter(text for texts in classes.values() for text in texts)

    def is_judge(name: str) -> bool:
        unshared = [text for text in classes[name] if column_counts[text] == 1]
        is_mostly_labels = counts[name][unshared].sum() <= counts[name].sum() / 2
        return len(classes[name]) <= MAX_CLASS_COUNT and (is_mostly_labels or len(counts) == 1)

    return [name for name in candidates if is_judge(name)]


def _decode_label_column(rows: pd.DataFrame) -> pd.Series:
    codes, spellings = rows["label"].factorize(use_na_sentinel=False)
    texts = pd.Series(
        np.array([normalize_label(text) for text in spellings], object)[codes], rows.index
    )
    distinct = texts.unique().tolist()
    try:
        meanings = dict(zip(distinct, decode_labels(distinct), strict=True))
    except cells.CellError as error:
        raise InputError(f"{_locate(rows[texts == error.text])}: the label is {error}") from None
    is_class = texts.isin([text for text in distinct if not is_outcome(text)])
    if not is_class.any():
        return texts.map(meanings).astype(float)
    outcome_count = (~is_class & ~texts.isin(cells.NO_VERDICT)).sum()
    is_unshared = is_class & (rows.groupby(texts)["judge"].transform("nunique") == 1)
    if is_unshared.any() and outcome_count > is_class.sum():
        first = rows[is_unshared].iloc[0]
        raise InputError(
            f"{_locate(rows[is_unshared])}: the label of {first['judge']} is "
            f"{first['label']!r:.80}, which is not a verdict, a number or a class that another "
            "judge uses. Correct it, or leave it empty for no verdict."
        )
    return texts.map(meanings).astype(str)


def _check_no_summary_row(rows: pd.DataFrame) -> None:
    ids, numbers = rows["item_id"].astype("category"), pd.to_numeric(rows["label"], errors="coerce")
    if (index := find_summary_row(ids, numbers, rows.filter(["judge", "criterion"]))) is not None:
        raise InputError(
            f"{_locate(rows.loc[[index]])}: {ids[index]!r} is a row of totals or averages. Remove "
            "it, or rename it if it is an item."
        )


def _check_no_conflicts(rows: pd.DataFrame, key: list[str], column: str) -> None:
    distinct = rows.dropna(subset=column).drop_duplicates([*key, column])
    conflicts = distinct[distinct.duplicated(key, keep=False)]
    if len(conflicts):
        group = conflicts[(conflicts[key] == conflicts[key].iloc[0]).all(axis="columns")]
        field = f"label from {group['judge'].iloc[0]}" if column == "label" else column
        raise InputError(
            f"{_locate(group[1:])}: a duplicate of item {group['item_id'].iloc[0]!r} conflicts "
            f"with {_locate(group)}, which has another {field}."
        )


def _locate(rows: pd.DataFrame) -> str:
    return f"{rows['_source'].iloc[0]}, row {rows['_row'].iloc[0]}"
