"""Change points in the user's terms: runs, commits, cases, and whether a drop still stands."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from evalplan.regression.history.eras import Era
from evalplan.regression.history.events import SuiteChange
from evalplan.regression.screening import count_runs_to_accept
from evalplan.regression.timeline import Timeline
from evalplan.stats.change_points import Change, estimate_difference, select_regime
from evalplan.stats.intervals import Interval
from evalplan.stats.run_levels import RunMatrix

MAX_CHANCE_RECOVERY = 0.05
"""A broken case has recovered once its newest passes are this unlikely for a broken case."""


class ChangeKind(StrEnum):
    REGRESSION = auto()
    IMPROVEMENT = auto()
    MIXED = auto()
    """About as much was fixed as broke."""
    SUITE = auto()
    """Most of the cases that changed were edited in the same run."""


class DropStatus(StrEnum):
    OPEN = auto()
    RECOVERED = auto()
    ACCEPTED = auto()


@dataclass(frozen=True, eq=False)
class ChangePoint:
    """A lasting change between two runs. Drops are fractions of the scale, and positive is worse.

    Attributes:
        run_id: The first run after the change.
        previous_run_id: The last comparable run before it.
        timestamp: The time of `run_id`, or None.
        commits: The commits of `previous_run_id` and `run_id`, or None.
        kind: "regression", "improvement", "mixed", or "suite" if the cases were edited.
        status: For a drop, "open", "recovered" or "accepted". Otherwise None.
        drop: The drop in the mean of the cases that ran on both sides.
        interval: Its 95% confidence interval.
        is_local: Whether only the named cases changed. `drop` is then the part due to them.
        run_count: The number of comparable runs from `run_id` on.
        may_be_outage: Whether it is an open drop that is too new to tell from an outage.
        broke: The cases that clearly got worse, largest drop first.
        fixed: The cases that clearly got better.
        cases: For those cases, `category` and the means `before` and `after`, on 0–1.
        by_category: Each category's means `before` and `now`, its `drop`, and its counts of
            `cases`, `broke` and `fixed`.

    Example:
        >>> table = ep.read_runs(ep.example_path("runs.csv")).to_frame()
        >>> is_late = table["run_id"].astype(str) >= "night-11-27"
        >>> table.loc[is_late & (table["category"] == "billing"), "passed"] = 0
        >>> change = ep.analyze_history(ep.read_runs(table)).change_points[0]
        >>> change.run_id, change.by_category["category"][0]
        ('night-11-27', 'billing')
    """

    run_id: str
    previous_run_id: str
    timestamp: pd.Timestamp | None
    commits: tuple[str, str] | None
    kind: ChangeKind
    status: DropStatus | None
    drop: float
    interval: Interval
    is_local: bool
    run_count: int
    may_be_outage: bool
    broke: tuple[str, ...]
    fixed: tuple[str, ...]
    cases: pd.DataFrame
    by_category: pd.DataFrame


@dataclass(frozen=True, eq=False)
class ChangeDescriber:
    """Describes the change points of a history.

    Attributes:
        runs: The result of `tabulate_runs`.
        category: Each case's category as a categorical, by id.
        is_current: Whether each case is in the suite today.
        suite_changes: The changes of suite.
        accepted_index: The index of the run up to which drops are accepted.
    """

    runs: pd.DataFrame
    category: pd.Series
    is_current: np.ndarray
    suite_changes: tuple[SuiteChange, ...]
    accepted_index: int

    def describe_change(self, era: Era, change: Change) -> ChangePoint:
        before, after, drop, interval = change.difference
        previous, run = era.kept[change.split - 1 : change.split + 1]
        category = self.category.iloc[era.cases].rename_axis("case_id")
        cases = pd.DataFrame({"category": category, "before": before, "after": after})
        named = cases.iloc[change.cases].dropna().astype({"category": str})
        drops = (named["before"] - named["after"]).sort_values(ascending=False, kind="stable")
        broke, fixed = drops.index[drops > 0], drops.index[drops < 0][::-1]
        kind = _classify_change(change, len(broke), len(fixed))
        status = None
        if kind == ChangeKind.REGRESSION:
            status = self._get_status(era, change)
        if self._is_edited(previous, run, drops.index if len(drops) else cases.dropna().index):
            kind = ChangeKind.SUITE
        timestamp, commits = self.runs["timestamp"].iloc[run], self.runs["commit"]
        run_count = len(era.kept) - change.split
        return ChangePoint(
            run_id=self.runs.index[run],
            previous_run_id=self.runs.index[previous],
            timestamp=None if pd.isna(timestamp) else timestamp,
            commits=(commits.iloc[previous], commits.iloc[run])
            if commits.iloc[[previous, run]].all()
            else None,
            kind=kind,
            status=status,
            drop=drop,
            interval=interval,
            is_local=change.is_local,
            run_count=run_count,
            may_be_outage=status == DropStatus.OPEN and run_count < count_runs_to_accept(drop),
            broke=tuple(broke),
            fixed=tuple(fixed),
            cases=named.loc[[*broke, *fixed]],
            by_category=_summarize_categories(category, change),
        )

    def _is_edited(self, previous: int, run: int, case_ids: pd.Index) -> bool:
        run_ids = self.runs.index[previous + 1 : run + 1]
        edits = (each.edited for each in self.suite_changes if each.run_id in run_ids)
        return bool(case_ids.isin(set().union(*edits)).sum() > len(case_ids) / 2)

    def _get_status(self, era: Era, change: Change) -> DropStatus:
        has_recovered = _have_cases_recovered if change.is_local else _has_mean_recovered
        if has_recovered(era.timeline, change, self.is_current[era.cases]):
            return DropStatus.RECOVERED
        is_accepted = era.kept[change.split] <= self.accepted_index
        return DropStatus.ACCEPTED if is_accepted else DropStatus.OPEN


def _has_mean_recovered(timeline: Timeline, change: Change, is_current: np.ndarray) -> bool:
    """Return whether today's cases were since back within noise, and half the drop, of before."""

    def select_current(index: int) -> RunMatrix:
        regime = select_regime(timeline.matrix, timeline.regimes, index)
        return regime.select((slice(None), is_current))

    before = select_current(change.split - 1)
    ends = [each.split for each in timeline.changes if not each.is_local]
    ends = [end for end in ends if end > change.split]
    remaining = (
        estimate_difference(before, select_current(end - 1)) for end in [*ends, len(timeline.kept)]
    )
    max_drop = change.difference.drop / 2
    return any(each.drop < max_drop and each.interval.low <= 0 for each in remaining)


def _have_cases_recovered(timeline: Timeline, change: Change, is_current: np.ndarray) -> bool:
    """Return whether each case that broke is retired, or has since scored nearer to before."""
    before, after = change.difference.before, change.difference.after
    later = [each for each in timeline.changes if each.split > change.split]
    for case in change.cases[(is_current & (before > after))[change.cases]]:
        midpoint = (before[case] + after[case]) / 2
        means = (each.difference.after[case] for each in later if case in each.cases)
        if max(means, default=0) <= midpoint and not _has_recovery_streak(
            timeline.scores[change.split :, case], midpoint
        ):
            return False
    return True


def _classify_change(change: Change, broke_count: int, fixed_count: int) -> ChangeKind:
    """Go by the interval, or by the sign where the named cases mostly agree with it."""
    drop, (low, high) = change.difference.drop, change.difference.interval
    if low > 0 or (drop > 0 and 2 * fixed_count <= broke_count):
        return ChangeKind.REGRESSION
    if high < 0 or (drop < 0 and 2 * broke_count <= fixed_count):
        return ChangeKind.IMPROVEMENT
    return ChangeKind.MIXED


def _has_recovery_streak(scores: np.ndarray, midpoint: float) -> bool:
    """Return whether a case's newest scores are above `midpoint` by more than chance."""
    is_high = scores[~np.isnan(scores)] > midpoint
    if is_high.all():
        return False
    streak = int(is_high[::-1].argmin())
    return streak > 0 and float(is_high[:-streak].mean()) ** streak < MAX_CHANCE_RECOVERY


def _summarize_categories(category: pd.Series, change: Change) -> pd.DataFrame:
    """Return each category's means and counts over the paired cases, largest drop first."""
    before, after = change.difference.before, change.difference.after
    is_named = np.isin(np.arange(len(before)), change.cases)
    cases = pd.DataFrame({
        "category": category.array,
        "before": before,
        "now": after,
        "drop": before - after,
        "cases": 1,
        "broke": is_named & (before > after),
        "fixed": is_named & (before < after),
    })  # fmt: skip
    groups = cases[np.isfinite(before)].groupby("category", observed=True)
    table = groups[["before", "now", "drop"]].mean().join(groups[["cases", "broke", "fixed"]].sum())
    table = table.sort_values("drop", ascending=False, kind="stable")
    return table.reset_index().astype({"category": str})
