"""Figures of a cost forecast."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from evalplan.costs.forecast import Forecast
from evalplan.plots.style import BLUE, GREY, ORANGE, escape_mathtext, prepare_axes
from evalplan.reporting.numbers import format_dollars, format_percent

_SHORT_NAMES = {
    "none": "No levers",
    "prompt_cache": "+ prompt cache",
    "deterministic_checks": "+ checks first",
    "verdict_cache": "+ verdict cache",
    "subset": "+ subset",
    "cheap_judge": "+ cheap judge",
}


def ladder(forecast: Forecast, ax: Axes | None = None) -> Axes:
    """Plot the weekly bill as each lever is added.

    Args:
        forecast: The result of `forecast`, or a plan's.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Example:
        >>> ladder(ep.forecast(ep.load_config(ep.example_path()))).get_xlabel()
        'Dollars a week'
    """
    bills = [rung.dollars_per_week for rung in forecast.ladder]
    ax = prepare_axes(ax, _format_ladder_title(bills), "Dollars a week")
    names = [_SHORT_NAMES[rung.lever] for rung in forecast.ladder]
    bars = ax.barh(names, [float(bill) for bill in bills], color=[GREY] + [BLUE] * (len(bills) - 1))
    ax.bar_label(bars, [escape_mathtext(format_dollars(bill)) for bill in bills], padding=3)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.margins(x=0.18)
    return ax


def tokens_and_dollars(forecast: Forecast, ax: Axes | None = None) -> Axes:
    """Plot each part's fraction of a judge call's tokens, beside its fraction of the cost.

    Args:
        forecast: The result of `forecast`, or a plan's.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Example:
        >>> len(tokens_and_dollars(ep.forecast(ep.load_config(ep.example_path()))).get_yticks())
        4
    """
    parts = forecast.call_parts
    tokens, cost = np.array([(part.tokens, float(part.dollars)) for part in parts]).T
    tokens, cost = tokens / (tokens.sum() or 1), cost / (cost.sum() or 1)
    title = (
        f"Output is {format_percent(tokens[-1])} of the tokens and "
        f"{format_percent(cost[-1])} of the cost"
    )
    ax = prepare_axes(ax, title, "Fraction of one uncached judge call")
    rows = np.arange(len(parts))
    for offset, fractions, color, label in (
        (-0.2, tokens, BLUE, "Tokens"),
        (0.2, cost, ORANGE, "Dollars"),
    ):
        bars = ax.barh(rows + offset, fractions, 0.38, color=color, label=label)
        ax.bar_label(bars, [format_percent(each) for each in fractions], padding=3, fontsize=9)
    ax.set_yticks(rows, [escape_mathtext(part.name[:24]) for part in parts])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.margins(x=0.15)
    ax.legend(fontsize=9)
    return ax


def _format_ladder_title(bills: Sequence[Decimal]) -> str:
    """A subset adds the nightly runs, so the last rung is not always the lowest."""
    first, lowest = format_dollars(bills[0]), format_dollars(min(bills))
    if first == lowest:
        return f"No lever lowers the bill of {first} a week"
    if min(bills) < bills[-1]:
        return f"The first levers cut a week from {first} to {lowest}, and the last adds to it"
    return f"The levers cut a week from {first} to {lowest}"
