"""Figures of a plan: power, cost and wait against the size of a push."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from evalplan.costs.calls import NIGHTLY
from evalplan.planning.options import CHEAP, FIXED, SEQUENTIAL, TWO_STAGE, Option
from evalplan.planning.plan import Plan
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
from evalplan.regression.power import McNemarPowerModel
from evalplan.reporting.numbers import format_count, format_dollars, format_duration, format_percent
from evalplan.reporting.planning.options import format_design
from evalplan.reporting.units import format_difference

_COLORS = {FIXED: BLUE, SEQUENTIAL: GREEN, CHEAP: ORANGE, TWO_STAGE: PURPLE}


def power_curves(plan: Plan, ax: Axes | None = None) -> Axes:
    """Plot the power for the target drop, half of it and twice it, by the size of one wave.

    Args:
        plan: The result of `plan`.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Example:
        >>> power_curves(ep.plan(ep.example_path())).get_xlabel()
        'Trials in a fixed subset'
    """
    goal, model, required, scale = (
        plan.goal,
        plan.model,
        plan.smallest_that_catches,
        plan.suite.scale,
    )
    target = format_difference(goal.regression, scale)
    title = (
        f"{format_count(required, 'trial')} in one wave catch a drop of {target}"
        if required
        else f"Even the whole suite often misses a drop of {target}"
    )
    ax = prepare_axes(ax, title, "Trials in a fixed subset", "Chance of catching the drop")
    largest = min(model.max_trial_count, 3 * model.useful_trial_count)
    sizes = np.unique(
        np.geomspace(max(model.min_trial_count, largest // 25, 1), largest, 16).round().astype(int)
    )
    for factor, color, width in ((2, PURPLE, 1.3), (1, BLUE, 2.5), (0.5, ORANGE, 1.3)):
        if (drop := factor * goal.regression) < model.mean_score:
            ax.plot(
                sizes,
                model.compute_power(sizes, drop),
                color=color,
                lw=width,
                label=f"A drop of {format_difference(drop, scale)}",
            )
    if plan.baseline and scale is None:
        paired = McNemarPowerModel(
            replace(model.parameters, flip_rate=plan.suite.flip_rate),
            model.case_count,
            model.mean_score,
        )
        once = sizes[sizes <= model.case_count]
        ax.plot(
            once,
            paired.compute_power(once, goal.regression),
            "--",
            color=GREY,
            lw=1.3,
            label=f"{target}, against one run",
        )
    ax.axhline(goal.power, color=GREY, lw=0.8)
    if required:
        ax.plot(required, model.estimate_power(required), "o", color=BLUE)
    ax.set(ylim=(0, 1.02), xlim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False)
    return ax


def cost_curve(plan: Plan, ax: Axes | None = None) -> Axes:
    """Plot the dollars a week, or without prices the trials, against the smallest drop detected.

    Args:
        plan: The result of `plan`.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Example:
        >>> cost_curve(ep.plan(ep.example_path())).get_ylabel()
        'Dollars a week, nightly runs included'
    """
    goal, best, scale, is_priced = (
        plan.goal,
        plan.recommendation.best,
        plan.suite.scale,
        plan.pricer.is_priced,
    )
    column, unit = "dollars_per_week" if is_priced else "trial_count", scale.span if scale else 100
    cost = (
        f"{format_dollars(best.dollars_per_week or 0)} a week"
        if is_priced
        else format_count(best.trial_count, "trial")
    )
    target = format_difference(goal.regression, scale)
    ax = prepare_axes(
        ax,
        f"Catching a drop of {target} takes {cost}"
        if best.tier == "gate"
        else f"No design that fits catches a drop of {target}",
        f"Smallest drop caught {format_percent(goal.power)} of the time, "
        f"in {'score units' if scale else 'points'}",
        "Dollars a week, nightly runs included" if is_priced else "Trials a push",
    )
    curve = plan.curve.dropna(subset="regression")
    max_drop = max(3 * goal.regression, 2 * curve["regression"].min() if len(curve) else 0)
    curve = curve[curve["regression"].shift(-1).fillna(0) <= max_drop]
    drops, costs = unit * curve["regression"], curve[column].astype(float)
    ax.plot(drops, costs, color=BLUE, lw=2, label="Fixed subset")
    if (is_over := curve["breaks"].notna()).any():
        label = f"Over the {' or '.join(sorted(set(curve['breaks'].dropna())))}"
        ax.plot(drops[is_over], costs[is_over], "x", color=RED, label=label)
    gate = plan.get_option(SEQUENTIAL)
    if gate and gate.judge == plan.builder.judge and plan.smallest_that_catches:
        fixed = plan.builder.build_single_wave(plan.smallest_that_catches, 1)
        nights = float(plan.pricer.nightly_dollars)
        ratio = (float(getattr(gate, column)) - nights) / (
            float(getattr(fixed, column)) - nights or 1
        )
        ax.plot(
            drops,
            nights + ratio * (costs - nights),
            color=GREEN,
            lw=2,
            label="Sequential gate, on average",
        )
        ratio *= gate.trial_count_95 / gate.trial_count
        ax.plot(
            drops, nights + ratio * (costs - nights), ":", color=GREEN, label="Its 95th percentile"
        )
    for option in plan.options:
        if option.tier == "gate" and (value := getattr(option, column)) is not None:
            is_own = option.judge == plan.builder.judge
            ax.plot(
                unit * goal.regression,
                float(value),
                "o" if is_own else "D",
                color=_COLORS[option.design],
                label=None if is_own else _format_label(plan, option),
            )
    ax.axvline(unit * goal.regression, color=GREY, lw=0.8, label="Your target")
    ax.set(xlim=(0, unit * max_drop), ylim=(0, None))
    if is_priced:
        ax.yaxis.set_major_formatter(StrMethodFormatter(escape_mathtext("$") + "{x:,g}"))
        if goal.dollars_per_week and goal.dollars_per_week <= ax.get_ylim()[1]:
            ax.axhline(float(goal.dollars_per_week), color=RED, lw=1, ls="--", label="Budget")
    ax.legend(fontsize=9, loc="upper right")
    return ax


def wall_clock(plan: Plan, ax: Axes | None = None) -> Axes:
    """Plot how long a push waits in each design, beside one run of the whole suite.

    Args:
        plan: The result of `plan`.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Example:
        >>> wall_clock(ep.plan(ep.example_path())).get_xlabel()
        'Seconds'
    """
    whole = plan.builder.build_single_wave(plan.suite.cases, 1).seconds
    if whole is None:
        return prepare_axes(ax, "No wait is known: set judge.seconds_per_call")
    wait = plan.pricer.graph.estimate_wait(plan.suite.cases, NIGHTLY)
    ax = prepare_axes(
        ax,
        f"A full run takes {format_duration(whole)}"
        + (f", limited by {wait.limit}" if wait else ""),
        "Seconds",
    )
    bars = [("Whole suite", whole, whole, GREY)]
    bars += [
        (_format_label(plan, each), each.seconds or 0, each.seconds_95 or 0, _COLORS[each.design])
        for each in plan.options
    ]
    names, means, highs, colors = zip(*bars, strict=True)
    labels = [
        format_duration(mean) + f"; 1 in 20 over {format_duration(high)}" * (high > 1.01 * mean)
        for mean, high in zip(means, highs, strict=True)
    ]
    ax.bar_label(ax.barh(names, highs, color=colors, alpha=0.3), labels, padding=3, fontsize=9)
    ax.barh(names, means, color=colors)
    if limit := plan.config.goal.wait_seconds:
        ax.axvline(limit, color=RED, lw=1, ls="--", label="Longest wait")
        ax.legend(fontsize=9, loc="lower right")
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.set_xlim(0, max(ax.get_xlim()[1], 1.9 * max(highs)))
    return ax


def _format_label(plan: Plan, option: Option) -> str:
    judge = "" if option.judge == plan.builder.judge else f", {option.judge}"
    return escape_mathtext(format_design(option).capitalize() + judge)
