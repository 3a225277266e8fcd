"""Reading runs: from tables and harness logs to one validated `Runs`."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from evalplan import harnesses
from evalplan.errors import InputError, format_list
from evalplan.readers.duplicates import drop_copies, merge_retries, number_repeats
from evalplan.readers.order import find_run_order
from evalplan.readers.rules import Criteria, build_scoring, build_suite_scoring, match_criteria
from evalplan.readers.run_files import (
    OUTCOME_COLUMNS,
    RUN_COLUMNS,
    RunFile,
    parse_rows,
    read_run_files,
)
from evalplan.readers.scoring import Locator, apply_scoring
from evalplan.readers.summary_rows import find_summary_row
from evalplan.readers.values import unify_names
from evalplan.runs import Runs, Scoring
from evalplan.tables import limits
from evalplan.tables.layout import find_column
from evalplan.tables.sources import Paths, make_natural_sort_key
from evalplan.tables.table import Table, concat_frames, match_rows
lazy from evalplan.config import Config

WAVE_RUN_ID = "wave"

type Where = Mapping[str, object] | None


def read_runs(
    source: Paths | pd.DataFrame | Runs,
    where: Where = None,
    scale: tuple[float, float] | None = None,
    *,
    threshold: float | None = None,
    columns: Mapping[str, str] | None = None,
    criteria: Criteria | None = None,
) -> Runs:
    """Read the results of one system from tables or harness logs.

    The metric is the mean score if there is a scale and no threshold, and otherwise the pass rate.

    Args:
        source: A file, a directory, a glob, a list of those, a DataFrame or `Runs`.
        where: Keeps the rows that have these values, such as `{"system": "gpt-4.1"}`.
        scale: The lowest and the highest possible score, such as `(1, 5)`.
        threshold: The lowest score that counts as a pass.
        columns: Maps evalplan's column names to yours, such as `{"case_id": "Test"}`. A list
            such as `{"score": "faithfulness,tone"}` selects the metrics of a table that has one
            column for each.
        criteria: The `scale`, `threshold`, `weight` and `direction` ("higher" or "lower" is
            better) of single criteria, such as `{"grounded": {"scale": (0, 1)}}`.

    Returns:
        The validated runs, oldest first.

    Raises:
        InputError: The source cannot be read without a guess. The message has the row and the fix.

    Example:
        >>> import pandas as pd
        >>> scores = pd.DataFrame({"case_id": ["a", "b"], "score": [5, 3]})
        >>> ep.read_runs(scores, scale=(1, 5)).to_dict()["mean_score"]
        4.0
        >>> ep.read_runs(scores, threshold=4).to_dict()["pass_rate"]
        0.5
    """
    scoring = build_scoring(scale, threshold, criteria)
    if isinstance(source, Runs):
        if scoring == Scoring():
            return source.take(match_rows(source.table, where, "the runs")) if where else source
        source = source.to_frame()
    return combine_files(read_run_files(source, columns, scoring), where, scoring)


def read_suite(config: Config) -> Runs:
    """Read the history that a configuration names, with its `[suite]` and `[criteria]` settings.

    Args:
        config: The result of `load_config`.

    Returns:
        The validated runs, oldest first.

    Example:
        >>> len(read_suite(ep.load_config(ep.example_path("evalplan.toml"))).case_ids)
        400
    """
    suite = config.suite
    if not suite.runs:
        raise InputError(
            "Past results are required. Give `runs`, or set runs under [suite] in evalplan.toml, "
            "which `evalplan init DIRECTORY` writes."
        )
    scoring = build_suite_scoring(config)
    return combine_files(read_run_files(suite.runs, suite.columns, scoring), suite.where, scoring)


def read_candidate(
    source: Paths | pd.DataFrame, config: Config, history: Runs, where: Where = None
) -> Runs:
    """Read results to compare with `history`, scored by the same rules.

    A mapping of `suite.columns` applies only if the candidate has that column, and `suite.where`
    does not apply.
    """
    scoring = _get_candidate_scoring(config, history)
    files = read_run_files(source, config.suite.columns, scoring, history)
    return combine_files(files, where, scoring, history)


def read_wave(
    source: Paths,
    config: Config,
    history: Runs,
    check_table: Callable[[Table], None] | None = None,
) -> Runs:
    """Read the files of one wave as a candidate of one run, whose id is "wave".

    Each occurrence of a case is a trial, and `sample` numbers them from 1. A filter of
    `suite.where` applies only if the wave has several values in its column: others, such as
    branch=main, describe the history. `check_table` gets the unparsed table of each file, with its
    own `run_id`, which is the file's name if it has none.
    """
    scoring = _get_candidate_scoring(config, history)
    files = read_run_files(source, config.suite.columns, scoring, history)
    if check_table is not None:
        for file in files:
            check_table(file.table)
    where = {
        name: value
        for name, value in config.suite.where.items()
        if len(_list_values(files, name)) > 1
    }
    for file in files:
        if (
            "replayed" not in file.table.frame
            and "cached" in file.table.frame
            and not file.is_harness_output
        ):
            file.table.frame["replayed"] = False  # A cached verdict on a fresh answer is evidence.
    return combine_files(files, where, scoring, history, is_wave=True)


def combine_files(
    files: list[RunFile],
    where: Where,
    scoring: Scoring,
    history: Runs | None = None,
    *,
    is_wave: bool = False,
) -> Runs:
    """Filter, parse, order and score the rows of `files`. A candidate has a `history`."""
    source = format_list((file.table.source for file in files), 3)
    if history is None and scoring.overrides:
        scoring = match_criteria(scoring, _list_values(files, "criterion"), source)
    files = _filter_files(files, where, source)
    locate = _make_locator(files)
    rows, file_indices = _concat_files(files, scoring)
    rows = _unify_ids(rows, history)
    _check_no_summary_row(rows, locate)
    _check_one_system(rows, source)
    rows = harnesses.check_score_keys(rows, None if history else scoring.criteria)
    if is_wave:
        rows["run_id"] = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), [WAVE_RUN_ID])
        is_log = np.array([file.is_harness_output for file in files])
        rows = number_repeats(rows, np.where(is_log[file_indices], file_indices, -1))
    cell_count = len(rows["run_id"].cat.categories) * len(rows["case_id"].cat.categories)
    limits.check_limit(source, cell_count, limits.RUNS_TIMES_CASES, "runs × cases")
    row_count = len(rows)
    file_names = _get_file_names(rows, files, file_indices)
    rows = drop_copies(rows, locate)
    order = find_run_order(rows, file_names, source)
    rows = _sort_categories(rows, order.run_ids)
    if order.starts is not None:
        starts = pd.Series(
            order.starts[order.run_ids].array.take(rows["run_id"].cat.codes), rows.index
        )
        rows["timestamp"] = rows["timestamp"].fillna(starts) if "timestamp" in rows else starts
    runs = apply_scoring(rows, scoring, locate, history)
    check_stable_ids(runs)
    table = runs.table.reset_index(drop=True)
    return replace(
        runs, table=table, duplicate_count=row_count - len(table), ordered_by=order.source
    )


def check_stable_ids(*runs: Runs) -> None:
    """Refuse ids that are positions in a dataset that was shuffled or had rows put in.

    A case may be edited. What gives it away is an input that moves from one id to another.
    """
    if not all("input_hash" in each.table for each in runs):
        return
    seen = concat_frames([each.table[["run_id", "case_id", "input_hash"]] for each in runs])
    seen = seen.dropna().drop_duplicates()
    twins = seen.loc[seen.duplicated(["run_id", "input_hash"]), "input_hash"]
    seen = seen[~seen["input_hash"].isin(twins)].drop_duplicates(["case_id", "input_hash"])
    moved = seen[seen.duplicated("input_hash", keep=False) & seen.duplicated("case_id", keep=False)]
    if len(moved):
        pair = seen[seen["input_hash"] == moved["input_hash"].iloc[0]].to_numpy()
        raise InputError(
            f"case {pair[0, 1]!r} of run {pair[0, 0]} is case {pair[1, 1]!r} in run "
            f"{pair[1, 0]}, so the ids are positions that have moved. Give each case an id of "
            "its own, or use only the runs since the dataset changed."
        )


def _list_values(files: list[RunFile], column: str) -> set[str]:
    columns = [(file.table, find_column(file.table.frame.columns, column)) for file in files]
    return {value for table, name in columns if name for value in table.parse_text(name).categories}


def _get_candidate_scoring(config: Config, history: Runs) -> Scoring:
    """Return the rules that `history` was read with, or the configuration's if it has none."""
    return build_suite_scoring(config) if history.scoring == Scoring() else history.scoring


def _filter_files(files: list[RunFile], where: Where, source: str) -> list[RunFile]:
    if not where:
        return files
    tables = [file.table for file in files]
    if len(tables) == 1:
        masks = [match_rows(tables[0].frame, where, source)]
    else:
        texts = [
            pd.DataFrame({name: table.parse_text(name) for name in table.frame}) for table in tables
        ]
        ends = np.cumsum([len(text) for text in texts])
        masks = np.split(match_rows(concat_frames(texts), where, source), ends[:-1])
    pairs = zip(files, masks, strict=True)
    return [replace(file, table=file.table.take(mask)) for file, mask in pairs if mask.any()]


def _concat_files(files: list[RunFile], scoring: Scoring) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the parsed rows, labeled as `_make_locator` expects, and their file indices."""
    frames, row_count = [], 0
    for file in files:
        frame = parse_rows(file, scoring)
        frames.append(frame.set_axis(pd.RangeIndex(row_count, row_count + len(frame))))
        row_count += len(frame)
    log_indices = [index for index, file in enumerate(files) if file.is_harness_output]
    for index, log in zip(
        log_indices, merge_retries([frames[i] for i in log_indices]), strict=True
    ):
        frames[index] = log
    if any("cached" in frame for frame in frames):
        frames = [frame.assign(cached=frame.get("cached", False)) for frame in frames]
    if any("replayed" in frame for frame in frames):
        frames = [
            frame.assign(replayed=frame.get("replayed", frame.get("cached", False)))
            for frame in frames
        ]
    rows = concat_frames([frame for frame in frames if len(frame)])
    if len(rows) < row_count:
        rows.index = np.concatenate([frame.index for frame in frames])
        for name in rows.select_dtypes("category"):
            rows[name] = rows[name].cat.remove_unused_categories()
    # An optional column without values is the same as no column.
    optional = [name for name in RUN_COLUMNS if name in rows and name not in OUTCOME_COLUMNS]
    rows = rows.drop(columns=[name for name in optional if rows[name].count() == 0])
    return rows, np.repeat(np.arange(len(files), dtype=np.int32), [len(frame) for frame in frames])


def _get_file_names(
    rows: pd.DataFrame, files: list[RunFile], file_indices: np.ndarray
) -> dict[str, str]:
    """Return the path of a file that has rows of each run."""
    if len(files) == 1:
        return {}
    last_file = pd.Series(file_indices).groupby(rows["run_id"].array, observed=True).max()
    return {str(run_id): files[index].table.source for run_id, index in last_file.items()}


def _sort_categories(rows: pd.DataFrame, run_ids: pd.Index) -> pd.DataFrame:
    """Return `rows` with categories whose order does not depend on the order of the rows."""
    orders = {
        name: rows[name].cat.categories.sort_values() for name in rows.select_dtypes("category")
    }
    orders["run_id"] = run_ids
    if "sample" in rows:
        orders["sample"] = sorted(orders["sample"], key=make_natural_sort_key)
    return rows.assign(
        **{name: rows[name].cat.set_categories(order) for name, order in orders.items()}
    )


def _make_locator(files: list[RunFile]) -> Locator:
    starts = np.cumsum([0] + [len(file.table.frame) for file in files])

    def locate(label: int) -> str:
        index = np.searchsorted(starts, label, side="right") - 1
        return files[index].table.format_location(label - starts[index])

    return locate


def _unify_ids(rows: pd.DataFrame, history: Runs | None) -> pd.DataFrame:
    rows = harnesses.resolve_case_ids(rows, history.case_ids if history else ())
    rows["case_id"] = unify_names(rows["case_id"])
    if history is not None:
        spellings = {unicodedata.normalize("NFC", name): name for name in history.case_ids.tolist()}
        rows["case_id"] = rows["case_id"].cat.rename_categories(
            lambda name: spellings.get(unicodedata.normalize("NFC", name), name)
        )
    if "category" in rows:
        rows["category"] = unify_names(rows["category"], ignore_case=True)
    return rows


def _check_no_summary_row(rows: pd.DataFrame, locate: Locator) -> None:
    if "harness" in rows:
        return
    values = rows["score"] if "score" in rows else rows["passed"]
    values = values.fillna(rows["passed"]) if "score" in rows and "passed" in rows else values
    groups = rows.filter(["run_id", "system", "criterion"])
    if (index := find_summary_row(rows["case_id"], values, groups)) is not None:
        raise InputError(
            f"{locate(index)}: {rows['case_id'][index]!r} is a row of totals or averages. Remove "
            "it, or rename it if it is a case."
        )


def _check_one_system(rows: pd.DataFrame, source: str) -> None:
    if "system" in rows and len(systems := rows["system"].cat.categories) > 1:
        raise InputError(
            f"{source}: these are the results of {len(systems)} systems. Choose one with "
            f'`where={{"system": "NAME"}}`: {format_list(sorted(systems), 100)}.'
        )
