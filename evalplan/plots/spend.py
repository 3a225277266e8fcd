"""Plots of the cost report."""

import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from evalplan.costs.cost import Cost
from evalplan.errors import InputError
from evalplan.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    escape_mathtext,
    prepare_axes,
)
from evalplan.reporting.costs import spend
from evalplan.reporting.numbers import format_dollars, format_percent

_DOLLAR_FORMATTER = FuncFormatter(
    lambda amount, _: escape_mathtext(format_dollars(round(amount, 9)))
)


def select_priced_runs(cost: Cost) -> pd.DataFrame:
    return cost.by_run.dropna(subset=["run_id", "dollars"])


def dollars_per_run(cost: Cost, ax: Axes | None = None) -> Axes:
    """Plot each run's cost in order, with retry storms marked.

    Args:
        cost: The result of `evalplan.cost`.
        ax: The axes to draw on. By default, a new figure's.

    Returns:
        The axes.

    Example:
        >>> from evalplan.plots.spend import dollars_per_run
        >>> usage, runs = ep.example_path("usage.parquet"), ep.example_path("runs.csv")
        >>> dollars_per_run(ep.cost(usage, ep.example_path(), runs=runs)).has_data()
        True
    """
    runs = select_priced_runs(cost)
    if runs.empty:
        raise InputError("No run has a price.")
    dollars = runs["dollars"].astype(float)
    run_types = spend.split_runs_by_type(runs)
    ax = prepare_axes(
        ax,
        _format_run_title(run_types, len(runs) < cost.by_run["run_id"].count()),
        "",
        "Dollars per run",
    )
    positions = _configure_run_axis(ax, cost)[runs.index]
    for (label, each), color in zip(run_types.items(), (BLUE, PURPLE), strict=False):
        size = 4 if len(each) > 100 else 8
        ax.plot(
            positions[each.index],
            dollars[each.index],
            ".",
            color=color,
            markersize=size,
            label=label,
        )
    storms = runs["run_id"].isin([storm.run_id for storm in cost.trends.retry_storms])
    if storms.any():
        ax.plot(positions[storms], dollars[storms], "x", color=RED, label="Retry storm")
    if storms.any() or len(run_types) > 1:
        ax.legend(loc="best")
    ax.yaxis.set_major_formatter(_DOLLAR_FORMATTER)
    ax.set_ylim(0, 1.08 * dollars.max() or 1)
    return ax


def _format_run_title(run_types: dict[str, pd.DataFrame], has_unpriced_runs: bool) -> str:
    if len(run_types) > 1:
        push, other = map(spend.format_mean_cost, run_types.values())
        return f"A push averages {push}, any other run {other}"
    (runs,) = run_types.values()
    ends = (runs.loc[at] for at in runs["dollars"].astype(float).agg(["idxmin", "idxmax"]))
    low, high = (spend.format_amount(run["dollars"], run["at_least"]) for run in ends)
    subject = "A priced run" if has_unpriced_runs else "A run"
    return f"{subject} costs {low}" if low == high else f"{subject} costs from {low} to {high}"


def pass_rate(cost: Cost, ax: Axes | None = None) -> Axes:
    """Plot the pass rate of each run that has results, on the axis of `dollars_per_run`.

    Args:
        cost: The result of `evalplan.cost`.
        ax: The axes to draw on. By default, a new figure's.

    Returns:
        The axes.

    Example:
        >>> from evalplan.plots.spend import pass_rate
        >>> usage, runs = ep.example_path("usage.parquet"), ep.example_path("runs.csv")
        >>> pass_rate(ep.cost(usage, ep.example_path(), runs=runs)).has_data()
        True
    """
    rates = cost.by_run["pass_rate"].dropna()
    if rates.empty:
        raise InputError("No run has a pass rate: give `runs`, with the same run ids.")
    low, high = format_percent(rates.min()), format_percent(rates.max())
    label = spend.get_metric_label(cost)
    title = f"The {label.lower()} " + (
        f"was {low}" if low == high else f"ranged from {low} to {high}"
    )
    ax = prepare_axes(ax, title, ylabel=label)
    ax.plot(_configure_run_axis(ax, cost)[rates.index], rates, ".", color=GREEN, markersize=8)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.set_ylim(max(rates.min() - 0.1, -0.01), min(rates.max() + 0.1, 1.01))
    return ax


def judge_tokens(cost: Cost, ax: Axes | None = None) -> Axes:
    """Plot the judge's billed tokens in each whole week.

    Args:
        cost: The result of `evalplan.cost`.
        ax: The axes to draw on. By default, a new figure's.

    Returns:
        The axes.

    Example:
        >>> from evalplan.plots.spend import judge_tokens
        >>> judge_tokens(ep.cost(ep.example_path("usage.parquet"), ep.example_path())).has_data()
        True
    """
    weeks = select_whole_weeks(cost, "judge_tokens")
    title = _format_trend("Judge tokens", [spend.format_tokens(n) for n in weeks["judge_tokens"]])
    ax = _draw_weekly_bars(prepare_axes(ax, title, ylabel="Tokens a week"), weeks, "judge_tokens")
    ax.yaxis.set_major_formatter(lambda tokens, _: spend.format_tokens(tokens))
    return ax


def dollars_per_merged(cost: Cost, ax: Axes | None = None) -> Axes:
    """Plot each whole week's spend on pull requests, divided by the number merged in it.

    Args:
        cost: The result of `evalplan.cost`.
        ax: The axes to draw on. By default, a new figure's.

    Returns:
        The axes.

    Example:
        >>> from evalplan.plots.spend import dollars_per_merged
        >>> result = ep.cost(ep.example_path("usage.parquet"), ep.example_path())
        >>> dollars_per_merged(result).has_data()
        True
    """
    weeks = select_whole_weeks(cost, "dollars_per_merged")
    amounts = map(spend.format_amount, weeks["dollars_per_merged"], weeks["at_least"], strict=True)
    ax = prepare_axes(
        ax, _format_trend("A merged pull request", list(amounts)), ylabel="Dollars per merge"
    )
    ax.yaxis.set_major_formatter(_DOLLAR_FORMATTER)
    return _draw_weekly_bars(ax, weeks, "dollars_per_merged")


def growth(cost: Cost, ax: Axes | None = None) -> Axes:
    """Plot each cause's part of the change in weekly spend.

    Args:
        cost: The result of `evalplan.cost`.
        ax: The axes to draw on. By default, a new figure's.

    Returns:
        The axes.

    Example:
        >>> from evalplan.plots.spend import growth
        >>> usage, runs = ep.example_path("usage.parquet"), ep.example_path("runs.csv")
        >>> growth(ep.cost(usage, ep.example_path(), runs=runs)).has_data()
        True
    """
    if not cost.growth:
        raise InputError("Growth needs two weeks of priced calls with times.")
    causes = sorted(spend.label_causes(cost.growth), key=lambda cause: cause[1])
    ax = prepare_axes(ax, "", xlabel="Change in dollars a week")
    ax.set_title(
        escape_mathtext(spend.format_spend_change(cost.growth)),
        loc="right",
        fontsize=11,
        fontweight="bold",
    )
    changes = [change for _, change in causes]
    names = [name.replace(" or ", "\nor ") for name, _ in causes]
    bars = ax.barh(names, changes, color=[ORANGE if change > 0 else BLUE for change in changes])
    ax.bar_label(
        bars,
        [escape_mathtext(spend.format_signed_dollars(change)) for change in changes],
        padding=3,
    )
    ax.axvline(0, color=GREY, linewidth=1)
    ax.xaxis.set(major_formatter=_DOLLAR_FORMATTER, major_locator=MaxNLocator(4))
    ax.use_sticky_edges = False
    ax.margins(x=0.25)
    ax.grid(False, axis="y")
    return ax


def select_whole_weeks(cost: Cost, column: str) -> pd.DataFrame:
    """Return the weeks of seven days that have a value in `column`."""
    return cost.by_week[cost.by_week["days"] == 7].dropna(subset=column)


def _format_trend(name: str, values: list[str]) -> str:
    if not values:
        raise InputError(f"{name}: there is no whole week to draw.")
    first = f"{values[0]} in the first week, " if len(values) > 1 else ""
    return f"{name}: {first}{values[-1]} in the last week"


def _draw_weekly_bars(ax: Axes, weeks: pd.DataFrame, column: str) -> Axes:
    ax.bar(weeks["start"], weeks[column].astype(float), width=5.5, color=BLUE)
    ticks = weeks["start"].iloc[:: -(-len(weeks) // 6)]
    ax.set_xticks(ticks, [f"{day.day} {day:%b}" for day in ticks])
    ax.set_xlabel("Week starting")
    ax.grid(False, axis="x")
    return ax


def _configure_run_axis(ax: Axes, cost: Cost) -> pd.Series:
    """Return each run's position: its start if all runs have one, or else its rank."""
    started = cost.by_run.dropna(subset="run_id")["started"]
    if started.isna().any():
        ax.set_xlabel("Runs, in order")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return pd.Series(range(1, len(started) + 1), started.index)
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    labels = dates.ConciseDateFormatter(locator, show_offset=False)
    ax.xaxis.set(major_locator=locator, major_formatter=labels)
    ax.set_xlabel(f"Start of the run, from {started.min():%Y-%m-%d} (UTC)")
    margin = max((started.max() - started.min()) / 30, pd.Timedelta(seconds=5))
    ax.set_xlim(started.min() - margin, started.max() + margin)
    return started
