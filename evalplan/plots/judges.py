"""Plots of judges' agreement, power, cost and drift."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from evalplan.errors import InputError
from evalplan.judges.assessment import Fitness
from evalplan.judges.calibration import Calibration
from evalplan.judges.drift import Drift, JudgeVersion
from evalplan.judges.noise import JudgeNoise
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
from evalplan.reporting.judges.calibration import list_model_judges
from evalplan.reporting.judges.drift import list_changes
from evalplan.reporting.judges.estimates import format_drop
from evalplan.reporting.numbers import format_dollars, format_percent

JUDGE_COLORS = (BLUE, ORANGE, GREEN, PURPLE, RED, GREY)  # One curve is drawn for each.
DECISION_COLORS = {"holds": BLUE, "drifted": RED, "undecided": GREY}
MAX_NAME_LENGTH = 28  # A longer label leaves no room for the axes on a phone.
# The range of the cases axis, its end if the suite's size is unknown, and its resolution.
MIN_AXIS_CASES, MAX_AXIS_CASES, DEFAULT_AXIS_CASES, CURVE_POINT_COUNT = 10, 2000, 1000, 40
KAPPA_AXIS_POINTS = 150  # The height that the judges' names share without overlapping.
KAPPA_GRID = np.linspace(0.4, 0.95, 12)  # From a judge that rarely gates to a near-perfect one.


def kappas(result: Calibration, ax: Axes | None = None) -> Axes:
    """Plot each judge's kappa with its 95% interval.

    Args:
        result: The result of `calibrate`.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> kappas(ep.calibrate(ep.example_path("labels.csv"))).get_xlabel()
        'Kappa, with its 95% interval'
    """
    agreements = result.agreements
    judges = sorted(
        list_model_judges(result),
        key=lambda name: np.nan_to_num(agreements[name].kappa, nan=-np.inf),
    )
    primary = result.judge or judges[-1]
    kappa = agreements[primary].kappa
    title = f"{primary} agrees with {result.reference} at a kappa of {kappa:.2f}"
    title = "Kappa is undefined" if np.isnan(kappa) else title
    ax = prepare_axes(ax, title, "Kappa, with its 95% interval")
    for row, judge in enumerate(judges):
        color = BLUE if result.judge in (judge, None) else GREY
        _draw_estimate(ax, row, agreements[judge].kappa, agreements[judge].interval, color)
    ax.set_yticks(range(len(judges)), list(map(_format_name, judges)))
    ax.tick_params("y", labelsize=min(10, KAPPA_AXIS_POINTS / len(judges)))
    ax.set(xlim=(min(ax.get_xlim()[0], 0), 1.02), ylim=(-0.6, len(judges) - 0.4))
    return ax


def power_curves(result: Calibration | Drift, ax: Axes | None = None) -> Axes:
    """Plot each judge's power against the number of cases on a push.

    Args:
        result: The result of `calibrate` or `drift`, on verdicts or on scores with a scale.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> power_curves(ep.calibrate(ep.example_path("labels.csv"))).get_xlabel()
        'Cases on a push'
    """
    judges, sizes = select_judges(result), _build_size_grid(result)
    name, primary = next(iter(judges.items()))
    drop, power = format_drop(result.setting.regression, result.scale), primary.power
    title = f"On {result.cases:,} cases, {name} catches {format_percent(power)} of drops of {drop}"
    ax = prepare_axes(ax, title, "Cases on a push", "Chance of catching it")
    ax.axvline(result.cases, color=GREY, linewidth=1, linestyle=":")
    ax.set_xlim(0, sizes[-1])
    curves = {name: (sizes, _compute_curve(each, sizes)) for name, each in judges.items()}
    return _draw_power_curves(ax, curves, result.setting.power)


def cost_curves(result: Calibration | Drift, ax: Axes | None = None) -> Axes:
    """Plot each priced judge's power against the cost of a push.

    Args:
        result: The result of `calibrate` or `drift`, on verdicts or on scores with a scale.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> cost_curves(ep.calibrate(config=ep.load_config(ep.example_path()))).get_xlabel()
        'Cost of a push'
    """
    sizes, curves, gate_costs = _build_size_grid(result), {}, []
    for name, judge in select_judges(result).items():
        if not (price := judge.dollars_per_case):
            continue
        curves[name] = sizes * float(price), _compute_curve(judge, sizes)
        if judge.cases_needed and judge.cases_needed <= sizes[-1]:
            gate_costs.append(f"{format_dollars(judge.cases_needed * price)} with {name}")
        else:
            gate_costs.append(f"over {sizes[-1]:,} cases with {name}")
    if not curves:
        return _draw_missing_prices(ax)
    title = f"A fixed subset costs {', and '.join(gate_costs[:2])}"
    drop = format_drop(result.setting.regression, result.scale)
    ax = prepare_axes(ax, title, "Cost of a push", f"Chance of catching a drop of {drop}")
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set(
        major_formatter=FuncFormatter(_format_dollar_tick), minor_formatter=NullFormatter()
    )
    return _draw_power_curves(ax, curves, result.setting.power)


def cost_of_disagreement(result: Calibration, ax: Axes | None = None) -> Axes:
    """Plot the cost of a gate against the kappa of a judge at the primary judge's price.

    Args:
        result: The result of `calibrate`, with a priced primary judge.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> result = ep.calibrate(config=ep.load_config(ep.example_path()))
        >>> cost_of_disagreement(result).get_xlabel()
        'Kappa against reference'
    """
    fitness = result.fitness.get(result.judge or "")
    if not (result.judge and fitness and fitness.dollars_per_case):
        return _draw_missing_prices(ax)
    if not isinstance(noise := fitness.power_model.noise, JudgeNoise):
        raise InputError("This figure needs pass/fail labels. For scores, give `threshold`.")
    ax = prepare_axes(
        ax,
        f"The less {result.judge} agrees, the more a push costs",
        f"Kappa against {result.reference}",
        f"Cost of {format_percent(result.setting.power)} power",
    )
    price, model = float(fitness.dollars_per_case), fitness.power_model
    models = (model.with_noise(counts=noise.counts.with_kappa(kappa)) for kappa in KAPPA_GRID)
    costs = [price * each.interpolate_trial_count() for each in models]
    ax.plot(KAPPA_GRID, costs, color=BLUE, label="A judge at this price")
    if fitness.dollars_needed:
        kappa = result.agreements[result.judge].kappa
        ax.plot(kappa, float(fitness.dollars_needed), "o", color=BLUE, label="As measured")
    if suite_size := result.setting.cases:
        ax.axhline(suite_size * price, color=GREY, linestyle=":", label=f"All {suite_size:,} cases")
    expensive = result.fitness.get(result.yardstick)
    if expensive and expensive.dollars_needed:
        ax.axhline(float(expensive.dollars_needed), color=ORANGE, label="The expensive judge")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(FuncFormatter(_format_dollar_tick))
    ax.legend(frameon=False)
    return ax


def changes(result: Drift, ax: Axes | None = None) -> Axes:
    """Plot the changes in the judge's error rates, or in its scores, against their tolerances.

    Args:
        result: The result of `drift`.
        ax: The axes to draw on. The default is those of a new figure.

    Returns:
        The axes.

    Example:
        >>> changes(ep.drift(None, [1, 1, 0], [1, 0, 0])).get_xlabel()
        'Change in points; the band is the tolerance'
    """
    title = {
        "holds": "Every change is shown to be within tolerance",
        "drifted": f"The new version is {result.direction}",
        "undecided": "An interval extends past its tolerance",
    }[result.decision]
    unit = "points of 100" if result.scale else "points"
    ax = prepare_axes(ax, title, f"Change in {unit}; the band is the tolerance")
    rows = list_changes(result)[::-1]
    for row, (_, rate, _) in enumerate(rows):
        margin, (low, high) = 100 * rate.tolerance, rate.change.interval
        ax.barh(row, 2 * margin, height=0.5, left=-margin, color=GREEN, alpha=0.18)
        color = DECISION_COLORS[rate.decision]
        _draw_estimate(ax, row, 100 * rate.change.value, (100 * low, 100 * high), color)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.use_sticky_edges = False
    ax.set_yticks(range(len(rows)), ["\n".join(label.rsplit(" ", 1)) for label, _, _ in rows])
    ax.set_ylim(-0.6, len(rows) - 0.4)
    return ax


def select_judges(result: Calibration | Drift) -> Mapping[str, Fitness | JudgeVersion]:
    """Return the judges to draw by name, the primary one first."""
    if isinstance(result, Drift):
        return {version.name: version for version in (result.new, result.old)}
    if not result.fitness:
        raise InputError("Power needs verdicts or scores. Give `scale`, `threshold` or `passing`.")
    names = list_model_judges(result)
    if result.judge is None:
        names.sort(key=lambda name: -result.fitness[name].power)
    return {name: result.fitness[name] for name in names[: len(JUDGE_COLORS)]}


def _build_size_grid(result: Calibration | Drift) -> np.ndarray:
    max_cases = min(result.setting.cases or DEFAULT_AXIS_CASES, MAX_AXIS_CASES)
    gate_sizes = (  # A gate with repeats has more trials than the suite has cases.
        judge.power_model.required_trial_count or 0 for judge in select_judges(result).values()
    )
    max_cases = max(max_cases, result.cases, 2 * MIN_AXIS_CASES, *gate_sizes)
    return np.unique(np.geomspace(MIN_AXIS_CASES, max_cases, CURVE_POINT_COUNT).round().astype(int))


def _compute_curve(judge: Fitness | JudgeVersion, sizes: np.ndarray) -> np.ndarray:
    model = judge.power_model
    return model.compute_power(sizes, model.parameters.regression)


def _draw_estimate(
    ax: Axes, row: int, value: float, interval: tuple[float, float], color: str
) -> None:
    ax.plot(interval, [row, row], color=color, linewidth=3)
    ax.plot(value, row, "o", color=color, markersize=9)


def _draw_power_curves(
    ax: Axes, curves: Mapping[str, tuple[np.ndarray, np.ndarray]], target_power: float
) -> Axes:
    lines = [
        ax.plot(x, powers, color=color)[0]
        for (x, powers), color in zip(curves.values(), JUDGE_COLORS, strict=False)
    ]
    ax.axhline(target_power, color=GREY, linewidth=1, linestyle="--")
    ax.set_ylim(0, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(lines, list(map(_format_name, curves)), framealpha=1, edgecolor="none", fontsize=9)
    return ax


def _draw_missing_prices(ax: Axes | None) -> Axes:
    ax = prepare_axes(ax, "To see costs, give evalplan.toml the judge's prompt and its [rates]")
    ax.set_axis_off()
    return ax


def _format_name(name: str) -> str:
    return escape_mathtext(name[:MAX_NAME_LENGTH])


def _format_dollar_tick(value: float, _position: int | None) -> str:
    return escape_mathtext(format_dollars(value))
