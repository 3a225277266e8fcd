"""Tables with one column for each run, system or metric, melted to one row for each result."""

import ast
import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.readers import column_names
from evalplan.readers.rules import format_setting
from evalplan.readers.values import is_outcome, parse_outcomes
from evalplan.runs import Scoring
from evalplan.tables import cells
from evalplan.tables.layout import find_column
from evalplan.tables.table import Table, concat_frames

type Dimension = Literal["run_id", "system", "criterion"]

# The keys of `columns` that may list several columns, and what each listed column then is.
LIST_MAPPINGS: dict[str, Dimension] = {
    "run_id": "run_id", "system": "system", "score": "criterion", "passed": "criterion",
}  # fmt: skip
# Langfuse exports each score as a list.
_SINGLETON_LIST = re.compile(r"""\[\s*(?:["']?([^,"']*?)["']?)\s*\]""")
# MLflow's judges answer "unknown" when they give no rating.
_UNKNOWN = "unknown"
# A longer list of columns would not be copied from a message.
_MAX_SUGGESTED_COLUMNS = 8
_FLAGS = dict.fromkeys(("true", "yes", "y", "t"), "1") | dict.fromkeys(
    ("false", "no", "n", "f"), "0"
)


@dataclass(frozen=True)
class WideLayout:
    """The columns that hold results, each with the run, system or criterion that it stands for."""

    dimension: Dimension
    names: Mapping[str, str]


def find_listed_layout(table: Table, columns: Mapping[str, str]) -> tuple[str, WideLayout] | None:
    """Return the key and the layout of a mapping that lists columns, as `score=a,b` does."""
    for key, dimension in LIST_MAPPINGS.items():
        listed = columns.get(key, "")
        if "," not in listed or find_column(table.frame, listed):
            continue
        found = [find_column(table.frame, name.strip()) for name in listed.split(",")]
        if None not in found:
            return key, WideLayout(
                dimension,
                {name: column_names.get_marked_metric(name) or name for name in found if name},
            )
    return None


def expand_scores(table: Table) -> Table:
    """Return `table` with a column `scores.NAME` for each key of Braintrust's object `scores`."""
    if "scores" not in table.frame:
        return table
    column = table.parse_text("scores")
    objects = [_parse_object(text) for text in column.categories]
    keys = dict.fromkeys(key for scores in objects for key in scores)
    expanded = {
        f"scores.{key}": np.array(
            [*(cells.to_text(scores.get(key)) for scores in objects), ""], object
        )[column.codes]
        for key in keys
    }
    return (
        replace(table, frame=table.frame.drop(columns="scores").assign(**expanded))
        if keys
        else table
    )


def apply_langsmith_columns(table: Table) -> Table:
    """Return a LangSmith experiment with its example as the case, and its trace as the repeat."""
    frame = table.frame
    if not any(name.startswith("feedback.") for name in frame):
        return table
    names = {"example_id": "case_id", "execution_time": "seconds"}
    frame = frame.rename(columns={old: new for old, new in names.items() if new not in frame})
    table = replace(table, frame=frame)
    if (
        "case_id" in frame
        and "id" in frame
        and not {"example_id", "sample"} & set(frame)
        and frame["case_id"].duplicated().any()
    ):
        return replace(table, frame=frame.rename(columns={"id": "sample"}))
    return table


def infer_layout(
    table: Table, known: Collection[str], criteria: Collection[str]
) -> WideLayout | None:
    """Return what the result columns stand for, or None if there are none.

    Args:
        table: A table without the columns `passed` and `score`.
        known: The columns that have another meaning.
        criteria: The names that the configuration or the history shows to be criteria.

    Raises:
        InputError: The names of the columns do not show whether they are runs, systems or metrics.
    """
    names = [name for name in table.frame if name not in known]
    marked = {name: metric for name in names if (metric := column_names.get_marked_metric(name))}
    if marked and "criterion" not in table.frame:
        graded = {
            name: metric
            for name, metric in marked.items()
            if metric in criteria or _compute_outcome_fraction(table, name) != 0
        }
        return WideLayout("criterion", graded) if graded else None
    results, runs, metrics = _find_result_columns(table, names, criteria)
    others = [name for name in results if name not in runs]
    # Beside runs, a column of other numbers, such as a difficulty, describes the case.
    may_be_results = (
        name in metrics or re.search(r"\d", name) or _holds_verdicts(table, name) for name in others
    )
    if len(runs) > 1 and "run_id" not in table.frame and not any(may_be_results):
        return WideLayout("run_id", {name: name for name in runs})
    systems = [
        name for name in results if column_names.is_system_name(name) and name not in metrics
    ]
    if len(systems) > 1 and systems == results and "system" not in table.frame:
        return WideLayout("system", {name: name for name in systems})
    has_one_system = metrics or any(map(column_names.is_response_name, names))
    are_metrics = all(name in metrics or _holds_fractions(table, name) for name in results)
    if (
        results
        and has_one_system
        and are_metrics
        and not (systems or runs or "criterion" in table.frame)
    ):
        return WideLayout("criterion", {name: name for name in results})
    if len(results) < 2:
        return None
    listed = ",".join(results) if len(results) <= _MAX_SUGGESTED_COLUMNS else "A,B"
    raise InputError(
        f"{table.source}: there is no column passed or score, and the names do not show whether "
        f"these are metrics, runs or systems: {format_list(results, 20)}. List the metrics with "
        f'`columns={{"score": "{listed}"}}`, the runs with `columns={{"run_id": "A,B"}}`, or the '
        'systems with `columns={"system": "A,B"}`. If one holds the verdict, give '
        '`columns={"passed": "YOURS"}`.'
    )


def melt_wide_table(table: Table, layout: WideLayout, scoring: Scoring) -> Table:
    """Return `table` with one row for each result, whose verdict or score is in `score`."""
    parts = []
    for column, name in layout.names.items():
        direction = (
            scoring.get_rule(name).direction if layout.dimension == "criterion" else "higher"
        )
        if direction is None and column_names.is_lower_better_name(name):
            raise InputError(
                f"{table.source}: the name {name!r} suggests that lower is better. Set "
                f"{format_setting(name, 'direction = "lower" or "higher"')}, or list the other "
                'metrics with `columns={"score": "A,B"}`.'
            )
        outcomes = _clean_outcomes(table, column, reads_flags=direction == "lower")
        # This raises for an invalid cell while the message can still name its column.
        parse_outcomes(
            replace(table, frame=pd.DataFrame({column: outcomes}, table.frame.index)), column
        )
        parts.append(pd.DataFrame({"score": outcomes}))
    row_count, names = len(table.frame), list(layout.names.values())
    frame = table.frame.drop(columns=list(layout.names))
    frame = pd.DataFrame({name: table.parse_text(name) for name in frame}, frame.index)
    frame = frame.iloc[np.tile(np.arange(row_count), len(names))]
    codes, unique_names = pd.Index(names).factorize()
    frame[layout.dimension] = pd.Categorical.from_codes(np.repeat(codes, row_count), unique_names)
    frame["score"] = concat_frames(parts)["score"].array
    if layout.dimension == "criterion":
        # A trial's cost is the sum over its criteria, so only one of them has it.
        for name in frame.columns.intersection(["dollars", "seconds"]):
            frame[name] = frame[name].where(frame["criterion"].to_numpy() == min(names))
    return replace(table, frame=frame)


def _find_result_columns(
    table: Table, names: list[str], criteria: Collection[str]
) -> tuple[list[str], list[str], list[str]]:
    """Return the columns that hold results, and those of them named like runs and like metrics."""
    names = [name for name in names if name in criteria or not column_names.is_metadata_name(name)]
    runs = [name for name in column_names.find_run_names(names) if name not in criteria]
    metrics = [
        name
        for name in names
        if name in criteria or (column_names.is_metric_name(name) and name not in runs)
    ]

    def holds_results(name: str) -> bool:
        fraction = _compute_outcome_fraction(table, name)
        # A run or a metric that is empty, or full of error messages, must not disappear.
        is_named = name in runs or name in metrics
        return name in criteria or (fraction != 0 if is_named else fraction > 0.5)

    results = list(filter(holds_results, names))
    return (
        results,
        [name for name in runs if name in results],
        [name for name in metrics if name in results],
    )


def _clean_outcomes(table: Table, column: str, *, reads_flags: bool = False) -> pd.Categorical:
    """Return the cells of a result column. With `reads_flags`, yes is 1 and no is 0."""

    def clean(text: str) -> str:
        text = match[1] if (match := _SINGLETON_LIST.fullmatch(text)) else text
        text = "" if text.casefold() == _UNKNOWN else text
        return _FLAGS.get(text.casefold(), text) if reads_flags else text

    texts = table.parse_text(column)
    codes, cleaned = pd.Index(
        [clean(text) or None for text in texts.categories], dtype=str
    ).factorize()
    return pd.Categorical.from_codes(np.append(codes, -1)[texts.codes], cleaned)


def _compute_outcome_fraction(table: Table, column: str) -> float:
    """Return the fraction of the cells that are verdicts or numbers, or NaN if all are empty."""
    counts = _clean_outcomes(table, column).value_counts()
    counts = counts[[text.casefold() not in cells.NO_VERDICT for text in counts.index]]
    if counts.empty:
        return math.nan
    return counts[[is_outcome(text) for text in counts.index]].sum() / counts.sum()


def _holds_verdicts(table: Table, column: str) -> bool:
    texts = _clean_outcomes(table, column).categories
    return all(
        text.casefold() in cells.WORDS or re.fullmatch("[01]([.,]0+)?", text) for text in texts
    )


def _holds_fractions(table: Table, column: str) -> bool:
    """Return whether the numbers lie from 0 to 1, and are not only 0 and 1 as a flag's are."""
    texts = [text for text in _clean_outcomes(table, column).categories if cells.is_number(text)]
    return all(
        re.fullmatch(r"0?[.,]\d+|0|1([.,]0+)?|[\d.]+e-\d+", text) for text in texts
    ) and not _holds_verdicts(table, column)


def _parse_object(text: str) -> dict[str, object]:
    """Return a JSON object, or a dict as pandas writes it, or nothing if `text` is neither."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(re.sub(r"(?<=: )nan\b", "None", text))
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            continue
        return value if isinstance(value, dict) else {}
    return {}
