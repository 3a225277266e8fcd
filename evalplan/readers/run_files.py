"""One source of runs: its columns mapped, its layout normalized and its cells parsed."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from evalplan import harnesses
from evalplan.errors import InputError, format_list
from evalplan.readers import wide
from evalplan.readers.scoring import ScoreSource
from evalplan.readers.values import parse_dollars, parse_outcomes, parse_seconds
from evalplan.runs import Runs, Scoring
from evalplan.tables import layout
from evalplan.tables.layout import find_column, resolve_column_names
from evalplan.tables.sources import Paths, derive_run_ids, expand_paths
from evalplan.tables.table import Table, read_table

RUN_COLUMNS = tuple(
    dict.fromkeys([*layout.RUN_COLUMNS, "dollars", "seconds", "commit", "replayed"])
)
OUTCOME_COLUMNS = ("passed", "score")
# `Runs.to_frame` has these, and `read_runs` computes them again.
_DERIVED_COLUMNS = ("unit_score", "criterion_weight")


@dataclass(frozen=True)
class RunFile:
    """The unparsed rows of a file or a DataFrame, with `run_id`, `case_id` and an outcome.

    Attributes:
        table: The rows.
        is_harness_output: Whether a harness adapter produced the rows.
        is_passed_mapped: Whether the user mapped a column to `passed` and none to `score`. That
            column then holds any scores.
        is_wide: Whether the file has one column for each run, system or metric.
    """

    table: Table
    is_harness_output: bool = False
    is_passed_mapped: bool = False
    is_wide: bool = False


def read_run_files(
    source: Paths | pd.DataFrame,
    columns: Mapping[str, str] | None,
    scoring: Scoring,
    history: Runs | None = None,
) -> list[RunFile]:
    """Read each file of `source` that has rows.

    For a candidate, which has a `history`, an entry of `columns` applies only if the file has
    that column.
    """
    if not isinstance(columns := columns or {}, Mapping):
        raise InputError(
            f'`columns` must be like `columns={{"case_id": "YOURS"}}`, not {columns!r}.'
        )
    criteria = set(scoring.criteria)
    if history is not None and "criterion" in history.table:
        criteria.update(history.table["criterion"].cat.categories)
    reader = _FileReader(columns, scoring, criteria, requires_mappings=history is None)
    if isinstance(source, pd.DataFrame):
        return [reader.normalize(RunFile(read_table(source, reader.known_names)), "run")]
    paths = expand_paths(source)
    paths = [path for path in paths if not harnesses.is_companion(path)] or paths
    files = [
        reader.normalize(file, run_id)
        for file, run_id in zip(map(reader.read, paths), derive_run_ids(paths), strict=True)
        if len(file.table.frame)  # A run that was cancelled at once leaves a log without results.
    ]
    if not files:
        raise InputError(f"{format_list(paths, 3)}: no case has a result.")
    return files


def parse_rows(file: RunFile, scoring: Scoring) -> pd.DataFrame:
    """Return the rows with the types that `Runs.table` documents, ready for `apply_scoring`."""
    table = file.table
    parsed = {}
    for name in table.frame:
        match name:
            case "run_id" | "case_id":
                parsed[name] = table.parse_ids(name)
            case "passed" | "score":
                parsed |= (
                    {} if parsed.keys() & OUTCOME_COLUMNS else parse_file_outcomes(file, scoring)
                )
            case "score_passed":
                parsed[name] = table.parse_verdicts(name)
            case "timestamp":
                parsed[name] = table.parse_times(name)
            case "cached" | "replayed":
                parsed[name] = table.parse_verdicts(name) == 1
            case "dollars":
                parsed[name] = parse_dollars(table)
            case "seconds":
                parsed[name] = parse_seconds(table)
            case _ if name not in (*_DERIVED_COLUMNS, "score_source"):
                parsed[name] = table.parse_text(name)
    return pd.DataFrame(parsed, copy=False)


def parse_file_outcomes(file: RunFile, scoring: Scoring) -> dict[str, np.ndarray]:
    """Return those of `passed`, `score` and `score_source` that the file has."""
    table = file.table

    def make_columns(
        passed: np.ndarray, scores: np.ndarray, source: ScoreSource
    ) -> dict[str, np.ndarray]:
        columns = {"score": scores, "score_source": np.full(len(scores), source, np.float32)}
        is_needed = not (scoring.is_mean_score and np.isnan(passed).all())
        return ({"passed": passed} if is_needed else {}) | columns

    if "passed" not in table.frame:
        return make_columns(*parse_outcomes(table, "score"), ScoreSource.ONLY_COLUMN)
    if "score" not in table.frame and not scoring.uses_scores:
        with contextlib.suppress(InputError):  # The general path below reports what is wrong.
            return {"passed": table.parse_verdicts("passed")}
    words, numbers = parse_outcomes(table, "passed")
    passed = np.fmax(words, numbers)
    has_scores = ((numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any()
    if has_scores or file.is_passed_mapped or "score" not in table.frame:
        is_verdict = file.is_harness_output or not scoring.uses_scores
        if np.isnan(numbers).all() or (is_verdict and not has_scores and not file.is_passed_mapped):
            return {"passed": passed}
        return make_columns(
            words,
            numbers,
            ScoreSource.ONLY_COLUMN if file.is_passed_mapped else ScoreSource.PASSED_COLUMN,
        )
    is_required = scoring.uses_scores or file.is_harness_output
    try:
        score_words, scores = parse_outcomes(table, "score")
    except InputError:
        if is_required:
            raise
        return {"passed": passed}  # `passed` decides, so `score` may hold anything, such as A+.
    if is_required:
        passed = np.where(np.isnan(passed), score_words, passed)
    return make_columns(
        passed,
        scores,
        ScoreSource.HARNESS if file.is_harness_output else ScoreSource.BESIDE_VERDICT,
    )


@dataclass(frozen=True)
class _FileReader:
    columns: Mapping[str, str]
    scoring: Scoring
    criteria: Collection[str]
    requires_mappings: bool

    @property
    def known_names(self) -> list[str]:
        return [*self.columns.values(), *RUN_COLUMNS]

    def read(self, path: Path) -> RunFile:
        if (table := harnesses.read_results_table(path)) is not None:
            return RunFile(table, is_harness_output=True)
        return RunFile(read_table(path, self.known_names))

    def normalize(self, file: RunFile, default_run_id: str) -> RunFile:
        """Return the file with evalplan's column names and one row for each result."""
        table = file.table
        has_outcome = any(name in table.frame for name in OUTCOME_COLUMNS)
        table = table if has_outcome else wide.expand_scores(table)
        listed_key, wide_layout = wide.find_listed_layout(table, self.columns) or (None, None)
        mappings = {
            name: original
            for name, original in self.columns.items()
            if name != listed_key and self._is_applicable(table, name, original)
        }
        is_passed_mapped = (
            "passed" in mappings and "score" not in mappings and "score_passed" not in table.frame
            and find_column(table.frame, mappings["passed"]) is not None
        )  # fmt: skip
        table = wide.apply_langsmith_columns(_rename_columns(table, mappings))
        table.require_columns("case_id")
        if wide_layout is None and not any(name in table.frame for name in OUTCOME_COLUMNS):
            wide_layout = wide.infer_layout(table, RUN_COLUMNS, self.criteria)
        if wide_layout is not None:
            unlisted = [name for name in OUTCOME_COLUMNS if name not in wide_layout.names]
            table = replace(table, frame=table.frame.drop(columns=unlisted, errors="ignore"))
            table = wide.melt_wide_table(table, wide_layout, self.scoring)
        if "score" not in table.frame:
            table.require_columns("passed")
        if "run_id" not in table.frame:
            codes = np.zeros(len(table.frame), np.int8)
            table.frame.insert(0, "run_id", pd.Categorical.from_codes(codes, [default_run_id]))
        return replace(
            file, table=table, is_passed_mapped=is_passed_mapped, is_wide=wide_layout is not None
        )

    def _is_applicable(self, table: Table, name: str, original: str) -> bool:
        """Return whether to apply a mapping, which raises if the file lacks the column."""
        if name not in RUN_COLUMNS or find_column(table.frame, original):
            return True
        # `Runs.to_frame` puts scores of 0 and 1 in `passed`, and omits `passed` for a mean score.
        has_passed = "passed" in table.frame and not self.scoring.uses_scores
        is_converted = name in OUTCOME_COLUMNS and (has_passed or "unit_score" in table.frame)
        return self.requires_mappings and not is_converted


def _rename_columns(table: Table, mappings: Mapping[str, str]) -> Table:
    header = list(table.frame)
    names = resolve_column_names(header, RUN_COLUMNS, mappings, table.source)
    if names == header:
        return table
    frame = table.frame.set_axis(names, axis="columns")
    return replace(table, frame=frame.loc[:, frame.columns != ""])
