"""The text and JSON of a plan's assessment of the cheap judge."""

from typing import Any

from evalplan.planning.cheap_judge import CheapJudge, CheapJudgeReason
from evalplan.reporting.judges.estimates import format_push_size, serialize_fields
from evalplan.reporting.judges.fitness import format_obstacle
from evalplan.reporting.judges.staleness import format_config_changes
from evalplan.reporting.numbers import format_count, format_dollars, format_percent, format_points
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary


@serialize.register
def serialize_cheap_judge(result: CheapJudge) -> dict[str, Any]:
    details = ("record_date", "record_error", "changes", "obstacle", "power_model")
    reason = {"reason": format_cheap_judge_reason(result), "reason_code": result.reason}
    return serialize_fields(result, exclude=details) | reason


@summarize.register
def summarize_cheap_judge(result: CheapJudge) -> Summary:
    facts = []
    if result.seen_regression is not None:
        facts.append(("The target on its scale", format_points(result.seen_regression)))
    if design := result.two_stage:
        text = (
            f"{format_count(design.cases, 'case')}, about {design.confirmed_cases:,.0f} of them "
            f"confirmed: {format_percent(design.power)} power for "
            f"{format_dollars(design.dollars_per_push)}"
        )
        facts.append(("In two stages", text))
    return Summary(format_cheap_judge_reason(result), facts)


def format_cheap_judge_reason(result: CheapJudge) -> str:
    """Return a sentence on what the cheap judge can do, or on why that is unknown."""
    unproven = f"The saving from {result.model} is unproven, as"
    no_record = f"{unproven} it has no calibration record: run `evalplan calibrate`"
    proven = f"By its calibration of {result.record_date}, {result.model}"
    obstacle = format_obstacle(result.obstacle)
    match result.reason:
        case CheapJudgeReason.RECORD_NOT_SET:
            return f"{no_record} and set calibration under [judge]."
        case CheapJudgeReason.RECORD_MISSING:
            return f"{no_record}."
        case CheapJudgeReason.RECORD_UNREADABLE | CheapJudgeReason.RECORD_STALE:
            cause = (result.record_error or format_config_changes(result.changes)).rstrip(".")
            return f"{unproven} its calibration is stale ({cause}): run `evalplan calibrate` again."
        case CheapJudgeReason.OTHER_METRIC:
            return (
                f"{unproven} only one of its calibration and the runs has scores: run "
                "`evalplan calibrate` with the suite's scale or threshold."
            )
        case CheapJudgeReason.CAN_GATE:
            assert result.cases_needed and result.power_model
            cases = format_push_size(result.cases_needed, result.power_model)
            return f"{proven} can gate a push of {cases}, if it grades the baseline too."
        case CheapJudgeReason.UNFIT:
            return (
                f"{proven} is not shown to be of any use, as {obstacle}: keep the expensive judge."
            )
        case CheapJudgeReason.SMOKE_TEST_ONLY | CheapJudgeReason.SUITE_TOO_SMALL:
            is_too_small = result.reason is CheapJudgeReason.SUITE_TOO_SMALL
            cause = "the suite is too small" if is_too_small else obstacle
            return (
                f"{proven} is only a smoke test, as {cause}: let the expensive judge block merges."
            )
