"""The text and JSON of a check of the calibration record."""

from collections.abc import Iterable
from typing import Any

from evalplan.judges.staleness import CalibrationCheck, ConfigChange, ConfigChangeCode
from evalplan.reporting.judges.fitness import FIT_PHRASES
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary

CHANGE_TEMPLATES = {
    ConfigChangeCode.JUDGE: "the judge was {recorded} and is now {current}",
    ConfigChangeCode.CHEAP_JUDGE: "the cheap judge was {recorded} and is now {current}",
    ConfigChangeCode.RUBRIC_VERSION: "the rubric version was {recorded} and is now {current}",
    ConfigChangeCode.LABELS_NOT_SET: (
        "the slice cannot be checked, as labels is not set under [judge]"
    ),
    ConfigChangeCode.LABELS_MISSING: "the slice, {current}, is missing",
    ConfigChangeCode.LABELS_CHANGED: "the slice's items, labels or verdicts have changed",
}


@serialize.register
def serialize_check(check: CalibrationCheck) -> dict[str, Any]:
    return {
        "stale": check.stale,
        "changes": list(map(_format_change, check.changes)),
        "change_codes": [change.code for change in check.changes],
        "date": check.date,
        "decision": check.decision,
        "unfit": check.unfit,
    }


@summarize.register
def summarize_check(check: CalibrationCheck) -> Summary:
    subject = f"The calibration of {check.date}"
    if check.decision == "unfit":
        causes = "; ".join(
            f"{each.model} is {FIT_PHRASES[each.fit]}, and its use needs a {each.required}"
            for each in check.unfit
        )
        note = (
            "Choose another judge, or label more items and run `evalplan calibrate` again. Its "
            "report says what the judge lacks."
        )
        return Summary(f"{subject} is current, but {causes}.", notes=[note])
    if not check.stale:
        return Summary(
            f"{subject} is current: the judges, the rubric and the slice match its record."
        )
    note = (
        "Grade the slice with the current judges and rubric. Then run `evalplan drift` to see "
        "what changed, and `evalplan calibrate` for a new record."
    )
    return Summary(f"{subject} is stale: {format_config_changes(check.changes)}.", notes=[note])


def format_config_changes(changes: Iterable[ConfigChange]) -> str:
    return "; ".join(map(_format_change, changes))


def _format_change(change: ConfigChange) -> str:
    return CHANGE_TEMPLATES[change.code].format(
        recorded=change.recorded or "not set", current=change.current or "not set"
    )
