"""Formats shared by the judge reports: estimates with their intervals, and JSON keys."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from evalplan.judges.power import ASSUMED_SUITE_SIZE, PowerSetting
from evalplan.parameters import Scale
from evalplan.regression.power import PowerModel
from evalplan.reporting.numbers import format_count, format_percent, format_points
from evalplan.reporting.registry import get_public_fields, serialize
from evalplan.reporting.regression.designs import format_trials
from evalplan.stats.confusion import Estimate

# Reports name the two rates for readers who are not statisticians.
SPECIFICITY_LABEL, SENSITIVITY_LABEL = "Failures caught", "Good answers passed"
SHORT_SENSITIVITY_LABEL = "Good passed"
SLOPE_LABEL, SHORT_SLOPE_LABEL = "Fraction of a real drop it shows", "Drop shown"


def format_coefficient(value: float, digits: int = 2) -> str:
    """Return `0.71`, or `undefined` for NaN."""
    return "undefined" if math.isnan(value) else f"{value:z.{digits}f}"


def format_kappa(kappa: Estimate) -> str:
    """Return `0.71 (0.62 to 0.79)`."""
    value, low, high = map(format_coefficient, (kappa.value, *kappa.interval))
    return f"{value} ({low} to {high})"


def format_rate(rate: Estimate, digits: int = 0) -> str:
    """Return `74% (64% to 83%)`."""
    value, low, high = (format_percent(each, digits) for each in (rate.value, *rate.interval))
    return f"{value} ({low} to {high})"


def format_signed_points(difference: float, scale: Scale | None = None) -> str:
    """Return `+2.1` for 0.021, or `+0.08` on a scale of 1 to 5, or `unknown` for NaN."""
    if math.isnan(difference):
        return "unknown"
    return (
        f"{difference * scale.span:+z.{_count_digits(scale)}f}"
        if scale
        else f"{100 * difference:+z.1f}"
    )


def format_score(value: float, scale: Scale, *, is_difference: bool = False) -> str:
    """Return a score on 0–1, or a difference of two, in the units of `scale`."""
    return f"{value * scale.span + (0 if is_difference else scale.low):z.{_count_digits(scale)}f}"


def format_drop(drop: float, scale: Scale | None) -> str:
    """Return `8 points`, or `0.32` on a scale of 1 to 5."""
    return format_score(drop, scale, is_difference=True) if scale else format_points(drop)


def format_change(change: Estimate, unit: str = " points", scale: Scale | None = None) -> str:
    """Return `+2.1 points (-0.4 to +4.6)`. With `scale`, the change is in its units."""
    value, low, high = (format_signed_points(x, scale) for x in (change.value, *change.interval))
    return (
        value if math.isnan(change.value) else f"{value}{'' if scale else unit} ({low} to {high})"
    )


def _count_digits(scale: Scale) -> int:
    """Return the decimals that resolve about a thousandth of `scale`."""
    return max(2 - math.floor(math.log10(scale.span)), 0)


def format_push_size(trial_count: int, model: PowerModel) -> str:
    """Return `80 cases`, or `500 trials of 400 cases` if the design repeats cases."""
    has_repeats = model.case_count < trial_count <= model.max_trial_count
    return format_trials(trial_count, model.case_count if has_repeats else trial_count)


def format_suite(setting: PowerSetting, scale: Scale | None, *, is_assumed: bool = False) -> str:
    """Return the sentences that describe the suite behind a power."""
    size = f"is assumed to have {ASSUMED_SUITE_SIZE:,} cases"
    if setting.cases:
        size = f"has {format_count(setting.cases, 'case')}"
    level = f"a pass rate of {format_percent(setting.pass_rate)}"
    noise = f"{format_percent(setting.flip_rate, 1)} of its verdicts flip, with churn"
    if scale:
        level = f"a mean score of {format_score(setting.pass_rate, scale)}"
        change = format_drop(math.sqrt(setting.flip_rate), scale)
        noise = f"a case's score changes by {change} (root mean square, with churn)"
    text = f"The suite {size} and {level}. After a harmless change, {noise}."
    if is_assumed:
        text += " That noise is assumed: to measure it, set runs under [suite] in evalplan.toml."
    return text


@serialize.register
def serialize_setting(setting: PowerSetting) -> dict[str, Any]:
    return serialize_fields(setting, exclude=("history_model",))


def serialize_fields(
    instance: Any, keys: Mapping[str, str] | None = None, exclude: Collection[str] = ()
) -> dict[str, Any]:
    """Return the fields of a dataclass. `keys` maps a field to its JSON key, where they differ."""
    fields = get_public_fields(instance).items()
    return {(keys or {}).get(name, name): value for name, value in fields if name not in exclude}
