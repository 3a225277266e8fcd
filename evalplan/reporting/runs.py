"""Text and JSON for a runs table."""

import math
from typing import Any

from evalplan.parameters import Scale
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.runs import Runs


@serialize.register
def serialize_runs(runs: Runs) -> dict[str, Any]:
    """Return the trial counts, and the metric with its bounds over the unscored trials."""
    scores = runs.trials["score"]
    score_sum, scored_count = math.fsum(scores.dropna().to_numpy()), int(scores.count())
    means = {
        "": score_sum / scored_count if scored_count else math.nan,
        "_low": score_sum / len(scores),
        "_high": 1 - (scored_count - score_sum) / len(scores),
    }
    data: dict[str, Any] = {
        "runs": len(runs.run_ids),
        "cases": len(runs.case_ids),
        "scored": scored_count,
        "unscored": len(scores) - scored_count,
        "duplicate_rows": runs.duplicate_count,
        "ordered_by": runs.ordered_by,
        "metric": "pass_rate" if runs.scale is None else "mean_score",
        "scale": runs.scale,
    }
    low, high = runs.scale or Scale(0, 1)
    data |= {data["metric"] + suffix: low + (high - low) * mean for suffix, mean in means.items()}
    return data | {"criterion_means": _compute_criterion_means(runs)}


@summarize.register
def summarize_runs(runs: Runs) -> Summary:
    data = serialize_runs(runs)
    size = f"{format_count(data['runs'], 'run')} of {format_count(data['cases'], 'case')}"
    if runs.scale is None:
        mean, low, high = (
            format_percent(data[f"pass_rate{end}"], 1) for end in ("", "_low", "_high")
        )
        answer = f"{size}: {mean} passed, of {data['scored']:,} scored."
        bounds = f"without a verdict, so the rate lies from {low} to {high}."
    else:
        mean, low, high = (_format_score(data[f"mean_score{end}"]) for end in ("", "_low", "_high"))
        scale = f"a scale of {runs.scale.low:g} to {runs.scale.high:g}"
        answer = f"{size}: the mean score is {mean} on {scale}, of {data['scored']:,} scored."
        bounds = f"without a score, so the mean lies from {low} to {high}."
    notes = [f"{data['unscored']:,} {bounds}"] if data["unscored"] else []
    notes += format_reading_notes(runs)
    rows = [(name, _format_score(mean)) for name, mean in data["criterion_means"].items()]
    tables = [SummaryTable("Criteria", ("Criterion", "Mean score"), rows)] if len(rows) > 1 else []
    return Summary(answer, tables=tables, notes=notes)


def format_reading_notes(runs: Runs) -> list[str]:
    """Return what the reader inferred or excluded, for any report that is based on `runs`."""
    notes = []
    if runs.ordered_by not in (None, "timestamp"):
        source = "their file names" if runs.ordered_by == "file name" else f"`{runs.ordered_by}`"
        notes.append(f"The runs are ordered by the dates in {source}.")
    if runs.duplicate_count:
        notes.append(
            f"Excluded {format_count(runs.duplicate_count, 'exact copy', 'exact copies')} of a "
            "row. If they are repeats, number them in a column `sample`."
        )
    notes += [
        f"`{name}` is the same on every criterion of a trial, and a trial's {name} are the sum "
        "over its criteria. If it is the trial's total, keep it on one row only."
        for name in runs.repeated_cost_columns
    ]
    return notes


def _compute_criterion_means(runs: Runs) -> dict[str, float]:
    """Return the mean score of each criterion that has scores, in its own units."""
    if "criterion" not in runs.table or "score" not in runs.table:
        return {}
    means = runs.table.groupby("criterion", observed=True)["score"].mean().dropna()
    return dict(sorted(means.items()))


def _format_score(score: float) -> str:
    return (
        "unknown"
        if math.isnan(score)
        else f"{score:,.0f}"
        if abs(score) >= 1000
        else f"{score:.3g}"
    )
