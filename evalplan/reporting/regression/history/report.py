"""The summary and the JSON of a history's report."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from evalplan.errors import format_list
from evalplan.regression.history.analysis import HistoryReport
from evalplan.regression.history.changes import ChangeKind, ChangePoint
from evalplan.regression.history.check import MONTHLY_FALSE_ALARM_RATE, CheckReason
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.regression.history import changes, health
from evalplan.reporting.runs import format_reading_notes
from evalplan.reporting.summary import Summary
from evalplan.reporting.units import format_change, format_difference, get_metric_name

# With more trials missing, the scored ones may not represent the suite.
_MAX_UNNOTED_MISSING = 0.1


def get_leading_drop(report: HistoryReport) -> ChangePoint | None:
    """Return the newest open drop, a regression before a change of suite."""
    drops = report.open_drops[::-1]
    return min(drops, key=lambda each: each.kind != ChangeKind.REGRESSION, default=None)


def format_answer(report: HistoryReport) -> str:
    scale, parameters = report.scale, report.parameters
    target = format_difference(parameters.regression, scale, names_scale=True)
    if change := get_leading_drop(report):
        size = format_difference(change.drop, scale, names_scale=True)
        event = f"the {get_metric_name(scale)} dropped by {size}"
        if report.reason == CheckReason.EDITED_CASES:
            return f"Undecided: {event} at {change.run_id}, where the cases were edited."
        if change.is_local:
            event = f"{format_count(len(change.broke), 'case')} broke"
        answer = f"Regression: {event} at {change.run_id}, {_format_age(change)}."
        if others := len(report.open_drops) - 1:
            answer += f" {format_count(others, 'other drop is', 'other drops are')} open too."
        return answer
    return {
        CheckReason.TARGET_REJECTED: f"Clear: no regression is open. A drop of {target} in the "
        f"newest run gets this result at most {format_percent(1 - parameters.power)} of the time.",
        CheckReason.ACCEPTED: "Clear: the newest run was accepted as the new baseline.",
        CheckReason.NO_SCORES: "Undecided: the newest run has no scores.",
        CheckReason.NO_EARLIER_RUN: "Undecided: no earlier run has the newest run's cases, judge "
        "and criteria.",
        CheckReason.INCONCLUSIVE: "Undecided: no regression is shown, but the newest run does not "
        f"rule out a drop of {target}.",
    }[report.reason]


def _format_age(change: ChangePoint) -> str:
    if change.run_count == 1:
        return "the newest run"
    return f"which has lasted {format_count(change.run_count, 'run')}"


def _list_facts(report: HistoryReport) -> list[tuple[str, str]]:
    change, comparison, scale = get_leading_drop(report), report.comparison, report.scale
    facts = changes.list_change_facts(change, scale) if change else []
    if comparison and comparison.cases_compared:
        low, high = (format_change(end, scale) for end in comparison.interval)
        size = format_change(comparison.drop, scale)
        facts.append(("Newest run", f"{size} (95% interval: {low} to {high})"))
    if comparison and comparison.missing:
        missing = format_count(comparison.missing, "case")
        facts.append(("No verdict", f"{missing}, taken as the lowest score before any 'clear'"))
    counts = (
        format_count(len(report.runs), "run"),
        format_count(len(report.change_points), "change point"),
    )
    facts.append(
        ("History", ", ".join(filter(None, [*counts, changes.format_event_counts(report)])))
    )
    return facts


def _list_notes(report: HistoryReport) -> list[str]:
    notes, change = [], get_leading_drop(report)
    if change and change.may_be_outage:
        notes.append("A drop this new may be an outage. If so, it closes once the runs recover.")
    if change and any(
        each.run_id in _list_later_runs(report, change) for each in report.judge_changes
    ):
        notes.append("The judge has changed since, so the newer runs cannot show a recovery.")
    if report.open_drops:
        notes.append(
            "To accept the present level, run `evalplan history --accept`. It also restarts the "
            f"gate's baseline, from {report.open_drops[-1].run_id}."
        )
    if report.comparison and report.has_warning:
        names = format_list(report.comparison.category_falls["category"])
        notes.append(
            f"The newest run is down in {names}. If that lasts, it becomes a change point."
        )
    missing, scored = report.runs[["missing", "cases"]].sum()
    if (fraction := missing / (missing + scored)) > _MAX_UNNOTED_MISSING:
        notes.append(
            f"{format_percent(fraction)} of the listed cases have no score in their run. They are "
            "neither passes nor failures, so a fault that only skips cases is no change point."
        )
    notes.append(
        "Run every night on an unchanged system, the check raises a false alarm in at most "
        f"{format_percent(MONTHLY_FALSE_ALARM_RATE)} of months. Where whole runs vary, as with an "
        "unreliable provider, an unusually bad night raises one too."
    )
    return notes + format_reading_notes(report.history)


def _list_later_runs(report: HistoryReport, change: ChangePoint) -> list[str]:
    return list(report.runs.index[report.runs.index.get_loc(change.run_id) + 1 :])


def summarize_check(report: HistoryReport) -> Summary:
    """Return the decision and its reasons, without the tables."""
    return Summary(format_answer(report), _list_facts(report), notes=_list_notes(report))


@summarize.register
def summarize_report(report: HistoryReport) -> Summary:
    check = summarize_check(report)
    tables = (
        changes.build_change_table(report),
        health.build_flaky_table(report),
        health.build_remedy_table(report),
        health.build_pass_at_k_table(report),
    )
    return replace(
        check,
        facts=[*check.facts, *health.list_health_facts(report)],
        tables=[table for table in tables if table.rows],
        notes=[*check.notes, *health.list_remedy_notes(report)],
    )


@serialize.register
def serialize_change_point(change: ChangePoint) -> dict[str, Any]:
    return get_public_fields(change) | {"cases": change.cases.reset_index()}


@serialize.register
def serialize_report(report: HistoryReport) -> dict[str, Any]:
    comparison, cases = report.comparison, report.cases.reset_index()
    names = ("decision", "reason", "change_points", "outages", "judge_changes", "suite_changes")
    if "dollars" in cases:
        cases["dollars"] = cases["dollars"].map(
            lambda each: Decimal(f"{each:.12g}"), na_action="ignore"
        )
    return {name: getattr(report, name) for name in names} | {
        "newest_run": comparison and {"drop": comparison.drop, "interval": comparison.interval},
        "monthly_false_alarm_rate": MONTHLY_FALSE_ALARM_RATE,
        "scale": report.scale,
        "remedies": report.remedies,
        "pass_at_k": report.pass_at_k,
        "noise_split": report.noise_split,
        "unscored": report.unscored,
        "runs": report.runs.reset_index(),
        "cases": cases,
    }
