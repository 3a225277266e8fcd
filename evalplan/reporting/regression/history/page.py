"""A history's report as one self-contained HTML page."""

import base64
import hashlib
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evalplan.plots import history as plots
from evalplan.plots.style import render_image
from evalplan.regression.history.analysis import HistoryReport
from evalplan.reporting.regression.history import changes, health
from evalplan.reporting.regression.history.report import summarize_check
from evalplan.reporting.render import load_templates
from evalplan.reporting.summary import SummaryTable
from evalplan.reporting.units import format_level

_MAX_CATEGORY_ROWS = 8


def render_history_report(report: HistoryReport) -> str:
    """Return the page. Its tables are drawn a page at a time by the one script that it allows."""
    templates = load_templates()
    script = templates.get_template("sortable.js").render()
    images = {
        name: base64.b64encode(render_image(partial(plot, report), "svg")).decode()
        for name, plot in (("means", plots.plot_run_means), ("cases", plots.plot_case_heat_map))
    }
    health_tables = (health.build_remedy_table(report), health.build_pass_at_k_table(report))
    return templates.get_template("history.html").render(
        summary=summarize_check(report),
        images=images,
        changes=_list_changes(report),
        health_facts=health.list_health_facts(report),
        health_tables=[table for table in health_tables if table.rows],
        health_notes=health.list_remedy_notes(report),
        sortable={
            "changed": _build_changed_case_table(report),
            "events": _build_event_table(report),
            "cases": _build_case_table(report),
            "runs": _build_run_table(report),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _list_changes(report: HistoryReport) -> list[dict[str, Any]]:
    """Return the change points, newest first."""
    scale, entries = report.scale, []
    for number, change in enumerate(report.change_points, 1):
        table = change.by_category
        largest = table.loc[table["drop"].abs().nlargest(_MAX_CATEGORY_ROWS).index]
        rows = [
            (
                row["category"] or "(none)",
                f"{row['cases']:,}",
                *(format_level(row[name], scale) for name in ("before", "now")),
            )
            for row in largest.to_dict("records")
        ]
        header = ("Category", "Cases", "Before", "After")
        has_table = len(rows) > 1 and not change.is_local
        size, index = changes.format_drop(change, scale), report.runs.index.get_loc(change.run_id)
        kind = changes.format_kind(change).capitalize()
        entries.append({
            "heading": f"{number}. {kind}: {size} from run {index}",
            "is_open": change in report.open_drops,
            "facts": changes.list_change_facts(change, scale),
            "table": has_table and SummaryTable("The categories that moved most", header, rows),
        })  # fmt: skip
    return entries[::-1]


def _make_column(name: str, values: Any, unit: str = "text", digits: int = 0) -> dict[str, Any]:
    """Return a column for sortable.js. `unit` is "text", "number", "percent" or "dollars"."""
    if unit != "text":
        numbers = np.asarray(values, float) * (100 if unit == "percent" else 1)
        values = np.where(np.isnan(numbers), None, numbers.round(digits + 2))  # type: ignore[call-overload]
    return {"name": name, "unit": unit, "digits": digits, "values": list(values)}


def _make_level_column(name: str, means: pd.Series, report: HistoryReport) -> dict[str, Any]:
    if (scale := report.scale) is None:
        return _make_column(name, means, "percent")
    return _make_column(name, scale.low + scale.span * means, "number", 2)


def _build_changed_case_table(report: HistoryReport) -> list[dict[str, Any]]:
    tables = [
        each.cases.assign(number=number) for number, each in enumerate(report.change_points, 1)
    ]
    if not sum(map(len, tables)):
        return []
    cases = pd.concat(tables[::-1])
    return [
        _make_column("Case", cases.index),
        _make_column("Change point", cases["number"], "number"),
        _make_level_column("Before", cases["before"], report),
        _make_level_column("After", cases["after"], report),
        *([_make_column("Category", cases["category"])] if cases["category"].any() else []),
    ]


def _build_event_table(report: HistoryReport) -> list[dict[str, Any]]:
    events = pd.DataFrame(
        changes.list_events(report)[::-1], columns=["First run", "Kind", "Details"]
    )
    return [_make_column(name, events[name]) for name in events if len(events)]


def _build_case_table(report: HistoryReport) -> list[dict[str, Any]]:
    cases = report.cases.sort_values("noise_fraction", ascending=False, kind="stable")
    noise = cases[["flip_rate", "flip_rate_low", "flip_rate_high"]].to_numpy().T
    if (scale := report.scale) is None:
        estimate, low, high = (_make_column("Flip rate", each, "percent") for each in noise)
    else:
        deviations = scale.span * np.sqrt(noise / 2)
        estimate, low, high = (_make_column("Deviation", each, "number", 1) for each in deviations)
    columns = [
        _make_column("Case", cases.index),
        _make_column("Status", cases["status"]),
        _make_level_column("Pass rate" if scale is None else "Mean", cases["mean"], report),
        estimate | {"low": low["values"], "high": high["values"]},
        _make_column("Of the noise", cases["noise_fraction"], "percent", 1),
        _make_column("Trials", cases["trial_count"], "number"),
    ]
    if "dollars" in cases:
        columns.append(_make_column("A trial", cases["dollars"], "dollars", 4))
    if "seconds" in cases:
        columns.append(_make_column("Seconds", cases["seconds"], "number", 1))
    if "cost_fraction" in cases:
        name = "Of the bill" if "dollars" in cases else "Of the time"
        columns.append(_make_column(name, cases["cost_fraction"], "percent", 2))
    return columns + (
        [_make_column("Category", cases["category"])] if cases["category"].any() else []
    )


def _build_run_table(report: HistoryReport) -> list[dict[str, Any]]:
    runs = report.runs.assign(number=np.arange(len(report.runs)))[::-1]
    columns = [
        _make_column("Run", runs.index),
        _make_column("Index", runs["number"], "number"),
        _make_level_column("Mean", runs["mean"], report),
        _make_column("Cases", runs["cases"], "number"),
        _make_column("No score", runs["missing"], "number"),
        _make_column("Status", [status.replace("_", " ") for status in runs["status"]]),
    ]
    if runs["timestamp"].notna().any():
        columns.append(_make_column("Date", runs["timestamp"].dt.strftime("%Y-%m-%d").fillna("")))
    return columns + ([_make_column("Commit", runs["commit"])] if runs["commit"].any() else [])
