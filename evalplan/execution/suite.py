"""Runs outside a gate: the whole suite for the history, and chosen cases for a reviewer."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from evalplan import harnesses
from evalplan.config import Config
from evalplan.errors import HarnessError, InputError, check_count, format_list
from evalplan.execution import git, state
from evalplan.execution.checkpoint import list_trials
from evalplan.execution.command import HarnessCommand, Start, build_command
from evalplan.execution.events import EventCallback, SuiteStarted
from evalplan.execution.history import add_run, choose_destination, load_history
from evalplan.execution.listing import build_catalog, discover_cases
from evalplan.execution.runner import WaveRunner
from evalplan.execution.timing import WaveTiming, record_wave
from evalplan.execution.validation import read_output
from evalplan.harnesses.base import Row
from evalplan.harnesses.recorded import format_recorded_run
from evalplan.parameters import Scale
from evalplan.readers.run_files import RUN_COLUMNS
from evalplan.regression.baseline import baseline
from evalplan.regression.executor import Trial
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.tables.layout import find_column
from evalplan.tables.output import write_text
from evalplan.tables.sources import expand_paths

# A data set may use these names too, but only a harness's results can supply them.
_RESULT_COLUMNS = set(RUN_COLUMNS) - {"category", "cluster"} | {"message", "harness"}


@dataclass(frozen=True, repr=False, eq=False)
class SuiteRun(Result):
    """A run that `run_suite` added to the history.

    Attributes:
        run_id: Its id.
        commit: The commit that was checked out, or None outside git.
        has_uncommitted_edits: Whether tracked files differed from that commit.
        path: Its file.
        runs: Its results.
        history_run_count: The number of runs in the history, including this one.
    """

    run_id: str
    commit: str | None
    has_uncommitted_edits: bool
    path: Path
    runs: Runs
    history_run_count: int


@dataclass(frozen=True, repr=False, eq=False)
class Rerun(Result):
    """The `trials` of each case that `rerun_cases` ran, with scores on `scale` if there is one."""

    trials: Mapping[str, Sequence[Trial]]
    scale: Scale | None


def run_suite(
    config: Config, repeats: int = 1, *, on_event: EventCallback | None = None
) -> SuiteRun:
    """Run the whole suite without a response cache, and add it to the history as one run.

    The run is one new file, which appears only when it is complete and the history reads with it.

    Args:
        config: The settings. `harness.command` runs, and `suite.runs` names the history, which
            must include a directory or a glob.
        repeats: The number of times to start the command.
        on_event: Called with each progress event of `evalplan.execution.events`.

    Returns:
        The run's id, commit, file and results.

    Raises:
        HarnessError: The command failed, or no case got a result.

    Example:
        >>> import sys, tempfile
        >>> from evalplan.execution.suite import run_suite
        >>> command = [sys.executable, "-m", "evalplan.harnesses.simulated"]
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     suite = {"runs": [ep.example_path("runs.csv"), directory]}
        ...     run_suite(ep.Config(suite=suite, harness={"command": command})).history_run_count
        31
    """
    check_count("repeats", repeats)
    history = load_history(config, choose_destination(config, ".json").source)
    command = build_command(config, history)
    harness = command.harness
    destination = choose_destination(config, ".json" if harness else ".csv")
    if repeats > 1 and harness and not harness.can_repeat(history or build_catalog(config)):
        raise InputError(f"`repeats`: {harness.name} would give a copy of the first trial here.")
    is_listed_by_user = config.gate.cases_file or config.gate.cases_command
    needs_listing = is_listed_by_user or not harness
    cases = discover_cases(command, config, history, on_event) if needs_listing else None
    commit, now = git.get_commit(), datetime.now(UTC)
    has_edits = git.has_uncommitted_edits()
    run_id = "-".join(filter(None, [f"{now:%Y%m%dT%H%M%SZ}", commit and commit[:7]]))
    run_id += f"-{secrets.token_hex(2)}"
    run = {"run_id": run_id, "timestamp": now.isoformat(), "commit": commit}
    is_table = destination.pattern.suffix == ".csv"
    results, usage = [], []
    for number in range(1, repeats + 1):
        if on_event:
            on_event(SuiteStarted(number, repeats))
        with start_suite(command, config, history, cases, f"run {number}") as start:
            wall_seconds, runs = (
                time.time() - start.start_time,
                read_suite_run(start, config, history, cases),
            )
            _record_timing(command, runs, wall_seconds)
            frame = runs.to_frame()
            results.append(_number_samples(frame if is_table else _read_results(start), number))
            if not is_table:
                usage += [_number_samples(each, number) for each in _read_usage(start)]
    table, where = (
        add_listed_columns(pd.concat(results, ignore_index=True), cases),
        config.suite.where,
    )
    table = table.assign(**{k: where[k] for k in where if not find_column(table, k)}).assign(**run)
    if is_table:
        text = _rename_columns(table, config).to_csv(index=False)
    else:
        text = format_recorded_run(run, _list_rows([table]), _list_rows(usage))
    path = destination.choose_path(run_id, history)
    staged_path = write_text(state.create_start_directory("run") / path.name, text)
    history = add_run(config, destination.source, run_id, staged_path, path)
    runs = history.take(history.table["run_id"] == run_id)
    return SuiteRun(run_id, commit, has_edits, path, runs, len(history.run_ids))


def rerun_cases(
    config: Config, ids: Sequence[str], repeats: int = 1, *, on_event: EventCallback | None = None
) -> Rerun:
    """Run `repeats` fresh trials of each of `ids`, without adding them to the history."""
    check_count("repeats", repeats)
    history = load_history(config)
    command = build_command(config, history)
    cases = discover_cases(command, config, history, on_event)
    if cases is None and history is None:
        cases = pd.DataFrame({"case_id": ids}).drop_duplicates()
    if cases is not None or command.harness:
        known_ids = build_catalog(config, history, cases).case_ids
        if unknown := [case_id for case_id in ids if case_id not in known_ids]:
            raise InputError(f"`cases`: the suite has no case {format_list(map(repr, unknown))}.")
    runner = WaveRunner(command, config, history, cases, on_event=on_event)
    requested = [case_id for case_id in dict.fromkeys(ids) for _ in range(repeats)]
    trials: dict[str, list[Trial]] = {}
    for case_id, trial in list_trials(requested, runner(requested)):
        trials.setdefault(case_id, []).append(trial)
    return Rerun(trials, runner.scale)


@contextmanager
def start_suite(
    command: HarnessCommand,
    config: Config,
    history: Runs | None,
    cases: pd.DataFrame | None,
    label: str,
) -> Iterator[Start]:
    """Start the command once for the whole suite. The custom protocol needs to know the cases."""
    ids: list[str] = []
    if cases is not None:
        ids = cases["case_id"].tolist()
    elif history is not None and command.harness is None:
        main = baseline(history, screening=False)
        ids = [*main.ids, *main.unscored]
    elif command.harness is None:
        raise InputError(
            "The command reads its case ids from evalplan, which has no history to take them from. "
            "List them with `cases_file` or `cases_command`, or name the command's harness with "
            "`harness`."
        )
    catalog = build_catalog(config, history, cases)
    # A simulation that is seeded by this number must not repeat itself on another night.
    number = time.time_ns() // 1000
    with command.start(
        label, ids, lambda harness, *paths: harness.request_suite(catalog, *paths), number
    ) as start:
        yield start


def read_suite_run(
    start: Start, config: Config, history: Runs | None, cases: pd.DataFrame | None
) -> Runs:
    """Return the validated results of `start_suite`."""
    reference = history or build_catalog(config, None, cases)
    runs = read_output(start, config, reference, is_whole_suite=True)
    if not runs.trial_counts.any():
        raise HarnessError("no case got a result.")
    return runs


def _record_timing(command: HarnessCommand, runs: Runs, wall_seconds: float) -> None:
    """Store the run as a wave, so that even the first gate knows the harness's start-up time."""
    trials = runs.trials
    if not trials["cached"].any():
        reported_seconds = float(trials["seconds"].sum()) if "seconds" in trials else 0
        timing = WaveTiming(
            trial_count=len(trials),
            wall_seconds=wall_seconds,
            reported_seconds=reported_seconds or None,
        )
        record_wave(command.arguments, timing)


def _list_result_files(start: Start) -> list[Path]:
    return [path for path in expand_paths(start.out) if not harnesses.is_companion(path)]


def _read_results(start: Start) -> pd.DataFrame:
    """Return the adapter's rows unscored and unfiltered, so that later settings can reread them."""
    tables = map(harnesses.read_results_table, _list_result_files(start))
    return pd.concat([table.frame for table in tables if table], ignore_index=True)


def _read_usage(start: Start) -> Iterator[pd.DataFrame]:
    for path in _list_result_files(start):
        try:
            usage = harnesses.read_usage_table(path)
        except InputError:  # The format has no usage.
            continue
        if usage is not None and len(usage):
            yield usage


def _number_samples(frame: pd.DataFrame, number: int) -> pd.DataFrame:
    samples = frame["sample"].astype(object).fillna(1) if "sample" in frame else [1] * len(frame)
    return frame.assign(
        sample=[f"{number}.{each}" if number > 1 else str(each) for each in samples]
    )


def add_listed_columns(table: pd.DataFrame, cases: pd.DataFrame | None) -> pd.DataFrame:
    """Return the results with the columns of `cases` that they lack, such as `input_hash`."""
    if cases is None:
        return table
    listed = cases.set_index("case_id").reindex(table["case_id"].astype(object))
    names = [
        name for name in listed if not find_column(table, name) and name not in _RESULT_COLUMNS
    ]
    return table.assign(**{name: listed[name].to_numpy() for name in names})


def _rename_columns(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Use the history's own column names, since `columns` applies to each of its files."""
    mappings = {name: yours for name, yours in config.suite.columns.items() if "," not in yours}
    table = table.rename(columns={k: v for k, v in mappings.items() if v not in table})
    missing = [name for key, name in mappings.items() if key not in ("passed", "score")]
    return table.reindex(columns=list(dict.fromkeys([*table, *missing])))


def _list_rows(frames: Sequence[pd.DataFrame]) -> list[Row]:
    return [
        row
        for frame in frames
        for row in frame.astype(object).where(frame.notna(), None).to_dict("records")
    ]
