"""The reports of `calibrate` and `drift`, with the planner's comparison of the judges."""

from dataclasses import replace
from typing import Any

from evalplan.judges.calibration import Calibration
from evalplan.judges.drift import Drift
from evalplan.planning.judges import PlannedCalibration, PlannedDrift
from evalplan.reporting import judges  # noqa: F401 - Registers the base classes' formatters.
from evalplan.reporting.judges.fitness import FIT_PHRASES
from evalplan.reporting.planning.options import (
    build_option_table,
    format_comparison,
    list_comparison_notes,
)
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary
lazy from evalplan.reporting.page import Section


@summarize.register
def summarize_planned_calibration(result: PlannedCalibration) -> Summary:
    summary = summarize.dispatch(Calibration)(result)
    if (comparison := result.comparison) is None or result.fit is None:
        return summary
    return Summary(
        f"{format_comparison(comparison)} {result.judge} is {FIT_PHRASES[result.fit]}.",
        summary.facts,
        [build_option_table(result.options), *summary.tables],
        [*list_comparison_notes(comparison), *summary.notes],
    )


@summarize.register
def summarize_planned_drift(result: PlannedDrift) -> Summary:
    summary = summarize.dispatch(Drift)(result)
    return replace(
        summary,
        facts=[*summary.facts, ("The gate", format_comparison(result.comparison))],
        tables=[*summary.tables, build_option_table(result.options)],
        notes=[*summary.notes, *list_comparison_notes(result.comparison)],
    )


@serialize.register
def serialize_planned(result: PlannedCalibration | PlannedDrift) -> dict[str, Any]:
    data = serialize.dispatch(Drift if isinstance(result, Drift) else Calibration)(result)
    data.pop("_config", None)
    return data | {"options": result.options, "judge_comparison": result.comparison}


def list_option_sections(result: Calibration | Drift) -> list[Section]:
    """Return the page's section with the table of options, if the result has any."""
    if not isinstance(result, PlannedCalibration | PlannedDrift) or not result.options:
        return []
    text = (
        "Each row is one way to run a push. Power is the chance of blocking the target drop, and "
        "a week includes the nightly runs. The plan shows the same figures."
    )
    return [Section("What each judge costs", text, tables=[build_option_table(result.options)])]
