"""Text and JSON for a subset and for a gate's operating characteristics."""

from typing import Any

from evalplan.parameters import Scale
from evalplan.regression.membership import RECENT_DAYS
from evalplan.regression.subsets import MANIFEST_FORMAT, MANIFEST_VERSION, Subset
from evalplan.regression.verdict import OperatingCharacteristics
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.regression.baseline import format_baseline_notes
from evalplan.reporting.summary import Summary
from evalplan.reporting.units import format_difference


def format_trials(trial_count: float, case_count: float, suite_size: int | None = None) -> str:
    """Return `80 cases`, `80 of 120 cases`, or with repeats `200 trials of all 120 cases`."""
    cases = format_count(case_count, "case")
    if suite_size is not None:
        is_whole = round(case_count) >= suite_size
        cases = (
            f"all {cases}"
            if is_whole
            else f"{case_count:,.0f} of {format_count(suite_size, 'case')}"
        )
    return (
        cases
        if round(trial_count) == round(case_count)
        else f"{format_count(trial_count, 'trial')} on {cases}"
    )


def format_detection(power: float, regression: float, scale: Scale | None) -> str:
    return (
        f"{format_percent(power)} of drops of "
        f"{format_difference(regression, scale, names_scale=True)}"
    )


def format_tier(is_gate: bool, power: float, regression: float, scale: Scale | None) -> str:
    return (
        f"That is {'a gate' if is_gate else 'only a smoke test'}: it catches "
        f"{format_detection(power, regression, scale)}."
    )


@summarize.register
def summarize_subset(subset: Subset) -> Summary:
    return Summary(
        f"{format_trials(sum(subset.repeats), len(subset.ids))} represent a suite of "
        f"{sum(subset.weights):,.0f}; "
        f"{subset.recent_failures:,} of the cases failed or scored low in the last {RECENT_DAYS} "
        "days."
    )


@serialize.register
def serialize_subset(subset: Subset) -> dict[str, Any]:
    return {"format": MANIFEST_FORMAT, "version": MANIFEST_VERSION, **get_public_fields(subset)}


@summarize.register
def summarize_operating_characteristics(outlook: OperatingCharacteristics) -> Summary:
    notes = format_baseline_notes(outlook.baseline) if outlook.baseline else []
    detection = format_detection(outlook.power, outlook.regression, outlook.scale)
    size = format_trials(
        outlook.compute_mean("trial_count"), outlook.compute_mean("cases"), outlook.suite_cases
    )
    size += "" if outlook.baseline else " on each of the two commits"
    if not outlook.is_attainable:
        remedies = (
            [f"{format_count(outlook.added_runs, 'more run')} of main"]
            if outlook.added_runs
            else []
        )
        remedies += [format_count(outlook.added_cases, "more case")] if outlook.added_cases else []
        remedy = f"It needs {' or '.join(remedies)}." if remedies else "Aim for a larger drop."
        return Summary(f"With {size}, the gate catches only {detection}. {remedy}", notes=notes)
    if outlook.worst_case_power < outlook.power:
        notes.append(
            "A push that also fixes many cases may need more trials than the gate allows. It is "
            f"then caught {format_percent(outlook.worst_case_power)} of the time, and may end "
            "undecided."
        )
    endings = outlook.endings
    facts = [
        ("False alarms", f"at most {format_percent(outlook.alpha)}"),
        (
            "Trials",
            f"{endings['trial_count'].min():,} at first; 95% of pushes end within "
            f"{outlook.compute_quantile('trial_count'):,.0f}",
        ),
        (
            "Waves",
            f"{outlook.compute_mean('waves'):.1f} on average, {endings['waves'].max()} at most",
        ),
    ]
    return Summary(f"The gate catches {detection}, with {size} on average.", facts, notes=notes)


@serialize.register
def serialize_operating_characteristics(outlook: OperatingCharacteristics) -> dict[str, Any]:
    means = {
        f"mean_{name}": outlook.compute_mean(name) for name in ("cases", "trial_count", "waves")
    }
    return get_public_fields(outlook) | means | {"cases_95": outlook.compute_quantile("cases")}
