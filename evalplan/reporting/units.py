"""Scores and their differences in the user's units."""

import math

from evalplan.parameters import Scale
from evalplan.reporting.numbers import format_percent, format_points


def get_metric_name(scale: Scale | None) -> str:
    return "pass rate" if scale is None else "mean score"


def format_scale(scale: Scale) -> str:
    return f"{scale.low:g}–{scale.high:g}" if scale.low >= 0 else f"{scale.low:g} to {scale.high:g}"


def format_score(value: float, span: float) -> str:
    """Return `value` rounded to between a hundredth and a thousandth of `span`."""
    if math.isnan(value):
        return "unknown"
    return f"{round(value, math.floor(3 - math.log10(span))) + 0.0:,g}"


def format_level(mean: float, scale: Scale | None, digits: int = 0) -> str:
    """Return a mean on 0–1 as a pass rate, or as a score on `scale`."""
    if scale is None:
        return format_percent(mean, digits)
    return format_score(scale.low + scale.span * mean, scale.span)


def format_difference(difference: float, scale: Scale | None, *, names_scale: bool = False) -> str:
    """Return a fraction of the scale as points of pass rate, or in score units."""
    if scale is None:
        return format_points(difference)
    text = format_score(scale.span * difference, scale.span)
    return f"{text} on the {format_scale(scale)} scale" if names_scale else text


def format_change(drop: float, scale: Scale | None) -> str:
    if abs(drop) < 0.0005:
        return "no change"
    return f"{format_difference(abs(drop), scale)} {'worse' if drop > 0 else 'better'}"
