"""Text for the nightly tier of a plan."""

import math

from evalplan.parameters import Scale
from evalplan.planning.nightly import NightlyTier
from evalplan.regression.baseline import Baseline
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.units import format_difference, format_level, get_metric_name


def format_nightly_tier(tier: NightlyTier, scale: Scale | None) -> str:
    """Return the value of the plan's fact "Nightly check"."""
    parts = [
        f"{format_difference(each.detectable_regression, scale)} "
        f"in {format_count(each.nights, 'night')}"
        + ("" if each.dollars is None else f" ({format_dollars(each.dollars)})")
        for each in tier.detections
        if not math.isnan(each.detectable_regression)
    ]
    if not parts:
        return "detects no drop reliably within a week"
    return (
        f"detects a drop of {', '.join(parts)}; a false alarm in at most "
        f"{format_percent(tier.monthly_false_alarm_rate)} of months, if whole runs do not vary"
    )


def format_open_fall(main: Baseline) -> str | None:
    """Return what a plan must say first if the newest runs of main are down, or None."""
    if main.fall is None or main.fall.mean_score >= main.mean_score:
        return None
    run_ids = main.fall.runs.run_ids
    before, now = main.mean_score, main.fall.mean_score
    return (
        f"Main is down: its {get_metric_name(main.scale)} has been "
        f"{format_level(now, main.scale)}, not {format_level(before, main.scale)}, for "
        f"{format_count(len(run_ids), 'run')} since {run_ids[0]}. `evalplan history` "
        "names the cases. Until the drop is fixed or accepted, this plan is for the earlier level."
    )
