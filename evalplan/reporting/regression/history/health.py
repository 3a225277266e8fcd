"""Text for the health of a suite."""

import math

from evalplan.regression.history.analysis import HistoryReport
from evalplan.regression.history.health import NoiseSplit
from evalplan.regression.history.remedies import Action, Remedy
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.summary import SummaryTable
from evalplan.reporting.units import format_difference, format_level

_MAX_FLAKY_ROWS = 5
_ACTION_NAMES = {
    Action.NONE: "Today",
    Action.FIX_FLAKY: "Fix {} flakiest",
    Action.QUARANTINE_FLAKY: "Quarantine {} flakiest",
    Action.QUARANTINE_FAILING: "Quarantine {} failing",
}


def format_health(report: HistoryReport) -> str:
    cases = report.cases
    counts = cases["status"].value_counts()
    text = ", ".join(f"{counts.get(name, 0):,} {name}" for name in ("stable", "flaky", "failing"))
    if report.unscored:
        text += f", {len(report.unscored):,} without a recent score"
    if cases["flip_rate"].isna().mean() > 0.5:
        return f"{text}; most have too few trials to show flakiness"
    flaky = cases[cases["status"] == "flaky"]
    if len(flaky):
        text += (
            f"; the flaky ones make {format_percent(flaky['noise_fraction'].sum())} of the noise"
        )
    if len(flaky) and "cost_fraction" in cases:
        bill = "bill" if "dollars" in cases else "run time"
        text += f" and {format_percent(flaky['cost_fraction'].sum())} of the {bill}"
    return text


def format_noise_split(split: NoiseSplit) -> str:
    answers = format_count(split.answer_count, "regraded answer")
    if math.isnan(split.judge_fraction):
        return (
            f"the judge alone has a flip rate of {format_percent(split.judge, 1)}, from {answers}"
        )
    low, high = (format_percent(end) for end in split.interval)
    return (
        f"{format_percent(split.judge_fraction)} is the judge's (95% interval: {low} to {high}) "
        f"and the rest the system's, from {answers}"
    )


def list_health_facts(report: HistoryReport) -> list[tuple[str, str]]:
    facts = [("Cases", format_health(report))]
    return facts + (
        [("Noise", format_noise_split(report.noise_split))] if report.noise_split else []
    )


def build_flaky_table(report: HistoryReport) -> SummaryTable:
    cases, scale = report.cases, report.scale
    worst = cases[cases["status"] == "flaky"].nlargest(_MAX_FLAKY_ROWS, "noise_fraction")

    def format_noise(flip_rate: float) -> str:
        deviation = math.sqrt(flip_rate / 2)
        return format_percent(flip_rate) if scale is None else format_difference(deviation, scale)

    rows = [
        (
            str(case_id),
            format_level(row["mean"], scale),
            f"{format_noise(row['flip_rate'])} "
            f"({format_noise(row['flip_rate_low'])}–{format_noise(row['flip_rate_high'])})",
            format_percent(row["noise_fraction"], 1),
        )
        for case_id, row in worst.iterrows()
    ]
    names = ("Pass rate", "Flip rate") if scale is None else ("Mean", "Deviation")
    return SummaryTable("The flakiest cases", ("Case", *names, "Of the noise"), rows)


def build_remedy_table(report: HistoryReport) -> SummaryTable:
    rows = [_format_remedy(remedy, report) for remedy in report.remedies]
    target = format_difference(report.parameters.regression, report.scale)
    return SummaryTable(
        f"A one-wave push that detects a drop of {target}",
        list(rows[0]) if rows else (),
        [list(row.values()) for row in rows],
    )


def _format_remedy(remedy: Remedy, report: HistoryReport) -> dict[str, str]:
    count, drop, scale = remedy.trial_count, remedy.detectable_regression, report.scale
    cells = {
        "Suite": _ACTION_NAMES[remedy.action].format(f"{len(remedy.case_ids):,}"),
        "Trials": "none do" if count is None else f"{count:,}",
    }
    if remedy.dollars_per_run is not None:
        push = remedy.dollars_per_push
        cells["A push"] = "" if push is None else format_dollars(push)
        cells["A night"] = format_dollars(remedy.dollars_per_run)
    cells["A night detects"] = "no drop" if math.isnan(drop) else format_difference(drop, scale)
    cells["Unseen"] = format_difference(remedy.unseen_drop, scale)
    return cells


def list_remedy_notes(report: HistoryReport) -> list[str]:
    if not report.remedies:
        return []
    return [
        "Quarantine loses resolution: 'Unseen' is the drop that the quarantined cases could then "
        "have without any run showing it, and a fix to them goes unnoticed too."
    ]


def build_pass_at_k_table(report: HistoryReport) -> SummaryTable:
    table = report.pass_at_k
    rows = [
        (f"{row['k']}", format_percent(row["pass_at_k"], 1), format_percent(row["pass_all_k"], 1))
        for row in (() if table is None else table.to_dict("records"))
    ]
    return SummaryTable("Of k repeats", ("k", "Any passes (pass@k)", "All pass (pass^k)"), rows)
