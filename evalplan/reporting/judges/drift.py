"""The text and JSON of a drift check."""

from collections.abc import Iterator
from typing import Any

from evalplan.errors import format_list
from evalplan.judges.drift import Drift, DriftAction, JudgeVersion
from evalplan.judges.equivalence import RateChange
from evalplan.judges.power import COLLAPSE_DROP, MAX_CASES
from evalplan.parameters import Scale
from evalplan.reporting.judges.estimates import (
    SENSITIVITY_LABEL,
    SHORT_SLOPE_LABEL,
    SPECIFICITY_LABEL,
    format_change,
    format_drop,
    format_kappa,
    format_push_size,
    format_score,
    format_signed_points,
    format_suite,
    serialize_fields,
)
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable

JSON_KEYS = {
    "specificity": "catches",
    "sensitivity": "passes",
    "version_kappa": "between",
    "additional_labels": "more_labels",
}
TOLERANCE_STATUSES = {"holds": "within", "drifted": "changed", "undecided": "unclear"}
MAX_TERMINAL_IDS = 2  # Keeps a row of flipped items within the terminal's width.


@serialize.register
def serialize_drift(result: Drift) -> dict[str, Any]:
    advice = {"action": result.action, "recommendation": format_recommendation(result)}
    return serialize_fields(result, JSON_KEYS) | advice


@serialize.register
def serialize_version(version: JudgeVersion) -> dict[str, Any]:
    return serialize_fields(version, exclude=("push_cases", "statistics", "power_model")) | {
        "power": version.power,
        "collapse_power": version.collapse_power,
        "cases_needed": version.cases_needed,
    }


@summarize.register
def summarize_drift(result: Drift) -> Summary:
    tables = [build_rates_table(result)]
    if len(result.flipped):
        tables.append(build_flips_table(result, MAX_TERMINAL_IDS))
    facts = [*_list_pass_rate_facts(result), *_list_gate_facts(result), *_list_kappa_facts(result)]
    return Summary(_format_answer(result), facts, tables, list(_list_notes(result)))


def format_recommendation(result: Drift) -> str:
    old, new = result.old, result.new
    match result.action:
        case DriftAction.SWITCH:
            advice = f"Switch to {new.name}: run `evalplan calibrate`, and commit the record."
            if result.shift.interval.low > 0 or result.shift.interval.high < 0:
                advice += " Grade the baseline again too, because its results shift measurably."
            return advice
        case DriftAction.REPLACE_JUDGE:
            names = f"{old.name} and {new.name}" if old.is_at_chance else new.name
            advice = (
                f"On these items {names} did little or no better than chance. "
                f"{'Try' if old.is_at_chance else f'Keep {old.name}, or try'} another judge or "
                "rubric, and check it with `evalplan calibrate`."
            )
        case DriftAction.KEEP_OR_RECALIBRATE:
            advice = (
                f"Either keep {old.name}, or grade the baseline again with {new.name} and run "
                "`evalplan calibrate` to see what it is fit for."
            )
        case DriftAction.ADD_LABELS:
            noun = "labels" if result.has_reference else "items"
            advice = (
                f"About {result.additional_labels:,} more {noun} would give a decision, if the "
                "estimates stay as they are."
            )
        case DriftAction.ADD_FAILURES:
            advice = "Add items that fail: the slice has none."
        case DriftAction.ADD_PASSES:
            advice = "Add items that pass: the slice has none."
        case DriftAction.UNRESOLVABLE:
            advice = "The change is so near the tolerance that more items would not decide it."
    return f"Do not compare runs across the two versions. {advice}"


def list_changes(result: Drift) -> list[tuple[str, RateChange, Scale | None]]:
    """Return each tested statistic with its label, and its units unless it is a fraction."""
    if scores := result.score_changes:
        return [
            ("Mean score", scores.mean, result.scale),
            (SHORT_SLOPE_LABEL, scores.slope, None),
            ("Noise", scores.error, result.scale),
        ]
    rates = {SPECIFICITY_LABEL: result.specificity, SENSITIVITY_LABEL: result.sensitivity}
    return [(label, rate, None) for label, rate in rates.items() if rate]


def build_rates_table(result: Drift) -> SummaryTable:
    def format_row(label: str, rate: RateChange, scale: Scale | None) -> tuple[str, ...]:
        is_difference = bool(result.score_changes and rate is result.score_changes.error)
        old, new = (
            format_score(value, scale, is_difference=is_difference)
            if scale
            else format_percent(value)
            for value in (rate.old, rate.new)
        )
        tolerance = f"±{format_drop(rate.tolerance, scale)}"
        change, status = format_change(rate.change, scale=scale), TOLERANCE_STATUSES[rate.decision]
        return label, f"{rate.items:,}", old, new, change, f"{tolerance}: {status}"

    reference = "the reference" if result.has_reference else "the old version"
    return SummaryTable(
        f"Against {reference}, with {format_percent(1 - 2 * result.setting.alpha)} intervals",
        ("Measure", "Items", "Old", "New", "Change", "Tolerance"),
        [format_row(*change) for change in list_changes(result)],
    )


def build_flips_table(result: Drift, max_ids: int) -> SummaryTable:
    flipped = result.flipped
    if result.scale:
        kinds = (flipped["new"] > flipped["old"]).map({True: "Now higher", False: "Now lower"})
    else:
        kinds = flipped["new"].map({"pass": "Now passes", "fail": "Now fails"})
    if result.has_reference and not result.scale:
        is_correct = flipped["new"] == flipped["reference"]
        suffixes = is_correct.map({True: ", rightly", False: ", wrongly"})
        kinds += suffixes.mask(flipped["reference"].isna(), ", unlabelled")
    rows = [
        (str(kind), format_list(ids, max_ids), f"{len(ids):,}")
        for kind, ids in flipped["item_id"].groupby(kinds)
    ]
    title = f"{format_count(len(flipped), 'item')} {'changed score' if result.scale else 'flipped'}"
    return SummaryTable(title, ("Change", "Which", "Items"), rows, labels=2)


def _format_answer(result: Drift) -> str:
    old, new = result.old.name, result.new.name
    if result.decision == "holds":
        return f"Holds: {new} is shown to grade like {old}. {_format_tolerances(result)}"
    if result.decision == "undecided":
        labels = (
            label.lower() for label, rate, _ in list_changes(result) if rate.decision != "holds"
        )
        return (
            f"Undecided: the items show neither that {new} grades like {old} nor that it differs. "
            f"A change beyond the tolerance is still possible in: {', '.join(labels)}."
        )
    change = f"is {result.direction} than"
    if result.direction == "different":
        change = "grades differently from"
    return f"Drifted: {new} {change} {old}. {_format_drift(result)}"


def _format_tolerances(result: Drift) -> str:
    margins = (
        f"{label.lower()} by less than {format_drop(rate.tolerance, scale)}"
        for label, rate, scale in list_changes(result)
    )
    return f"Each measure changed within its tolerance: {', '.join(margins)}."


def _format_drift(result: Drift) -> str:
    if (scores := result.score_changes) and (scale := result.scale):
        old, new = (format_score(value, scale) for value in (scores.mean.old, scores.mean.new))
        text = (
            f"Its mean score is {new} (was {old}), and it shows {format_percent(scores.slope.new)}"
        )
        noise, old_noise = (format_drop(x, scale) for x in (scores.error.new, scores.error.old))
        if not result.has_reference:
            return f"{text} of a drop in the old scores, with noise of {noise}."
        return (
            f"{text} of a real drop (was {format_percent(scores.slope.old)}), with noise of "
            f"{noise} (was {old_noise})."
        )
    specificity, sensitivity = (rate for _, rate, _ in list_changes(result))
    if not result.has_reference:
        return (
            f"It repeats {format_percent(specificity.new)} of the old failures and "
            f"{format_percent(sensitivity.new)} of the old passes."
        )
    return (
        f"It catches {format_percent(specificity.new)} of failures (was "
        f"{format_percent(specificity.old)}), and passes {format_percent(sensitivity.new)} of good "
        f"answers (was {format_percent(sensitivity.old)})."
    )


def _list_pass_rate_facts(result: Drift) -> Iterator[tuple[str, str]]:
    scale, metric = result.scale, "mean score" if result.scale else "pass rate"
    old, new = (
        format_score(version.pass_rate, scale) if scale else format_percent(version.pass_rate, 1)
        for version in (result.old, result.new)
    )
    change = format_change(result.shift, scale=scale)
    yield f"{metric.capitalize()} of these items", f"{old} before, {new} now: {change}"
    if result.suite_shift is not None:
        shift = format_signed_points(result.suite_shift, scale) + ("" if scale else " points")
        yield f"Your suite's {metric}", f"moves by about {shift}"


def _list_gate_facts(result: Drift) -> Iterator[tuple[str, str]]:
    old, new, suite_size = result.old, result.new, result.setting.cases
    cases = format_count(result.cases, "case")
    now = "now" if result.has_reference else "now at worst"
    for drop, old_power, new_power in (
        (result.setting.regression, old.power, new.power),
        (COLLAPSE_DROP, old.collapse_power, new.collapse_power),
    ):
        yield (
            f"Catches a drop of {format_drop(drop, result.scale)} on {cases}",
            f"{format_percent(old_power)} of the time before, {format_percent(new_power)} {now}",
        )
    sizes = f"{_format_gate_size(old)} before, {_format_gate_size(new)} {now}"
    if not (old.cases_needed or new.cases_needed):
        sizes = f"{_format_gate_size(new)} with either version"
    elif suite_size and not new.power_model.required_trial_count:
        sizes += f"; the suite has only {suite_size:,}"
    yield "A fixed subset needs", sizes


def _format_gate_size(version: JudgeVersion) -> str:
    if not version.cases_needed:
        return f"more than {MAX_CASES:,} cases"
    model = version.power_model
    cases = format_count(version.cases_needed, "case")
    if model.required_trial_count:
        cases = format_push_size(model.required_trial_count, model)
    return cases


def _list_kappa_facts(result: Drift) -> Iterator[tuple[str, str]]:
    if (old := result.old.kappa) and (new := result.new.kappa):
        yield "Kappa against the reference", f"{format_kappa(old)} before, {format_kappa(new)} now"
    yield "Kappa between the versions", format_kappa(result.version_kappa)


def _list_notes(result: Drift) -> Iterator[str]:
    yield format_recommendation(result)
    if not result.has_reference:
        yield (
            "Without reference labels this cannot say which version is right, and a judge's own "
            "randomness counts as change. Grade the slice twice with one version to see how much."
        )
    if result.unpaired:
        yield (
            f"Without a verdict from one version or both: {format_count(result.unpaired, 'item')}. "
            "A missing verdict counts against holding."
        )
    yield format_suite(result.setting, result.scale)
