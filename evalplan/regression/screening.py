"""Which runs of a history represent today's main."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from evalplan.errors import InputError, format_list
from evalplan.regression.membership import RECENT_DAYS, SECONDS_PER_DAY, find_current_cases
from evalplan.regression.timeline import Timeline, TrialTable
from evalplan.regression.trials import find_other_judge_runs
from evalplan.runs import Runs
from evalplan.stats.outliers import FULL_RUN_FRACTION, find_collapses

MAX_BASELINE_RUNS = 30
"""Older runs add little precision, and more risk of representing an older main."""
NOTABLE_FALL, STEEP_FALL = 0.03, 0.12
RUNS_TO_ACCEPT_FALL, RUNS_TO_ACCEPT_STEEP_FALL = 3, 7
"""A notable fall may be an outage until it has lasted this many runs."""


class ExclusionReason(StrEnum):
    BEFORE_RESTART = auto()
    NO_SCORES = auto()
    OTHER_JUDGE = auto()
    RERUN = auto()
    TOO_OLD = auto()
    OUTLIER = auto()
    BEFORE_CHANGE_POINT = auto()
    UNCONFIRMED_FALL = auto()


@dataclass(frozen=True)
class Exclusion:
    """Why a run is not in the baseline, with the restart or change point that caused it."""

    reason: ExclusionReason
    first_run_id: str | None = None
    change: float | None = None


@dataclass(frozen=True)
class ScreeningPolicy:
    """How the baseline's runs are chosen.

    Attributes:
        baseline_from: The run from which to restart.
        is_enabled: Whether to exclude reruns, outliers and the runs before a change point.
    """

    baseline_from: str | None = None
    is_enabled: bool = True


class RunScreen:
    """Applies a policy to a history, one reason at a time.

    Attributes:
        runs: The recent runs of the history, on which the other attributes are indexed.
        kept: The indices of the runs that represent today's main.
        recent: Those of the last `RECENT_DAYS`, without outliers and unconfirmed falls.
        is_current: Whether each case is in the suite today.
        retired: The ids of the history's other cases.
        exclusions: By run id.
        changed_at: The first run since the last suite-wide change point.
        case_starts: For each case, the index of the first run since it last changed.
    """

    def __init__(self, history: Runs, policy: ScreeningPolicy, live_ids: list[str]) -> None:
        self.exclusions: dict[str, Exclusion] = {}
        self.changed_at: str | None = None
        self.runs, self.kept = history, np.arange(len(history.run_ids))
        self._exclude_incomparable(policy.baseline_from)
        seconds = get_run_seconds(history)
        self.is_current = find_current_cases(history.is_listed[self.kept], seconds[self.kept])
        self.is_current |= history.case_ids.isin(live_ids)
        self.retired = tuple(history.case_ids[~self.is_current])
        is_recent = seconds >= seconds[-1] - RECENT_DAYS * SECONDS_PER_DAY
        self._exclude_old(2 * MAX_BASELINE_RUNS, is_recent[self.kept])
        is_recent = is_recent[self.kept]
        self._tabulate_kept_runs()
        self.case_starts = np.zeros(len(self.runs.case_ids), int)
        timeline = self._exclude_outliers() if policy.is_enabled else None
        recent = self.kept[is_recent[self.kept]]
        if timeline is not None:
            self._exclude_at_change_points(timeline)
        self.recent = recent[recent <= self.kept[-1]]
        self._exclude_old(MAX_BASELINE_RUNS, np.False_)

    def _exclude(self, is_excluded: np.ndarray, exclusion: Exclusion) -> None:
        self.exclusions |= dict.fromkeys(self.runs.run_ids[self.kept[is_excluded]], exclusion)
        self.kept = self.kept[~is_excluded]

    def _exclude_incomparable(self, start: str | None) -> None:
        run_ids = self.runs.run_ids
        if start is not None:
            if start not in run_ids:
                raise InputError(
                    f"`baseline_from` names no run: there is no run {start!r}. "
                    f"The newest are {format_list(run_ids[::-1], 3)}."
                )
            is_before = self.kept < run_ids.get_loc(start)
            self._exclude(is_before, Exclusion(ExclusionReason.BEFORE_RESTART, start))
        is_empty = self.runs.trial_counts[self.kept].sum(axis=1) == 0
        self._exclude(is_empty, Exclusion(ExclusionReason.NO_SCORES))
        if not len(self.kept):
            raise InputError("the runs hold no verdict or score at all.")
        has_other_judge = find_other_judge_runs(self.runs, self.kept)
        self._exclude(has_other_judge, Exclusion(ExclusionReason.OTHER_JUDGE))

    def _exclude_old(self, run_count: int, is_exempt: np.ndarray | np.bool_) -> None:
        """Keep the newest runs that add up to `run_count` times the suite."""
        size = (self.runs.is_listed[self.kept] & self.is_current).sum(axis=1)
        is_old = size[::-1].cumsum()[::-1] - size >= run_count * self.is_current.sum()
        self._exclude(is_old & ~is_exempt, Exclusion(ExclusionReason.TOO_OLD))

    def _tabulate_kept_runs(self) -> None:
        history = self.runs
        self._table = table = TrialTable.from_runs(select_runs(history, self.kept))
        self.runs, self.matrix, self.trial_weights = table.runs, table.matrix, table.trial_weights
        self.is_current = self.is_current[history.case_ids.get_indexer(self.runs.case_ids)]
        self.kept = np.arange(len(self.runs.run_ids))
        self._exclude(~self.matrix.counts.any(axis=1), Exclusion(ExclusionReason.NO_SCORES))
        if not len(self.kept):
            raise InputError("no trial has a score for every criterion of the newest run.")

    def _exclude_outliers(self) -> Timeline:
        self._exclude(self._table.find_reruns(self.kept), Exclusion(ExclusionReason.RERUN))
        # However long it lasts, a collapse must not become the level that clears a broken push.
        outlier = Exclusion(ExclusionReason.OUTLIER)
        self._exclude(find_collapses(self.matrix.select(self.kept)), outlier)
        timeline = Timeline.from_table(self._table, self.kept)
        self._exclude(np.isin(self.kept, timeline.outliers), outlier)
        return timeline

    def _exclude_at_change_points(self, timeline: Timeline) -> None:
        """Exclude the unconfirmed falls, and then the runs before the last suite-wide change."""
        start, end, has_run = 0, len(timeline.kept), timeline.matrix.counts > 0
        suite_size = (has_run.any(axis=0) & self.is_current).sum()
        partial_starts = np.zeros_like(self.case_starts)
        for change in reversed(timeline.changes):
            first, drop = timeline.kept[change.split], change.difference.drop
            first_run_id, run_counts = self.runs.run_ids[first], has_run[change.split : end].sum(0)
            if run_counts.max() < count_runs_to_accept(drop):
                end = change.split
                exclusion = Exclusion(ExclusionReason.UNCONFIRMED_FALL, first_run_id, -drop)
                self._exclude(self.kept >= first, exclusion)
            elif change.is_local:
                continue
            elif (run_counts[self.is_current] > 0).sum() < FULL_RUN_FRACTION * suite_size:
                # Too few cases have run since to replace the baseline, so those restart alone.
                partial_starts = np.maximum(partial_starts, first * (run_counts > 0))
            else:
                self.changed_at, start = first_run_id, change.split
                exclusion = Exclusion(ExclusionReason.BEFORE_CHANGE_POINT, first_run_id, -drop)
                self._exclude(self.kept < first, exclusion)
                break
        case_starts = timeline.kept[timeline.find_case_starts(start, end)]
        self.case_starts = np.maximum(
            case_starts, partial_starts * (partial_starts <= self.kept[-1])
        )


def count_runs_to_accept(drop: float) -> int:
    """Return how many runs a drop must last before it is no longer taken for an outage."""
    if drop > STEEP_FALL:
        return RUNS_TO_ACCEPT_STEEP_FALL
    return RUNS_TO_ACCEPT_FALL if drop > NOTABLE_FALL else 0


def select_runs(runs: Runs, run_indices: np.ndarray) -> Runs:
    """Return the runs at these indices of `run_ids`."""
    if len(run_indices) == len(runs.run_ids):
        return runs
    is_selected = np.isin(np.arange(len(runs.run_ids)), run_indices)
    return runs.take(is_selected[runs.table["run_id"].cat.codes])


def get_run_seconds(history: Runs) -> np.ndarray:
    """Return each run's time. Without timestamps, the runs are taken to be nightly."""
    table = history.table
    if "timestamp" in table and table["timestamp"].notna().any():
        times = table.groupby("run_id", observed=False)["timestamp"].min().ffill().bfill()
        return (times - times.iloc[0]).dt.total_seconds().to_numpy()
    return np.arange(len(history.run_ids)) * (SECONDS_PER_DAY + 1.0)
