"""Text for change points, outages and changes of judge or suite."""

import math
import re

from evalplan.errors import format_list
from evalplan.parameters import Scale
from evalplan.regression.history.analysis import HistoryReport
from evalplan.regression.history.changes import ChangeKind, ChangePoint
from evalplan.regression.history.events import Outage, RunStatus, SuiteChange
from evalplan.reporting.numbers import format_count
from evalplan.reporting.summary import SummaryTable
from evalplan.reporting.units import format_change

MAX_LISTED = 10
_MAX_CATEGORIES = 3
_MIN_PRINTED_DROP = 0.001
_KIND_NAMES = {ChangeKind.SUITE: "edited cases", ChangeKind.MIXED: "mixed change"}
_COMMIT_HASH = re.compile(r"[0-9a-f]{40,64}")


def format_commits(change: ChangePoint) -> str:
    if change.commits is None:
        return ""
    before, after = (each[:10] if _COMMIT_HASH.fullmatch(each) else each for each in change.commits)
    return f"{after}, unchanged" if change.commits[0] == change.commits[1] else f"{before}..{after}"


def format_date(change: ChangePoint) -> str:
    return "" if change.timestamp is None else f"{change.timestamp:%Y-%m-%d}"


def format_kind(change: ChangePoint) -> str:
    kind = _KIND_NAMES.get(change.kind, change.kind)
    return f"{kind}, {change.status}" if change.status else kind


def format_drop(change: ChangePoint, scale: Scale | None) -> str:
    """Return the size, without rounding a break in a few of many cases to no change."""
    if 0 < abs(change.drop) < _MIN_PRINTED_DROP:
        return f"under {format_change(math.copysign(_MIN_PRINTED_DROP, change.drop), scale)}"
    return format_change(change.drop, scale)


def format_size(change: ChangePoint, scale: Scale | None) -> str:
    low, high = (format_change(end, scale) for end in change.interval)
    source = ", from the named cases alone" * change.is_local
    is_tiny = max(map(abs, change.interval)) < _MIN_PRINTED_DROP
    interval = "" if is_tiny else f" (95% interval: {low} to {high})"
    return f"{format_drop(change, scale)}{source}{interval}"


def format_categories(change: ChangePoint) -> str:
    """Return the categories that hold the most named cases."""
    table = change.by_category.query("category != '' and broke + fixed > 0")
    table = table.loc[(table["broke"] + table["fixed"]).sort_values(ascending=False).index]
    rows = []
    for row in table.to_dict("records"):
        counts = " and ".join(f"{row[name]:,} {name}" for name in ("broke", "fixed") if row[name])
        rows.append(f"{row['category']} ({counts} of {row['cases']:,})")
    return format_list(rows, _MAX_CATEGORIES)


def list_change_facts(change: ChangePoint, scale: Scale | None) -> list[tuple[str, str]]:
    date = format_date(change)
    facts = [
        ("First run", change.run_id if date in change.run_id else f"{change.run_id}, on {date}"),
        ("Commits", format_commits(change)),
        ("Size", format_size(change, scale)),
    ]
    for name, ids in (("Broke", change.broke), ("Fixed", change.fixed)):
        facts.append((name, f"{len(ids):,}: {format_list(ids, MAX_LISTED)}" if ids else ""))
    if not change.broke and not change.fixed:
        facts.append(("Cases", "spread too thinly to name any"))
    facts.append(("Categories", format_categories(change)))
    return [(name, value) for name, value in facts if value]


def build_change_table(report: HistoryReport, max_rows: int = MAX_LISTED) -> SummaryTable:
    """Return the newest change points, numbered from the oldest as in the figures."""
    count = len(report.change_points)
    rows = [
        (
            str(number),
            change.run_id,
            format_kind(change),
            format_drop(change, report.scale),
            f"{len(change.broke):,}",
            f"{len(change.fixed):,}",
        )
        for number, change in enumerate(report.change_points, 1)
    ]
    title = (
        "Change points" if count <= max_rows else f"The newest {max_rows} of {count} change points"
    )
    return SummaryTable(
        title, ("#", "First run", "Kind", "Size", "Broke", "Fixed"), rows[-max_rows:], 3
    )


def format_outage(outage: Outage, scale: Scale | None) -> str:
    size = "few or no scores" if math.isnan(outage.drop) else format_change(outage.drop, scale)
    return f"{format_count(len(outage.run_ids), 'run')}, {size}"


def format_suite_change(change: SuiteChange) -> str:
    groups = {"added": change.added, "removed": change.removed, "edited": change.edited}
    return "; ".join(
        f"{format_count(len(ids), 'case')} {verb} ({format_list(ids, 2)})"
        for verb, ids in groups.items()
        if ids
    )


def list_events(report: HistoryReport) -> list[tuple[str, str, str]]:
    """Return the first run, the kind and the details of each event, oldest first."""
    events = [
        (
            each.run_ids[0],
            "outlier" if each.drop < 0 else "outage",
            format_outage(each, report.scale),
        )
        for each in report.outages
    ]
    events += [
        (
            each.run_id,
            "new judge",
            " to ".join(format_list(n) or "unknown" for n in (each.before, each.after)),
        )
        for each in report.judge_changes
    ]
    events += [(each.run_id, "suite", format_suite_change(each)) for each in report.suite_changes]
    reruns = report.runs.index[report.runs["status"] == RunStatus.RERUN]
    events += [(run_id, "rerun", "only the cases that had just failed") for run_id in reruns]
    return sorted(events, key=lambda event: report.runs.index.get_loc(event[0]))


def format_event_counts(report: HistoryReport) -> str:
    counts = (
        (sum(not each.drop < 0 for each in report.outages), "outage", ""),
        (sum(each.drop < 0 for each in report.outages), "unusually good run", ""),
        (len(report.judge_changes), "change of judge", "changes of judge"),
        (len(report.suite_changes), "change of suite", "changes of suite"),
    )
    return ", ".join(format_count(*each) for each in counts if each[0])
