"""Text and JSON for the baseline."""

from collections import defaultdict
from typing import Any

import numpy as np

from evalplan.errors import format_list
from evalplan.parameters import Scale
from evalplan.regression.baseline import Baseline
from evalplan.regression.screening import Exclusion, ExclusionReason
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.runs import format_reading_notes
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_difference, format_level, format_scale, get_metric_name

# A smaller between-run standard deviation costs a gate under a tenth of its precision.
_MIN_NOTED_DEVIATION = 0.01
_MAX_TABLE_ROWS = 10


def format_exclusion(exclusion: Exclusion, scale: Scale | None) -> str:
    run_id, change = exclusion.first_run_id, exclusion.change or 0
    size = format_difference(abs(change), scale)
    return {
        ExclusionReason.BEFORE_RESTART: f"before the restart at {run_id}",
        ExclusionReason.NO_SCORES: "no verdicts",
        ExclusionReason.OTHER_JUDGE: "graded by another judge than the newest run",
        ExclusionReason.RERUN: "a rerun of the cases that had just failed",
        ExclusionReason.TOO_OLD: "older than the baseline needs",
        ExclusionReason.OUTLIER: "an outlier among its neighbouring runs, as in an outage",
        ExclusionReason.BEFORE_CHANGE_POINT: f"main changed at {run_id}, and its "
        f"{get_metric_name(scale)} {'rose' if change > 0 else 'fell'} by {size}",
        ExclusionReason.UNCONFIRMED_FALL: f"a fall of {size} that may be an outage; if it is "
        f"permanent, restart the baseline from {run_id}",
    }[exclusion.reason]


def format_run_variance_warnings(main: Baseline) -> list[str]:
    if (deviation := main.run_variance**0.5) < _MIN_NOTED_DEVIATION:
        return []
    size = format_difference(deviation, main.scale)
    if main.suspected_change_at:
        return [
            f"Main may have changed at {main.suspected_change_at}. Allowing for a shift of {size} "
            "makes pushes cost more. Run the suite again to settle it, or if main did change, "
            "restart the baseline there with `--baseline-from`."
        ]
    return [
        f"Whole runs vary by about {size} more than flaky cases explain, which makes pushes cost "
        "more. Look for a common cause: the provider, timeouts, or changes to main."
    ]


def format_judge_scale_notes(main: Baseline) -> list[str]:
    if (scale := main.judge_scale) is None:
        return []
    text = f"Drops are as the judge {scale.judge} measures them."
    if scale.yardstick:
        configured, converted = (
            format_difference(drop, main.scale)
            for drop in (scale.configured_regression, scale.regression)
        )
        text += (
            f" By its calibration, the target of {configured} on the scale of {scale.yardstick} "
            f"is {converted} on its own."
        )
        if not scale.is_verified:
            text += f" The baseline has no judge column: make sure that {scale.judge} graded it."
    return [text]


def format_baseline_notes(main: Baseline) -> list[str]:
    """Return what weakens the baseline, and what was excluded from it."""
    run_ids = defaultdict(list)
    for run_id, exclusion in main.excluded_runs.items():
        run_ids[exclusion].append(run_id)
    notes = format_run_variance_warnings(main) + [
        f"Excluded {format_count(len(runs), 'run')} ({format_list(runs, 2)}): "
        f"{format_exclusion(exclusion, main.scale)}."
        for exclusion, runs in run_ids.items()
    ]
    if main.retired:
        notes.append(f"Excluded {format_count(len(main.retired), 'retired case')}.")
    if main.unscored:
        notes.append(
            f"{format_count(len(main.unscored), 'case')} without a baseline verdict "
            f"({format_list(main.unscored, 2)}) cannot be compared."
        )
    return format_judge_scale_notes(main) + notes + format_reading_notes(main.runs)


def format_noise(flip_rate: float, scale: Scale | None) -> str:
    if scale is None:
        return f"{format_percent(flip_rate, 1)} of verdicts flip between runs"
    return (
        f"a case's score varies by {format_difference((flip_rate / 2) ** 0.5, scale)} between runs"
    )


def build_flaky_case_table(main: Baseline) -> SummaryTable:
    variance, totals = np.nan_to_num(main.case_variances), main.totals
    flakiest = [
        index
        for index in np.argsort(-variance, kind="stable")[:_MAX_TABLE_ROWS]
        if variance[index] > 1e-6
    ]
    if main.scale is None:
        rows = [(main.ids[i], f"{totals.sums[i]:.0f} of {totals.counts[i]:.0f}") for i in flakiest]
        return SummaryTable("The flakiest cases", ("Case", "Passed"), rows)
    scores = [
        (
            main.ids[i],
            format_level(main.case_means[i], main.scale),
            format_difference(variance[i] ** 0.5, main.scale),
        )
        for i in flakiest
    ]
    return SummaryTable("The flakiest cases", ("Case", "Mean", "Standard deviation"), scores)


@summarize.register
def summarize_baseline(main: Baseline) -> Summary:
    level, cases = format_level(main.mean_score, main.scale, 1), format_count(len(main.ids), "case")
    if main.scale is None:
        answer = f"Today's main passes {level} of {cases}"
    else:
        answer = (
            f"Today's main scores {level} on the {format_scale(main.scale)} scale, over {cases}"
        )
    answer += f", going by {format_count(len(main.runs.run_ids), 'run')}"
    answer += "." if main.flip_rate is None else f"; {format_noise(main.flip_rate, main.scale)}."
    return Summary(answer, notes=format_baseline_notes(main))


@serialize.register
def serialize_baseline(main: Baseline) -> dict[str, Any]:
    return {
        "runs": list(main.runs.run_ids),
        "cases": len(main.ids),
        "pass_rate": main.mean_score,
        "flip_rate": main.flip_rate,
        "scale": main.scale,
        "judge_scale": main.judge_scale,
        "run_variance": main.run_variance,
        "set_aside": {
            run: format_exclusion(each, main.scale) for run, each in main.excluded_runs.items()
        },
        "excluded_runs": {run: exclusion.reason for run, exclusion in main.excluded_runs.items()},
        "retired": main.retired,
        "unscored": main.unscored,
    }
