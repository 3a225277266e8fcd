"""Reading the results of one start of a harness, and checking that they are the requested ones.

A HarnessError raised here continues the sentence "the harness failed: ".
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from evalplan import harnesses
from evalplan.config import Config
from evalplan.errors import HarnessError, format_list
from evalplan.execution.command import Start
from evalplan.readers.runs import read_wave
from evalplan.regression.trials import marks_replayed_answers
from evalplan.runs import Runs
from evalplan.tables.sources import expand_paths
from evalplan.tables.table import Table

_TIME_ZONE_SUFFIX = r"\d:\d\d.*(?:Z|UTC|[-+]\d\d:?\d\d)$"
# A harness may take its timestamps from another machine.
_MAX_CLOCK_SKEW = pd.Timedelta(minutes=10)
# A date without a time or a zone can start this long before the present moment.
_MAX_NAIVE_TIME_ERROR = pd.Timedelta(hours=38)
# Some file systems round modification times down by a few seconds.
_MTIME_RESOLUTION_SECONDS = 5


def read_output(
    output: Start, config: Config, history: Runs, *, is_whole_suite: bool = False
) -> Runs:
    """Return the validated results of the requested cases, replayed answers included.

    `history` may be a catalog without results. An adapter's whole suite may hold any cases.
    """
    if output.harness:
        output.harness.reconcile_results(output.scratch, output.out, output.exit_status)
    _check_files(output)
    tables: list[Table] = []

    def check_table(table: Table) -> None:
        _check_run(table, output.start_time, history)
        if not history.trial_counts.any() and "criterion" not in config.suite.where:
            harnesses.check_score_keys(table.frame, config.criteria)  # No history has settled it.
        tables.append(table)

    results = read_wave(output.out, config, history, check_table)
    if is_whole_suite and output.harness:
        return results
    _check_cases(results, output)
    if output.harness is None:
        _check_exit_status(results, tables, output.exit_status)
    results = results.take(results.table["case_id"].isin(output.ids))
    if not any("sample" in table.frame or "harness" in table.frame for table in tables):
        results = _drop_duplicate_trials(results, output.ids)
    return results


def split_replayed(results: Runs) -> tuple[Runs, Counter[str]]:
    """Return the fresh trials, and the number of trials of each case whose answer was replayed."""
    table = results.table
    is_replayed = marks_replayed_answers(results) and table.get(
        "replayed", table.get("cached", False)
    )
    trial_key = [table[name] for name in ("case_id", "sample") if name in table]
    in_replayed_trial = pd.Series(is_replayed, table.index).groupby(trial_key).transform("any")
    replayed_trials = table.loc[in_replayed_trial, [key.name for key in trial_key]]
    fresh = replace(results, table=table.drop(columns=["cached", "replayed"], errors="ignore"))
    return fresh.take(~in_replayed_trial), Counter(replayed_trials.drop_duplicates()["case_id"])


def _check_files(output: Start) -> None:
    if not any(output.out.iterdir()):
        message = f"it ended with exit status {output.exit_status} and wrote no results."
        if output.harness is None and output.exit_status == 0:
            names = format_list((harness.name for harness in harnesses.HARNESSES), 20)
            message += (
                " It must write a table with the columns case_id and passed, or score, to the file "
                f"$EVALPLAN_RESULTS. If it runs one of {names}, say which with `harness`."
            )
        raise HarnessError(message)
    for path in expand_paths(output.out):
        if path.stat().st_mtime < output.start_time - _MTIME_RESOLUTION_SECONDS:
            raise HarnessError(f"{path.name!r} is stale: it was last modified before this wave.")


def _check_run(table: Table, start_time: float, history: Runs) -> None:
    """Refuse an unfinished run, and results of an earlier one. Rows from a cache may be old."""
    if "run_status" in table.frame and (statuses := set(table.frame["run_status"]) - {"success"}):
        raise HarnessError(f"its run ended as {min(map(str, statuses))!r}.")
    for name in ("cached", "replayed"):
        if name in table.frame:
            table = table.take(table.parse_verdicts(name) != 1)
    if table.frame.empty:
        return
    newest = table.parse_times("timestamp").max() if "timestamp" in table.frame else pd.NaT
    if newest is not pd.NaT:
        has_zone = table.parse_text("timestamp").categories.str.contains(_TIME_ZONE_SUFFIX).all()
        tolerance = _MAX_CLOCK_SKEW if has_zone else _MAX_NAIVE_TIME_ERROR
        if newest < pd.Timestamp(start_time, unit="s", tz="UTC") - tolerance:
            raise HarnessError(f"its results are stale: they date from {newest:%F %R} UTC.")
    # A run id that was derived from the file name does not identify a run.
    run_ids = set(table.parse_text("run_id").categories) - {Path(table.source).stem}
    past = history.table[history.table["run_id"].isin(run_ids)]
    if len(past) and not ("timestamp" in past and newest > past["timestamp"].max()):
        raise HarnessError(
            f"its results are stale: run {past['run_id'].iloc[0]!r} is already in the history."
        )


def _check_cases(results: Runs, output: Start) -> None:
    requested, returned = list(dict.fromkeys(output.ids)), set(results.case_ids)
    allowed = {*requested, *output.request.unavoidable}
    selectors = results.get_latest("selector")
    # A new case may share the name by which the harness selects a requested one.
    shared = {*allowed, *selectors[selectors.index.isin(allowed)]} - {""}
    allowed.update(selectors.index[selectors.isin(shared)])
    # A harness that selects nothing runs every test, new ones included.
    is_selective = output.harness is None or output.harness.can_select
    if is_selective and (unexpected := sorted(returned - allowed)):
        raise HarnessError(
            f"it returned cases that were not requested: {_format_ids(unexpected)}. "
            f"The request was for {_format_ids(requested)}."
        )
    absent = [case_id for case_id in requested if case_id not in returned]
    if absent == requested and is_selective:
        raise HarnessError(f"it returned none of the requested cases: {_format_ids(requested)}.")
    if absent and output.harness is None:
        raise HarnessError(
            f"it ended with exit status {output.exit_status} and omitted {len(absent):,} of "
            f"{len(requested):,} cases: {_format_ids(absent)}. For a case that it cannot run, it "
            "must write a row without a verdict or a score. If the push removes cases, list the "
            "current ones with `cases_file` or `cases_command`."
        )


def _check_exit_status(results: Runs, tables: Sequence[Table], exit_status: int) -> None:
    """Refuse a failure status that the results do not explain: the failure is outside them."""
    if exit_status == 0:
        return
    scores = results.trials["score"]
    # A command with both columns exits according to its own verdicts, whatever the metric is.
    own_verdicts = [
        table.parse_verdicts("passed")
        for table in tables
        if "passed" in table.frame
        and "score" in table.frame
        and table.parse_text("passed").notna().any()
    ]
    has_failure = any((verdicts == 0).any() for verdicts in own_verdicts) or scores.isna().any()
    if results.scale is None or not own_verdicts:
        has_failure |= (scores < 1).any()
    if not has_failure:
        raise HarnessError(
            f"it ended with exit status {exit_status}, but its results show no failure."
        )


def _drop_duplicate_trials(results: Runs, ids: Sequence[str]) -> Runs:
    """Without `sample`, rows beyond the requested number may be copies, so they are not trials."""
    if "sample" not in results.table:
        return results
    table, trials = results.table, results.trials
    requested_counts = pd.Series(Counter(ids))[results.case_ids].to_numpy()
    scores = trials.groupby("case")["score"]
    is_conflict = (scores.size() > requested_counts) & (scores.nunique(dropna=False) > 1)
    if is_conflict.any():
        raise HarnessError(
            f"it returned more rows than trials for case {results.case_ids[is_conflict.idxmax()]!r}"
            ", and they differ. If they are repeats, number them in a column sample; if they are "
            "checks, name them in a column criterion."
        )
    sample_numbers = table["sample"].astype(int).to_numpy()
    return results.take(sample_numbers <= requested_counts[table["case_id"].cat.codes])


def _format_ids(ids: Sequence[str]) -> str:
    return format_list(map(repr, ids), 3)
