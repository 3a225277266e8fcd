"""The current cases of a suite: from `cases_file`, `cases_command` or the harness itself."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from evalplan import harnesses
from evalplan.config import Config
from evalplan.errors import HarnessError, InputError
from evalplan.execution.command import HarnessCommand
from evalplan.execution.events import CasesListed, EventCallback
from evalplan.harnesses.base import compute_digest
from evalplan.readers.rules import build_suite_scoring
from evalplan.readers.scoring import UNIT_SCALE
from evalplan.runs import Runs
from evalplan.tables import documents
from evalplan.tables.layout import find_column
from evalplan.tables.sources import SUFFIXES
from evalplan.tables.table import concat_frames, read_table, to_categorical

_INPUT_COLUMNS = ("input", "expected")
_CASE_COLUMNS = ("case_id", "category", "cluster", "input_hash", *_INPUT_COLUMNS)
_LISTING_RUN_ID = "\0listing"


def discover_cases(
    command: HarnessCommand, config: Config, history: Runs | None, on_event: EventCallback | None
) -> pd.DataFrame | None:
    """Return `list_cases`, or None if the harness fails to list them, and report the outcome."""
    cases = error = None
    try:
        cases = list_cases(command, config, history)
    except HarnessError as cause:
        if config.gate.cases_command:
            raise
        error = "\n".join([str(cause), *getattr(cause, "__notes__", ())])
    if on_event:
        on_event(CasesListed(None if cases is None else len(cases), error))
    return cases


def list_cases(
    command: HarnessCommand, config: Config, history: Runs | None
) -> pd.DataFrame | None:
    """Return one row for each case, with `case_id` and other columns of text.

    It is None if nothing is configured and the harness cannot list its cases.

    Raises:
        HarnessError: `cases_command` or the harness failed.
    """
    settings = config.gate
    if settings.cases_file:
        return _read_cases(settings.cases_file, config, str(settings.cases_file))
    if settings.cases_command:
        environment = {**os.environ, **command.environment}
        path = command.run_auxiliary("cases_command", settings.cases_command, environment)
        return _read_cases(_add_suffix(path, config), config, "`cases_command`")
    if command.harness is None or not command.harness.can_list:
        return None
    with command.start(
        "listing", [], lambda harness, *paths: harness.request_cases(*paths)
    ) as start:
        if start.exit_status:
            raise HarnessError(f"it ended with exit status {start.exit_status}.")
        known_ids = history.case_ids if history else ()
        rows = list(command.harness.read_cases(start.scratch, start.out, known_ids))
    if not rows:
        return None
    cases = harnesses.resolve_case_ids(pd.DataFrame(rows, dtype=object), known_ids)
    for name, original in config.suite.columns.items():
        if name in ("category", "cluster") and (column := find_column(cases, original)):
            cases[name] = cases[column]
    return _merge_duplicates(_match_selectors(_convert_to_text(cases), history))


def build_catalog(
    config: Config, history: Runs | None = None, cases: pd.DataFrame | None = None
) -> Runs:
    """Return what an adapter must know to select `cases`: their history, and a run that lists them.

    That run has no results.
    """
    if history is not None and cases is None:
        return history
    cases = pd.DataFrame({"case_id": []}, dtype=str) if cases is None else cases
    run_id = pd.Series(_LISTING_RUN_ID, cases.index)
    listed = cases.filter(["case_id", *harnesses.SELECTION_COLUMNS]).assign(run_id=run_id)
    if "selector" not in listed:  # A list of ids alone: most harnesses select a case by its id.
        is_new = ~cases["case_id"].isin(history.case_ids if history else ())
        listed["selector"] = cases["case_id"].where(is_new)
    listed = listed.astype("str").astype("category")
    if history is not None:
        current = history.take(history.table["case_id"].isin(cases["case_id"]))
        return replace(history, table=concat_frames([current.table, listed]))
    scoring = build_suite_scoring(config)
    rules = (scoring.default, *scoring.criteria.values())
    scales = {None if rule.direction == "lower" else rule.scale for rule in rules}
    scale = (len(scales) == 1 and scales.pop()) or UNIT_SCALE
    table = listed.assign(passed=float("nan"), unit_score=float("nan"))
    return Runs(table, scale if scoring.is_mean_score else None, scoring)


def _read_cases(path: Path, config: Config, source: str) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"`cases_file`: {path} is not a file.")
    if path.suffix.lower() not in SUFFIXES:
        cases = _convert_to_text(pd.DataFrame({"case_id": _read_lines(path)}, dtype=object))
        if cases.empty:
            raise InputError(f"{source} lists no case.")
        return _merge_duplicates(cases.dropna())
    table = read_table(path, _CASE_COLUMNS)
    columns = {
        name: original
        for name, original in config.suite.columns.items()
        if name in _CASE_COLUMNS and find_column(table.frame, original)
    }
    table = read_table(path, _CASE_COLUMNS, columns=columns) if columns else table
    table.require_columns("case_id")
    cases = _convert_to_text(table.frame).assign(case_id=table.parse_ids("case_id").astype(object))
    inputs = cases.filter(_INPUT_COLUMNS)
    if "input_hash" not in cases and len(inputs.columns):
        cases["input_hash"] = list(map(compute_digest, inputs.fillna("").to_numpy().tolist()))
    return _merge_duplicates(cases.drop(columns=inputs.columns))


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").strip().splitlines()
    except UnicodeDecodeError:
        raise documents.make_encoding_error(path) from None


def _add_suffix(path: Path, config: Config) -> Path:
    """Name a command's output after its format: JSON Lines, CSV with a header, or plain ids."""
    first_line = next(iter(_read_lines(path)), "")
    if first_line.startswith("{"):
        return path.rename(path.with_suffix(".jsonl"))
    header = [cell.strip('"') for cell in first_line.split(",")]
    if "case_id" in header or config.suite.columns.get("case_id") in header:
        return path.rename(path.with_suffix(".csv"))
    return path


def _convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: to_categorical(frame[name]) for name in frame}).astype(object)


def _merge_duplicates(cases: pd.DataFrame) -> pd.DataFrame:
    """A case that is listed with several inputs has no hash."""
    if "input_hash" in cases:
        is_ambiguous = cases.groupby("case_id")["input_hash"].transform("nunique") > 1
        cases = cases.assign(input_hash=cases["input_hash"].mask(is_ambiguous))
    return cases.drop_duplicates("case_id", ignore_index=True)


def _match_selectors(cases: pd.DataFrame, history: Runs | None) -> pd.DataFrame:
    """Replace an unknown id with the history's cases that the harness selects by the same name.

    A listing cannot always give the id: one test may hold several cases, whose ids depend on
    values that exist only while it runs.
    """
    if history is None or "selector" not in cases or "selector" not in history.table:
        return cases
    run_codes = history.table["run_id"].cat.codes
    is_newest = run_codes == run_codes.groupby(history.table["selector"]).transform("max")
    is_unlisted = ~history.table["case_id"].isin(cases["case_id"])
    pairs = history.table.loc[is_newest & is_unlisted, ["selector", "case_id"]].drop_duplicates()
    known_ids = defaultdict(list)
    for selector, case_id in pairs.itertuples(index=False):
        known_ids[selector].append(case_id)
    is_matched = ~cases["case_id"].isin(history.case_ids) & cases["selector"].isin(known_ids)
    matched = cases[is_matched].drop(columns="input_hash", errors="ignore")
    matched = matched.assign(case_id=[known_ids[name] for name in matched["selector"]])
    return pd.concat([cases[~is_matched], matched.explode("case_id")], ignore_index=True)
