"""Inferring the settings of evalplan.toml from a directory of results."""

import glob
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from evalplan.errors import InputError
from evalplan.parameters import Scale, parse_scale
from evalplan.readers.column_names import is_lower_better_name
from evalplan.readers.order import find_run_order
from evalplan.readers.rules import build_scoring
from evalplan.readers.run_files import RunFile, parse_file_outcomes, parse_rows
from evalplan.readers.runs import read_runs
from evalplan.readers.scoring import UNIT_SCALE, ScoreSource
from evalplan.readers.survey import Survey, survey_directory
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.tables.sources import SUFFIXES, expand_paths
from evalplan.tables.table import concat_frames

# The usual scales of rubrics and metrics. The first that holds all scores is inferred.
COMMON_SCALES = tuple(
    Scale(*ends) for ends in ((0, 1), (-1, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))
)


@dataclass(frozen=True)
class SuiteSettings:
    """The given and the inferred settings, with which `read_runs` has read `runs`.

    Attributes:
        directory: The directory that was surveyed.
        survey: Its files by kind.
        runs: The results, read with these settings, or None if there are none yet.
        where: The given filters, or the system with the newest result.
        columns: The given mappings.
        threshold: The given threshold.
        scale: The given scale, or the inferred scale of most criteria.
        is_scale_inferred: Whether `scale` was inferred from the scores.
        criteria: The inferred `scale` and `direction` of the criteria that differ from the suite.
        other_systems: The systems that were not chosen, newest first, if one was chosen.
    """

    directory: Path
    survey: Survey
    runs: Runs | None
    where: Mapping[str, str]
    columns: Mapping[str, str]
    threshold: float | None
    scale: Scale | None
    is_scale_inferred: bool
    criteria: Mapping[str, Mapping[str, Any]]
    other_systems: Sequence[str]


@dataclass(frozen=True, repr=False)
class Initialization(Result):
    """What `evalplan init` did.

    Attributes:
        written: The files that it wrote.
        existing: The files that it left unchanged.
        settings: What it put in evalplan.toml, or None if that file existed.
        usage_error: Why the usage files were omitted, if they were.
        missing_inputs: The inputs that each notebook lacks, if it shows the simulated example.
        base: The git reference that it set as the base, if it found one.
        has_command: Whether it set the harness's command.
    """

    written: Sequence[Path]
    existing: Sequence[Path]
    settings: SuiteSettings | None
    usage_error: str | None
    missing_inputs: Mapping[Path, Sequence[str]]
    base: str | None = None
    has_command: bool = False


def infer_settings(
    directory: Path,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    threshold: float | None = None,
    scale: tuple[float, float] | None = None,
) -> SuiteSettings:
    """Return settings that read the results in `directory`, or that start a history.

    Raises:
        InputError: The results need a setting that cannot be inferred, or a directory other than
            the current one has only files that cannot be read.
    """
    columns = columns or {}
    survey = Survey() if has_no_files(directory) else survey_directory(directory, columns)
    if not survey.runs and survey.errors and directory.resolve() != Path.cwd():
        reasons = "".join(f"\n{error}" for error in survey.errors[:3])
        raise InputError(f"{directory}: no results of a suite were found.{reasons}")
    if not survey.runs:
        given_scale = build_scoring(scale, threshold).default.scale
        return SuiteSettings(
            directory, survey, None, where or {}, columns, threshold, given_scale, False, {}, ()
        )
    files = list(survey.runs.values())
    systems = [] if where else _list_systems(files)
    where = {"system": systems[0]} if len(systems) > 1 else where or {}
    outcomes = pd.concat(map(_read_outcomes, files), ignore_index=True)
    suite_scale = None if scale is None else parse_scale(scale)
    criteria: dict[str, dict[str, Any]] = {}
    if threshold is None and (suite_scale or _needs_scale(outcomes)):
        suite_scale, criterion_scales = _infer_scales(outcomes, suite_scale)
        criteria = {name: {"scale": each} for name, each in criterion_scales.items()}
    is_oriented = outcomes["is_wide"] | (outcomes["score"].notna() & bool(suite_scale))
    for name in outcomes.loc[is_oriented, "criterion"].unique():
        if is_lower_better_name(name):
            criteria.setdefault(name, {})["direction"] = "lower"
    runs = read_runs(
        list(survey.runs),
        where,
        suite_scale,
        threshold=threshold,
        columns=columns,
        criteria=criteria or None,
    )
    is_inferred = scale is None and suite_scale is not None
    return SuiteSettings(
        directory,
        survey,
        runs,
        where,
        columns,
        threshold,
        suite_scale,
        is_inferred,
        criteria,
        systems[1:],
    )


def has_no_files(source: Path) -> bool:
    """Return whether `source` is a directory or a glob that has no data file yet."""
    path = source.expanduser()
    if not is_directory(path) and (path.exists() or not glob.has_magic(str(path))):
        return False
    try:
        return not expand_paths(path)
    except InputError as error:  # Not the error for exceeding the limit on files.
        return str(error).startswith((f"{path}: no such", f"{path}: this directory has no"))


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory, or is missing and not named like a file or a glob."""
    if path.exists():
        return path.is_dir()
    return not glob.has_magic(str(path)) and path.suffix.lower() not in SUFFIXES


def _list_systems(files: list[RunFile]) -> list[str]:
    """Return the systems, the one with the newest result first."""
    files = [file for file in files if "system" in file.table.frame]
    if len({name for file in files for name in file.table.parse_text("system").categories}) < 2:
        return []
    rows = concat_frames([parse_rows(file, build_scoring()) for file in files])
    run_ids = find_run_order(rows, {}, files[0].table.source).run_ids
    rows["run_id"] = rows["run_id"].cat.set_categories(run_ids)
    ordered = rows.sort_values(
        list(rows.filter(["timestamp", "run_id"])), kind="stable", na_position="first"
    )
    return ordered["system"].dropna()[::-1].unique().tolist()


def _read_outcomes(file: RunFile) -> pd.DataFrame:
    """Return the distinct criteria, verdicts and scores. A row without a criterion has ""."""
    table = file.table
    outcomes = pd.DataFrame(parse_file_outcomes(file, build_scoring()))
    outcomes = outcomes.reindex(columns=["passed", "score", "score_source"])
    outcomes["criterion"] = table.parse_text("criterion") if "criterion" in table.frame else None
    outcomes = outcomes.drop_duplicates().astype({"criterion": object}).fillna({"criterion": ""})
    return outcomes.assign(is_wide=file.is_wide)


def _needs_scale(outcomes: pd.DataFrame) -> bool:
    """Return whether a score other than 0 and 1 has to stand in for a verdict."""
    has_verdicts = outcomes.groupby("criterion")["passed"].transform("count") > 0
    is_extra = has_verdicts & (outcomes["score_source"] == ScoreSource.BESIDE_VERDICT)
    return (
        not outcomes.loc[outcomes["passed"].isna() & ~is_extra, "score"].dropna().isin([0, 1]).all()
    )


def _infer_scales(
    outcomes: pd.DataFrame, suite_scale: Scale | None
) -> tuple[Scale | None, dict[str, Scale]]:
    """Return the suite's scale, and the scales of the criteria that differ from it."""
    ranges = outcomes.groupby("criterion")["score"].agg(["min", "max"]).dropna()
    scales = {
        str(name): next(
            (each for each in COMMON_SCALES if each.low <= low and high <= each.high), None
        )
        for name, low, high in ranges.itertuples()
    }
    if suite_scale is not None:
        # The user gave the scale, so only a metric on 0–1 beside others is taken to have its own.
        is_mixed = suite_scale.high > 1 and (ranges["max"] > 1).any()
        unit_names = ranges.index[(ranges["min"] >= 0) & (ranges["min"] < 1) & (ranges["max"] <= 1)]
        return suite_scale, {name: UNIT_SCALE for name in unit_names if name and is_mixed}
    known = {name: scale for name, scale in scales.items() if scale is not None}
    if len(known) < len(scales):
        return None, {}
    # A rubric from 0 to 5 looks like one from 1 to 5 on a criterion that never got a 0.
    lows = {
        scale.high: min(each.low for each in known.values() if each.high == scale.high)
        for scale in known.values()
    }
    known = {
        name: Scale(lows[scale.high], scale.high) if scale.high > 1 else scale
        for name, scale in known.items()
    }
    suite_scale = known.get("") or Counter(known.values()).most_common(1)[0][0]
    return suite_scale, {name: scale for name, scale in known.items() if scale != suite_scale}
