"""A harness command as the `run_cases` callable of a gate."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from evalplan.config import Config
from evalplan.execution.checkpoint import Checkpoint, WaveResults, list_trials
from evalplan.execution.command import HarnessCommand, Start, build_command, parse_command
from evalplan.execution.edits import EditDetector, get_stable_hashes
from evalplan.execution.events import Event, EventCallback, WaveFinished, WaveStarted
from evalplan.execution.listing import build_catalog
from evalplan.execution.timing import WaveTiming, record_wave
from evalplan.execution.trials import build_trials
from evalplan.execution.validation import read_output, split_replayed
from evalplan.readers.runs import check_stable_ids
from evalplan.regression.executor import Trial
from evalplan.regression.outcomes import summarize_raw_scores
from evalplan.regression.trials import check_same_judge
from evalplan.runs import Runs

# A wave with more missing results met an outage, so a resumed gate should run it again.
_MAX_MISSING_FRACTION = 0.5


@dataclass
class _Wave:
    """The trials of one wave, pooled over the starts of the harness."""

    number: int
    #: The number of trials that earlier waves requested.
    trial_offset: int
    fresh_results: dict[str, list[Trial]] = field(default_factory=lambda: defaultdict(list))
    replayed_count: int = 0
    start_count: int = 0
    reported_seconds: float = 0.0


class WaveRunner:
    """Runs the waves of one commit.

    Args:
        command: The harness.
        config: The column mappings, filters and scoring rules.
        history: The runs of main, or None.
        cases: The commit's suite, or None if it is unknown. One of the two is required.
        on_event: Called with a `WaveStarted` and a `WaveFinished` for each wave.
        baseline_runs: The runs that each wave must be comparable with. By default, `history`.
        checkpoint: The store of finished waves.
        edits: Receives the input hashes, and decides which trials are of edited cases.
        base_offset: For the base commit, what is added to EVALPLAN_WAVE.

    Attributes:
        can_repeat: Whether a second trial of a case would be a fresh one.
        last_results: Those of the latest start.
    """

    def __init__(
        self,
        command: HarnessCommand,
        config: Config,
        history: Runs | None,
        cases: pd.DataFrame | None = None,
        *,
        on_event: EventCallback | None = None,
        baseline_runs: Runs | None = None,
        checkpoint: Checkpoint | None = None,
        edits: EditDetector | None = None,
        base_offset: int = 0,
    ) -> None:
        self._command, self._config, self.cases = command, config, cases
        self._catalog = build_catalog(config, history, cases)
        self._reference = history or self._catalog
        self.baseline_runs, self.scale = baseline_runs or self._reference, self._reference.scale
        self._on_event, self._checkpoint = on_event, checkpoint
        self._edits = edits or EditDetector(get_stable_hashes(history))
        self.can_repeat = command.harness is None or command.harness.can_repeat(self._reference)
        self.last_results: Runs | None = None
        self._scored_ids: set[str] = set()
        self._removed_ids: set[str] = set()
        self._score_tables: list[pd.DataFrame] = []
        self._has_resumed, self._is_base = False, base_offset > 0
        self._wave_count, self._trial_count = 0, base_offset

    def __call__(self, ids: Sequence[str]) -> WaveResults:
        """Run one fresh trial for each item of `ids`, which may repeat.

        Returns:
            For each item, a `Trial`. Its `score` is True or False, or with a scale a score in its
            units, and None for no result or a replayed answer. If the harness ran more trials of a
            case than were requested, the case's last item is a list of the remaining ones.

        Raises:
            HarnessError: The command failed, timed out, or returned stale or other cases.
        """
        self._wave_count += 1
        wave = _Wave(self._wave_count, self._trial_count)
        self._trial_count += len(ids)
        if self._checkpoint and (results := self._checkpoint.load_wave(wave.number, ids)):
            self._has_resumed = True
            self._finish_wave(wave, ids, results, seconds=None)
            return results
        requested = self._list_runnable(ids)
        self._emit(WaveStarted(wave.number, len(set(requested)), len(requested), self._is_base))
        start_time = time.monotonic()
        self._run_trials(wave, requested)
        seconds = time.monotonic() - start_time
        fresh = [trial for trials in wave.fresh_results.values() for trial in trials]
        results = self._distribute_results(ids, wave.fresh_results)
        scored_count = sum(trial.score is not None for trial in fresh)
        if scored_count >= max(1, (1 - _MAX_MISSING_FRACTION) * len(requested)):
            if self._checkpoint:
                self._checkpoint.save_wave(wave.number, ids, results)
            self._record_timing(wave, len(fresh), seconds)
        self._finish_wave(wave, ids, results, seconds)
        return results

    def summarize_scores(self) -> pd.DataFrame | None:
        """Return each criterion's mean score `before` and `now`, over the cases run so far.

        It is None if either side holds no scores, or if a wave came from a checkpoint, which stores
        only the metric.
        """
        if self._has_resumed or not self._score_tables:
            return None
        table = pd.concat(self._score_tables)
        table = table[~table["case_id"].isin(self._edits.list_edited())]
        weights = pd.Series(1.0, index=table["case_id"].astype(str).unique())
        return summarize_raw_scores(self.baseline_runs, Runs(table), weights)

    def _list_runnable(self, ids: Sequence[str]) -> list[str]:
        """Omit the cases that this commit lacks, and the trials that would be copies."""
        if self.cases is not None:
            self._removed_ids |= set(ids).difference(self._catalog.case_ids)
        ids = [case_id for case_id in ids if case_id not in self._removed_ids]
        if self.can_repeat:
            return ids
        return [case_id for case_id in dict.fromkeys(ids) if case_id not in self._scored_ids]

    def _run_trials(self, wave: _Wave, ids: Sequence[str]) -> None:
        """Start the command until every trial is answered, since it may ignore repeated ids."""
        pending, harness = list(ids), self._command.harness
        while pending:
            group = harness.split_wave(pending)[0] if harness else pending
            start, results = self._start_command(group, wave)
            check_same_judge(self.baseline_runs, results)
            check_stable_ids(self.baseline_runs, results)
            returned_counts = self._add_trials(wave, start, results)
            # A case that the harness no longer has would not come back on another start either.
            absent_ids = set(group) - returned_counts.keys()
            # After a failure, an absent case may be one that an early exit or a crash skipped.
            if start.exit_status == 0 and self.cases is None:
                self._removed_ids |= absent_ids
            remaining_counts = Counter(pending) - returned_counts
            pending = [each for each in remaining_counts.elements() if each not in absent_ids]

    def _start_command(self, ids: Sequence[str], wave: _Wave) -> tuple[Start, Runs]:
        with self._command.start(
            f"{'base ' * self._is_base}wave {wave.number}",
            ids,
            lambda harness, *paths: harness.request(ids, self._catalog, *paths),
            # A wave has no more starts than trials, so this is unique, and the same on resuming.
            wave.trial_offset + wave.start_count + 1,
        ) as start:
            return start, read_output(start, self._config, self._reference)

    def _add_trials(self, wave: _Wave, start: Start, results: Runs) -> Counter[str]:
        """Add the results of one start to `wave`, and return the number of trials of each case."""
        wave.start_count += 1
        if results.table.empty:
            return Counter()
        self.last_results = results
        self._edits.add_hashes(results.table)
        fresh, replayed_counts = split_replayed(results)
        wave.replayed_count += replayed_counts.total()
        if fresh.table.empty:
            return replayed_counts
        if "score" in fresh.table and "score" in self.baseline_runs.table:
            self._score_tables.append(fresh.table.filter(["case_id", "criterion", "score"]))
        environment = {**os.environ, **self._command.environment}
        trials = list(build_trials(self.baseline_runs, fresh, start.log_path, environment))
        for case_id, trial in trials:
            wave.fresh_results[case_id].append(trial)
        wave.reported_seconds += float(np.sum(np.asarray(fresh.trials.get("seconds", math.nan))))
        return replayed_counts + Counter(case_id for case_id, _ in trials)

    def _distribute_results(
        self, ids: Sequence[str], trials: Mapping[str, list[Trial]]
    ) -> WaveResults:
        """Give each occurrence of an id the case's next trial, and its last one all that remain."""
        remaining_counts, edited_ids = Counter(ids), set(self._edits.list_edited())
        queues = {
            case_id: iter(
                [replace(each, is_edited=case_id in edited_ids) for each in trials.get(case_id, ())]
            )
            for case_id in remaining_counts
        }
        results: WaveResults = []
        for case_id in ids:
            remaining_counts[case_id] -= 1
            trial = next(queues[case_id], Trial(None, is_removed=case_id in self._removed_ids))
            surplus = [] if remaining_counts[case_id] else list(queues[case_id])
            results.append([trial, *surplus] if surplus else trial)
        return results

    def _record_timing(self, wave: _Wave, trial_count: int, seconds: float) -> None:
        if wave.replayed_count == 0:
            timing = WaveTiming(
                trial_count=trial_count,
                start_count=wave.start_count,
                wall_seconds=seconds,
                reported_seconds=wave.reported_seconds if wave.reported_seconds > 0 else None,
            )
            record_wave(self._command.arguments, timing)

    def _finish_wave(
        self, wave: _Wave, ids: Sequence[str], results: WaveResults, seconds: float | None
    ) -> None:
        trials = [pair for pair in list_trials(ids, results) if not pair[1].is_removed]
        scores = [trial.score for _, trial in trials if trial.score is not None]
        self._scored_ids |= {case_id for case_id, trial in trials if trial.score is not None}
        self._emit(
            WaveFinished(
                wave=wave.number,
                scored_count=len(scores),
                score_sum=float(sum(scores)),
                scale=self.scale,
                missing_count=len(trials) - len(scores),
                replayed_count=wave.replayed_count,
                seconds=seconds,
                is_base=self._is_base,
            )
        )

    def _emit(self, event: Event) -> None:
        if self._on_event:
            self._on_event(event)


class CommandRunner(WaveRunner):
    """A `run_cases` callable that runs each wave through a command.

    It requests fresh trials, validates what comes back, and stops the command's whole process
    tree afterwards. Each start leaves its ids, results and log in `.evalplan/gate/`.

    Args:
        command: The program and its arguments. No shell is used.
        history: The runs of main. They identify the harness, the judge and the scoring rules.
        config: The `[harness]` settings, and the column mappings and filters of `[suite]`.
        harness: The name of an adapter, or "custom". By default, the configured one, or else the
            harness that wrote `history` if `command` starts it, or else "custom".
        working_directory: Where the command runs. By default, the current directory.
        environment: Variables to set for the command, in addition to the current ones.
        max_seconds: The time from now after which a call raises TimeoutError, which
            `Gate.run(max_seconds=...)` turns into "undecided".
        on_event: Called with a `WaveStarted` and a `WaveFinished` for each wave.

    Example:
        >>> import sys
        >>> history = ep.read_runs(ep.example_path("runs.csv"))
        >>> command = [sys.executable, "-m", "evalplan.harnesses.simulated", "--drop", "1"]
        >>> run_cases = ep.CommandRunner(command, history)
        >>> first, second = history.case_ids[:2]
        >>> [trial.score for trial in run_cases([first, second, first])]
        [False, False, False]
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        history: Runs,
        config: Config | None = None,
        *,
        harness: str | None = None,
        working_directory: str | os.PathLike[str] | None = None,
        environment: Mapping[str, str] | None = None,
        max_seconds: float | None = None,
        on_event: EventCallback | None = None,
    ) -> None:
        config = config or Config()
        settings = config.harness.replace(command=parse_command(command), name=harness)
        config = config.replace(harness=settings)
        started = build_command(config, history, working_directory, environment, max_seconds)
        super().__init__(started, config, history, on_event=on_event)
