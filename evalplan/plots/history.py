"""Figures of a history: the mean over time, and every case in every run."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evalplan.plots.style import BLUE, GREEN, GREY, ORANGE, RED, prepare_axes
from evalplan.regression.history.analysis import HistoryReport
from evalplan.regression.history.changes import ChangeKind
from evalplan.regression.history.events import RunStatus
from evalplan.reporting.numbers import format_count
from evalplan.reporting.units import get_metric_name

_KIND_COLORS = {ChangeKind.REGRESSION: RED, ChangeKind.IMPROVEMENT: GREEN}
_SCORE_COLORS = LinearSegmentedColormap.from_list("score", ["#8c2d04", "#f0a860", "#cfe3f1"])
# A smaller difference between the raw and the adjusted means would not be visible.
_MIN_ADJUSTMENT = 0.005
_MAX_NUMBERED_CHANGES = 20
# The heat map's size in cells. More cases or runs are averaged.
_MAX_ROWS, _MAX_COLUMNS = 300, 500
# The change points with a group of their own, so that each group's label has room.
_MAX_CHANGE_GROUPS = 8
_MIN_GROUP_HEIGHT = 0.055


def plot_run_means(report: HistoryReport, ax: Axes | None = None) -> Axes:
    """Draw each run's mean, the level between the change points, and the outages.

    Args:
        report: The result of `analyze_history`.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> report = ep.analyze_history(ep.read_runs(ep.example_path("runs.csv")))
        >>> plot_run_means(report).has_data()
        True
    """
    runs, scale, changes = report.runs, report.scale, report.change_points
    title = f"{format_count(len(changes), 'change point')} in {format_count(len(runs), 'run')}"
    ax = prepare_axes(ax, title, ylabel=get_metric_name(scale).capitalize())
    low, span = (0, 1) if scale is None else (scale.low, scale.span)
    raw, mean, level = (low + span * runs[name] for name in ("mean", "adjusted_mean", "level"))
    index, is_used = np.arange(len(runs)), runs["status"] == RunStatus.USED
    is_adjusted = (raw - mean).abs().max() > _MIN_ADJUSTMENT * span
    if is_adjusted:
        ax.plot(index, raw, ".", color="#b9c0c9", markersize=4, label="As run")
    label = "On today's cases" if is_adjusted else "Run"
    ax.plot(index[is_used], mean[is_used], ".", color=BLUE, markersize=5, label=label)
    ax.plot(index[is_used], level[is_used], drawstyle="steps-mid", color="#1c2430", label="Level")
    if (is_outlier := runs["status"] == RunStatus.OUTLIER).any():
        ax.plot(index[is_outlier], mean[is_outlier], "x", color=ORANGE, label="Outlier")
    if report.judge_changes:
        starts = runs.index.get_indexer([each.run_id for each in report.judge_changes]) - 0.5
        transform = ax.get_xaxis_transform()
        ax.vlines(starts, 0, 1, GREY, "dotted", transform=transform, label="New judge")
    for number, change in enumerate(changes, 1):
        x, color = runs.index.get_loc(change.run_id) - 0.5, _KIND_COLORS.get(change.kind, GREY)
        ax.axvline(x, color=color, linewidth=1, linestyle="dashed")
        if len(changes) <= _MAX_NUMBERED_CHANGES:
            stagger = number % 3 if len(changes) > _MAX_CHANGE_GROUPS else 0
            ax.annotate(
                str(number), (x, 1), (2, -9 - 10 * stagger), xycoords=("data", "axes fraction"),
                textcoords="offset points", color=color, fontsize=9, fontweight="bold",
            )  # fmt: skip
    if scale is None:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0.12)
    _label_runs(ax, runs)
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=5, frameon=False, fontsize=8,
        columnspacing=1, handletextpad=0.3,
    )  # fmt: skip
    return ax


def plot_case_heat_map(report: HistoryReport, ax: Axes | None = None) -> Axes:
    """Draw cases × runs, with the cases that changed together next to each other.

    Args:
        report: The result of `analyze_history`.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> report = ep.analyze_history(ep.read_runs(ep.example_path("runs.csv")))
        >>> plot_case_heat_map(report).has_data()
        True
    """
    history, groups = report.history, group_cases(report)
    ax = prepare_axes(
        ax, f"{format_count(sum(map(len, groups.values())), 'case')}, by what changed"
    )
    sizes = np.sqrt([len(ids) for ids in groups.values()])
    fractions = _MIN_GROUP_HEIGHT + (1 - _MIN_GROUP_HEIGHT * len(sizes)) * sizes / sizes.sum()
    heights = (_MAX_ROWS * fractions).round().astype(int)
    run_count, bands = len(history.run_ids), []
    for ids, height in zip(groups.values(), heights, strict=True):
        cases = history.case_ids.get_indexer(ids)
        sums, counts = (
            _resample(_resample(each[:, cases], min(run_count, _MAX_COLUMNS)).T, height)
            for each in (history.score_sums, history.trial_counts)
        )
        bands.append(sums / np.where(counts > 0, counts, np.nan))
    low, high = report.scale or (0, 1)
    edges = heights.cumsum()
    image = ax.imshow(
        low + (high - low) * np.vstack(bands), _SCORE_COLORS, vmin=low, vmax=high, aspect="auto",
        interpolation="none", extent=(-0.5, run_count - 0.5, edges[-1], 0),
    )  # fmt: skip
    ax.grid(visible=False)
    ax.hlines(edges[:-1], -0.5, run_count - 0.5, "#1c2430", linewidth=0.6)
    labels = [f"{len(ids):,} {name}" for name, ids in groups.items()]
    ax.set_yticks(edges - heights / 2, labels, fontsize=8)
    _label_runs(ax, report.runs)
    bar = ax.figure.colorbar(image, format=None if report.scale else PercentFormatter(1), aspect=30)
    bar.ax.tick_params(labelsize=8)
    return ax


def group_cases(report: HistoryReport) -> dict[str, list[str]]:
    """Return the heat map's groups from the top. A case is in the first one that it fits."""
    named = [
        (f"{verb} at #{number}", ids)
        for number, change in reversed(list(enumerate(report.change_points, 1)))
        for verb, ids in (("broke", change.broke), ("fixed", change.fixed))
        if ids
    ]
    earlier = [case for _, ids in named[_MAX_CHANGE_GROUPS:] for case in ids]
    cases = report.cases.sort_values("mean", kind="stable")
    candidates = [
        *named[:_MAX_CHANGE_GROUPS],
        ("changed earlier", earlier),
        *((name, cases.index[cases["status"] == name]) for name in ("flaky", "failing", "stable")),
        ("retired or unscored", report.history.case_ids),
    ]
    groups, seen = {}, set[str]()
    for name, ids in candidates:
        if new := [case for case in dict.fromkeys(np.asarray(ids, object)) if case not in seen]:
            groups[name] = new
            seen.update(new)
    return groups


def _resample(values: np.ndarray, row_count: int) -> np.ndarray:
    """Return `row_count` rows, each a copy of one row or the sum of several."""
    return np.add.reduceat(values, np.arange(row_count) * len(values) // row_count)


def _label_runs(ax: Axes, runs: pd.DataFrame) -> None:
    ticks = MaxNLocator(5, integer=True, min_n_ticks=1).tick_values(0, max(len(runs) - 1, 1))
    indices = [int(tick) for tick in ticks if 0 <= tick < len(runs)]
    dates = [
        "" if pd.isna(time) else f"\n{time:%d %b %y}" for time in runs["timestamp"].iloc[indices]
    ]
    labels = [f"run {index}{date}" for index, date in zip(indices, dates, strict=True)]
    ax.set_xticks(indices, labels, fontsize=8)
